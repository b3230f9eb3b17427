import os
from importlib.metadata import distribution
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

DATA = Path(__file__).parents[2] / "shared" / "data"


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
