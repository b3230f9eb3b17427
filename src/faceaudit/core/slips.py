"""Slips in the evidence that would change a figure in silence, and what is done about them.

Every study's attempts are checked for scores that run the other way, a threshold in another unit,
rows that are totals, and a table that was pasted twice.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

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
    file: Input | None = None


def warnings_of(slips: Iterable[Slip], *, allowed: bool | None = None) -> list[Note]:
    """Refuse all the certain slips at once. The others become warnings, above the figures.

    ``allowed`` is ``--allow-slips``, for an audit that has it: if so, none is refused.
    """
    found = list(dict.fromkeys(slips))
    override = "" if allowed is None else " If all is as you meant, add --allow-slips."
    refused = [] if allowed else [slip for slip in found if slip.certain]
    Problems(
        Problem(s.note.statement, s.note.worded(s.note.advice) + override, s.file) for s in refused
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
    yield from _in_scores(attempts, thresholds, known=run_here)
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
        slips.append(
            Slip(
                for_board("subjects_total", "The subjects table has a row of totals.", "Remove it.")
            )
        )
    fix = "Check that no attempts were lost, or remove those who did not take part."
    absent = people.height - int(people["_tested"].sum())
    if absent >= max(3, people.height / 10):
        what = "Of the {people:,} people in the subjects table, {n:,} have no attempt."
        slips.append(
            Slip(for_board("subjects_untested", what, fix, people=people.height, n=absent))
        )
    for factor in (name for name in factors if name in people.columns):
        labels = people.group_by(label_key(pl.col(factor))).agg(
            pl.col("_tested").any(), _n=pl.len()
        )
        # A number that is banded is no group, though nobody else has it.
        is_label = pl.col(factor).cast(pl.Float64, strict=False).is_null()
        untested = labels.drop_nulls().filter(~pl.col("_tested"), pl.col("_n") >= 3)
        if lost := untested.height:
            what = "For {n:label/labels} of {factor} in the subjects table, nobody has an attempt."
            note = for_board("labels_untested", what, fix, n=lost, factor=factor)
            slips.append(Slip(replace(note, closes_gates=untested.select(is_label.any()).item())))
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
        yield Slip(
            for_board("subject_is_total", "A subject is named as a total.", fix), certain=True
        )
    elif ids.str.contains(_SUMMARY).any():
        yield Slip(
            for_board(
                "subject_is_summary",
                "A subject is named as a summary, such as All or Mean, would be.",
                fix,
            )
        )
    elif _values(attempts, "subject", "probe", *factors).str.contains(TOTAL).any():
        yield Slip(for_board("label_is_total", "A probe or a group is named as a total.", fix))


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
    if (fine and (divisor > 1 or even)) or (coarse and divisor == 2) or _halves_agree(rows):
        yield Slip(
            for_board(
                "pasted_twice",
                "Every row, or nearly, comes more than once, as if the table was pasted twice.",
                "Remove the copies: they swell the counts, and can make a gap look surer than it "
                "is.",
            )
        )


def _halves_agree(rows: pl.DataFrame) -> bool:
    """Whether the second half repeats the first, which shows a copy even with coarse scores."""
    half = rows.height // 2
    varied = rows["score"].n_unique() > 2 and rows["subject"].n_unique() >= _FEWEST
    return varied and rows[:half].equals(rows[half:])


def _in_scores(attempts: Transactions, stated: Sequence[float], *, known: bool) -> Iterator[Slip]:
    """Thresholds in another unit and, unless their direction is ``known``, reversed scores."""
    scored = attempts.table.select("mated", "score").drop_nulls()
    mates, others = scored.filter(MATED)["score"], scored.filter(~MATED)["score"]
    searches = attempts.kind.has_gallery
    if searches and others.is_empty() and attempts.table.select((~MATED & ACQUIRED).any()).item():
        yield Slip(
            for_board(
                "no_non_mated_scores",
                "No non-mated search has a score, so none could be a false match.",
                "Check that their best candidates' scores were exported.",
            )
        )
    if scored.is_empty():
        return
    off_scale = {at: _off_scale(attempts, at, mates, others) for at in stated}
    yield from filter(None, off_scale.values())
    if not known:
        sound = next((at for at, slip in off_scale.items() if not slip), None)
        if found := _reversed(attempts, sound, mates, others):
            yield _wrong_way(attempts, *found)


def _passing(attempts: Transactions, threshold: float, scores: pl.Series) -> float:
    """The share that pass; NaN, which fails every comparison, if there are none."""
    if scores.is_empty():
        return np.nan
    return float(
        scores.to_frame().select(passes(threshold, attempts.lower_is_closer).mean()).item()
    )


def _off_scale(
    attempts: Transactions, threshold: float, mates: pl.Series, others: pl.Series
) -> Slip | None:
    """A threshold that lies far from the scores, or that all of them pass or fail."""
    # Quantiles without the zeros, since a placeholder for a failure can be nought or enormous.
    kinds = [s.filter(s != 0).to_numpy() for s in (mates, others) if (s != 0).any()]
    hits, false = (_passing(attempts, threshold, scores) for scores in (mates, others))
    if kinds:
        ends = np.array([np.quantile(s, [0.1, 0.5, 0.9], method="nearest") for s in kinds])
        low, high, size = ends.min(), ends.max(), abs(threshold)
        beyond = max(low - threshold, threshold - high)
        fraction = 0 < size <= 1 and np.abs(ends[:, 1]).max() > _OFF_SCALE
        large = size / _OFF_SCALE > np.abs(ends).max() and (size > 1 or len(mates) > 0)
        certain = bool(beyond > 0 and (fraction or large))
        scale = for_board(
            "threshold_scale",
            "A threshold of {threshold:g} "
            + ("is on the wrong scale" if certain else "may be on another scale")
            + ": most scores run from {low:g} to {high:g}.",
            "Give the threshold in the system's own unit, or use --target-{rate}.",
            threshold=threshold,
            low=low,
            high=high,
            rate=attempts.kind.false_match.name,
        )
        useless = hits < 0.1 or false > 0.9
        far = size / 2 > np.abs(ends).max() or 0 < 2 * size < low
        if certain or (far and useless) or (fraction and false > 0.25):
            return Slip(scale, certain)
    none, every = hits == 0 and not false > 0, false == 1 and not hits < 1
    if none or every:
        return Slip(
            for_board(
                "threshold_past_scores",
                "{which} score passes the threshold {threshold:g}.",
                "Check that it is in the system's own unit, and which way the scores run.",
                which="Every" if every else "No",
                threshold=threshold,
            )
        )
    return None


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


def _reversed(
    attempts: Transactions, threshold: float | None, mates: pl.Series, others: pl.Series
) -> tuple[str, bool] | None:
    """The strongest sign that the scores run the other way, and whether it is overwhelming."""
    hits = false = np.nan
    if threshold is not None:
        hits, false = (_passing(attempts, threshold, scores) for scores in (mates, others))
    ordering, signs = _Ordering.of(mates, others, attempts.sign), []
    worse = "mates score worse than non-mates"
    if not attempts.kind.has_gallery:
        # A system at chance may lose a little, by luck.
        if ordering.share < 0.5 - min(max(3 * ordering.error, 0.05), 0.25):
            signs.append((worse, True))
    elif attempts.ranked:
        signs += _signs_in_ranks(attempts, others)
    # A weak system's mates do lose to the best of a gallery, but its threshold stops most of those.
    if attempts.kind.has_gallery and ordering.is_reversed:
        if false > 0.5:
            signs.append((worse, ordering.is_clearly_reversed))
        elif not attempts.ranked and ordering.share < (0.35 if threshold is None else 0.05):
            signs.append((worse, ordering.is_clearly_reversed and ordering.share < 0.05))
    if len(mates) + len(others) >= _FEWEST:
        signs += ((sign, False) for sign in _signs_at_threshold(attempts, hits, false))
    return max(signs, key=lambda sign: sign[1], default=None)


def _signs_at_threshold(attempts: Transactions, hits: float, false: float) -> Iterator[str]:
    """Signs of reversed scores in the shares of mates (``hits``) and others that pass."""
    if false > 0.5 > hits:
        yield "most mates fail the threshold, and most non-mates pass it"
    elif np.isnan(hits) and false > 0.75:
        yield "most non-mates pass the threshold"
    elif np.isnan(false) and hits < 0.25 and _by_rank(attempts).share <= 0.6:
        yield "most mates fail the threshold"
    elif not attempts.ranked and false > max(0.75, hits):
        yield "most non-mates pass the threshold, and more of them than of the mates"


def _listed(attempts: Transactions) -> pl.DataFrame:
    columns = attempts.table.select("mated", "rank", "score", "list_length", "gallery_size")
    return columns.filter(MATED).drop_nulls(["rank", "score"])


def _by_rank(attempts: Transactions) -> _Ordering:
    """The better ranked half of the mates against the rest."""
    listed, rank = _listed(attempts), pl.col("rank")
    ahead = (rank <= rank.median()) & (rank < rank.max())
    return _Ordering.of(
        listed.filter(ahead)["score"], listed.filter(~ahead)["score"], attempts.sign
    )


def _signs_in_ranks(attempts: Transactions, others: pl.Series) -> Iterator[tuple[str, bool]]:
    """Signs of reversed scores in the mates' ranks, each with whether it is overwhelming."""
    listed = _listed(attempts)
    # However weak the system, a mate at rank 1 has beaten the best of the gallery.
    firsts = _Ordering.of(listed.filter(rank=1)["score"], others, attempts.sign)
    if firsts.is_reversed:
        yield "mates at rank 1 score worse than non-mates", firsts.is_clearly_reversed
    if firsts.share < 0.6 and (ranks := _by_rank(attempts)).is_reversed:
        yield "the better a mate's rank, the worse its score", ranks.is_clearly_reversed
    # Ranks that were worked out from the scores agree with them, but put the mates last.
    middle = (pl.min_horizontal("list_length", "gallery_size") + 1) / 2
    early, late = listed.select(
        early=(pl.col("rank") < middle).sum(), late=(pl.col("rank") > middle).sum()
    ).row(0)
    if late > 2 * early and (surplus := (late - early) / (late + early) ** 0.5) > 2:
        yield "most mates are in the worse half of their lists", surplus > 4


def _wrong_way(attempts: Transactions, sign: str, certain: bool) -> Slip:
    fix = (
        "If a higher score is a closer match, drop --lower-is-closer."
        if attempts.lower_is_closer
        else "If they are distances, add --lower-is-closer."
    )
    return Slip(
        for_board(
            "scores_reversed",
            "The scores seem to be the wrong way round: {sign}.",
            fix + " Otherwise, check that mated and non-mated are not swapped.",
            sign=sign,
        ),
        certain,
    )


def share_above(one: pl.Series, other: pl.Series) -> float:
    """How often a score of ``one`` is above a score of ``other``. A tie counts a half."""
    these, those = (
        s.gather_every(len(s) // _MOST_COMPARED + 1).sort().to_numpy() for s in (one, other)
    )
    below = np.searchsorted(those, these, "left") + np.searchsorted(those, these, "right")
    return float(below.mean() / 2 / len(those))
