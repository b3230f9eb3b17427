"""What only an inclusion result holds, and how it is counted again after an erasure."""

import json
from collections.abc import Iterator, Mapping, Set
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from faceaudit.core import curves
from faceaudit.core.erasure import Erasure, Recount, rows_of
from faceaudit.core.groups import group_of
from faceaudit.core.metrics import ranks_reported
from faceaudit.core.record import CONTROL, IN_TRAINING, MAIN, Part, Record, SystemUsed
from faceaudit.core.result import Result
from faceaudit.core.transactions import MATED, Transactions
from faceaudit.files import clear_drafts, write_private
from faceaudit.inputs.tables import from_csv, to_csv
from faceaudit.stats import mean_of_people, rank_correlation
from faceaudit.text import count, listing

WITHOUT_SUSPECTS = "without_suspects"


DOSE = "training_images"


class Sample(Part):
    """How many people were listed for the inclusion audit, and how many were left out and why."""

    listed: int
    unsure: int
    too_few_images: int
    not_drawn: int
    balanced_by: str | None


class Flagged(Part):
    """Suspect labels: ``fillers`` that may show one of ``people``; misfiled ``images``."""

    fillers: int
    people: int
    images: int
    share_of_trials: float
    checked: bool

    @property
    def summary(self) -> str:
        """What was flagged, for the warning before the search and for the report."""
        kinds = {
            f"{count(self.fillers, 'filler')} may show one of the people tested": self.fillers,
            f"{count(self.images, 'image')} may be misfiled, or just hard": self.images,
        }
        said = listing(text for text, number in kinds.items() if number)
        share = f"{100 * self.share_of_trials:.3g}%" if self.share_of_trials else "none"
        return f"{said}. That touches {share} of the trials."


class Distance(Part):
    """A group's mean score ``within`` people or ``between`` them, with its 95% interval."""

    factor: str
    group: str
    kind: str
    people: int
    mean: float
    low: float
    high: float


class Trend(Part):
    """Spearman's correlation, over people, of their training images with their hit rate."""

    people: int
    value: float
    low: float
    high: float
    p: float


class Inclusion(Part):
    sample: Sample
    suspects: Flagged
    control: SystemUsed | None
    distances: list[Distance]
    trend: Trend | None
    roc: list[tuple[float, float]]


class InclusionRecord(Record):
    inclusion: Inclusion

    @property
    def systems(self) -> dict[str, SystemUsed]:
        control = self.inclusion.control
        return super().systems | ({CONTROL: control} if control else {})

    def other_files(self, result: Result) -> dict[str, bytes]:
        return _megaface(self, result.conditions)

    def recounted(self, recount: Recount) -> dict[str, Any]:
        return {"inclusion": _inclusion(recount, self.inclusion)}

    def erase_beside(self, folder: Path, ids: Set[str]) -> Iterator[Erasure]:
        """The list of suspect labels, if it was put in the result's folder."""
        name = self.settings.get("review")
        if not name or not (file := folder / Path(name).name).is_file():
            return
        if (cases := read_review(file)) is None:
            yield Erasure(
                None, f"{file.name} was saved again in another form, so no row of it was erased."
            )
        elif (theirs := rows_of(cases, ids)).any():
            done = f"erased {count(int(theirs.sum()), 'row')} of {file.name}."
            # These rows are all that tells where else their face may be.
            if fillers := cases.filter(theirs).filter(suspicion=FILLER_SUSPECT)["image"].to_list():
                names = listing(map(repr, fillers))
                done += f" These fillers may show them, and are still among the fillers: {names}."
            yield Erasure(partial(_rewrite, file, cases.filter(~theirs)), done)


FILLER_SUSPECT = "filler is this subject"
REVIEW_COLUMNS = ("suspicion", "subject", "image", "score")


def read_review(path: Path) -> pl.DataFrame | None:
    """With any columns that its reader added. None if it is no longer the CSV that was written."""
    try:
        cases = from_csv(path.read_bytes())
    except pl.exceptions.PolarsError:
        return None
    return cases if {*REVIEW_COLUMNS} <= {*cases.columns} else None


def _rewrite(file: Path, cases: pl.DataFrame) -> None:
    clear_drafts(file)
    write_private(file, to_csv(cases))


