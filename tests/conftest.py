import errno
import gc
import os
import re
import sys
import textwrap
from contextlib import suppress
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from filelock import FileLock
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

os.environ["HF_HUB_OFFLINE"] = "1"  # No test touches the network.

DATA = Path(__file__).parents[2] / "shared" / "data"


# One worker starts by compiling the search while the other compiles the code for scans, and each
# then finds the other's in numba's cache. The short files go last, so that the two end together.
ORDER = {
    "search/test_exact.py": -3,
    "head/test_examination.py": -2,
    "mri/test_render.py": -1,
    "inputs": 1,
}

gc.set_threshold(50_000)  # At 700, the default, collecting takes a twentieth of the time.


def pytest_collection_modifyitems(items):
    def place(item):
        folder = item.path.parent.name
        return ORDER.get(f"{folder}/{item.path.name}", ORDER.get(folder, 0))

    items.sort(key=place)
    gc.freeze()  # The collector need not walk the imported libraries again and again.


@pytest.fixture(scope="session")
def need():
    """Skip a test whose outside requirement is absent; in CI, fail it instead."""

    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")

    return check


@pytest.fixture(scope="session")
def data(need):
    need(DATA.is_dir(), "the test data in ../shared/data")
    return DATA


@pytest.fixture(scope="session")
def models():
    """A third party's copy of dlib's weights, found without importing its package."""
    package = distribution("face_recognition_models")
    return Path(package.locate_file("face_recognition_models/models"))


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command line in this process; gives its exit code and what it printed."""
    from faceaudit.cli import main

    monkeypatch.setenv("COLUMNS", "100")

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return ended.value.code, " ".join((printed.out + printed.err).split())

    return run


def mapped_files():
    return set(re.findall(r" (/.*)", Path("/proc/self/maps").read_text("utf-8")))


def files_in_use():
    links = list(Path("/proc/self/fd").iterdir())
    return mapped_files() | {str(link.readlink()) for link in links if link.is_file()}


def refuse_if_among(held, path):
    whole = f"{Path(path).parent.resolve() / Path(path).name}/"
    if any(f"{name}/".startswith(whole) for name in held):
        raise PermissionError(errno.EACCES, "The file is in use", str(path))


@pytest.fixture
def windows(monkeypatch):
    """Hold this process to Windows' rules for files.

    One that is open or mapped cannot be renamed, replaced or deleted, and nor can its folder. One
    that is mapped cannot be cut short. ``rename`` replaces nothing, and ``replace`` no folder.
    """
    if sys.platform != "linux":
        pytest.skip("looks in /proc for the files in use")

    def move(real, is_in_the_way, source, target):
        if is_in_the_way(target):
            raise FileExistsError(errno.EEXIST, "The file exists", str(target))
        for path in source, target:
            refuse_if_among(files_in_use(), path)
        real(source, target)

    def unlink(path, *, dir_fd=None, real=os.unlink):
        refuse_if_among(files_in_use(), Path(f"/proc/self/fd/{dir_fd}" if dir_fd else "", path))
        real(path, dir_fd=dir_fd)

    def truncate(path, size, real=os.truncate):
        refuse_if_among(mapped_files(), path)
        real(path, size)

    def release(lock, *given, real=FileLock.release, **named):
        real(lock, *given, **named)
        with suppress(OSError):  # As filelock does on Windows.
            unlink(lock.lock_file)

    monkeypatch.setattr(os, "rename", partial(move, os.rename, os.path.lexists))
    monkeypatch.setattr(os, "replace", partial(move, os.replace, os.path.isdir))
    monkeypatch.setattr(os, "unlink", unlink)
    monkeypatch.setattr(os, "truncate", truncate)
    monkeypatch.setattr(FileLock, "release", release)


@pytest.fixture
def undrawn():
    """Does nothing. It stays because frozen/test_format_1.py, which is never edited, takes it.

    A test that needs no report passes ``no_report`` or ``--no-report``.
    """


@pytest.fixture
def write(tmp_path):
    """Write indented text, or an array, to a file in the test's folder."""

    def to_file(name, content):
        path = tmp_path / name
        if isinstance(content, str):
            path.write_text(textwrap.dedent(content).lstrip(), encoding="utf-8")
        else:
            np.save(path, content)
        return path

    return to_file


@pytest.fixture(scope="session")
def pick():
    """The one row of a result's table that has these values; by default the overall one."""

    def row(table, metric, **values):
        key = {"metric": metric, "condition": "main", "factor": "all", "threshold": None} | values
        (found,) = table.filter(pl.col(k).eq_missing(v) for k, v in key.items()).to_dicts()
        return found

    return row


@pytest.fixture(scope="session")
def london(data, models, tmp_path_factory):
    """The London photographs' options for an audit, embedded once, by two workers."""
    from faceaudit.cli import main

    base = tmp_path_factory.getbasetemp()
    store = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "london-store"
    manifest = data / "london" / "manifest.csv"
    command = ["embed", manifest, "--system", "dlib", "--models", models, "-o", store]
    with FileLock(f"{store}.lock"), pytest.MonkeyPatch.context() as patch:
        patch.setattr("loky.cpu_count", lambda: 2)
        with pytest.raises(SystemExit, match="0"):
            main([str(word) for word in command])
    return {"manifest": manifest, "subjects": data / "london" / "subjects.csv", "store": store}


@pytest.fixture(scope="session")
def small_study(tmp_path_factory):
    """The options of a simulated study in which ethnicity C is missed far more often."""
    from faceaudit.simulate.embeddings import THRESHOLD, StudyDesign, simulate_study

    design = StudyDesign(120, 6, 1200, 64, {"A": 0.08, "B": 0.08, "C": 0.4})
    files = simulate_study(design, np.random.default_rng(1)).save(tmp_path_factory.mktemp("study"))
    return files | {"metric": "cosine", "threshold": THRESHOLD, "by": "ethnicity,gender"}
