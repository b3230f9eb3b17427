"""What an MRI result holds, and its verdict: can the scans be recognised, and could a test tell?"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any, Literal

import polars as pl

from faceaudit.core.erasure import Recount
from faceaudit.core.groups import ALL
from faceaudit.core.provenance import digest
from faceaudit.core.record import MAIN, Part, Record
from faceaudit.core.result import Result
from faceaudit.core.tables import SavedTable, Workings
from faceaudit.files import sha256_of
from faceaudit.stats.intervals import ALPHA
from faceaudit.studies.mri.people import read_people

DEFACED = "defaced"
EVERY_VIEW = "every_view"
DEFACED_EVERY_VIEW = "defaced_every_view"

CLEARLY = 2
"""The positive control's interval must start above this many times chance."""

FEWEST_PEOPLE = 5
"""With fewer, even matching everyone passes neither that control nor the permutation test."""

MOST_LOST = 0.1
"""With a larger share of people untested, few matches are no evidence of safety."""


class Enrolment(Part):
    """What came of the renders of one set of scans, the originals or the defaced."""

    renders: int
    by_geometry: int
    """Those in which no face was detected, aligned from the head's geometry."""
    lost: int
    """Those that the system could not embed even so."""
    people_lost: int


class EveryView(Part):
    """The test behind a verdict. With too few people for one, no such views were drawn."""

    unplaced: int = 0
    """Scans that could not be turned upright, and were drawn as they lay."""
    p: float | None = None
    """The defaced scans' permutation test. It needs everyone's scores, which are never saved."""


Verdict = Literal["uninformative", "recognisable", "not_shown"]
Treatment = Literal["cut", "refaced", "uncut", "altered", "not_compared"]
"""``altered`` differs from its original, but was not seen to be cut or refaced."""


class Clearance(Part):
    """From the estimated brain to the nearest changed voxel, over the scans that were measured."""

    scans: int
    least_mm: float
    median_mm: float
    touched: int
    """The scans in which some of that brain was changed."""


class Copy(Part):
    """What the defaced copy holds, in counts of scans unless a name says otherwise."""

    files: int
    scans: dict[Treatment, int]
    without_original: int
    left_out: int
    """Originals that have no copy."""
    people_left_out: int
    scans_decided: int
    others_decided: int
    """Scans, and other files, that pass the check only by a person's decision."""
    scans_failed: int
    others_failed: int
    tried_first: dict[str, int]
    tried_further: dict[str, int] = {}
    """By kind: each person's first scan, and the others that do not pass without a decision."""
    untried: int
    """Those that called for the recogniser, but are of nobody tested or could not be drawn."""
    linking_fields: dict[str, list[str]]
    clearance: Clearance | None

    @property
    def passes_check(self) -> bool:
        return not (self.scans_failed or self.others_failed)


class Scans(Part):
    probes: dict[str, int]
    """How many people were searched for with each kind of probe."""
    enrolled: dict[str, Enrolment]
    repaired: int
    """Scans whose nose had wrapped round to the back."""
    verdict: Verdict | None = None
    """On the defaced scans if there are any, else on the originals."""
    every_view: EveryView | None = None
    """None in a result of release 0.2.0, whose verdict rests on the seed's draw."""
    whole_copy: Copy | None = None
    """None without defaced scans, and up to release 0.3.0, which tried only the first scans."""


class MriRecord(Record):
    scans: Scans

    LISTED = "scans"

    def verdicts(self) -> dict[str, Any]:
        return {"verdict": self.scans.verdict}

    def concluded(self, work: Workings) -> dict[str, Any]:
        tables = work.table("estimates"), work.table("chance")
        verdict = _verdict(self.scans, *(matches(*tables, name) for name in deciding(self.scans)))
        return {"scans": self.scans.model_copy(update={"verdict": verdict})}

    def recounted(self, recount: Recount) -> dict[str, Any]:
        def kinds(result: Result) -> dict[str, int]:
            return dict(Counter(result.transactions["probe"]))

        scans = self.scans
        probes = recount.renewed("the count of people searched for", scans.probes, kinds)
        recount.stale.append("the counts of renders")
        if scans.whole_copy:
            recount.stale.append("the figures of the defaced copy")
        if scans.every_view and scans.every_view.p is not None:
            recount.stale.append("the permutation test's p")
        return {"scans": scans.model_copy(update={"probes": probes})}

    def hash_of(self, option: str, path: Path, unchanged: Callable[..., Path]) -> str | None:
        if option == "scans":
            return digest(pl.Series(read_people(path).sha256))
        if option == "input" and path.is_dir():
            return read_people(path).hashes()[option]
        if option == "defaced" and not self.scans.whole_copy:
            # Up to release 0.3.0, only the scans that were tried were hashed.
            people = read_people(unchanged("the original scans", "scans", "input"), path).people
            files = [file for own in people if own.defaced for file in own.defaced.files]
            return digest(pl.Series(map(sha256_of, files)))
        return None


