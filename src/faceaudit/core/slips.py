"""Slips in the evidence that would change a figure in silence, and what is done about them.

Every study's attempts are checked for scores that run the other way, a threshold in another unit,
rows that are totals, and a table that was pasted twice.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from faceaudit.core.provenance import Origin
from faceaudit.core.transactions import ACQUIRED, MATED, Transactions, passes
from faceaudit.errors import Problem, Problems
from faceaudit.inputs.subjects import label_key, read_subjects
from faceaudit.inputs.values import TOTAL
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board

_SUMMARY = r"(?i)^(all|overall|sum|mean|average|median)\W*$"
"""Words that head a summary, but might be a name."""
_SAMPLE = 2_000
_FEWEST = 10

_OFF_SCALE = 10
"""A threshold this many times the larger scores was meant for another unit, such as per cent."""

_MOST_COMPARED = 100_000


@dataclass(frozen=True)
class Slip:
    """What looks wrong, and the option or change that settles it."""

    note: Note
    certain: bool = False
    """Whether the evidence is overwhelming, so that the audit is refused."""

    @classmethod
    def of(
        cls, *words: str, certain: bool = False, closes_gates: bool = False, **facts: Any
    ) -> Self:
        """A slip whose note is made as ``for_board`` makes one, of a kind, wording and advice."""
        return cls(replace(for_board(*words, **facts), closes_gates=closes_gates), certain)


def warnings_of(slips: Iterable[Slip], *, allowed: bool | None = None) -> list[Note]:
    """Refuse all the certain slips at once. The others become warnings, above the figures.

    ``allowed`` is ``--allow-slips``, for an audit that has it: if so, none is refused.
    """
    found = list(dict.fromkeys(slips))
    override = "" if allowed is None else " If all is as you meant, audit with --allow-slips."
    refused = [] if allowed else [slip for slip in found if slip.certain]
    Problems(
        Problem(s.note.statement, s.note.worded(s.note.advice) + override) for s in refused
    ).raise_any()
    return [replace(slip.note, source="slip") for slip in found]


def slips_in(
    attempts: Transactions, origin: Origin, thresholds: Sequence[float], factors: Sequence[str]
) -> Iterator[Slip]:
    """The slips that a study's attempts show. ``thresholds`` are those that the user stated."""
    if not attempts.kind.has_every_score:
        # An alert log holds only the scores that passed, so its source looks at the log itself.
        yield from _totals(attempts, ())
        return
    run_here = origin.system.metric is not None or bool(origin.intake)
    yield from _Scores(attempts).slips(thresholds, direction_known=run_here)
    if not run_here:
        yield from _totals(attempts, factors)
        yield from _pasted_twice(attempts)


def unmatched(subjects: Input | None, attempts: Transactions, factors: Sequence[str]) -> list[Slip]:
    """What a subjects table lists and the attempts lack. The readers refuse the reverse."""
    if (table := read_subjects(subjects, Problems())) is None:
        return []
    subject, slips = pl.col("subject"), []
    tested = subject.is_in(_values(attempts, "subject", "subject_b").implode())
    people = table.frame.unique("subject", keep="first").with_columns(_tested=tested)
    if people.filter(~tested)["subject"].str.contains(TOTAL).any():
        what = "The subjects table has a row of totals."
        slips.append(Slip.of("subjects_total", what, "Remove it."))
    fix = "Check that no attempts were lost, or remove those who did not take part."
    absent = people.height - int(people["_tested"].sum())
    if absent >= max(3, people.height / 10):
        what = "Of the {people:,} people in the subjects table, {n:,} have no attempt."
        slips.append(Slip.of("subjects_untested", what, fix, people=people.height, n=absent))
    for factor in (name for name in factors if name in people.columns):
        labels = people.group_by(label_key(pl.col(factor))).agg(
            pl.col("_tested").any(), _n=pl.len()
        )
        # A number that is banded is no group, though nobody else has it.
        is_label = pl.col(factor).cast(pl.Float64, strict=False).is_null()
        untested = labels.drop_nulls().filter(~pl.col("_tested"), pl.col("_n") >= 3)
        if lost := untested.height:
            what = "For {n:label/labels} of {factor} in the subjects table, nobody has an attempt."
            closes = untested.select(is_label.any()).item()
            slips.append(
                Slip.of("labels_untested", what, fix, closes_gates=closes, n=lost, factor=factor)
            )
    return slips


def _values(attempts: Transactions, *names: str) -> pl.Series:
    """The different values in those of the named columns that the table has, as text."""
    columns = (attempts.table[name] for name in names if name in attempts.table.columns)
    return pl.concat(one.unique().cast(pl.String).alias("") for one in columns).drop_nulls()


def _totals(attempts: Transactions, factors: Sequence[str]) -> Iterator[Slip]:
    """Rows of totals among the attempts, known by the name of their subject, probe or group."""
    ids = _values(attempts, "subject", "subject_b")
    fix = "Remove the rows of totals, which would count as attempts."
    if ids.str.contains(TOTAL).any():
        yield Slip.of("subject_is_total", "A subject is named as a total.", fix, certain=True)
    elif ids.str.contains(_SUMMARY).any():
        what = "A subject is named as a summary, such as All or Mean, would be."
        yield Slip.of("subject_is_summary", what, fix)
    elif _values(attempts, "subject", "probe", *factors).str.contains(TOTAL).any():
        yield Slip.of("label_is_total", "A probe or a group is named as a total.", fix)


