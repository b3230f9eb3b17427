"""The candidate lists that a system returned, as transactions."""

import polars as pl

from faceaudit.audits.grouping import Grouping
from faceaudit.errors import refuse
from faceaudit.results.transactions import MATED, as_transactions
from faceaudit.text import count, listing


def transactions_of(
    searches: pl.DataFrame,
    grouping: Grouping,
    people: pl.DataFrame,
    thresholds: list[float],
    lower_is_closer: bool,
) -> pl.DataFrame:
    if missing := [factor for factor in grouping.factors if factor not in searches.columns]:
        raise refuse(
            f"One gallery's searches have no {listing(missing)}.",
            "Give every truth table the same columns.",
        )
    searches = grouping.apply(searches).drop("condition", "passing", strict=False)
    if "candidate" in searches.columns:
        found = searches.join(people, on="candidate", how="left", maintain_order="left")
        searches = found.drop(name for name in people.columns if not found[name].count())
    if thresholds and "scores" in searches.columns:
        score = pl.element()
        passing = [
            pl.col("scores")
            .list.eval(score <= at if lower_is_closer else score >= at)
            .list.sum()
            .fill_null(0)
            for at in thresholds
        ]
        searches = searches.with_columns(passing=pl.when(~MATED).then(pl.concat_list(passing)))
    return as_transactions(searches, grouping.factors)


def cut_short(searches: pl.DataFrame, transactions: pl.DataFrame) -> list[str]:
    """A note on cut lists whose every candidate passes, since more may have."""
    whole = transactions["passing"].list.max() >= searches["list_length"]
    if full := whole.sum():
        return [
            f"In {count(int(full), 'non-mated search', 'non-mated searches')} the whole candidate "
            "list passes a threshold, so selectivity counts only as far as the lists go."
        ]
    return []
