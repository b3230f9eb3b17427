"""Which kernel runs, and that nothing about the machine changes an answer."""

import os
import platform
import re
import runpy
import subprocess
import sys
from dataclasses import replace
from functools import cache, reduce
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from llvmlite import ir

from faceaudit.compute.compiled import call
from faceaudit.errors import InputError
from faceaudit.search import Gallery, kernels, screen
from faceaudit.search.kernels import machine_code
from faceaudit.search.ranking import shortlist, top_k
from faceaudit.search.score import Block, pair_scores


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ("", ["float32"]),
        ("avx2 fma avx512f avx512bw avx512dq avx512vl", ["avx512", "avx2", "float32"]),
        ("avx2 fma avx512f", ["avx2", "float32"]),
        ("avx2 fma avxvnni", ["avx-vnni", "avx2", "float32"]),
    ],
)
def test_the_fastest_kernel_that_the_processor_has_is_chosen(monkeypatch, features, expected):
    present = {"avx512vnni": False} | dict.fromkeys(features.split(), True)
    monkeypatch.setattr("llvmlite.binding.get_process_triple", lambda: "x86_64-unknown-linux-gnu")
    monkeypatch.setattr("llvmlite.binding.get_host_cpu_features", lambda: present)
    monkeypatch.delenv("FACEAUDIT_KERNEL", raising=False)
    there = SimpleNamespace(**runpy.run_path(kernels.__file__))  # As imported on that machine.
    assert there.available_kernels() == expected
    assert there.choose_kernel(512) is there.INT8_KERNELS.get(expected[0])


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="they are x86-64 code")
@pytest.mark.parametrize("name", kernels.INT8_KERNELS)
def test_each_kernel_compiles_and_is_among_those_tested(name):
    assert callable(machine_code(kernels.INT8_KERNELS[name]))
    if name not in kernels.available_kernels():
        pytest.skip(f"{name} compiles, but this processor can only emulate it")


def as_intel_defines(code, name, result, *operands):
    """The x86 instructions that multiply and add neighbours, in LLVM's portable ones."""
    if not name.startswith("llvm.x86"):
        return call(code, name, result, *operands)
    *total, a, b = operands
    bits = 16 if re.search(r"pmadd\.?w", name) else 8
    count = result.count * result.element.width // bits
    narrow, wide = ir.VectorType(ir.IntType(bits), count), ir.VectorType(result.element, count)
    a = (code.zext if bits == 8 else code.sext)(code.bitcast(a, narrow), wide)
    products, run = code.mul(a, code.sext(code.bitcast(b, narrow), wide)), count // result.count
    places = [list(range(first, count, run)) for first in range(run)]
    masks = map(ir.VectorType(ir.IntType(32), result.count), places)
    return reduce(code.add, total + [code.shuffle_vector(products, products, m) for m in masks])


@pytest.mark.thorough
@pytest.mark.parametrize("name", kernels.INT8_KERNELS)
def test_each_kernel_is_exact_with_its_instructions_emulated(name, metric, hard_data, monkeypatch):
    vectors = hard_data(np.random.default_rng(0), (150, 67))
    monkeypatch.setenv("FACEAUDIT_KERNEL", "float32")
    expected = top_k(vectors, vectors, 3, metric)
    portable = replace(kernels.INT8_KERNELS[name], features=())
    monkeypatch.setattr("faceaudit.search.kernels.call", as_intel_defines)
    monkeypatch.setattr("faceaudit.search.sweep.choose_kernel", lambda _: portable)
    assert screen.can_build(portable)
    np.testing.assert_array_equal(top_k(vectors, vectors, 3, metric), expected)


@pytest.mark.parametrize(("name", "fault"), [("AVX2", "cannot run"), ("fast", "is not a kernel")])
def test_a_kernel_that_is_not_there_is_refused(monkeypatch, name, fault):
    monkeypatch.setattr(kernels, "available_kernels", lambda: ["float32"])
    monkeypatch.setenv("FACEAUDIT_KERNEL", name)
    with pytest.raises(InputError, match=f"(?s){fault}.*float32"):
        top_k([[1]], [[1]], 1)