def _pasted_twice(attempts: Transactions) -> Iterator[Slip]:
    """A table whose rows nearly all recur. Ties by chance would come an odd number of times too."""
    score = pl.col("score")
    some = attempts.table["score"].drop_nulls()
    some = some.gather_every(len(some) // _SAMPLE + 1).unique()
    rows = attempts.table.drop("passing").filter(score.is_in(some.implode()))
    # A table in which each person always scores the same repeats itself by design.
    varied = rows.n_unique(["subject", "mated", "score"]) - rows.n_unique(["subject", "mated"])
    fine = len(some) >= 3 and max(len(some), varied) >= _FEWEST
    copies = rows.hash_rows().unique_counts().to_numpy()
    even = len(copies) >= 3 * _FEWEST and (copies % 2).mean() < 0.1
    # With coarse scores the copies differ in number, and chance would leave some of them odd.
    coarse = len(copies) >= _FEWEST and len(some) > 1 and len(np.unique(copies)) > 1 and varied > 2
    divisor = np.gcd.reduce(copies) if len(copies) else 1
    # A second half that repeats the first shows a copy however coarse the scores are.
    half = rows.height // 2
    halves = len(some) > 2 and rows["subject"].n_unique() >= _FEWEST
    halves = halves and rows[:half].equals(rows[half:])
    if (fine and (divisor > 1 or even)) or (coarse and divisor == 2) or halves:
        yield Slip.of(
            "pasted_twice",
            "Every row, or nearly, comes more than once, as if the table was pasted twice.",
            "Remove the copies: they swell the counts, and can make a gap look surer than it is.",
        )


@dataclass(frozen=True)
class _Ordering:
    """The share of pairs in which the score that should be closer is, and its error by chance."""

    share: float = 0.5
    error: float = 1.0

    @classmethod
    def of(cls, closer: pl.Series, further: pl.Series, sign: float) -> "_Ordering":
        if closer.is_empty() or further.is_empty():
            return cls()
        error = ((1 / len(closer) + 1 / len(further)) / 12) ** 0.5
        return cls(share_above(closer * sign, further * sign), error)

    @property
    def is_reversed(self) -> bool:
        return self.share < 0.5 - min(max(2.5 * self.error, 0.1), 0.4)

    @property
    def is_clearly_reversed(self) -> bool:
        return self.share < min(0.3, 0.5 - 4 * self.error)


class _Scores:
    """The scores of mates and of others, and what they show of their own unit and direction."""

    def __init__(self, attempts: Transactions) -> None:
        scored = attempts.table.select("mated", "score").drop_nulls()
        self.attempts = attempts
        self.mates, self.others = scored.filter(MATED)["score"], scored.filter(~MATED)["score"]

    def slips(self, thresholds: Sequence[float], *, direction_known: bool) -> Iterator[Slip]:
        """Scores that are absent or reversed, and thresholds in another unit."""
        attempts = self.attempts
        unscored = attempts.kind.has_gallery and self.others.is_empty()
        if unscored and attempts.table.select((~MATED & ACQUIRED).any()).item():
            yield Slip.of(
                "no_non_mated_scores",
                "No non-mated search has a score, so none could be a false match.",
                "Check that their best candidates' scores were exported.",
            )
        if self.mates.is_empty() and self.others.is_empty():
            return
        off_scale = {at: self._off_scale(at) for at in thresholds}
        yield from filter(None, off_scale.values())
        sound = next((at for at, slip in off_scale.items() if not slip), None)
        if not direction_known and (signs := list(self._signs_of_reversal(sound))):
            sign, certain = max(signs, key=lambda found: found[1])
            fix = "If they are distances, add --lower-is-closer."
            if attempts.lower_is_closer:
                fix = "If a higher score is a closer match, drop --lower-is-closer."
            fix += " Otherwise, check that mated and non-mated are not swapped."
            what = "The scores seem to be the wrong way round: {sign}."
            yield Slip.of("scores_reversed", what, fix, sign=sign, certain=certain)

    def _passing(self, threshold: float | None) -> list[float]:
        """The shares of mates and of others that pass; NaN, which fails every test, if unknown."""
        if threshold is None:
            return [np.nan, np.nan]
        share = passes(threshold, self.attempts.lower_is_closer).mean().fill_null(np.nan)
        return [scores.to_frame().select(share).item() for scores in (self.mates, self.others)]

    def _off_scale(self, threshold: float) -> Slip | None:
        """A threshold that lies far from the scores, or that all of them pass or fail."""
        # Quantiles without the zeros, since a placeholder for a failure can be nought or enormous.
        kinds = [s.filter(s != 0).to_numpy() for s in (self.mates, self.others) if (s != 0).any()]
        hits, false = self._passing(threshold)
        if kinds:
            ends = np.array([np.quantile(s, [0.1, 0.5, 0.9], method="nearest") for s in kinds])
            low, high, size = ends.min(), ends.max(), abs(threshold)
            fraction = 0 < size <= 1 and np.abs(ends[:, 1]).max() > _OFF_SCALE
            large = size / _OFF_SCALE > np.abs(ends).max() and (size > 1 or len(self.mates) > 0)
            certain = bool(not low <= threshold <= high and (fraction or large))
            useless = hits < 0.1 or false > 0.9
            far = size / 2 > np.abs(ends).max() or 0 < 2 * size < low
            if certain or (far and useless) or (fraction and false > 0.25):
                return Slip.of(
                    "threshold_scale",
                    "A threshold of {threshold:g} "
                    + ("is on the wrong scale" if certain else "may be on another scale")
                    + ": most scores run from {low:g} to {high:g}.",
                    "Give the threshold in the system's own unit, or use --target-{rate}.",
                    certain=certain,
                    threshold=threshold,
                    low=low,
                    high=high,
                    rate=self.attempts.kind.false_match.name,
                )
        none, every = hits == 0 and not false > 0, false == 1 and not hits < 1
        if not (none or every):
            return None
        return Slip.of(
            "threshold_past_scores",
            "{which} score passes the threshold {threshold:g}.",
            "Check that it is in the system's own unit, and which way the scores run.",
            which="Every" if every else "No",
            threshold=threshold,
        )

    def _signs_of_reversal(self, threshold: float | None) -> Iterator[tuple[str, bool]]:
        """Signs that the scores run the other way, each with whether it is overwhelming."""
        attempts, worse = self.attempts, "mates score worse than non-mates"
        hits, false = self._passing(threshold)
        ordering = _Ordering.of(self.mates, self.others, attempts.sign)
        if not attempts.kind.has_gallery:
            # A system at chance may lose a little, by luck.
            if ordering.share < 0.5 - min(max(3 * ordering.error, 0.05), 0.25):
                yield worse, True
        else:
            yield from self._signs_in_ranks() if attempts.ranked else ()
            # A weak system's mates do lose to a gallery's best, but its threshold stops most such.
            limit = 0.35 if threshold is None else 0.05
            if ordering.is_reversed and false > 0.5:
                yield worse, ordering.is_clearly_reversed
            elif ordering.is_reversed and not attempts.ranked and ordering.share < limit:
                yield worse, ordering.is_clearly_reversed and ordering.share < 0.05
        if len(self.mates) + len(self.others) < _FEWEST:
            return
        if false > 0.5 > hits:
            yield "most mates fail the threshold, and most non-mates pass it", False
        elif np.isnan(hits) and false > 0.75:
            yield "most non-mates pass the threshold", False
        elif np.isnan(false) and hits < 0.25 and self._by_rank().share <= 0.6:
            yield "most mates fail the threshold", False
        elif not attempts.ranked and false > max(0.75, hits):
            yield "most non-mates pass the threshold, and more of them than of the mates", False

    def _signs_in_ranks(self) -> Iterator[tuple[str, bool]]:
        # However weak the system, a mate at rank 1 has beaten the best of the gallery.
        firsts = _Ordering.of(self._ranked.filter(rank=1)["score"], self.others, self.attempts.sign)
        if firsts.is_reversed:
            yield "mates at rank 1 score worse than non-mates", firsts.is_clearly_reversed
        if firsts.share < 0.6 and (ranks := self._by_rank()).is_reversed:
            yield "the better a mate's rank, the worse its score", ranks.is_clearly_reversed
        # Ranks that were worked out from the scores agree with them, but put the mates last.
        rank, middle = pl.col("rank"), (pl.min_horizontal("list_length", "gallery_size") + 1) / 2
        early, late = (self._ranked.filter(side).height for side in (rank < middle, rank > middle))
        if late > 2 * early and (surplus := (late - early) / (late + early) ** 0.5) > 2:
            yield "most mates are in the worse half of their lists", surplus > 4

    def _by_rank(self) -> _Ordering:
        """The better ranked half of the mates against the rest."""
        rank = pl.col("rank")
        ahead = (rank <= rank.median()) & (rank < rank.max())
        better, rest = (self._ranked.filter(side)["score"] for side in (ahead, ~ahead))
        return _Ordering.of(better, rest, self.attempts.sign)

    @cached_property
    def _ranked(self) -> pl.DataFrame:
        """The mated attempts that have a rank and a score."""
        rows = self.attempts.table.select("mated", "rank", "score", "list_length", "gallery_size")
        return rows.filter(MATED).drop_nulls(["rank", "score"])


def share_above(one: pl.Series, other: pl.Series) -> float:
    """How often a score of ``one`` is above a score of ``other``. A tie counts a half."""
    these, those = (
        s.gather_every(len(s) // _MOST_COMPARED + 1).sort().to_numpy() for s in (one, other)
    )
    below = np.searchsorted(those, these, "left") + np.searchsorted(those, these, "right")
    return float(below.mean() / 2 / len(those))
