import numpy as np

from faceaudit.studies.mri.scans.volume import is_noise


def test_noise_is_told_from_a_faint_shape_whatever_its_wildest_voxel():
    noise = np.random.default_rng(0).normal(size=(40, 40, 40)).astype(np.float32)
    ball = np.linalg.norm(np.indices(noise.shape) - 20, axis=0) < 14
    faint = noise + ball
    faint[0, 0, 0] = 1e9
    assert is_noise(noise)
    assert is_noise(np.abs(noise))
    assert not is_noise(faint)
    assert not is_noise(noise * ball)
