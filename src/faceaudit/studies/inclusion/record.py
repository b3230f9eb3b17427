"""What only an inclusion result holds: its summaries, its list of suspects and ``megaface.json``.

The audit and ``forget`` work out the mean scores and the trend with the same two functions.
"""

import json
from collections.abc import Iterator, Set
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from faceaudit.core import curves
from faceaudit.core.erasure import Erasure, Recount, alike, rows_of
from faceaudit.core.groups import group_of
from faceaudit.core.metrics import ranks_reported
from faceaudit.core.record import CONTROL, IN_TRAINING, MAIN, Part, Record, SystemUsed
from faceaudit.core.result import Result
from faceaudit.core.transactions import MATED
from faceaudit.files import clear_drafts, write_private
from faceaudit.inputs.tables import from_csv, to_csv
from faceaudit.notes import count, listing
from faceaudit.stats import mean_of_people, rank_correlation

WITHOUT_SUSPECTS = "without_suspects"
DOSE = "training_images"
FILLER_SUSPECT = "filler is this subject"
REVIEW_COLUMNS = ("suspicion", "subject", "image", "score")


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


def mean_score(
    scores: pl.DataFrame, factor: str, group: str, kind: str, min_group: int
) -> Distance | None:
    """The mean of a group's ``scores``, with each person counted once. None for too few people."""
    people = scores.drop_nulls("score").group_by("subject").agg(pl.mean("score")).sort("subject")
    if people.height < max(2, min_group):
        return None
    mean, low, high = mean_of_people(people["score"].to_numpy())
    if kind == "between":  # Each person is on the far side of pairs too, which doubles the error.
        low, high = 2 * low - mean, 2 * high - mean
    return Distance(
        factor=factor, group=group, kind=kind, people=people.height, mean=mean, low=low, high=high
    )


def trend_of(trials: pl.DataFrame, rank: int | None, min_group: int) -> Trend | None:
    """Among those trained on: does a person's rate rise with their number of training images?

    None where it cannot or may not be shown, as when the trials hold only bands of that number.
    """
    if DOSE not in trials.columns:
        return None
    people = (
        trials.lazy()
        .filter(MATED, pl.col(IN_TRAINING) == "yes", pl.col(DOSE).is_not_null())
        .group_by("subject", maintain_order=True)
        .agg(pl.first(DOSE), rate=(pl.col("rank") <= rank).fill_null(False).mean())
        .with_columns(pl.col(DOSE).cast(pl.String).cast(pl.Float64, strict=False))
        .filter(pl.col(DOSE).is_finite())
        .collect()
    )
    if people.height < min_group:
        return None
    found = rank_correlation(people[DOSE].to_numpy(), people["rate"].to_numpy())
    return Trend(people=people.height, **vars(found)) if found else None


class InclusionRecord(Record):
    inclusion: Inclusion

    @property
    def systems(self) -> dict[str, SystemUsed]:
        control = self.inclusion.control
        return super().systems | ({CONTROL: control} if control else {})

    def other_files(self, result: Result) -> dict[str, bytes]:
        """The result as the MegaFace development kit writes one, with ranks that start at 0.

        It has ``cmc`` and ``roc`` for everyone, and a ``cmc`` for each probe set.
        """
        main = result.conditions[MAIN]
        mated, deepest = main.table.filter(MATED), ranks_reported(main, self.analysis.rank)[-1]
        sets = curves.split(mated, IN_TRAINING, self.analysis, "rank", "acquired")

        def cmc(trials: pl.DataFrame) -> dict[str, Any]:
            return {"cmc": [list(range(deepest)), curves.rank_curve(trials, deepest).tolist()]}

        content = cmc(mated) | {
            "roc": [[point[axis] for point in self.inclusion.roc] for axis in (0, 1)],
            IN_TRAINING: {name: cmc(trials) for name, trials in sets.items()},
        }
        return {"megaface.json": json.dumps(content).encode()}

    def recounted(self, recount: Recount) -> dict[str, Any]:
        """The summaries that the attempts can renew. The others are listed as stale."""
        study, rank, least = self.inclusion, self.analysis.rank, self.analysis.min_group
        before, after = (
            one.transactions["subject"].n_unique() for one in (recount.before, recount.after)
        )
        listed = study.sample.listed - before + after
        changes = {
            "sample": study.sample.model_copy(update={"listed": listed}),
            "distances": [left for own in study.distances if (left := _distance(recount, own))],
            "trend": recount.renewed(
                "the trend", study.trend, lambda result: trend_of(result.transactions, rank, least)
            ),
            "roc": _roc(recount, study.roc),
        }
        if study.suspects.fillers or study.suspects.images:
            recount.stale.append("the counts of suspect labels")
        return {"inclusion": study.model_copy(update=changes)}

    def erase_beside(self, folder: Path, ids: Set[str]) -> Iterator[Erasure]:
        """The list of suspect labels, if it is in the result's folder. Added columns stay."""
        name = self.settings.get("review")
        if not name or not (file := folder / Path(name).name).is_file():
            return
        try:
            cases = from_csv(file.read_bytes())
            cases.select(REVIEW_COLUMNS)
        except pl.exceptions.PolarsError:
            said = f"{file.name} was saved again in another form, so no row of it was erased."
            yield Erasure(None, said)
            return

        def erase() -> None:
            clear_drafts(file)
            write_private(file, to_csv(cases.filter(~theirs)))

        if (theirs := rows_of(cases, ids)).any():
            done = f"erased {count(int(theirs.sum()), 'row')} of {file.name}."
            # These rows are all that tells where else their face may be.
            if fillers := cases.filter(theirs, suspicion=FILLER_SUSPECT)["image"].to_list():
                names = listing(map(repr, fillers))
                done += f" These fillers may show them, and are still among the fillers: {names}."
            yield Erasure(erase, done)


def _distance(recount: Recount, recorded: Distance) -> Distance | None:
    """None if the group is now too small. The attempts hold no scores between people to renew."""
    term, group, least = recorded.factor, recorded.group, recount.after.record.analysis.min_group

    def images(result: Result) -> pl.DataFrame:
        trials = result.transactions.lazy().filter(MATED, group_of(term) == group)
        means = trials.drop_nulls("score").group_by("subject", "probe").agg(pl.mean("score"))
        return means.collect()

    before, after = images(recount.before), images(recount.after)
    if after.height == before.height:
        return recorded
    was, now = (mean_score(one, term, group, "within", least) for one in (before, after))
    if now is None or alike(was, recorded):
        return now
    recount.stale.append(f"the mean scores {recorded.kind} people")
    return recorded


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
