"""The equity audit on real photographs, against dlib's own answers for the London set."""

import shutil

import numpy as np
import pytest
from PIL import Image

from faceaudit import InputError, audit_equity


def test_london(london, pick):
    table = audit_equity(**london, threshold=0.6, by="ethnicity,gender,image_type").estimates
    views = {
        "smiling_front": (102, 102, 39),
        "neutral_left_3quarter": (102, 99, 42),
        "neutral_right_3quarter": (102, 99, 40),
        "neutral_left_profile": (2, 1, 0),
    }
    for view, expected in views.items():
        of = {"factor": "image_type", "group": view}
        found = (
            102 - pick(table, "fta", **of)["events"],
            pick(table, "tpir", rank=1, **of)["events"],
            pick(table, "fpir", threshold=0.6, **of)["events"],
        )
        assert found == pytest.approx(expected, abs=2)  # JPEG decoders differ a little
    groups = {"black": (34, 52), "east_asian": (17, 36), "west_asian": (15, 40), "white": (55, 276)}
    for group, (events, trials) in groups.items():
        row = pick(table, "fpir", threshold=0.6, factor="ethnicity", group=group)
        assert (row["events"], row["trials"]) == (pytest.approx(events, abs=2), trials)


class Brightness:
    """A user's own system. A black image has no face."""

    name, metric = "brightness", "l2"

    @property
    def provenance(self):
        return {"revision": "1"}

    def embed(self, images):
        return np.array([[image.mean() or np.nan] for image in images])


@pytest.fixture
def folders(tmp_path):
    shades = {
        "cohort/a/1.png": 50, "cohort/a/2.png": 52, "cohort/a/3.png": 0,
        "cohort/b/1.png": 100, "cohort/b/2.png": 108,
        "fillers/x.png": 110, "fillers/y.png": 200,
    }  # fmt: skip
    for name, shade in shades.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), shade).save(tmp_path / name)
    (tmp_path / "cohort/b/3.png").write_bytes(b"not an image")
    return tmp_path / "cohort", tmp_path / "fillers"


def test_folders_with_a_system_of_ones_own(folders):
    cohort, fillers = folders
    mated = audit_equity(cohort, system=Brightness(), fillers=fillers).transactions.filter("mated")
    assert mated.select("probe", "rank", "reason").rows() == [
        ("a/2.png", 1, None),
        ("a/3.png", None, "probe: no face found"),
        ("b/2.png", 2, None),
        ("b/3.png", None, "probe: unreadable image"),
    ]


def test_a_filler_that_is_a_cohort_image_is_refused(folders):
    cohort, fillers = folders
    shutil.copy(cohort / "a/2.png", fillers / "z.png")
    with pytest.raises(InputError, match=r"a/2.png.*among the fillers"):
        audit_equity(cohort, system=Brightness(), fillers=fillers)


def test_fillers_from_another_systems_store_are_refused(folders, london):
    with pytest.raises(InputError, match="made by dlib"):
        audit_equity(folders[0], system=Brightness(), fillers=london["store"])
