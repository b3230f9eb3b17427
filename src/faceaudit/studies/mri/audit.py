"""Can people be matched to their head scans? The protocol of Schwarz and others (2019)."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from faceaudit.core.grouping import Grouping, fit_grouping
from faceaudit.core.groups import group_of
from faceaudit.core.metrics import SEARCHES
from faceaudit.core.provenance import Origin, sha256_of_all
from faceaudit.core.record import MAIN, Condition, Intake
from faceaudit.core.result import Result
from faceaudit.core.runner import run
from faceaudit.core.sources.inputs import any_system_of, system_used
from faceaudit.core.study import Findings, Study
from faceaudit.core.transactions import Transactions, in_layout, personal_factors
from faceaudit.errors import Problems, names_arguments
from faceaudit.extras import require_extra
from faceaudit.files import StrPath
from faceaudit.inputs.images import NO_FACE
from faceaudit.inputs.subjects import join_attributes, read_subjects
from faceaudit.memory import EmbeddingMetric, TableLike
from faceaudit.notes import Progress
from faceaudit.stats.people import own_match_p
from faceaudit.studies.mri.head.template import load_template
from faceaudit.studies.mri.matching import Scores, match
from faceaudit.studies.mri.options import RiskOptions
from faceaudit.studies.mri.people import People, read_people
from faceaudit.studies.mri.report import PAGE
from faceaudit.studies.mri.statement import take_inventory
from faceaudit.studies.mri.verdict import (
    CHANCE,
    DEFACED,
    DEFACED_EVERY_VIEW,
    EVERY_VIEW,
    EveryView,
    MriRecord,
    Scans,
)
from faceaudit.systems.protocol import EmbedFunction, ListSystem, System


@names_arguments
def audit_mri(
    input: TableLike | None = None,
    *,
    system: StrPath | System | ListSystem | EmbedFunction | None = None,
    models: StrPath | None = None,
    detector: str | None = None,
    device: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    metric: EmbeddingMetric | None = None,
    allow_upload: bool | None = None,
    checkpoint: StrPath | None = None,
    defaced: StrPath | None = None,
    template: StrPath | None = None,
    decisions: StrPath | None = None,
    average: StrPath | None = None,
    keep: str | Sequence[str] | None = None,
    clear: str | Sequence[str] | None = None,
    name: str | None = None,
    subjects: TableLike | None = None,
    by: str | Sequence[str] | None = None,
    groups: Mapping[str, Mapping[str, Sequence[str]]] | None = None,
    bands: Mapping[str, int | str | Sequence[float]] | None = None,
    min_group: int | None = None,
    seed: int | None = None,
    set_aside: Mapping[str, str | Sequence[str]] | None = None,
    columns: Mapping[str, Mapping[str, str]] | None = None,
    encoding: str | None = None,
    cover: Mapping[str, object] | None = None,
    no_report: bool | None = None,
    study: StrPath | None = None,
    output: StrPath | None = None,
) -> Result:
    """Measure how often a system matches people to their head scans, before and after defacing.

    Each argument is the option of ``faceaudit mri risk`` of the same name. It needs the extra
    ``mri``.

    Parameters
    ----------
    input : path or table
        A BIDS data set, a folder with one scan a person, or a manifest.
    defaced : path, optional
        The same scans after any tool's defacing. The whole folder is checked, as by `check_scans`.
    decisions, average, keep, clear
        As in `check_scans`, for that check.
    template : path, optional
        A reference head in MNI space.
    by : str or list of str, optional
        Also narrow the pool of candidates by these, such as ``"sex,age,sex:age"``.
    metric : {"cosine", "l2", "dot"}, optional
        How embeddings are compared, where ``system`` is a function.
    system, models, detector, device, workers, scheduler, allow_upload, checkpoint, name
        As in `audit_equity`.
    set_aside, columns, encoding
        As in `audit_equity`.
    subjects, groups, bands, min_group, seed, cover, no_report, study, output
        As in `audit_equity`.

    Returns
    -------
    Result
        ``record.scans.verdict`` is ``"recognisable"``, ``"not_shown"`` or ``"uninformative"``.
        It rests on every view, so it is the same for every ``seed``.

    Examples
    --------
    Two simulated heads are too few to say anything. dlib's weights are in the folder ``models``.

    >>> import faceaudit, nibabel, numpy as np, pathlib
    >>> from faceaudit.simulate.head import simulate_head
    >>> pathlib.Path("scans").mkdir()
    >>> for seed in (1, 2):
    ...     head, _ = simulate_head(np.random.default_rng(seed), voxel=3.0)
    ...     nibabel.save(nibabel.Nifti1Image(head.values, head.affine), f"scans/{seed}.nii")
    >>> faceaudit.audit_mri("scans", system="dlib", models="models").record.scans.verdict
    'uninformative'
    """
    return run(MRI, locals())


def risk(options: RiskOptions, progress: Progress) -> Findings:
    require_extra("mri", "Reading head scans")
    assert options.input is not None
    problems = Problems()
    system = problems.attempt(
        partial(any_system_of, options, options.allow_upload, options.checkpoint)
    )
    found = problems.attempt(
        partial(read_people, options.input, options.defaced, options.decisions)
    )
    problems.attempt(partial(load_template, options.template))
    problems.raise_any()
    assert system is not None
    assert found is not None
    people, grouping = _grouped(found, options)
    hashes, tested, inventory = found.hashes(), found.people, None
    if options.defaced:
        hashes["defaced"] = sha256_of_all(options.defaced)  # The statement is of every file.
        inventory = take_inventory(found, options, progress)
        tested = inventory.people
        people = people.filter(pl.Series([bool(own.defaced) for own in found.people]))

    galleries, repaired, unplaced = match(system, tested, options, found.notes, progress)
    people = people.with_columns(probe=pl.Series([own.probe_kind for own in tested]))
    personal = personal_factors(people, grouping.factors, [])
    transactions, conditions = {}, {}
    for gallery, searched in galleries.items():
        for name, description, attempts in _conditions(gallery, searched.scores, people, grouping):
            table = in_layout(attempts.hstack(people[attempts["_person"]]), grouping.factors)
            transactions[name] = Transactions(table, SEARCHES, personal=personal)
            conditions[name] = Condition(description=description)
    del conditions[MAIN]

    lost = np.isnan(np.concatenate(galleries[MAIN].scores.of)[:, 0])
    counted = Intake(role="probe", listed=len(lost), lost={NO_FACE: int(lost.sum())})
    defaced = galleries.get(DEFACED_EVERY_VIEW)
    p = own_match_p(defaced.scores.means()) if defaced else None
    tried = {scan for gallery in galleries.values() for scan in gallery.tried}
    undrawn = {scan for own in tested for scan in own.further} - tried
    scans = Scans(
        probes=Counter(people["probe"]),
        enrolled={name: gallery.enrolment for name, gallery in galleries.items()},
        repaired=repaired,
        every_view=EveryView(unplaced=unplaced, p=p),
        whole_copy=inventory.after_trying(undrawn) if inventory else None,
    )
    return Findings(
        transactions,
        replace(grouping, primary=[], exploratory=grouping.primary),
        Origin(system_used(system), hashes, [counted], found.notes),
        conditions,
        analysis={"treated": DEFACED},
        details={"scans": scans},
    )


MRI = Study(
    "mri",
    RiskOptions,
    risk,
    [SEARCHES],
    PAGE,
    MriRecord,
    [CHANCE],
    omits=["fpir", "selectivity", "fte"],
)


def _grouped(found: People, options: RiskOptions) -> tuple[pl.DataFrame, Grouping]:
    problems = Problems()
    subjects = read_subjects(options.subjects, problems)
    joined = join_attributes(found.table, subjects, ("subject", "image_type"), problems)
    found.notes.extend(joined.notes)
    grouping = fit_grouping(joined.frame, joined.attributes, options)
    return grouping.apply(joined.frame).select("subject", *grouping.factors), grouping


def _conditions(
    gallery: str, scores: Scores, people: pl.DataFrame, grouping: Grouping
) -> Iterator[tuple[str, str, pl.DataFrame]]:
    """Each way to search one gallery: the condition's name, its description, and its attempts."""
    scans = "Original scans" if gallery in (MAIN, EVERY_VIEW) else "Defaced scans"
    if gallery in (EVERY_VIEW, DEFACED_EVERY_VIEW):
        yield gallery, f"{scans}, upright, every view", scores.summed()
        return
    prefix = "" if gallery == MAIN else f"{gallery}_"
    yield gallery, scans, scores.summed()
    yield f"{prefix}single_probe", f"{scans}, one probe at a time", scores.singly()
    for term in grouping.primary:
        pools = people.select(group_of(term)).to_series().to_list()
        words = f"{scans}, among those of the same {term.replace(':', ' and ')}"
        yield f"{prefix}within_{term}", words, scores.summed(pools)