@pytest.mark.skipif(len(kernels.available_kernels()) < 2, reason="there is no 8-bit kernel here")
@pytest.mark.parametrize(
    "gone", ["numba.core.compiler_lock.global_compiler_lock", "llvmlite.binding.parse_assembly"]
)
def test_a_kernel_that_cannot_be_built_gives_way_to_float32(gone, monkeypatch, caplog):
    vectors = np.random.default_rng(0).normal(size=(300, 20))
    monkeypatch.setenv("FACEAUDIT_KERNEL", "float32")
    expected = top_k(vectors, vectors, 3)
    monkeypatch.delenv("FACEAUDIT_KERNEL")
    monkeypatch.setattr(screen, "machine_code", machine_code.__wrapped__)
    monkeypatch.setattr("faceaudit.search.sweep.can_build", cache(screen.can_build.__wrapped__))
    monkeypatch.delattr(gone)
    for _ in range(2):
        np.testing.assert_array_equal(top_k(vectors, vectors, 3), expected)
    assert caplog.text.count("so float32 is used") == 1


def test_no_module_needs_numbas_internals_to_be_imported():
    sources = [file.read_text("utf-8") for file in Path(kernels.__file__).parents[1].rglob("*.py")]
    imported = re.findall(r"(?m)^(?:from|import) (numba\S*)", "\n".join(sources))
    assert set(imported) == {"numba", "numba.extending"}


def test_few_pairs_are_scored_even_where_eight_bits_cannot_tell_them_apart(kernel, monkeypatch):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(20_000, 32))
    vectors[:, 0] += rng.choice([-100, 100], len(vectors))
    scored, scores = [], Block.scores

    def record(self, other, rows, other_rows):
        scored.append(len(rows))
        return scores(self, other, rows, other_rows)

    monkeypatch.setattr(Block, "scores", record)
    top_k(vectors[:40], vectors, 5, "l2")
    assert sum(scored) < 0.05 * 40 * len(vectors)


def test_ordinary_data_needs_no_float32_product(kernel, metric, monkeypatch):
    sketched, sketch = [], screen.Screen.sketch
    monkeypatch.setattr(screen.Screen, "sketch", lambda *a: sketched.append(1) or sketch(*a))
    vectors = np.random.default_rng(0).normal(size=(10_000, 64)) + 2
    top_k(vectors[:40], vectors, 10, metric)
    assert bool(sketched) == (kernel == "float32")


def test_an_interruption_leaves_the_rest_undone(force_blocks, monkeypatch):
    force_blocks(1, 8, 2)
    blocks, scores = [], Block.scores
    monkeypatch.setattr(Block, "scores", lambda *a: blocks.append(1) or scores(*a))

    def interrupt(what, done, total):
        raise KeyboardInterrupt

    vectors = np.random.default_rng(0).normal(size=(1000, 4))
    with pytest.raises(KeyboardInterrupt):
        shortlist(vectors, Gallery(vectors), "l2", 3, interrupt)
    assert 0 < len(blocks) <= 1000  # Of 125,000.


@pytest.mark.thorough
def test_numba_set_to_another_processor_gives_the_same_bits(tmp_path):
    vectors, rows = np.random.default_rng(0).normal(size=(300, 70)), range(300)
    np.save(tmp_path / "vectors.npy", vectors)
    script = (
        "import numpy as np; from faceaudit.search.score import pair_scores;"
        "v = np.load('vectors.npy');"
        "np.save('found.npy', pair_scores(v, v, range(300), range(300)[::-1], 'cosine'))"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    expected = pair_scores(vectors, vectors, rows, rows[::-1], "cosine")
    np.testing.assert_array_equal(np.load(tmp_path / "found.npy"), expected)
