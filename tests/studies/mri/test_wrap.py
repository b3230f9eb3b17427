import numpy as np
import pytest

from faceaudit.studies.mri.render import Light, Pose, cast, prepare
from faceaudit.studies.mri.scans.volume import Volume

AFFINE = np.diag([2.0, 2.0, 2.0, 1.0])


def block_head():
    """A box with a dim nose that overhangs at its tip, and a chin. The front is at high y."""
    values = np.zeros((40, 70, 50), np.float32)
    values[5:35, 16:50, 5:45] = 100
    values[16:24, 50:60, 24:32] = 30
    values[16:24, 58:60, 22:24] = 30
    values[14:26, 50:57, 8:14] = 100
    return values


def wrapped(values, at=54):
    folded = values[:, :at].copy()
    folded[:, : values.shape[1] - at] += values[:, at:]
    return folded


def profile(surface):
    return cast(surface, Pose(120, 5)).picture(Light(0, 45)).astype(int)


@pytest.mark.parametrize("stored", ["RAS", "PSR", "padded"])
def test_a_wrapped_nose_and_chin_go_back_where_they_were(stored):
    values, affine = wrapped(block_head()), AFFINE
    if stored == "PSR":
        values, affine = values[:, ::-1].transpose(1, 2, 0), AFFINE[:, [1, 2, 0, 3]] * [-1, 1, 1, 1]
        affine[1, 3] = 2 * 53
    elif stored == "padded":
        values, affine = np.pad(values, ((0, 0), (9, 9), (0, 0))), AFFINE.copy()
        affine[1, 3] = -2 * 9
    before = values.copy()
    surface, whole = prepare(Volume(values, affine)), prepare(Volume(block_head(), AFFINE))
    assert (surface.repaired, whole.repaired) == (True, False)
    assert surface.centre == pytest.approx(whole.centre, abs=0.01)
    assert np.abs(profile(surface) - profile(whole)).mean() < 0.01
    assert np.array_equal(values, before)


@pytest.mark.parametrize(
    ("length", "marker"),
    [
        (54, np.s_[0:0]),  # The nose is cut off, not wrapped.
        (54, np.s_[16:24, 0:4, 36:44]),  # At the edge, but not in line with the cut.
        (54, np.s_[16:24, 8:12, 24:32]),  # In line with the cut, but not at the edge.
        (70, np.s_[16:24, 0:4, 24:32]),  # In line and at the edge, but the nose is whole.
    ],
)
def test_nothing_else_is_taken_for_a_nose(length, marker):
    values = block_head()[:, :length] + np.random.default_rng(0).random((40, length, 50), "f")
    values[marker] = 100
    assert not prepare(Volume(values, AFFINE)).repaired
