"""Small saved results of every audit, each test with a copy of its own."""

import shutil

import numpy as np
import polars as pl
import pytest
from PIL import Image

import faceaudit
from faceaudit.core.folder import save_files
from faceaudit.core.record import Condition
from faceaudit.core.result import analyse, files_of
from faceaudit.simulate.embeddings import (
    InclusionDesign,
    StudyDesign,
    save_inclusion_study,
    simulate_study,
)
from faceaudit.simulate.scores import TrialDesign, save_trial
from faceaudit.studies.compare.audit import compare_results
from faceaudit.studies.mri.verdict import Enrolment, MriRecord, Scans


def inputs_of(folder):
    (folder / "inputs").mkdir(parents=True)
    return folder / "inputs"


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("custody"), np.random.default_rng(0)
    files = simulate_study(StudyDesign(12, 3, 30, 16), rng).save(inputs_of(root / "equity"))
    equity = faceaudit.audit_equity(
        **files, metric="cosine", threshold=0.6, by="gender", min_group=2
    )
    save_files(root / "equity", files_of(equity))
    shutil.copytree(root / "equity", root / "other")
    # With no groups or threshold, its tables are the quickest to work out again.
    shutil.copytree(root / "equity" / "inputs", root / "plain" / "inputs")
    save_files(root / "plain", files_of(faceaudit.audit_equity(**files, metric="cosine")))
    save_files(root / "compare", files_of(compare_results(root / "equity", root / "other")))
    study = save_trial(TrialDesign(12, 3, 2000, 2), inputs_of(root / "live"), rng)
    live = faceaudit.audit_live(study, by="gender", threshold=0.6, min_group=2)
    save_files(root / "live", files_of(live))
    design = InclusionDesign(people=8, images=3, fillers=15, dimensions=16)
    files = save_inclusion_study(design, inputs_of(root / "inclusion"), rng)
    inclusion = faceaudit.audit_inclusion(**files, metric="l2", min_group=2)
    save_files(root / "inclusion", files_of(inclusion))
    save_files(root / "mri", files_of(as_of_scans(equity)))
    return root


def as_of_scans(equity):
    """An MRI result's layout, without the time that rendering takes."""
    attempts = equity.transactions.filter("mated").unique("subject", keep="first")
    attempts = attempts.with_columns(probe=pl.lit("photo", pl.Categorical))
    enrolled = Enrolment(renders=120, by_geometry=0, lost=0, people_lost=0)
    analysis = {"thresholds": [], "conditions": {"defaced": Condition(description="Defaced")}}
    record = {
        "audit": "mri",
        "inputs": [],
        "intake": [],
        "analysis": equity.record.analysis.model_copy(update=analysis),
        "scans": Scans(
            probes={"photo": 12}, enrolled={"main": enrolled, "defaced": enrolled}, repaired=0
        ),
    }
    defaced = attempts.with_columns(condition=pl.lit("defaced", pl.Categorical))
    return analyse(MriRecord(**dict(equity.record) | record), attempts, defaced)


@pytest.fixture
def results(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(saved, tmp_path / "results")


@pytest.fixture(scope="session")
def contents():
    def read(folder):
        return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    return read


class FirstPixel:
    name, metric, provenance = "first pixel", "l2", {"revision": "1"}

    def embed(self, images):
        return np.array([im[0, 0] if im.any() else [np.nan] * 3 for im in images], dtype=float)


@pytest.fixture
def system():
    return FirstPixel()


@pytest.fixture
def picture(tmp_path):
    """Makes the file that ``system`` embeds as (red, 0, 0)."""

    def make(red, name=None):
        file = tmp_path / (name or f"{red}.png")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (red, 0, 0)).save(file)
        return file

    return make
