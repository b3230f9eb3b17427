import json

import nibabel
import numpy as np
import pytest

from faceaudit.simulate.head import simulate_head
from faceaudit.studies.mri.scans.scan import find_scans, open_scan


@pytest.fixture(scope="module", autouse=True)
def one_process():
    """A worker takes longer to start than these tests' few scans take."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        yield


@pytest.fixture
def all_cores(monkeypatch):
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT")


@pytest.fixture(scope="session")
def made_head():
    """One simulated head as 16-bit values, its affine, and its brain."""
    volume, brain = simulate_head(np.random.default_rng(0), voxel=3.0)
    return volume.values.astype(np.int16), volume.affine, brain


@pytest.fixture(scope="session")
def save_scan(made_head):
    """Write values, by default the simulated head's, as NIfTI on that head's grid."""

    def save(path, values=None, affine=None, descrip=b""):
        values = made_head[0] if values is None else values
        image = nibabel.Nifti1Image(values, made_head[1] if affine is None else affine)
        image.header["descrip"] = descrip
        path.parent.mkdir(parents=True, exist_ok=True)
        nibabel.save(image, path)
        return path

    return save


@pytest.fixture
def mask():
    """A region too small to be a head."""
    return np.pad(np.ones((3, 3, 3), np.uint8), 5)


@pytest.fixture
def labels_only(tmp_path, mask, save_scan):
    """A data set that is quick to copy: two subjects' masks, with sidecars."""
    root = tmp_path / "raw"
    for subject in ("sub-01", "sub-02"):
        scan = save_scan(root / subject / f"{subject}_mask.nii", mask)
        scan.with_suffix(".json").write_text(json.dumps({"Type": "Brain"}))
    return root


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
