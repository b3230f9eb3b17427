import numpy as np

from faceaudit.studies.mri.head.registration import covariance


def test_the_covariance_is_numpys():
    rng = np.random.default_rng(0)
    found, to_index = rng.random((5, 450)), rng.normal(size=(4, 4))
    arms, expected = rng.normal(size=(450, 4)), rng.random(450)
    slopes = to_index[:3, :3].T @ found[1:4]
    terms = np.vstack([(slopes[:, None] * arms.T).reshape(12, -1), found[0], expected])
    wanted = np.cov(terms, aweights=found[4], bias=True)
    np.testing.assert_allclose(covariance(found, to_index, arms, expected), wanted, atol=1e-12)
