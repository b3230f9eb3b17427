"""The table of attempts that every audit builds, together with what its rows mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import polars as pl

from faceaudit.core.record import MAIN, Analysis
from faceaudit.core.study import KINDS, kind_named
from faceaudit.errors import InputError, Problem
from faceaudit.notes import count

if TYPE_CHECKING:
    from faceaudit.core.counting import Cell
    from faceaudit.core.metrics import Metric
    from faceaudit.core.tables import SavedTable

# Text is held as categories, since millions of trials repeat a few thousand ids.
SCHEMA: dict[str, pl.DataType] = {
    "condition": pl.Categorical(),
    "subject": pl.Categorical(),
    "probe": pl.Categorical(),
    "mated": pl.Boolean(),
    "acquired": pl.Boolean(),
    "reason": pl.Categorical(),  # why it was not acquired
    "rank": pl.Int64(),  # the mate's; null when it is not on the list
    "score": pl.Float64(),  # the mate's, or the best candidate's when not mated
    "passing": pl.List(pl.Int64()),  # non-mates at or past each of the analysis's thresholds
    "list_length": pl.Int64(),  # null when the list was not cut
    "gallery_size": pl.Int64(),
}
"""The fixed columns. One column for each factor follows them, then the ``MATCHED`` ones."""


MATE_ENROLLED = "mate_enrolled"
"""Only where faceaudit did the enrolling: whether the person had a usable reference."""

QUALITY = "picture_quality"
"""Only with ``--quality``: that of the probe, or of a pair's worse picture. Higher is better."""

COUNTED = "pairs_counted"
"""Only where pairs were too many to list: how many a row stands for. They reach its ``score``."""

MATCHED = "matched_"
"""Before a factor's name: the group of a search's best candidate, or of a pair's second side."""

AS_TYPED = "_as_typed_"
"""Before ``path_a``, ``subject_b`` or ``path_b``: held for a list of cases, and never saved."""

PROBE_LOST, REFERENCE_LOST = "probe: ", "reference: "
"""What a search's ``reason`` starts with, to say which image could not be used."""

MATED = pl.col("mated")
ACQUIRED = pl.col("acquired")


class Kind:
    """What a row is, and so which metrics there are. A study with rows of its own subclasses it."""

    columns: Mapping[str, pl.DataType] = {}
    """The columns that its rows have beside those of ``SCHEMA``."""
    people: Mapping[str, str] = {"subject": ""}
    """The columns that name people, each with the prefix of that person's factor columns."""
    has_gallery = False
    """Whether a row is a search, so that its mate may have a rank."""
    has_scores = True
    has_every_score = True
    """False where a score was logged only if it passed the system's own threshold."""
    is_pairable = True
    """Whether results of this kind can be set side by side."""
    lapses_at: str | None = None
    """A column with the score from which a row stops counting, however well it passes."""
    tables: Sequence["SavedTable"] = ()
    """The tables that it saves beside the standard ones, or in their place."""
    glossary: Mapping[str, str] = {}
    """The terms that a report on such rows defines, each with its meaning."""

    def __init__(self, name: str, metrics: Sequence["Metric"]) -> None:
        if {one.mated for one in metrics if one.error} != {True, False}:
            raise ValueError(f"{name!r} needs a mated and a non-mated metric with `error` words.")
        self.name, self.metrics = name, list(metrics)
        KINDS[name] = self

    @property
    def false_match(self) -> "Metric":
        """The headline metric of the attempts that are not mated."""
        return next(one for one in self.metrics if one.error and not one.mated)

    def by_person(self, table: pl.DataFrame) -> pl.DataFrame:
        """The same attempts in rows that each belong to one person."""
        return table

    def scored_from(self, transactions: "Transactions") -> float | None:
        """Where only the best non-mated scores were kept, the most lenient of them."""
        return None

    def without(self, table: pl.DataFrame, theirs: pl.Series) -> pl.DataFrame:
        """The attempts once one person's rows are erased."""
        return table.filter(~theirs)

    def cells(self, conditions: Mapping[str, "Transactions"], analysis: Analysis) -> list["Cell"]:
        """Every cell of the result."""
        from faceaudit.core import chosen, counting, environment  # They are built on this module.

        counted = counting.count(conditions, analysis)
        return [
            *counted,
            *chosen.at_target(conditions, counted, analysis),
            *environment.adjusted_cells(conditions, counted, analysis),
            *chosen.at_fixed_rates(conditions, analysis),
        ]

    def summary(self, table: pl.DataFrame) -> str:
        """What the attempts amount to, as ``faceaudit check`` says it."""
        people = table.filter(MATED)["subject"].drop_nulls().n_unique()
        by = f" by {count(people, 'subject')}" if people else ""
        return count(int(table["mated"].sum()), "mated attempt") + by