@dataclass(frozen=True)
class Matches:
    """The estimate of ``tpir`` at one rank, and what guessing would give in the same pools."""

    events: int
    trials: int
    value: float
    low: float
    high: float
    chance: float
    untested: int
    mean_rank: float | None
    chance_mean_rank: float | None
    mean_rank_p: float | None
    """The one-sided p of ranks so near the top."""

    @property
    def ranks_beat_chance(self) -> bool:
        """The test is as strict as one end of a 95% interval."""
        return self.mean_rank_p is not None and self.mean_rank_p < ALPHA / 2

    @property
    def beats_chance(self) -> bool:
        return self.low > self.chance

    @property
    def clearly_beats_chance(self) -> bool:
        return self.low > CLEARLY * self.chance


def matches(
    estimates: pl.DataFrame, chance: pl.DataFrame, condition: str, rank: int = 1
) -> Matches | None:
    """One condition's rows of the two tables. None where the pools do not reach ``rank``."""
    row = estimates.filter(metric="tpir", condition=condition, factor=ALL, rank=rank)
    if row.is_empty():
        return None
    guessed = chance.filter(condition=condition, rank=rank).drop("condition", "rank")
    return Matches(*row.select("events", "trials", "value", "low", "high").row(0), *guessed.row(0))


def _chance(work: Workings) -> pl.DataFrame:
    """What guessing would give, under each condition and at each rank that has an estimate."""
    estimated = work.table("estimates").filter(metric="tpir", factor=ALL)["condition", "rank"]
    rows = []
    for condition, rank in estimated.unique(maintain_order=True).rows():
        if own := work.conditions.get(condition):
            shares = own.table.select(
                chance=(rank / pl.col("gallery_size")).clip(upper_bound=1).mean(),
                untested=(~pl.col("acquired")).sum(),
            )
            rows.append((condition, rank, *shares.row(0), *mean_rank(own.table)))
    return pl.DataFrame(rows, CHANCE.schema, orient="row")


def mean_rank(attempts: pl.DataFrame) -> tuple[float, float, float] | tuple[None, None, None]:
    """Ranks as a whole: a scan that is always second is never a match, and still gives much away.

    Returns the mean rank, that of guessing, and the one-sided p of ranks so near the top.
    Guessing makes each rank uniform, and their sum near normal. Someone untested comes last.
    """
    pool = pl.col("gallery_size").cast(pl.Float64)
    total, expected, variance = attempts.select(
        total=pl.col("rank").fill_null(pool).sum(),
        expected=((pool + 1) / 2).sum(),
        variance=((pool**2 - 1) / 12).sum(),
    ).row(0)
    if not variance:
        return None, None, None
    p = NormalDist(expected, variance**0.5).cdf(total + 0.5)
    return total / attempts.height, expected / attempts.height, p


CHANCE: SavedTable = SavedTable(
    "chance",
    "What guessing would match, and the mean rank against guessing.",
    {
        "condition": pl.String(),
        "rank": pl.Int64(),
        "chance": pl.Float64(),
        "untested": pl.Int64(),
        **dict.fromkeys(["mean_rank", "chance_mean_rank", "mean_rank_p"], pl.Float64()),
    },
    _chance,
)


def deciding(scans: Scans) -> tuple[str, str]:
    """The conditions that the verdict rests on: the originals', and the defaced scans'."""
    return (EVERY_VIEW, DEFACED_EVERY_VIEW) if scans.every_view else (MAIN, DEFACED)


def _verdict(scans: Scans, control: Matches | None, defaced: Matches | None) -> Verdict:
    if test := scans.every_view:
        if test.p is not None and test.p <= ALPHA:
            return "recognisable"
    elif defaced and (defaced.beats_chance or defaced.ranks_beat_chance):
        return "recognisable"
    if not (control and control.clearly_beats_chance):
        return "uninformative"
    if defaced is None:
        return "recognisable"
    if (copy := scans.whole_copy) and (copy.untried or not copy.passes_check):
        return "uninformative"
    return "uninformative" if defaced.untested > MOST_LOST * defaced.trials else "not_shown"
