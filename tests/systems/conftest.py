import numpy as np
import pytest
from PIL import Image

from faceaudit.files import sha256_of
from faceaudit.systems import Photo, load_system


class Swatch:
    """A system whose embedding is an image's first pixel, and which finds no face in black."""

    name = "swatch"
    metric = "l2"

    def __init__(self):
        self.provenance = {"revision": "1"}
        self.seen = 0

    def embed(self, images):
        self.seen += len(images)
        return np.array([im[0, 0] if im.any() else [np.nan] * 3 for im in images], dtype=float)


@pytest.fixture
def swatch():
    return Swatch()


@pytest.fixture
def photo(tmp_path):
    """Makes the photo that ``swatch`` embeds as (red, 0, 0)."""

    def make(red, subject=None, size=(4, 4)):
        file = tmp_path / f"red-{red}.png"
        Image.new("RGB", size, (red, 0, 0)).save(file)
        return Photo(file, sha256_of(file), subject)

    return make


@pytest.fixture
def reds():
    """Each item's first number, or its reason for having none."""

    def read(embeddings):
        return [
            embeddings.reasons[item] if row < 0 else embeddings.vectors[row, 0]
            for item, row in enumerate(embeddings.rows)
        ]

    return read


@pytest.fixture(scope="session")
def system(models):
    return load_system("dlib", models)
