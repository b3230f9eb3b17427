from functools import cache

import nibabel
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from faceaudit.errors import InputError
from faceaudit.simulate.head import simulate_head
from faceaudit.studies.mri.head.examination import examine
from faceaudit.studies.mri.head.template import load_template
from faceaudit.studies.mri.scans.volume import Volume


def look(values, affine, template=None):
    return examine(Volume(np.asarray(values, np.float32), affine), load_template(template))


@pytest.fixture(scope="module")
def read(data):
    @cache
    def values_and_affine(pattern):
        (file,) = (data / "heads").glob(pattern)
        image = nibabel.load(file)
        return image.get_fdata(dtype=np.float32), image.affine

    return values_and_affine


@pytest.fixture(scope="module")
def head(read):
    """The head with the thick neck, whose outline misleads: values, affine, brain, placement."""
    values, affine = read("ixi/IXI329*")
    found = look(values, affine)
    assert found.state == "face"
    return values, affine, read("ixi-labels/IXI329*")[0] > 0, found.placement


def world(shape, affine):
    return nibabel.affines.apply_affine(affine, np.indices(shape).T).T


def test_the_cut_takes_the_face_and_spares_brain_crown_and_back(head):
    values, affine, brain, placement = head
    cut = placement.removed(values.shape, affine)
    assert ndimage.distance_transform_edt(~brain, sampling=2)[cut].min() > 7
    _, y, z = world(values.shape, affine)
    tissue = values > 0.3 * values[brain].mean()
    assert not (cut & tissue & ((z > z[brain].max() - 20) | (y < y[brain].min() + 20))).any()
    assert cut[tissue & (y > y[brain].max() + 15)].mean() > 0.95
    after = look(values * ~cut, affine)
    assert after.state == "no_face"
    assert after.placement.agrees_with(placement)


def test_a_small_tilted_shaded_head_in_another_contrast_is_placed_alike(head):
    values, affine, brain, placement = head
    mean = values[brain].mean()
    other = np.where(brain, (1.9 * mean - values).clip(0.3 * mean), 0.6 * values)
    other *= np.exp(np.linspace(-0.5, 0.5, len(values)))[:, None, None]
    other = np.hypot(other, np.random.default_rng(0).normal(0, 0.05 * mean, values.shape))
    turn = Rotation.from_euler("xyz", (35, -30, 30), degrees=True).as_matrix()
    move = nibabel.affines.from_matvec(0.8 * turn, (90, -60, 200))
    found = look(other, move @ affine)
    expected = nibabel.affines.apply_affine(move, placement.landmarks())
    assert np.linalg.norm(found.placement.landmarks() - expected, axis=1).max() < 8
    assert not (found.placement.removed(values.shape, move @ affine) & brain).any()
    assert not found.placement.agrees_with(placement)


def test_a_head_without_its_nose_still_has_a_face(head):
    values, affine, _, placement = head
    offsets = world(values.shape, affine) - placement.landmarks()[2][:, None, None, None]
    found = look(values * (np.linalg.norm(offsets, axis=0) > 38), affine)
    assert found.state == "face"
    assert "nose" not in found.reason


def test_a_nose_wrapped_round_to_the_back_is_cut(read):
    values, affine = read("ixi/IXI508*")
    assert nibabel.aff2axcodes(affine)[0] == "P"
    rolled = np.roll(values, -24, axis=0)
    cut = look(rolled, affine).placement.removed(values.shape, affine)
    tissue = rolled > 0.3 * np.percentile(values, 99)
    assert tissue[-24:].sum() > 200
    assert cut[-24:][tissue[-24:]].mean() > 0.98
    assert not (cut & tissue)[75:-24].any()


def test_a_stripped_brain_has_no_face(head):
    values, affine, brain, _ = head
    assert look(values * brain, affine).state == "no_face"


def test_a_mask_of_a_whole_head_has_a_face(head):
    values, affine, brain, _ = head
    assert look(values > 0.2 * values[brain].mean(), affine).state == "face"


@pytest.mark.parametrize(
    ("pattern", "state"),
    [
        ("scans/T2w*", "face"),
        ("scans/studyforrest*", "no_face"),
        ("ixi-labels/IXI329*", "no_head"),
        ("template/*EXT_mask*", "no_head"),
        ("formats/anatomical*", "unplaced"),
    ],
)
def test_other_volumes(read, pattern, state):
    assert look(*read(pattern)).state == state


def test_things_that_are_no_heads_are_never_placed():
    grid = np.diag([4.0, 4, 4, 1])
    noise = np.random.default_rng(0).random((50, 50, 50))
    ball = np.linalg.norm(np.indices(noise.shape) - 25, axis=0) < 21
    assert look(0 * noise, grid).state == "no_head"
    for values in (noise, ball + 0.1 * noise, noise[:, :, :1]):
        found = look(values, grid)
        assert (found.state, found.placement) == ("unplaced", None)


def test_the_simulated_head_keeps_its_brain():
    volume, brain = simulate_head(np.random.default_rng(0), voxel=3.0)
    found = examine(volume, load_template(None))
    assert found.state == "face"
    assert not (found.placement.removed(brain.shape, volume.affine) & brain).any()
    right, left, nose, *_ = found.placement.landmarks()
    assert right[0] > nose[0] > left[0]


def test_a_template_from_a_folder_places_a_head_alike(data, head):
    values, affine, _, placement = head
    folder = data / "heads" / "template"
    assert load_template(folder).digest != load_template(None).digest
    found = look(values, affine, folder)
    assert np.linalg.norm(found.placement.landmarks() - placement.landmarks(), axis=1).max() < 8


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("template/*tight*", "no head"), ("ixi", "several heads"), ("ixi/IXI329*", "MNI space")],
)
def test_a_bad_template_is_refused(data, pattern, message):
    with pytest.raises(InputError, match=f"template [^.]*{message}"):
        load_template(next((data / "heads").glob(pattern)))
