"""The attempts that went wrong, by name, and those that a later result broke or mended.

The list is personal data, so it is a file apart, written only when it is asked for.
"""

import os
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from faceaudit.core.metrics import errors_of
from faceaudit.core.record import SYSTEM, Analysis
from faceaudit.core.transactions import ACQUIRED, AS_TYPED, COUNTED, MATED, Transactions
from faceaudit.errors import refuse
from faceaudit.files import private_folder, write_private
from faceaudit.inputs.tables import to_csv

_SIDES = ["subject_a", "path_a", "subject_b", "path_b"]
_COLUMNS = ["error", *_SIDES, "score", "rank"]
_ATTEMPT = ["_mated", "_first", "_second", "_repeat"]
"""What is the same for one attempt in every result."""


def check_destination(file: Path) -> None:
    """Refuse a place that cannot be written to, and any file there but an earlier list of cases."""
    nearest = next(path for path in file.absolute().parents if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK) or file.is_dir():
        raise refuse("A file cannot be written here.", "Change --cases.", file)
    if file.exists():
        with file.open("rb") as earlier:
            if not earlier.read(100).startswith(",".join(_COLUMNS).encode()):
                what = "The cases would replace this file, which is no earlier list of them."
                raise refuse(what, "Move it away, or change --cases.", file)


def write(cases: pl.DataFrame, file: Path) -> None:
    check_destination(file)  # The result may have been saved there since.
    if not file.parent.exists():
        private_folder(file.parent)
    write_private(file, to_csv(cases))


def cases_of(conditions: Mapping[str, Transactions], analysis: Analysis) -> pl.DataFrame:
    """Each error at the operating point. For a comparison, each that only one side made."""
    first, *later = analysis.primary_conditions
    named = {name: _named(conditions[name], analysis.under(name)) for name in (first, *later)}
    if analysis.axis != SYSTEM:
        return named[first].drop_nulls("error").select(_COLUMNS).sort(_COLUMNS)
    keyed = {name: _keyed(attempts, name) for name, attempts in named.items()}
    for name in later:
        if keyed[name].join(keyed[first], _ATTEMPT, "semi").is_empty():
            what = f"{first!r} and {name!r} name no attempt alike, so --cases cannot pair them."
            raise refuse(what, "Run both audits with the same relative paths.")
    changes = [
        _only_in(keyed[wrong], keyed[right], conditions[right])
        .select(*_COLUMNS, change=pl.lit(change), result=pl.lit(name))
        .sort(_COLUMNS)
        for name in later
        for change, wrong, right in (("broken", name, first), ("mended", first, name))
    ]
    return pl.concat(changes).drop(["result"] * (len(later) == 1))


def _named(transactions: Transactions, analysis: Analysis) -> pl.DataFrame:
    """Every attempt under the columns of the list. ``error`` is null where it went well."""
    table, errors = transactions.table, []
    if COUNTED in table.columns:
        if table.filter(transactions.accepts(analysis.threshold))[COUNTED].count():
            raise refuse(
                "A result counted its false matches and did not list them all, as --cases needs.",
                "Run that audit again with --cases, or compare at a stricter --target-fmr.",
            )
        table = table.filter(pl.col(COUNTED).is_null()).drop(COUNTED)
        transactions = transactions.with_table(table)
    for metric in errors_of(analysis):
        at = metric.at_operating_point(analysis)
        if metric.mated or at.threshold is not None:
            event = metric.counted(transactions, at)
            kind = pl.when(ACQUIRED).then(pl.lit("miss" if metric.mated else "false_match"))
            is_error = metric.rows & (event != metric.is_success)
            errors.append(pl.when(is_error).then(kind.otherwise(pl.lit("no_face"))))

    def known(*names: str) -> pl.Expr:
        held = (pl.col(name).cast(pl.String) for name in names if name in table.columns)
        return pl.coalesce(*held, pl.lit(None, pl.String))

    return table.select(
        "score",
        "rank",
        error=pl.coalesce(errors),
        subject_a=known("subject"),
        path_a=known(AS_TYPED + "path_a", "probe"),
        subject_b=pl.when(MATED)
        .then(known("subject"))
        .otherwise(known("subject_b", AS_TYPED + "subject_b")),
        path_b=known(AS_TYPED + "path_b", "probe_b"),
        _mated=MATED,
    )


def _keyed(attempts: pl.DataFrame, result: str) -> pl.DataFrame:
    """With the columns of ``_ATTEMPT``. Which side of a pair comes first does not matter."""
    sides = [
        pl.concat_str(pl.col(f"subject_{side}", f"path_{side}").fill_null(""), separator="\n")
        for side in "ab"
    ]
    keyed = attempts.with_columns(_first=pl.max_horizontal(sides), _second=pl.min_horizontal(sides))
    keyed = keyed.with_columns(_repeat=pl.int_range(pl.len()).over(_ATTEMPT[:3]))
    if keyed.filter(pl.col("_repeat") > 0, pl.col("path_a").is_null()).height:
        raise refuse(
            f"The result {result!r} does not name its pictures, so --cases cannot tell which of "
            "its attempts is which.",
            "Run that audit again from a manifest, or from a table with probe, or with path_a and "
            "path_b.",
        )
    # A pair that is listed twice has one score, so it does not matter which is which.
    if keyed.filter("_mated").filter(pl.col("score").n_unique().over(_ATTEMPT[:3]) > 1).height:
        raise refuse(
            f"The result {result!r} has different pictures of one person under one name, so "
            "--cases cannot tell which is which. A result keeps no folder of an absolute path.",
            "Run both audits with relative paths.",
        )
    return keyed


def _only_in(wrong: pl.DataFrame, right: pl.DataFrame, of_right: Transactions) -> pl.DataFrame:
    """The errors of one result, in the attempts that another made too, and got right."""
    errors = wrong.drop_nulls("error")
    found = errors.join(right.filter(pl.col("error").is_null()), _ATTEMPT, "semi")
    if of_right.scored_from is None:
        return found
    # Where all met all, a pair that is not listed was far from matching.
    pictures = pl.concat([right["_first"], right["_second"]]).unique().implode()
    both = pl.all_horizontal(pl.col("_first", "_second").is_in(pictures))
    return pl.concat([found, errors.filter(~pl.col("_mated"), both).join(right, _ATTEMPT, "anti")])
