"""Other kinds of scan, most of them simulated from a T1 whose labels say where the brain is."""

import tarfile
from functools import cache, partial

import nibabel
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from faceaudit.studies.mri.head.examination import examine
from faceaudit.studies.mri.head.registration import lines_up
from faceaudit.studies.mri.head.template import load_template
from faceaudit.studies.mri.scans.scan import find_scans, open_scan
from faceaudit.studies.mri.scans.volume import Volume

thorough = partial(pytest.param, marks=pytest.mark.thorough)


def solid(values, brain):
    tissue = ndimage.gaussian_filter(values, 0.7) > 0.2 * values[brain].mean()
    closed = ndimage.binary_closing(np.pad(tissue, 4, "edge"), iterations=3)[4:-4, 4:-4, 4:-4]
    return ndimage.binary_fill_holes(closed | brain)


def unnormalised(values, affine, brain):
    """A close coil: the scalp is several times as bright as the middle, and the back brightest."""
    radius = np.linalg.norm(np.indices(values.shape).T - ndimage.center_of_mass(brain), axis=-1).T
    gain = 1 + 4 * np.minimum(radius / 45, 1.1) ** 4
    gain *= np.exp(np.linspace(-0.6, 0.6, len(values)))[:, None, None]
    return values * gain * np.where(brain, 0.7, 1), affine, brain


def thick(values, affine, brain, axis=1):
    """5.5 mm slices after contrast, with a tumour. Any brain in a voxel makes it brain."""
    centre = np.add(ndimage.center_of_mass(brain), (-14, 3, 14))
    radius = np.linalg.norm(np.indices(values.shape).T - centre, axis=-1).T
    tumour = np.select([radius < 9, radius < 12, radius < 18], [0.3, 2.2, 0.7], 1)
    values = values * np.where(brain, tumour, 1.8)
    slices = values.shape[axis] * 4 // 11
    fine = (np.repeat(part, 4, axis).take(range(11 * slices), axis) for part in (values, brain))
    values, brain = (np.stack(np.split(part, slices, axis), axis).mean(axis + 1) for part in fine)
    affine = affine.copy()
    affine[:, 3] += 0.875 * affine[:, axis]
    affine[:, axis] *= 2.75
    return values, affine, brain > 0


def uniform(values, affine, brain):
    """MP2RAGE's ratio of two noisy inversions (Marques and others 2010), from 0 to 4095."""
    level = values / values[brain].mean()
    second = (level - 0.15).clip(0, 0.5) * 2
    first = second * (0.9 * level - 0.9).clip(-0.9, 0.9)
    noise = np.random.default_rng(0).normal(0, 0.03, (4, *values.shape))
    a, b = first + noise[0] + 1j * noise[1], second + noise[2] + 1j * noise[3]
    return 4095 * (0.5 + (a.conj() * b).real / (abs(a) ** 2 + abs(b) ** 2)), affine, brain


def infant(values, affine, brain, size=0.6):
    return values, np.diag([size, size, size, 1]) @ affine, brain


def newborn(values, affine, brain):
    return infant(values, affine, brain, 0.45)


def ct(values, affine, brain):
    """Hounsfield units above air, with a head rest round the back."""
    head, away = solid(values, brain), ndimage.distance_transform_edt(~brain, sampling=2)
    dark = values < 0.3 * values[brain].mean()
    units = np.where(head & ~(dark & (away > 8)), 1030.0, 0)
    units[ndimage.binary_erosion(head) & (away > 1) & (away < 7)] = 2000
    i, _, k = np.indices(values.shape) - np.reshape(ndimage.center_of_mass(brain), (3, 1, 1, 1))
    units[~head & (i > 0) & (np.abs(np.hypot(i / 52, k / 43) - 1) < 0.03)] = 1100
    noise = np.random.default_rng(0).normal(0, 8, values.shape)
    return (ndimage.gaussian_filter(units, 0.4) + noise).clip(0), affine, brain


def pet(labels):
    """Each label has an uptake of its own, seen at 7 mm with noise."""
    rng = np.random.default_rng(0)
    uptake = np.where(labels > 0, rng.uniform(1, 4, 256)[labels.astype(int)], 0.05)
    return ndimage.gaussian_filter(rng.poisson(3 * uptake).astype(np.float32), 1.5)


def look(values, affine, modality="MR"):
    return examine(Volume(np.asarray(values, np.float32), affine), load_template(None), modality)


def cut_whole(values, affine, modality="MR"):
    """The cut, once the scan is seen to have a face before it and none after."""
    before = look(values, affine, modality)
    assert before.state == "face"
    cut = before.placement.removed(values.shape, affine)
    assert look(values * ~cut, affine, modality).state == "no_face"
    return cut


@pytest.fixture(scope="module")
def ixi(data):
    @cache
    def values_affine_labels(number):
        head, labels = (
            nibabel.load(sorted((data / "heads" / folder).iterdir())[number])
            for folder in ("ixi", "ixi-labels")
        )
        return head.get_fdata(dtype=np.float32), head.affine, np.asarray(labels.dataobj)

    return values_affine_labels


@pytest.fixture(scope="module")
def placed(ixi):
    values, affine, labels = ixi(8)
    return values, affine, labels, look(values, affine)


