"""All against all: every mated pair is listed, but only the best of the others.

Non-mated pairs that pass a threshold and are too many to list are counted on a ladder of scores. A
counted row says how many of one person's pairs, with one kind of partner, reach a rung and neither
the next rung nor the list. Its ``score`` is the rung. A pair counts for both its people. So false
matches are exact at every rung, and each requested threshold is a rung.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from faceaudit.core.sources.faces import EMBEDDED, Faces
from faceaudit.core.transactions import COUNTED, MATCHED, Transactions
from faceaudit.errors import refuse
from faceaudit.memory import EmbeddingMetric
from faceaudit.notes import Progress
from faceaudit.search import Floats, sign_of
from faceaudit.search.within import Found, Side, pairs_within, sample_scores
from faceaudit.studies.pairs.metrics import factors_in
from faceaudit.studies.pairs.options import PairsOptions

USUAL_SHARE = 0.25
USUAL_MOST = 2_000_000
"""The share and the number of non-mated pairs that are listed, unless an option needs more.

A threshold may raise the share. Past the number, its pairs are counted on the ladder.
"""
MOST = 30_000_000
MARGIN = 1.25
"""How many times the pairs that a target needs are sought, to allow for the sample's error."""
SAMPLED_PAST_FLOOR = 400
SAMPLE_SIZES = 2**15, 2**23

MOST_RUNGS = 100
MOST_ROWS = 2**22
"""There are fewer rungs where people, times kinds of partner, times rungs would be more."""
TILE = 2048
"""The pairs of so many images with so many others are counted at a time."""


def mated_pairs(frame: pl.DataFrame, roles: bool) -> pl.DataFrame:
    """``a`` and ``b``: the places in ``frame`` of each pair of one subject.

    With ``roles``, every probe meets every reference. Without, every image meets every other once.
    """
    if (total := _count(frame, roles)[0]) > MOST:
        raise refuse(
            f"There are {total:,} mated pairs, and at most {MOST:,} can be listed.",
            "Keep fewer images of each person, pool them with --template, or give --pairs.",
        )
    first, second = _sides(frame.select("subject", "role").with_row_index("a"), roles)
    pairs = first.join(second.select("subject", b="a"), on="subject", maintain_order="left_right")
    return pairs.filter(pl.lit(roles) | (pl.col("a") < pl.col("b"))).select("a", "b")


