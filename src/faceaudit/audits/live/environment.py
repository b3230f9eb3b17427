"""The light, weather and crowding that each pass, false alert and crowd count met."""

import numpy as np
import polars as pl

from faceaudit.errors import Problems
from faceaudit.inputs.live.logs import WINDOW
from faceaudit.inputs.subjects import label_key
from faceaudit.inputs.tables import ROW, Table, without_missing

MIDDLE = (pl.col("start") + pl.col("end")) // 2


def check_conditions(conditions: Table, problems: Problems) -> None:
    for name in conditions.other_columns(WINDOW):
        spells = _spells(conditions, name)
        value, end = label_key(pl.col(name)), pl.col("end")
        latest = end.cum_max()
        holding = pl.when(end == latest).then(value).forward_fill()
        clash = ((pl.col("start") < latest.shift()) & (value != holding.shift())).over("zone")
        problems += Table(conditions.path, spells).problems(
            clash,
            f"Another row gives this zone a different {name} for part of this time.",
            "Keep one value for each moment.",
        )


def with_conditions(rows: pl.DataFrame, moment: pl.Expr, conditions: Table | None) -> pl.DataFrame:
    """``rows`` with the conditions at ``moment``, where they have none of their own."""
    if conditions is None:
        return rows
    moments = rows.select("zone", _moment=moment).with_row_index("_at").sort("_moment")
    for name in conditions.other_columns(WINDOW):
        spells = _spells(conditions, name).select(
            "zone", "start", name, _until=pl.col("end").cum_max().over("zone")
        )
        found = moments.join_asof(
            spells, left_on="_moment", right_on="start", by="zone", check_sortedness=False
        ).sort("_at")
        value = found.select(pl.when(pl.col("_moment") <= pl.col("_until")).then(name)).to_series()
        rows = rows.with_columns(rows[name].fill_null(value) if name in rows.columns else value)
    return rows


def split_crowd(crowd: pl.DataFrame, conditions: Table | None) -> pl.DataFrame:
    """Counts that span a change of conditions, shared out by time as if the flow were even."""
    if conditions is None:
        return crowd
    changes = {
        zone: np.unique(spells.select("start", "end").to_numpy())
        for (zone,), spells in conditions.frame.group_by("zone")
    }
    pieces = []
    for at, (zone, start, end, people) in enumerate(crowd.select(*WINDOW, "people").iter_rows()):
        times = changes.get(zone, np.empty(0, np.int64))
        inside = times[np.searchsorted(times, start, "right") : np.searchsorted(times, end)]
        edges = [start, *inside.tolist(), end]
        passed = [0, *(round(people * (t - start) / (end - start)) for t in edges[1:-1]), people]
        pieces += [(at, edges[i], edges[i + 1], n) for i, n in enumerate(np.diff(passed).tolist())]
    cut = pl.DataFrame(pieces, dict.fromkeys(["_at", "start", "end", "people"], int), orient="row")
    return crowd[cut["_at"]].with_columns(*cut.drop("_at"))


def _spells(conditions: Table, name: str) -> pl.DataFrame:
    given = conditions.frame.select(*WINDOW, ROW, without_missing(pl.col(name)))
    return given.drop_nulls(name).sort("start", "end")
