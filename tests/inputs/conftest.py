import pytest
from PIL import Image

from faceaudit.errors import InputError


@pytest.fixture
def write(tmp_path):
    """Write text or bytes, exactly, to a file in the test's folder."""

    def write_file(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def pictures(tmp_path):
    """Write small images that all differ."""
    shades = iter(range(256))

    def draw(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (4, 4), next(shades)).save(tmp_path / name, "PNG")

    return draw


@pytest.fixture
def problems_of():
    """The problems for which a reader refuses its input."""

    def read(reader, *args, **kwargs):
        with pytest.raises(InputError) as caught:
            reader(*args, **kwargs)
        return caught.value.problems

    return read