def _inclusion(recount: Recount, study: Inclusion) -> Inclusion:
    """The summaries that the attempts can renew. The others are listed as stale."""
    before, after = (
        one.transactions["subject"].n_unique() for one in (recount.before, recount.after)
    )
    changes = {
        "sample": study.sample.model_copy(update={"listed": study.sample.listed - before + after}),
        "distances": [left for own in study.distances if (left := _distance(recount, own))],
        "trend": recount.renewed("the trend", study.trend, _trend),
        "roc": _roc(recount, study.roc),
    }
    if study.suspects.fillers or study.suspects.images:
        recount.stale.append("the counts of suspect labels")
    return study.model_copy(update=changes)


def _distance(recount: Recount, recorded: Distance) -> Distance | None:
    """None if the group is now too small to be shown."""

    def means(result: Result) -> pl.Series:
        """Each person's. Sorted lists are summed in one order, whatever the threads do."""
        scores = result.transactions.lazy().filter(
            MATED, group_of(recorded.factor) == recorded.group
        )
        for keys in (["subject", "probe"], ["subject"]):
            listed = scores.drop_nulls("score").group_by(keys).agg(pl.col("score").sort())
            scores = listed.with_columns(pl.col("score").list.mean())
        return scores.collect()["score"].sort()

    before, after = means(recount.before), means(recount.after)
    if len(after) == len(before):
        return recorded
    if len(after) < max(2, recount.after.record.analysis.min_group):
        return None
    if recorded.kind != "within":
        recount.stale.append("the mean scores between people")
        return recorded

    def within(result: Result) -> Distance:
        scores = before if result is recount.before else after
        mean, low, high = mean_of_people(scores.to_numpy())
        return recorded.model_copy(
            update={"people": len(scores), "mean": mean, "low": low, "high": high}
        )

    return recount.renewed("the mean scores within people", recorded, within)


def _trend(result: Result) -> Trend | None:
    """It needs each person's number of training images, of which the attempts may hold a band."""
    analysis = result.record.analysis
    if DOSE not in result.transactions.columns:
        return None
    dose = pl.col(DOSE).cast(pl.String).cast(pl.Float64, strict=False)
    hit = (pl.col("rank") <= analysis.rank).fill_null(False)
    people = (
        result.transactions.filter(MATED, pl.col(IN_TRAINING) == "yes", dose.is_finite())
        .group_by("subject", maintain_order=True)
        .agg(dose=dose.first(), rate=hit.mean())
    )
    return trend_among(people, analysis.min_group)


def _roc(recount: Recount, roc: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """A point's true accept rate says how many of the best trials passed, and so which did."""
    if not roc:
        return roc
    sign = 1 if recount.after.record.analysis.lower_is_closer else -1
    before, after = (
        np.sort(sign * one.transactions.filter(MATED)["score"].to_numpy())
        for one in (recount.before, recount.after)
    )
    false, true = np.array(roc).T
    passed = np.rint(true * len(before)).astype(int)
    if not np.allclose(passed, true * len(before), rtol=0, atol=1e-6):
        recount.stale.append("the ROC curve")
        return roc
    recount.stale.append("the ROC curve's false accept rates")
    bars = np.concatenate([[-np.inf], before])[passed]
    true = np.searchsorted(after, bars, side="right") / len(after)
    return list(zip(false.tolist(), true.tolist(), strict=True))


def trend_among(people: pl.DataFrame, min_group: int) -> Trend | None:
    """From each person's ``dose`` and ``rate``; None where it cannot or may not be shown."""
    if people.height < min_group:
        return None
    found = rank_correlation(people["dose"].to_numpy(), people["rate"].to_numpy())
    return Trend(people=people.height, **vars(found)) if found else None


def _megaface(record: InclusionRecord, conditions: Mapping[str, Transactions]) -> dict[str, bytes]:
    """The result as the MegaFace development kit writes one, with ranks that start at 0.

    It has ``cmc`` and ``roc`` for everyone, and a ``cmc`` for each probe set.
    """
    main = conditions[MAIN]
    mated = main.table.filter(MATED)
    deepest = ranks_reported(main, record.analysis.rank)[-1]
    sets = curves.split(mated, IN_TRAINING, record.analysis, "rank", "acquired")
    cmc = {
        name: [list(range(deepest)), curves.rank_curve(trials, deepest).tolist()]
        for name, trials in {"all": mated, **sets}.items()
    }
    content = {
        "cmc": cmc.pop("all"),
        "roc": [[point[axis] for point in record.inclusion.roc] for axis in (0, 1)],
        IN_TRAINING: {name: {"cmc": curve} for name, curve in cmc.items()},
    }
    return {"megaface.json": json.dumps(content).encode()}
