"""The attempts that went wrong, by name.

The list is personal data, so it is a file apart, written only when it is asked for.
"""

from pathlib import Path

import polars as pl

from faceaudit.core.metrics import errors_of
from faceaudit.core.record import Analysis
from faceaudit.core.transactions import ACQUIRED, AS_TYPED, COUNTED, MATED, Transactions
from faceaudit.errors import refuse
from faceaudit.files import check_list_file, make_parent, write_private
from faceaudit.inputs.tables import to_csv

_SIDES = ["subject_a", "path_a", "subject_b", "path_b"]
COLUMNS = ["error", *_SIDES, "score", "rank"]


def check_destination(file: Path) -> None:
    check_list_file(file, ",".join(COLUMNS) + "(,change.*)?", "--cases")  # A comparison adds more.


def write(cases: pl.DataFrame, file: Path) -> None:
    check_destination(file)  # The result may have been saved there since.
    make_parent(file)
    write_private(file, to_csv(cases))


def named(transactions: Transactions, analysis: Analysis) -> pl.DataFrame:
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
