import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def study(rng):
    """Draws (risks, trials), one row a run. A beta risk gives the correlation between attempts."""

    def draw(runs, people, attempts, mean, correlation):
        fewest, most = attempts
        trials = rng.integers(fewest, most + 1, (runs, people))
        if not correlation:
            return np.full(trials.shape, mean), trials
        size = 1 / correlation - 1
        return rng.beta(mean * size, (1 - mean) * size, trials.shape), trials

    return draw