@dataclass(frozen=True, eq=False)
class Transactions:
    """One condition's attempts, and what they mean, so that no later step has to guess it."""

    table: pl.DataFrame
    kind: Kind
    lower_is_closer: bool = False
    thresholds: Sequence[float] = ()
    """In the scores' own unit, the operating one first."""
    ranked: bool = True
    """If so, a mate with no rank was not on its list. If not, a missing rank says nothing."""
    personal: Sequence[str] = ()
    """The factors that belong to a person. The others belong to an image or an occasion."""

    @classmethod
    def saved(cls, table: pl.DataFrame, analysis: Analysis) -> Self:
        """A result's table for one condition, with the analysis as it applies ``under`` that."""
        return cls(
            table,
            kind_named(analysis.kind),
            analysis.lower_is_closer,
            analysis.thresholds,
            analysis.rank is not None,
            analysis.personal,
        )

    def with_table(self, table: pl.DataFrame) -> Self:
        """Other rows that mean the same."""
        return replace(self, table=table)

    @cached_property
    def by_person(self) -> "Transactions":
        """The same attempts in rows that each belong to one person, as pairs do not."""
        return self.with_table(self.kind.by_person(self.table))

    @property
    def sign(self) -> float:
        """What a score is multiplied by, so that higher is closer."""
        return -1.0 if self.lower_is_closer else 1.0

    @cached_property
    def scored_from(self) -> float | None:
        """Where only the best non-mated scores were kept, the most lenient of them."""
        return self.kind.scored_from(self)

    @cached_property
    def max_known_rank(self) -> int | None:
        """The deepest rank at which every mated attempt's outcome is known; None if unbounded.

        A mate that is not on its list has an unknown rank beyond it. Where that list's length was
        not given, it is at least the deepest rank seen.
        """
        if not self.ranked:
            return 0
        length, rank = pl.col("list_length"), pl.col("rank")
        unlisted = length.fill_null(rank.max()).fill_null(1).filter(ACQUIRED & rank.is_null())
        limit = pl.min_horizontal(pl.col("gallery_size").max(), length.max(), unlisted.min())
        deepest: int | None = self.table.lazy().filter(MATED).select(limit).collect().item()
        return None if deepest is None else max(deepest, 1)

    def within_rank(self, rank: int | None) -> pl.Expr:
        """Whether a row's mate is at ``rank`` or better. With no rank asked for, any is."""
        if rank is None:
            return pl.lit(True)
        if not self.ranked:
            raise ValueError("These attempts have no ranks.")
        return (pl.col("rank") <= rank).fill_null(False)

    def accepts(self, threshold: float | None) -> pl.Expr:
        """Whether a row counts at ``threshold``: it passes, and has not lapsed."""
        if threshold is None:
            return pl.lit(True)
        passing = passes(threshold, self.lower_is_closer)
        if self.kind.lapses_at:
            return passing & ~passes(threshold, self.lower_is_closer, self.kind.lapses_at)
        return passing


def in_layout(frame: pl.DataFrame, factors: list[str], kind: Kind | None = None) -> pl.DataFrame:
    """``frame`` in the table's layout. Attributes that the audit does not use are not kept."""
    if taken := [name for name in factors if kind and name in kind.columns]:
        raise InputError(*map(name_is_taken, taken))
    absent = {name: pl.lit(None) for name in SCHEMA} | {"condition": pl.lit(MAIN)}
    fixed = [
        (pl.col(name) if name in frame.columns else absent[name]).cast(dtype).alias(name)
        for name, dtype in SCHEMA.items()
    ]
    matched = [MATCHED + factor for factor in factors if MATCHED + factor in frame.columns]
    optional = {
        **(kind.columns if kind else {}),
        MATE_ENROLLED: pl.Boolean(),
        QUALITY: pl.Float64(),
    }
    others = [pl.col(name).cast(dtype) for name, dtype in optional.items() if name in frame.columns]
    return frame.select(
        *fixed,
        *others,
        pl.col(f"^{AS_TYPED}.*$"),
        *(pl.col(name).cast(pl.Categorical) for name in [*factors, *matched]),
    )


def name_is_taken(factor: str) -> Problem:
    """The problem with a factor that is named as one of the table's own columns."""
    what = f"{factor!r} cannot be a factor: the result uses that name itself."
    return Problem(what, "If it is a column of your own, rename it.")


def saved_name(path: pl.Expr) -> pl.Expr:
    """An image is known in a result by its path, without the folders of an absolute one."""
    return path.cast(pl.String).str.replace(r"^(?:/|\\|\w:).*[/\\]", "")


def passes(threshold: float, lower_is_closer: bool, column: str = "score") -> pl.Expr:
    """Whether an attempt's score is accepted. A score at the threshold is."""
    score = pl.col(column)
    return (score <= threshold if lower_is_closer else score >= threshold).fill_null(False)


def personal_factors(rows: pl.DataFrame, factors: list[str], occasion: list[str]) -> list[str]:
    """The factors that no person has two values of, but for those known to be of the ``occasion``.

    A source decides this once. From then on it travels with the transactions.
    """
    people = rows.n_unique("subject")
    candidates = [name for name in factors if name not in ("image_type", "session", *occasion)]
    return [name for name in candidates if rows.n_unique(["subject", name]) == people]


def crossed(
    transactions: Transactions, factors: list[str], *, galleries: bool
) -> list[tuple[str, str]]:
    """Each factor of the person, against all that its gaps may change with (objectives d to f)."""
    across = [factor for factor in factors if factor not in transactions.personal]
    if len(transactions.thresholds) > 1:
        across.append("threshold")
    if galleries:
        across.append("condition")
    return [(factor, other) for factor in transactions.personal for other in across]
