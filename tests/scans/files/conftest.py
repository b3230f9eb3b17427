import pytest

from faceaudit.studies.mri.scans.files import find_scans, open_scan


@pytest.fixture(scope="session")
def opened():
    """The one scan at a path."""

    def open_only(path):
        (file,) = find_scans(path).scans
        return open_scan(file)

    return open_only


@pytest.fixture
def copied(tmp_path):
    """Write a scan to a folder under its own file names; gives the paths."""

    def write(scan, removed=None, salt=b"salt", folder="copy"):
        targets = [tmp_path / folder / path.name for path in scan.file.files]
        scan.write(targets, removed, salt)
        return targets

    return write
