"""A list of pairs, read from score files or made by ``faces``, and its transactions and groups."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import polars as pl

from faceaudit.core.grouping import Grouping, check_names, fit_grouping
from faceaudit.core.groups import EITHER
from faceaudit.core.provenance import Origin
from faceaudit.core.record import Condition
from faceaudit.core.transactions import (
    AS_TYPED,
    MATCHED,
    MATED,
    QUALITY,
    Transactions,
    in_layout,
    personal_factors,
    saved_name,
)
from faceaudit.errors import refuse
from faceaudit.notes import Note, for_board
from faceaudit.studies.pairs.metrics import PAIRS, UNNAMED_PAIRS
from faceaudit.studies.pairs.options import PairsOptions
from faceaudit.studies.pairs.scores import read_pair_lists, read_pair_scores

_SAMPLE = 100_000


@dataclass(frozen=True, eq=False)
class PairList:
    """Pairs before they are grouped.

    ``frame`` has ``subject`` and ``subject_b`` (both null throughout if the pairs have no ids),
    ``mated``, ``acquired`` and ``score`` (null where not acquired), and perhaps ``fold``, and
    the images' names in ``probe`` and ``probe_b``. Each
    attribute that the options name has a column of text for the first side, and one after
    ``matched_`` for the second. An attribute of the pair itself is the same in both.

    A source that compares all with all lists every mated pair, but only the best of the others. It
    adds a row for each image, from which the rest are counted: ``mated`` is false, ``subject_b``
    and ``score`` are null, and ``role`` is ``probe``, ``reference``, or ``any`` if there are none.
    """

    frame: pl.DataFrame
    attributes: list[str]
    """Every attribute that could have been named."""
    lower_is_closer: bool
    origin: Origin = field(default_factory=Origin)
    measured: list[str] = field(default_factory=list)
    """The attributes that are known to belong to an image, and not to its person."""
    bystanders: Callable[[Grouping, int], list[Note]] = lambda grouping, min_group: []
    """The warnings of pictures with several faces, once the groups are known."""
    conditions: dict[str, Condition] = field(default_factory=dict)
    frame_under: Callable[[str, list[float]], pl.DataFrame] | None = None
    """The ``frame`` under one of the ``conditions``, with every pair that passes the thresholds."""
    with_counted: Callable[[Transactions], Transactions] = lambda pairs: pairs
    """Adds the pairs that pass and were too many to list, once the groups are known."""


def scored_pairs(options: PairsOptions) -> PairList:
    """The pairs of ``--scores``, or of ``--genuine`` and ``--impostor``."""
    if options.genuine is not None and options.impostor is not None:
        rows = read_pair_lists(options.genuine, options.impostor, options.subjects)
    else:
        rows = read_pair_scores(
            options.scores,
            options.format,
            subjects=options.subjects,
            factors=options.factors,
            quality=options.quality,
            score_column=options.score_column,
            probes_in_rows=options.probes_in_rows,
        )
    check_names(rows.attributes, options, [*options.environment, *options.adjust_for])
    sides = {"subject": "subject_a", "subject_b": "subject_b"}
    for name in options.factors:
        sides |= {name: f"{name}_a", MATCHED + name: f"{name}_b"}
    images = {side: pl.col(f"image_{side}") for side in "ab" if "image_a" in rows.frame.columns}
    frame = rows.frame.select(
        *(
            saved_name(path).cast(pl.Categorical).alias(name)
            for name, path in zip(("probe", "probe_b"), images.values(), strict=False)
        ),
        *(path.alias(f"{AS_TYPED}path_{side}") for side, path in images.items() if options.cases),
        "mated",
        "score",
        f"^{QUALITY}$",
        pl.col("score").is_not_null().alias("acquired"),
        *([] if "fold" in sides else [pl.col("^fold$").cast(pl.String)]),
        **{name: pl.col(column) for name, column in sides.items()},
    )
    _check_measurable(frame, options)
    return PairList(frame, rows.attributes, options.lower_is_closer, Origin(notes=rows.notes))


def _check_measurable(frame: pl.DataFrame, options: PairsOptions) -> None:
    """Refuse scores from which no threshold can be set in the way that was asked."""
    file = options.scores[0] if len(options.scores) == 1 else None
    if not frame["score"].count():
        raise refuse("No pair has a score.", "Fill in the scores.", file)
    if frame["mated"].all() and (options.target_fmr or not options.threshold):
        raise refuse(
            "Every pair is mated, so no threshold can be set from false matches.",
            "Add non-mated pairs, or give --threshold alone.",
            file,
        )
    if not frame["mated"].any() and not options.given("threshold", "target_fmr"):
        raise refuse(
            "No pair is mated, so there is no equal error rate to set a threshold.",
            "Add mated pairs, whose two ids are the same; or give --threshold or --target-fmr.",
            file,
        )


def grouped(pairs: PairList, options: PairsOptions) -> tuple[Transactions, Grouping]:
    """The pairs as transactions, with no threshold yet, and the groups that they fall in."""
    frame, has_ids = pairs.frame, pairs.frame["subject"].count() > 0
    named = [factor for factor in options.factors if factor in frame.columns]
    first = frame.lazy().select("subject", *named)
    second = frame.lazy().select(subject="subject_b", **{f: MATCHED + f for f in named})
    if has_ids:
        tested = (
            pl.concat([first.unique(), second.drop_nulls("subject").unique()]).unique().collect()
        )
    else:  # Every value is wanted, and enough pairs to cut bands by.
        some = first.gather_every(frame.height // _SAMPLE + 1)
        tested = pl.concat([some, first.unique(), second.unique()]).collect()
        tested = tested.with_columns(subject=pl.int_range(pl.len()))
    tested = tested.cast({pl.Categorical: pl.String}).cast({"subject": pl.String}).sort(pl.all())
    offered = [name for name in pairs.attributes if name != "image_type" or name in named]
    grouping = fit_grouping(tested, offered, options, (), options.environment)
    factors = grouping.factors
    occasion = [*pairs.measured, *options.environment]
    personal = personal_factors(grouping.apply(tested), factors, occasion) if has_ids else []

    frame = frame.with_columns(
        pl.col(side + factor)
        .cast(pl.Categorical)
        .replace_strict(labels, default=None, return_dtype=pl.Categorical)
        for factor, labels in grouping.labels.items()
        for side in ("", MATCHED)
    )
    if "role" in frame.columns and (frame["role"] == "reference").any():
        # As in a search, an attribute of an image is that of the probe.
        is_reference, either = pl.col("role") == "reference", pl.lit(EITHER, pl.Categorical)
        for factor in set(factors) - set(personal):
            own = pl.when(is_reference).then(either).otherwise(factor)
            frame = frame.with_columns(own.alias(factor), own.alias(MATCHED + factor))
    kind = PAIRS if has_ids else UNNAMED_PAIRS
    table = in_layout(frame, factors, kind)
    return Transactions(
        table, kind, pairs.lower_is_closer, ranked=False, personal=personal
    ), grouping


def notes_on(pairs: Transactions, grouping: Grouping) -> Iterator[Note]:
    """What a reader could not tell from the rates."""
    for factor in grouping.factors:
        differ = MATED & (pl.col(factor) != pl.col(MATCHED + factor))
        if across := pairs.table.select(differ.sum()).item():
            yield (
                for_board(
                    "mates_across_groups",
                    "In {n:mated pair/mated pairs}, the two images differ in {factor}. These count "
                    "overall, and in no group.",
                    n=across,
                    factor=factor,
                )
            )
