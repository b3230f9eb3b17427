"""The demo: simulated studies, run through the same audits as real ones."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import polars as pl
from numpy.random import default_rng

from faceaudit.core.record import Planted
from faceaudit.core.result import Result
from faceaudit.core.runner import run
from faceaudit.core.study import Findings, Study
from faceaudit.errors import refuse
from faceaudit.files import private_folder, write_private
from faceaudit.notes import Progress
from faceaudit.simulate.embeddings import (
    GENDERS,
    THRESHOLD,
    InclusionDesign,
    StudyDesign,
    save_inclusion_study,
    simulate_study,
)
from faceaudit.simulate.scores import FNMR, PAIRS_THRESHOLD, TrialDesign, save_trial, simulate_pairs
from faceaudit.studies.compare.audit import COMPARE
from faceaudit.studies.equity.audit import EQUITY
from faceaudit.studies.inclusion.audit import INCLUSION
from faceaudit.studies.live.audit import LIVE
from faceaudit.studies.pairs.audit import PAIRS
from faceaudit.tools.dossier.document import dossier

_NAME = "A simulated recogniser"
_MARK = "SIMULATED.txt"
_USES = {"live": "Live", "equity": "Retrospective", "operator": "Operator-initiated"}
"""The folders of the NPL study's three uses, and what each use is called."""
_WORDS = """# A simulated equitability study

## About this study

**Everything here is simulated.** No person, camera or recogniser was tested, and the groups A, B
and C stand for no real people. A lab would put its own words here.

The result "live" is live use, "equity" is retrospective use and "operator" is operator-initiated
use. The result "uses" compares the three.

## Recruitment

The same simulated people take part in live, retrospective and operator-initiated use, ten times
each. They are shared about evenly between three ethnicities and two genders.

## Equipment

A random number generator stands in for the cameras and the recogniser. Retrospective use takes the
best candidate, if it passes a threshold. Operator-initiated use shows the best six, whatever their
scores.

## Deviations

Both uses of still images search with the same photographs. The second gallery, which is mostly of
group B, is also smaller than the first.

## Conclusions

Group C was set to be missed more often than A and B at the thresholds in use, and group B to raise
more false alerts in live use. Gender and light were given no effect. The findings can be held
against these truths.
"""


