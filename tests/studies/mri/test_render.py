"""The renderer against shapes whose pictures can be worked out by hand."""

from itertools import product

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from faceaudit.errors import InputError
from faceaudit.studies.mri.render import LIGHTS, POSES, Light, Pose, cast, prepare, trace
from faceaudit.studies.mri.scans.volume import Volume, otsu

FRONT, ABOVE = Pose(180, 0), Light(0, 45)


def balls(*shapes, axes=None, half=70):
    """Balls of (centre, radius), with soft edges, on a grid whose steps are the columns of axes."""
    axes = np.diag([2.0, 2.0, 2.0]) if axes is None else axes
    shape = (2 * half / np.linalg.norm(axes, axis=0)).astype(int) + 1
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = axes, -axes @ (shape - 1) / 2
    world = np.moveaxis(np.indices(shape), 0, -1) @ axes.T + affine[:3, 3]
    depth = np.max([r - np.linalg.norm(world - centre, axis=-1) for centre, r in shapes], axis=0)
    return Volume((100 * np.clip(0.5 + depth / 4, 0, 1)).astype(np.float32), affine)


@pytest.fixture(scope="module")
def sphere():
    return prepare(balls(((4, -6, 8), 50)))


def test_the_views_are_the_papers():
    assert set(POSES) == set(product([170, 180, 190], [-5, 0, 5]))
    assert set(LIGHTS) == set(product([-30, 0, 30], [30, 45, 60]))


def test_a_sphere_fills_the_share_of_the_picture_that_the_camera_gives_it(sphere):
    # 0.3 of Otsu's 50 is 15% of the step. A blur of sigma 2.35 mm reaches that 2.4 mm out.
    assert sphere.radius == pytest.approx(52.4, abs=0.3)
    assert sphere.centre == pytest.approx([4, -6, 8], abs=0.01)
    seen = cast(sphere, FRONT).picture(ABOVE) > 0
    assert seen.any(axis=1).sum() == pytest.approx(300 * 2 / 2.8, abs=1)
    assert seen.any(axis=0).sum() == pytest.approx(0.95 * 300 * 2 / 2.8, abs=1)


@pytest.mark.parametrize(
    ("light", "x", "y", "grey"),
    [
        (Light(0, 45), 149.5, 149.5, 221),  # 200 (0.4 + cos 45)
        (Light(0, 60), 149.5, 149.5, 180),  # 200 (0.4 + cos 60)
        (Light(0, 30), 149.5, 95.9, 255),  # Facing the light: 280, clipped.
        (Light(30, 60), 200.4, 149.5, 180),  # 30 degrees right: 200 (0.4 + 0.5)
        (Light(30, 60), 98.6, 149.5, 130),  # 30 degrees left: 200 (0.4 + 0.25)
        (Light(0, 60), 149.5, 242.3, 68),  # 60 degrees down, unlit, n.v = 0: 80 (1 - 0.15)
        (Light(0, 60), 149.5, 225.3, 75),  # 45 degrees down, n.v = 0.281: 80 (1 - 0.066)
    ],
)
@pytest.mark.parametrize("pose", [FRONT, Pose(170, 5)])
def test_a_sphere_is_shaded_as_worked_by_hand(sphere, pose, light, x, y, grey):
    picture = cast(sphere, pose).picture(light)
    assert (picture.shape, picture.dtype, picture[0, 0]) == ((300, 300), np.uint8, 0)
    (seen,) = ndimage.map_coordinates(picture, [[y], [x]], float, order=1)
    assert seen == pytest.approx(grey, abs=2)


def test_points_project_as_worked_by_hand(sphere):
    points = sphere.centre + 1.4 * sphere.radius * np.eye(3)
    front = [[149.5 - 142.5, 149.5], [149.5, 149.5], [149.5, -0.5]]
    assert cast(sphere, FRONT).project(points) == pytest.approx(np.array(front))
    # From the subject's right and above, the nose points to the picture's right and dips.
    nose = [149.5 + 142.5 * 0.17365, 149.5 + 150 * 0.98481 * 0.08716]
    assert cast(sphere, Pose(170, 5)).project(points)[1] == pytest.approx(nose, abs=0.01)


