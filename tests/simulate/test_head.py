import numpy as np
import pytest
from scipy import ndimage

from faceaudit.simulate.head import simulate_head
from faceaudit.studies.mri.render import LIGHTS, POSES, cast, prepare
from faceaudit.systems import dlib


@pytest.fixture(scope="module")
def heads():
    return [simulate_head(np.random.default_rng(seed), 3.0) for seed in range(4)]


def test_a_seed_gives_one_head(heads):
    assert np.array_equal(
        simulate_head(np.random.default_rng(0), 3.0)[0].values, heads[0][0].values
    )


@pytest.mark.parametrize("voxel", [3.0, 4])
def test_the_brain_is_an_adults_inside_a_dark_skull(voxel):
    volume, brain = simulate_head(np.random.default_rng(0), voxel)
    assert volume.values.dtype == np.float32
    assert volume.voxel_size.tolist() == [voxel] * 3
    assert 1.3e6 < brain.sum() * voxel**3 < 1.9e6
    outside = ndimage.distance_transform_edt(~brain, voxel)
    skull = (outside > 4) & (outside < 8)
    assert np.median(volume.values[skull]) < np.median(volume.values[brain]) / 4


def test_dlib_finds_the_faces_and_tells_them_apart(heads, models):
    system = dlib.load(models)
    surfaces = [prepare(volume) for volume, _ in heads]
    enrolled, probes = (
        system.embed([np.dstack([cast(s, POSES[p]).picture(LIGHTS[4])] * 3) for s in surfaces])
        for p in (4, 0)
    )
    distances = np.linalg.norm(probes[:, None] - enrolled, axis=2)
    assert np.isfinite(distances).all()
    assert distances.argmin(axis=1).tolist() == [0, 1, 2, 3]
