import tarfile

import nibabel
import numpy as np
import pytest
from PIL import Image

from faceaudit.errors import InputError
from faceaudit.studies.mri.render import Light, Pose, cast, prepare, render_scan
from faceaudit.studies.mri.scans.scan import find_scans, open_scan
from faceaudit.systems.detectors.hog import detect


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
    paths = render_scan(save(tmp_path / "a.nii"), output, progress=lambda *step: told.append(step))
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


@pytest.mark.thorough
def test_real_heads_show_a_face_and_only_wrapped_ones_are_repaired(data):
    surfaces = {path.name[3:6]: surface_of(path) for path in (data / "heads" / "ixi").iterdir()}
    assert len(surfaces) == 22
    assert sum(bool(detect(np.dstack([frontal(s)] * 3))) for s in surfaces.values()) >= 20
    # The middle slices of these five show the nose cut off, and its tip behind the neck.
    wrapped = {"013", "049", "165", "438", "565"}
    assert {name for name, surface in surfaces.items() if surface.repaired} == wrapped


@pytest.mark.parametrize("position", ["HFS", "HFP", "HFDL"])
def test_each_position_in_the_scanner_gives_an_upright_face(data, tmp_path, position):
    with tarfile.open(data / "heads" / "dicom" / f"{position}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    surface = surface_of(tmp_path)
    # Seen from the right, the foremost point is the nose, which an adult has 12 to 18 cm below
    # the crown. Upside down, it would be under 8 cm from the top.
    rows, columns = np.nonzero(cast(surface, Pose(90, 0)).picture(Light(0, 45)))
    drop = (rows[columns == columns.max()].mean() - rows.min()) * 2.8 * surface.radius / 300
    assert 120 < drop < 180
    if position != "HFDL":  # That scan ends at the right eye and above the mouth.
        assert detect(np.dstack([frontal(surface)] * 3))
