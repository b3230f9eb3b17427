import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from faceaudit import compute
from faceaudit.compute import devices
from faceaudit.search import card, kernels, ranking, sweep


def clustered(rng, shape):
    people = rng.normal(size=(5, shape[1])) + 3
    return people[rng.integers(5, size=shape[0])] + 0.05 * rng.normal(size=shape)


def duplicates(rng, shape):
    return rng.normal(size=(4, shape[1]))[rng.integers(4, size=shape[0])]


def near_ties(spread):
    return lambda rng, shape: duplicates(rng, shape) * (1 + spread * rng.normal(size=shape))


def huge_column(rng, shape):
    vectors = rng.normal(size=shape)
    vectors[:, 0] *= 1e9
    return vectors


def huge_value(rng, shape):
    vectors = rng.normal(size=shape)
    vectors[rng.integers(shape[0], size=3), 0] = 1e30
    return vectors


def scaled(low, high):
    return lambda rng, shape: rng.normal(size=shape) * 10 ** rng.uniform(low, high, (shape[0], 1))


def corners(rng, shape):
    """Opposite corners of a cube: every code is at an end of its range, worst for saturation."""
    return np.resize([1.0, -1.0], (shape[0], 1)) * np.ones(shape)


def half_steps(levels):
    """Every value is rounded by half a step, and the same way: the worst for the error bound."""

    def make(rng, shape):
        vectors = rng.integers(levels - 2, levels, (shape[0], 1)) + np.full(shape, 0.499)
        vectors[:, 0] = levels
        return corners(rng, shape) * vectors * (np.arange(shape[0]) % 3 > 0)[:, None] + 1e-9

    return make


HARD_DATA = {
    "corners": corners,
    "half steps of 127": half_steps(127),
    "half steps of 63": half_steps(63),
    "clustered": clustered,
    "offset": lambda rng, shape: rng.normal(size=shape) + 1e7,
    "offset to the last bits": lambda rng, shape: rng.normal(size=shape) + 1e15,
    "duplicates": duplicates,
    "ties in float32": near_ties(1e-8),
    "ties in float64": near_ties(1e-16),
    "huge column": huge_column,
    "huge value": huge_value,
    "unnormalised": scaled(-3, 3),
    "beyond float32": scaled(100, 101),
    "below float32": scaled(-101, -100),
    "all magnitudes": scaled(-130, 130),
    "float16": lambda rng, shape: (1000 * clustered(rng, shape)).astype(np.float16),
    "float32": lambda rng, shape: clustered(rng, shape).astype(np.float32),
    "int8": lambda rng, shape: rng.choice([-128, 1, 127], shape).astype(np.int8),
    "uint8": lambda rng, shape: rng.integers(1, 256, shape, np.uint8),
    "int64": lambda rng, shape: rng.integers(-(2**62), 2**62, shape),
    "byte-swapped": lambda rng, shape: clustered(rng, shape).astype(np.dtype("f4").newbyteorder()),
    "fortran": lambda rng, shape: np.asfortranarray(clustered(rng, shape)),
    "strided": lambda rng, shape: clustered(rng, (shape[0], 2 * shape[1]))[::-1, ::2],
}


@pytest.fixture(params=HARD_DATA)
def hard_data(request):
    """Makes an array of one hard kind from a generator and a shape."""
    return HARD_DATA[request.param]


@pytest.fixture(params=["cosine", "l2", "dot"])
def metric(request):
    return request.param


@pytest.fixture(params=kernels.available_kernels())
def kernel(request, monkeypatch):
    """Each kernel that this processor can run. One test in test_kernels.py names the rest."""
    monkeypatch.setenv("FACEAUDIT_KERNEL", request.param)
    return request.param