LOPSIDED = ((0, 0, 0), 36), ((34, 10, 30), 16)
TILT = Rotation.from_euler("xyz", [25, -15, 40], degrees=True).as_matrix()


@pytest.fixture(scope="module")
def lopsided():
    return prepare(balls(*LOPSIDED))


def test_the_subjects_right_is_on_the_pictures_left(lopsided):
    seen = cast(lopsided, FRONT)
    rows, columns = np.nonzero(seen.picture(ABOVE))
    assert columns[rows == rows.min()].mean() < 100
    assert columns[rows == rows.min()].mean() == pytest.approx(
        seen.project(np.array([[34, 10, 30]]))[0, 0], abs=1
    )


@pytest.mark.parametrize(
    "axes",
    [
        np.diag([-2.0, 2, -2]),
        np.array([[0, 0, -2.0], [2, 0, 0], [0, -2, 0]]),
        2 * TILT,
        TILT @ np.diag([1.5, 2, 2.5]),
        np.array([[2, 0.5, 0], [0, 2, 0], [0, 0, 2]]),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_the_grid_does_not_change_the_picture(lopsided, axes, order):
    volume = balls(*LOPSIDED, axes=axes)
    stored = Volume(np.asarray(volume.values, order=order), volume.affine)
    one, other = (cast(s, POSES[0]).picture(LIGHTS[0]) for s in (lopsided, prepare(stored)))
    assert np.abs(one.astype(int) - other).mean() < 2  # A mirror image differs by 28.


def test_only_the_largest_part_is_drawn(sphere):
    surface = prepare(balls(((4, -6, 8), 50), ((0, 62, 0), 5)))
    assert surface.radius == pytest.approx(sphere.radius, abs=0.05)
    assert cast(surface, FRONT).picture(ABOVE)[145:185, 155].min() > 140


def test_a_shape_cut_by_the_scans_edge_is_closed_there():
    whole = balls(((0, 0, 0), 50))
    picture = cast(prepare(Volume(whole.values[:, :40], whole.affine)), FRONT).picture(ABOVE)
    assert set(picture[120:180, 120:180].ravel()) == {221}


def test_skipping_empty_space_misses_nothing():
    values = np.random.default_rng(0).random((60, 50, 40), np.float32)
    values = ndimage.gaussian_filter(values, 3)
    surface = prepare(Volume((values > np.quantile(values, 0.8)).astype(np.float32), np.eye(4)))
    heading = np.array([0.3, -1, 0.2])
    origins = np.random.default_rng(1).uniform(0, 60, (5000, 3))
    skipping, plodding = (
        trace(surface.field, surface.level, clearance, origins, heading)[0]
        for clearance in (surface.clearance, np.zeros_like(surface.clearance))
    )
    assert surface.clearance.max() > 1
    assert np.isfinite(plodding).sum() > 500
    np.testing.assert_allclose(skipping, plodding, atol=0.01)


def test_smoothing_agrees_with_scipy():
    values = np.random.default_rng(0).random((9, 12, 15), np.float32)
    values[:, :, 10:] = 0
    field = prepare(Volume(values, np.eye(4))).field[3:-3, 3:-3, 3:-3]
    expected = ndimage.gaussian_filter(values, 1.0835, mode="nearest", radius=2)
    np.testing.assert_allclose(field, expected, atol=1e-6)


def test_otsus_level_is_the_best_split_and_ignores_a_wild_voxel():
    # Splitting 0 | 40, 100 scores 0.25 * 70^2 = 1225; 0, 40 | 100 scores 0.1875 * 86.7^2 = 1408.
    values = np.repeat(np.float32([0, 0, 40, 100]), 2000).reshape(20, 20, 20)
    assert otsu(values) == pytest.approx(70, abs=0.5)
    values[-1, -1, -1] = 1e9
    assert otsu(values) == pytest.approx(70, abs=0.5)


@pytest.mark.parametrize("value", [0, 7, -3])
def test_a_scan_of_one_value_is_refused(value):
    with pytest.raises(InputError, match="no surface"):
        prepare(Volume(np.full((8, 8, 8), value, np.float32), np.eye(4)))