@pytest.mark.parametrize("number", [0, *map(thorough, (1, 9, 12))])
@pytest.mark.parametrize("variant", [thick, uniform, infant, unnormalised, newborn, ct])
def test_a_simulated_scan_loses_its_face_and_no_brain(ixi, variant, number):
    values, affine, labels = ixi(number)
    values, affine, brain = variant(values, affine, labels > 0)
    assert not (cut_whole(values, affine, "CT" if variant is ct else "MR") & brain).any()


def test_a_real_ct_loses_its_face(data):
    scan = open_scan(find_scans(data / "harder-heads" / "head_ct.nii.gz").scans[0])
    cut_whole(scan.volume().values, scan.affine, scan.modality)


def test_a_real_mprage_with_a_bright_scalp_is_placed_on_its_skull_and_not_its_skin(data, tmp_path):
    with tarfile.open(data / "harder-heads" / "prisma_mprage.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    volume = open_scan(find_scans(tmp_path).scans[0]).volume()
    cut_whole(volume.values, volume.affine)
    brain = look(volume.values, volume.affine).placement.brain(volume.values.shape, volume.affine)
    assert 1.2 < brain.sum() * volume.voxel_size.prod() / 1e6 < 1.9


CHANGES = {
    "hundredth": ("face", lambda v, cut: np.where(cut, np.rint(v / 100), v)),
    "negated": ("face", lambda v, cut: np.where(cut, -v, v)),
    "noise": ("no_face", lambda v, cut: np.where(cut, np.random.default_rng(0).random(v.shape), v)),
    "tenth": ("face", lambda v, cut: np.where(cut, v / 10, v)),
    "lowered": ("face", lambda v, cut: np.where(cut, v - 2 * v.max(), v)),
    "negative": ("face", lambda v, _: v.max() - v),
    "smoothed": ("no_face", lambda v, cut: ndimage.gaussian_filter(v * ~cut, 1.2)),
    "resampled": ("no_face", lambda v, cut: ndimage.shift(v * ~cut, 0.4)),
    "padded": ("no_face", lambda v, cut: np.where(cut, -2000, v)),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_face_is_structure_at_any_brightness(placed, tmp_path, name):
    values, affine, _, found = placed
    state, change = CHANGES[name]
    changed = change(values, found.placement.removed(values.shape, affine))
    nibabel.save(nibabel.Nifti1Image(changed.astype(np.float32), affine), tmp_path / "head.nii")
    seen = look(open_scan(find_scans(tmp_path).scans[0]).volume().values, affine)
    assert seen.state == state, seen.reason


def test_the_finding_says_what_is_left_and_whether_to_look(placed):
    values, affine, labels, found = placed
    assert all(words in found.reason for words in ("eyes (", "nose (", "mouth (", "ml of the ears"))
    assert not found.caution
    brain = found.placement.brain(values.shape, affine)
    assert 2 * (brain & (labels > 0)).sum() > 0.85 * (brain.sum() + (labels > 0).sum())
    assert "child" in look(*infant(values, affine, None)[:2]).caution
    assert look(pet(labels), affine, "PET").placement is None


@pytest.mark.parametrize("axis", [1, 2])
def test_thick_slices_lose_their_ears(placed, axis):
    values, affine, labels, found = placed
    values, affine, brain = thick(values, affine, labels > 0, axis)
    world = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(values.shape), 0, -1))
    x, y, z = np.moveaxis(nibabel.affines.apply_affine(found.placement.to_template, world), -1, 0)
    ears = (abs(x) > 86) & (abs(y + 28) < 25) & (abs(z + 45) < 30)
    ears &= values > 0.4 * values[brain].mean()
    cut = look(values, affine).placement.removed(values.shape, affine)
    fine = found.placement.removed(placed[0].shape, placed[1])
    onto = np.linalg.inv(placed[1]) @ affine
    ears &= ndimage.affine_transform(fine, onto, output_shape=values.shape, order=0)
    assert cut[ears].mean() > 0.9
    assert not (cut & brain).any()


@pytest.mark.parametrize(
    ("shift", "degrees"),
    [(0, 0), (10, 0), (0, 10), *(thorough(*move) for move in [(5, 0), (20, 0), (0, 5), (0, 20)])],
)
@pytest.mark.parametrize("kind", ["pet", "slab"])
def test_a_scan_lines_up_only_if_it_has_not_moved(placed, kind, shift, degrees):
    values, affine, labels, found = placed
    middle = np.array(ndimage.center_of_mass(labels > 0))
    centre = nibabel.affines.apply_affine(affine, middle)
    turn = Rotation.from_euler("x", degrees, degrees=True).as_matrix()
    moved = nibabel.affines.from_matvec(turn, centre - turn @ centre + (0, 0, shift)) @ affine
    if kind == "pet":
        scan = Volume(pet(labels), moved)
    else:
        low = int(middle[1]) - 10
        moved[:, 3] += low * moved[:, 1]
        scan = Volume(np.where(labels, values.max() - values, values)[:, low : low + 15], moved)
    assert lines_up(scan, Volume(values, affine), found.placement) == (shift == degrees == 0)


def test_another_head_or_noise_does_not_line_up(placed, ixi):
    values, affine, _, found = placed
    noise = np.random.default_rng(0).random(values.shape, np.float32)
    for other in (ixi(0)[0], noise, 0 * noise):
        assert not lines_up(Volume(other, affine), Volume(values, affine), found.placement)
