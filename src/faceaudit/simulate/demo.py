"""The demo: simulated studies, run through the same audits as real ones."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from faceaudit.core.record import Planted
from faceaudit.core.result import Result
from faceaudit.core.runner import run
from faceaudit.core.study import Findings, OptionsT, Study
from faceaudit.errors import refuse
from faceaudit.files import private_folder, write_private
from faceaudit.progress import Progress
from faceaudit.simulate import pairs
from faceaudit.simulate.embeddings import (
    GENDERS,
    THRESHOLD,
    InclusionDesign,
    StudyDesign,
    save_inclusion_study,
    simulate_study,
)
from faceaudit.simulate.live import TrialDesign, save_trial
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
    private_folder(folder)
    photographs, cohort = _photographs(folder / "equity", seed)
    yield folder / "equity", _equity(folder / "equity", photographs, seed, progress)
    yield folder / "pairs", _pairs(folder / "pairs", seed, progress)
    yield folder / "live", _live(folder / "live", cohort, seed, progress)
    yield folder / "inclusion", _inclusion(folder / "inclusion", seed, progress)
    yield folder / "operator", _operator(folder / "operator", photographs, seed, progress)
    yield folder / "uses", _uses(folder / "uses", seed, progress)


def _photographs(folder: Path, seed: int) -> tuple[dict[str, object], pl.DataFrame]:
    """The options that both uses of still images share, and the people of all three uses."""
    design = StudyDesign()
    study = simulate_study(design, np.random.default_rng(seed))
    # Every other probe is labelled dim. The label has no effect, as the audit should find.
    light = pl.when(pl.int_range(pl.len()) % 2 == 0).then(pl.lit("bright")).otherwise(pl.lit("dim"))
    manifest = study.manifest.with_columns(light=pl.when(role="probe").then(light))
    files = replace(study, manifest=manifest).save(_inputs_folder(folder))
    settings = {"metric": "cosine", "by": "ethnicity,gender", "environment": "light"}
    return {**files, **settings}, study.subjects.head(design.people)


def _equity(folder: Path, photographs: dict[str, object], seed: int, progress: Progress) -> Result:
    """Retrospective use: the best candidate, if it passes a threshold."""
    design = StudyDesign()
    uneven = {"shares": {"ethnicity": {"A": 1, "B": 4, "C": 1}}, "size": design.fillers // 3}
    settings = {"threshold": [THRESHOLD, 0.5], "galleries": {"mostly_B": uneven}}
    options = photographs | settings | {"name": _NAME, "seed": seed, "output": folder}
    tpir = {group: 1 - missed for group, missed in design.misses.items()}
    alike = dict.fromkeys(GENDERS, float(np.mean(list(tpir.values()))))
    planted = [
        Planted(factor="ethnicity", metric="tpir", values=tpir),
        Planted(factor="gender", metric="tpir", values=alike),
    ]
    return run(_with_truth(EQUITY, planted), options, progress)


def _operator(
    folder: Path, photographs: dict[str, object], seed: int, progress: Progress
) -> Result:
    """Operator-initiated use: an officer sees the best six candidates, whatever their scores."""
    _inputs_folder(folder)
    options = photographs | {"rank": 6, "name": _NAME, "seed": seed, "output": folder}
    return run(_with_truth(EQUITY, []), options, progress)


def _uses(folder: Path, seed: int, progress: Progress) -> Result:
    """The three uses side by side, each as it is run."""
    _inputs_folder(folder)
    first, second, *more = (folder.with_name(use) for use in _USES)
    results = {"first": first, "second": second, "more": more, "names": list(_USES.values())}
    options = results | {"own_thresholds": True, "seed": seed, "output": folder}
    return run(_with_truth(COMPARE, []), options, progress)


def _pairs(folder: Path, seed: int, progress: Progress) -> Result:
    inputs = _inputs_folder(folder)
    files = {name: inputs / f"{name}.csv" for name in ("scores", "subjects")}
    tables = pairs.simulate_pairs(np.random.default_rng(seed))
    for path, table in zip(files.values(), tables, strict=True):
        write_private(path, table.write_csv().encode())
    settings = {"threshold": pairs.THRESHOLD, "by": "ethnicity"}
    options = files | settings | {"name": _NAME, "seed": seed, "output": folder}
    planted = [Planted(factor="ethnicity", metric="fnmr", values=pairs.FNMR)]
    return run(_with_truth(PAIRS, planted), options, progress)


def _live(folder: Path, cohort: pl.DataFrame, seed: int, progress: Progress) -> Result:
    design = TrialDesign()
    study = save_trial(design, _inputs_folder(folder), np.random.default_rng(seed), cohort)
    options = {"study": study, "name": _NAME, "seed": seed, "output": folder}
    tpir = {group: 1 - missed for group, missed in design.misses.items()}
    planted = [Planted(factor="ethnicity", metric="tpir", values=tpir)]
    return run(_with_truth(LIVE, planted), options, progress)


def _inclusion(folder: Path, seed: int, progress: Progress) -> Result:
    design = InclusionDesign(people=1200, images=10, fillers=30_000, dimensions=128)
    files = save_inclusion_study(design, _inputs_folder(folder), np.random.default_rng(seed))
    settings = {"metric": "l2", "name": _NAME, "seed": seed, "output": folder}
    options = files | settings
    cells = {":".join(cell): rate for cell, rate in design.rates.items()}
    planted = [Planted(factor="in_training:gender", metric="tpir", values=cells)]
    return run(_with_truth(INCLUSION, planted), options, progress)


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

    volume, _ = simulate_head(np.random.default_rng(seed))
    image = nibabel.Nifti1Image(volume.values, volume.affine)  # type: ignore[no-untyped-call]
    scan = _inputs_folder(folder) / "head.nii"
    write_private(scan, image.to_bytes())
    render_scan(scan, folder / "renders", progress=progress)
    deface(scan, folder / "defaced.nii", review=folder / "review.html")
    return [folder / "renders", folder / "review.html"]


def _with_truth(audit: Study[OptionsT], planted: list[Planted]) -> Study[OptionsT]:
    """The same audit, with a result that says what the simulation put in."""

    def recipe(options: OptionsT, progress: Progress) -> Findings:
        found = audit.recipe(options, progress)
        return replace(found, details={**found.details, "planted": planted, "simulated": True})

    return replace(audit, recipe=recipe)


def _inputs_folder(folder: Path) -> Path:
    """Where a study's inputs go. The demo writes over its own files, and nobody else's."""
    inputs = folder / "inputs"
    if folder.is_dir() and any(folder.iterdir()) and not (inputs / _MARK).exists():
        raise refuse("This folder holds files that are not the demo's.", "Change -o.", folder)
    private_folder(folder)
    private_folder(inputs)
    write_private(inputs / _MARK, b"These inputs were simulated by `faceaudit demo`.\n")
    return inputs
