import tarfile

import nibabel
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, signal

from faceaudit.audits.mri.render import render_scan
from faceaudit.errors import InputError
from faceaudit.scans.files import find_scans, open_scan
from faceaudit.scans.render import Light, Pose, cast
from faceaudit.scans.surface import prepare
from faceaudit.systems.dlib.detector import detect


def save(path, brightness=100):
    values = np.pad(np.full((10, 12, 14), brightness, np.int16), 6)
    nibabel.save(nibabel.Nifti1Image(values, np.diag([4, 4, 4, 1])), path)
    return path


def surface_of(path):
    (file,) = find_scans(path).scans
    return prepare(open_scan(file).volume())


def frontal(surface):
    return cast(surface, Pose(180, 0)).picture(Light(0, 45))


def test_81_different_pictures_are_private_and_marked(tmp_path):
    told, output = [], tmp_path / "views"
    paths = render_scan(save(tmp_path / "a.nii"), output, lambda *step: told.append(step))
    assert sorted(paths) == sorted(output.glob("*.png"))
    assert len({path.read_bytes() for path in paths}) == 81
    assert told[-1] == ("Rendering", 81, 81)
    assert output.stat().st_mode & 0o777 == 0o700
    for path in paths:
        assert path.stat().st_mode & 0o777 == 0o600
        assert path.name.startswith("IDENTIFIABLE")
        with Image.open(path) as picture:
            assert picture.size == (300, 300)
            assert "may identify the person" in picture.text["Warning"]


@pytest.mark.parametrize(
    ("scans", "message"),
    [([], "no scan here"), ([100, 100], "2 scans here"), ([0], r"0\.nii: .* no surface")],
)
def test_what_is_not_one_head_is_refused_and_nothing_is_written(tmp_path, scans, message):
    for number, brightness in enumerate(scans):
        save(tmp_path / f"{number}.nii", brightness)
    with pytest.raises(InputError, match=message):
        render_scan(tmp_path, tmp_path / "views")
    assert not (tmp_path / "views").exists()


def test_real_heads_show_a_face_and_only_wrapped_ones_are_repaired(data):
    surfaces = {path.name[3:6]: surface_of(path) for path in (data / "heads" / "ixi").iterdir()}
    assert len(surfaces) == 22
    assert sum(bool(detect(np.dstack([frontal(s)] * 3))) for s in surfaces.values()) >= 20
    # The middle slices of these five show the nose cut off, and its tip behind the neck.
    wrapped = {"013", "049", "165", "438", "565"}
    assert {name for name, surface in surfaces.items() if surface.repaired} == wrapped


def test_three_positions_in_the_scanner_give_one_upright_face(data, tmp_path):
    """The scans cover different parts of the head, so the eyes and nose are sought at one scale."""

    def face(position):
        with tarfile.open(data / "heads" / "dicom" / f"{position}.tar.xz") as archive:
            archive.extractall(tmp_path / position, filter="data")
        surface = surface_of(tmp_path / position)
        return ndimage.zoom(frontal(surface).astype(float), 2.8 * surface.radius / 300, order=1)

    def likeness(picture, patch):
        patch = (patch - patch.mean()) / patch.std()
        window = np.full(patch.shape, 1 / patch.size)
        mean, square = (signal.correlate(p, window, "valid") for p in (picture, picture**2))
        spread = np.sqrt(np.maximum(square - mean**2, 1))
        return (signal.correlate(picture, patch, "valid") / patch.size / spread).max()

    supine = face("HFS")
    (found,) = detect(np.dstack([supine.astype(np.uint8)] * 3))
    x, y = (found.box.left + found.box.right) // 2, (found.box.top + found.box.bottom) // 2
    patch = supine[y - 50 : y + 20, x - 25 : x + 40]
    for other in face("HFP"), face("HFDL"):
        upright, *turned = (likeness(np.rot90(other, turns), patch) for turns in range(4))
        assert upright > max(0.6, *turned)