def run_demo(folder: Path, seed: int, progress: Progress) -> Iterator[tuple[Path, Result]]:
    """Run each study in a folder of its own, which keeps its inputs under ``inputs``."""

    def audit(
        name: str, study: Study[Any], planted: list[Planted], /, **options: object
    ) -> tuple[Path, Result]:
        """The study as it is run on real data, but with a record of what the simulation put in."""

        def recipe(options: Any, progress: Progress) -> Findings:
            found = study.recipe(options, progress)
            return replace(found, details={**found.details, "planted": planted, "simulated": True})

        options |= {"seed": seed, "output": folder / name}
        options |= {} if study is COMPARE else {"name": _NAME}
        return folder / name, run(replace(study, recipe=recipe), options, progress)

    # Retrospective use: the best candidate, if it passes a threshold.
    private_folder(folder)
    design = StudyDesign()
    photographs, cohort = _photographs(design, _inputs_folder(folder / "equity"), seed)
    uneven = {"shares": {"ethnicity": {"A": 1, "B": 4, "C": 1}}, "size": design.fillers // 3}
    settings = {"threshold": [THRESHOLD, 0.5], "galleries": {"mostly_B": uneven}}
    found = _planted_misses(design.misses)
    alike = dict.fromkeys(GENDERS, fmean(found.values.values()))
    planted = [found, Planted(factor="gender", metric="tpir", values=alike)]
    yield audit("equity", EQUITY, planted, **photographs, **settings)

    inputs = _inputs_folder(folder / "pairs")
    files = {name: inputs / f"{name}.csv" for name in ("scores", "subjects")}
    for path, table in zip(files.values(), simulate_pairs(default_rng(seed)), strict=True):
        write_private(path, table.write_csv().encode())
    planted = [Planted(factor="ethnicity", metric="fnmr", values=FNMR)]
    yield audit("pairs", PAIRS, planted, **files, threshold=PAIRS_THRESHOLD, by="ethnicity")

    trial = TrialDesign()
    study = save_trial(trial, _inputs_folder(folder / "live"), default_rng(seed), cohort)
    yield audit("live", LIVE, [_planted_misses(trial.misses)], study=study)

    sizes = InclusionDesign(people=1200, images=10, fillers=30_000, dimensions=128)
    files = save_inclusion_study(sizes, _inputs_folder(folder / "inclusion"), default_rng(seed))
    cells = {":".join(cell): rate for cell, rate in sizes.rates.items()}
    planted = [Planted(factor="in_training:gender", metric="tpir", values=cells)]
    yield audit("inclusion", INCLUSION, planted, **files, metric="l2")

    # Operator-initiated use: an officer sees the best six candidates, whatever their scores.
    _inputs_folder(folder / "operator")
    yield audit("operator", EQUITY, [], **photographs, rank=6)

    # The three uses side by side, each as it is run.
    _inputs_folder(folder / "uses")
    first, second, *more = (folder / use for use in _USES)
    results = {"first": first, "second": second, "more": more, "names": list(_USES.values())}
    yield audit("uses", COMPARE, [], **results, own_thresholds=True)


def _photographs(
    design: StudyDesign, inputs: Path, seed: int
) -> tuple[dict[str, object], pl.DataFrame]:
    """The options that both uses of still images share, and the people of all three uses."""
    study = simulate_study(design, default_rng(seed))
    # Every other probe is labelled dim. The label has no effect, as the audit should find.
    light = pl.when(pl.int_range(pl.len()) % 2 == 0).then(pl.lit("bright")).otherwise(pl.lit("dim"))
    manifest = study.manifest.with_columns(light=pl.when(role="probe").then(light))
    files = replace(study, manifest=manifest).save(inputs)
    settings = {"metric": "cosine", "by": "ethnicity,gender", "environment": "light"}
    return {**files, **settings}, study.subjects.head(design.people)


def _planted_misses(misses: Mapping[str, float]) -> Planted:
    found = {group: 1 - missed for group, missed in misses.items()}
    return Planted(factor="ethnicity", metric="tpir", values=found)


def write_dossier(folder: Path) -> Path:
    """Bind the NPL study's results, which ``run_demo`` saved, into one document. Gives its page."""
    words = _inputs_folder(folder / "dossier") / "words.md"
    write_private(words, _WORDS.encode())
    results = [folder / name for name in (*_USES, "uses")]
    return dossier(*results, text=words, output=folder / "dossier")[0]


def run_head_demo(folder: Path, seed: int, progress: Progress) -> list[Path]:
    """Render and deface a made-up head. Gives the renders' folder and the review sheet."""
    import nibabel

    from faceaudit.simulate.head import simulate_head
    from faceaudit.studies.mri.release.deface import deface
    from faceaudit.studies.mri.render import render_scan

    volume, _ = simulate_head(default_rng(seed))
    image = nibabel.Nifti1Image(volume.values, volume.affine)  # type: ignore[no-untyped-call]
    scan = _inputs_folder(folder) / "head.nii"
    write_private(scan, image.to_bytes())
    render_scan(scan, folder / "renders", progress=progress)
    deface(scan, folder / "defaced.nii", review=folder / "review.html")
    return [folder / "renders", folder / "review.html"]


def _inputs_folder(folder: Path) -> Path:
    """Where a study's inputs go. The demo writes over its own files, and nobody else's."""
    inputs = folder / "inputs"
    if folder.is_dir() and any(folder.iterdir()) and not (inputs / _MARK).exists():
        raise refuse("This folder holds files that are not the demo's.", "Change -o.", folder)
    private_folder(folder)
    private_folder(inputs)
    write_private(inputs / _MARK, b"These inputs were simulated by `faceaudit demo`.\n")
    return inputs
