"""A fault in the cache of compiled code costs time, and nothing else."""

import errno
import runpy

import pytest
from numba.core import caching

SOURCE = """
from faceaudit.compute.compiled import compiled

@compiled
def double(x):
    return 2 * x
"""


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """The function as a new process would have it."""
    monkeypatch.setattr(caching.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "doubling.py").write_text(SOURCE)
    return lambda: runpy.run_path(str(tmp_path / "doubling.py"), run_name="__main__")["double"]


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 30])
def test_a_damaged_cache_is_made_again(fresh, tmp_path, ending, kept):
    assert fresh()(2) == 4
    (file,) = tmp_path.rglob(f"*.{ending}")
    file.write_bytes(file.read_bytes()[:kept])
    assert fresh()(3) == 6
    assert file.stat().st_size > kept


def test_a_full_disk_does_not_stop_the_work(fresh, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", full)
    assert fresh()(2) == 4