class OnCard:
    """A NumPy array that behaves as CuPy's does: it never mixes with an array on the host."""

    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, held):
        self.held, self.shape = held, held.shape

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __len__(self):
        return len(self.held)

    def __getitem__(self, index):
        return OnCard(self.held[index if isinstance(index, slice | tuple) else held(index)])

    def __setitem__(self, index, values):
        self.held[index] = held(values)

    def __mul__(self, other):
        return OnCard(self.held * held(other))

    def __ge__(self, other):
        return OnCard(self.held >= held(other))

    def __matmul__(self, other):
        """Sums in float32, and loses the smallest float16 values, as the bound lets a card do."""
        assert self.held.dtype == held(other).dtype == np.float16
        assert sys.modules["cupy"].modes[threading.get_ident()] == 16
        a, b = (np.where(abs(x) < 2**-14, 0, x).astype("f4") for x in (self.held, other.held))
        return OnCard((a @ b).astype(np.float16))

    @property
    def T(self):
        return OnCard(self.held.T)

    def ravel(self):
        return OnCard(self.held.ravel())

    def view(self, kind):
        return OnCard(self.held.view(kind))


def held(array):
    if not isinstance(array, OnCard):
        raise TypeError(f"Unsupported type {type(array)}")
    return array.held


@pytest.fixture
def cupy(monkeypatch):
    """Stands in for CuPy and NVIDIA's driver, with NumPy's arithmetic."""
    modes = {}
    module = SimpleNamespace(
        __spec__=SimpleNamespace(),
        ndarray=OnCard,
        modes=modes,
        asarray=lambda array: array if isinstance(array, OnCard) else OnCard(np.array(array)),
        asnumpy=lambda array: held(array).copy(),
        zeros=lambda shape, kind: OnCard(np.zeros(shape, kind)),
        flatnonzero=lambda array: OnCard(np.flatnonzero(held(array))),
        cuda=SimpleNamespace(
            device=SimpleNamespace(get_cublas_handle=threading.get_ident),
            cublas=SimpleNamespace(setMathMode=modes.__setitem__),
        ),
    )
    monkeypatch.setitem(sys.modules, "cupy", module)
    monkeypatch.setattr(devices, "_require_driver", lambda: None)
    devices.open_card.cache_clear()
    yield module
    devices.open_card.cache_clear()


@pytest.fixture
def on_card(cupy):
    with compute.using(device="cuda"):
        yield


@pytest.fixture(params=[*kernels.available_kernels(), "card"])
def any_screen(request, monkeypatch):
    """Each kernel that this processor can run, and the stand-in for a GPU."""
    if request.param == "card":
        request.getfixturevalue("on_card")
        monkeypatch.setattr(card, "WORDS_FETCHED", 12)
    else:
        monkeypatch.setenv("FACEAUDIT_KERNEL", request.param)


@pytest.fixture
def force_guesses(monkeypatch):
    """Guess floors in small galleries too, and so boldly that many guesses are too high."""
    monkeypatch.setattr(ranking, "ENTRIES_PER_SAMPLED", 4)
    monkeypatch.setattr(ranking, "SMALLEST_SAMPLE", 8)
    monkeypatch.setattr(ranking, "CHANCE_OF_HIGH_GUESS", 0.4)


@pytest.fixture
def force_blocks(monkeypatch):
    def force(probes, entries, threads, values_per_pass=sweep.PROBE_VALUES_PER_PASS):
        monkeypatch.setattr(sweep, "PROBES_PER_BLOCK", probes)
        monkeypatch.setattr(sweep, "ENTRIES_PER_BLOCK", entries)
        monkeypatch.setattr(card, "PROBES_PER_BLOCK", probes)
        monkeypatch.setattr(card, "ENTRIES_PER_BLOCK", entries)
        monkeypatch.setattr(sweep, "ENTRIES_IN_FIRST_BLOCK", entries)
        monkeypatch.setattr(sweep, "PROBE_VALUES_PER_PASS", values_per_pass)
        monkeypatch.setattr(sweep, "cpu_count", lambda: threads)

    return force