def _sides(frame: pl.DataFrame, roles: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    return (frame.filter(role="probe"), frame.filter(role="reference")) if roles else (frame, frame)


def _count(frame: pl.DataFrame, roles: bool) -> tuple[int, int]:
    """The numbers of mated pairs and of the others."""
    first, second = _sides(frame, roles)
    each = [side.group_by("subject").agg(pl.len().cast(pl.Int64)) for side in (first, second)]
    both = each[0].join(each[1], on="subject")
    same, every = int((both["len"] * both["len_right"]).sum()), first.height * second.height
    return (same, every - same) if roles else ((same - frame.height) // 2, (every - same) // 2)


class NonMatedPairs:
    """Those of the faces that have an embedding. In a floor, rung or sample, higher is closer."""

    def __init__(
        self,
        faces: Faces,
        roles: bool,
        metric: EmbeddingMetric,
        options: PairsOptions,
        progress: Progress,
    ) -> None:
        self._vectors, self._roles, self._options = faces.vectors, roles, options
        self._metric, self._sign, self._progress = metric, sign_of(metric), progress
        owner = pl.col("subject").rank("dense").cast(pl.Int64)
        frame = faces.frame.select("subject", "role", "_vector", owner=owner)
        usable = frame.with_row_index("place").filter(EMBEDDED)
        self._ours, self._theirs = _sides(usable, roles)
        self._total = _count(usable, roles)[1]
        self._needed = (options.target_fmr or 0) * _count(frame, roles)[1]
        self._sample: Floats = np.empty(0)  # Enough scores to place a floor by, rising.

    def best(self) -> pl.DataFrame:
        """``a``, ``b`` and ``score`` of exactly those at or past one floor."""
        nothing = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
        i, j, scores = self._search() if self._total else nothing
        a, b = self._ours["place"].gather(i), self._theirs["place"].gather(j)
        return pl.DataFrame({"a": a, "b": b, "score": scores})

    def _search(self) -> Found:
        """The pairs past a floor, which a sample of scores sets.

        A target's threshold is known once more pairs are listed than it lets pass, or all are.
        Until then the floor is lowered and the search is run again.
        """
        sides, total, needed, sign = self._embedded(), self._total, self._needed, self._sign
        usual = min(USUAL_SHARE, USUAL_MOST / total)
        size = int(np.clip(SAMPLED_PAST_FLOOR / usual, *SAMPLE_SIZES))
        self._sample = np.sort(sign * sample_scores(*sides, self._metric, size, self._options.seed))

        floor = self._floor_keeping(usual)
        if self._passing(floor) > MOST:  # A great many pairs tie there.
            floor = float(np.nextafter(floor, np.inf))
        for threshold in self._options.threshold:
            if not self._is_counted(sign * threshold):
                self._check_listable(self._passing(sign * threshold), f"--threshold {threshold:g}")
                floor = min(floor, sign * threshold)
        if self._options.target_fmr is None:
            return pairs_within(*sides, self._metric, sign * floor, self._progress)

        target = f"--target-fmr {self._options.target_fmr:g}"
        self._check_listable(min(needed, total), target)
        sought, tried = max(min(MARGIN * (needed + 1), 0.95 * MOST), needed + 1), np.inf
        while True:
            floor = min(floor, self._floor_keeping(sought / total))
            if floor < tried:
                self._check_listable(expected := self._passing(floor), target)
                found = pairs_within(*sides, self._metric, sign * floor, self._progress)
                # The one spare pair covers the rounding of ``needed``.
                if len(found[2]) > needed + 1 or len(found[2]) == total:
                    return found
                tried = floor
                sought = max(sought, expected * needed / max(len(found[2]), needed / 4, 1))
                del found
            sought *= MARGIN

    def _embedded(self) -> tuple[Side, Side | None]:
        """Both sides as the search takes them. With no roles, the first meets itself."""

        def side(frame: pl.DataFrame) -> Side:
            rows = frame["_vector"].to_numpy()
            in_a_run = (np.diff(rows) == 1).all()  # Then a mapped file need not be copied.
            vectors = self._vectors[rows[0] : rows[-1] + 1] if in_a_run else self._vectors[rows]
            return Side(vectors, frame["owner"].to_numpy())

        return side(self._ours), side(self._theirs) if self._roles else None

    def _floor_keeping(self, share: float) -> float:
        kept = int(np.ceil(share * len(self._sample)))
        return float(self._sample[-kept]) if 0 < kept < len(self._sample) else -np.inf

    def _passing(self, floor: float) -> float:
        """About how many pairs reach a floor."""
        return self._total * (float(np.mean(self._sample >= floor)) if len(self._sample) else 1)

    def _is_counted(self, threshold: float) -> bool:
        """Whether so many pairs pass that they are counted. Some options need each one listed."""
        needs_each = self._options.cases or self._options.quality or self._options.degrade
        return self._passing(threshold) > USUAL_MOST and not needs_each

    def _check_listable(self, pairs: float, option: str) -> None:
        """Refuse an option that would list more than ``MOST`` pairs."""
        if pairs > MOST:
            raise refuse(
                f"{option} needs about {pairs:,.0f} of the {self._total:,} non-mated pairs to be "
                f"listed, and the most is {MOST:,}.",
                "Choose a stricter one, compare fewer images, or give --pairs. A --threshold has "
                "no such limit without --cases, --quality and --degrade.",
            )

    def with_counted(self, pairs: Transactions) -> Transactions:
        """The grouped pairs, with counted rows from the end of the ``best`` to each threshold."""
        assert pairs.scored_from is not None
        table, sign, listed_from = pairs.table, self._sign, self._sign * pairs.scored_from
        beyond = [sign * at for at in self._options.threshold if sign * at < listed_from]
        if not beyond or not self._is_counted(min(beyond)):
            return pairs
        factors = factors_in(table)
        images = table.filter(pl.col("role").is_not_null(), "acquired")
        images = images.sort(pl.col("role") == "reference", maintain_order=True)
        owners, owner = _distinct(images.select("subject", *factors))
        kinds, kind = _distinct(images.select("acquired", **{MATCHED + f: f for f in factors}))

        steps = min(MOST_RUNGS, MOST_ROWS // (owners.height * kinds.height))
        rungs = _rungs(self._sample, beyond, listed_from, steps)
        counts = np.zeros((owners.height, kinds.height, len(rungs)), np.int64)
        for i, j, scores in self._tiles(rungs[0]):
            unlisted = sign * scores < listed_from
            i, j = i[unlisted], j[unlisted]
            rung = np.searchsorted(rungs, sign * scores[unlisted], side="right") - 1
            for own, other in ((i, j), (j, i)):
                places = np.ravel_multi_index((owner[own], kind[other], rung), counts.shape)
                np.add.at(counts.reshape(-1), places, 1)

        who, whom, at = filled = np.nonzero(counts)
        rows = owners[who].hstack(kinds[whom])
        rows = rows.with_columns(
            pl.Series("score", sign * rungs[at] + 0.0),
            pl.Series(COUNTED, counts[filled]),
            condition=pl.lit(table["condition"][0], pl.Categorical),
            mated=False,
        )
        return pairs.with_table(pl.concat([table, rows], how="diagonal"))

    def _tiles(self, floor: float) -> Iterator[Found]:
        """The pairs that reach a floor, by tiles. The second side is numbered after the first."""
        first, second = self._embedded()
        other, offset = second or first, len(first.owners) if second else 0
        corners = [
            (top, left)
            for top in range(0, len(first.owners), TILE)
            for left in range(0 if second else top, len(other.owners), TILE)
        ]
        for done, (top, left) in enumerate(corners, 1):
            ours = first.part(top, TILE)
            theirs = other.part(left, TILE) if second or left > top else None
            i, j, scores = pairs_within(ours, theirs, self._metric, self._sign * floor)
            self._progress("Counting", done, len(corners))
            yield i + top, j + left + offset, scores


def _distinct(rows: pl.DataFrame) -> tuple[pl.DataFrame, np.ndarray]:
    """The distinct rows, and each row's place among them."""
    distinct = rows.unique(maintain_order=True)
    numbered = distinct.with_row_index("_place")
    places = rows.join(numbered, rows.columns, "left", nulls_equal=True, maintain_order="left")
    return distinct, places["_place"].to_numpy()


def _rungs(sample: Floats, thresholds: list[float], listed_from: float, steps: int) -> Floats:
    """The thresholds, and scores at which the share that passes grows by equal factors."""
    fewest, most = len(sample) - np.searchsorted(sample, [listed_from, min(thresholds)])
    passing = np.geomspace(max(fewest, 1), max(most, 1), steps).round().astype(int)
    rungs = np.unique([*thresholds, *(sample[-passing] if len(sample) else [])])
    return rungs[(min(thresholds) <= rungs) & (rungs < listed_from)]
