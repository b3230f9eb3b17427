"""From alerts to hits and false alerts, for every threshold at once.

Alerts have ``zone``, ``candidate``, ``time`` in microseconds, and ``_closeness``: the score, signed
so that higher is closer.
"""

from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

KEY = ("zone", "candidate")
CLOSENESS = pl.col("_closeness")
OWN = pl.col("_own")


def assign(alerts: pl.DataFrame, passes: pl.DataFrame) -> pl.DataFrame:
    """Alerts in order of time, each set against the passes of the volunteer that it names.

    ``_own`` says whether it lies in one. ``_nearest`` is the nearest moment that does, if any.
    """
    windows = passes.select("zone", "start", "end", candidate="subject").sort("start")
    earlier = windows.select(*KEY, "start", _until=pl.col("end").cum_max().over(KEY))
    later = windows.select(*KEY, _from="start")
    time, until, start = pl.col("time"), pl.col("_until"), pl.col("_from")
    nearest = (
        pl.when(until.is_null() | (start - time < time - until))
        .then(start)
        .otherwise(pl.min_horizontal(time, until))
    )
    found = _as_of(alerts.sort("time", maintain_order=True), earlier, "time", "start")
    return (
        _as_of(found, later, "time", "_from", forward=True)
        .with_columns(_nearest=nearest, _own=(nearest == time).fill_null(False))
        .drop("start", "_until", "_from")
    )


def best_in_passes(alerts: pl.DataFrame, passes: pl.DataFrame) -> pl.Series:
    """For each pass, the best score of the alerts in its zone and window that name its subject."""
    own = alerts.filter(OWN).sort(*KEY, "time")
    places = own.select(*KEY, "time").with_row_index("_at").sort("time", maintain_order=True)
    spans = passes.select("zone", "start", "end", candidate="subject").with_row_index("_pass")
    spans = _as_of(
        spans.sort("start"), places.rename({"_at": "_first"}), "start", "time", forward=True
    )
    spans = _as_of(spans.drop("time").sort("end"), places.rename({"_at": "_last"}), "end", "time")
    scores, closeness = own["score"].to_numpy(), own["_closeness"].to_numpy()
    best = np.full(passes.height, np.nan)
    for at, first, last in spans.select("_pass", "_first", "_last").drop_nulls().iter_rows():
        if first <= last:
            best[at] = scores[first + closeness[first : last + 1].argmax()]
    return pl.Series("score", best, nan_to_null=True)


def false_alerts(alerts: pl.DataFrame, gap: int) -> pl.DataFrame:
    """The best alert of each run of false ones, with the score at which the run is ``merged_at``.

    As the threshold eases, a weak alert can bridge two runs. The weaker run then ends as a false
    alert of its own, so the count need not rise with leniency.
    """
    false = alerts.filter(~OWN).sort(*KEY, "time", maintain_order=True)
    steps = false.select(_step(gap).clip(upper_bound=gap + 1).cum_sum()).to_series()
    bridges = _bridges(steps.to_list(), false["_closeness"].to_numpy(), gap)
    ended = false["score"].gather(pl.Series(list(bridges.values()), dtype=pl.Int64))
    peaks = false[pl.Series(list(bridges), dtype=pl.Int64)].with_columns(merged_at=ended)
    return peaks.filter(pl.col("merged_at").ne_missing(pl.col("score"))).sort("time", *KEY)


def spread(alerts: pl.DataFrame, columns: list[str], gap: int, operating: float) -> pl.DataFrame:
    """Give what review said of one alert to those that merge with it.

    They merge at the ``operating`` closeness; weaker alerts follow the run that they are part of.
    """
    columns = [name for name in columns if alerts[name].count()]
    if not columns:
        return alerts
    ordered = alerts.sort(*KEY, "_own", "time", maintain_order=True)
    strong = operating <= CLOSENESS

    def filled(frame: pl.DataFrame) -> pl.DataFrame:
        run = ((_step(gap) > gap) | OWN.ne_missing(OWN.shift())).cum_sum()
        said = pl.col(columns).sort_by(CLOSENESS, descending=True).first(ignore_nulls=True)
        best = frame.with_columns(_run=run).select(said.over("_run"))
        return frame.with_columns(pl.col(name).fill_null(best[name]) for name in columns)

    both = [filled(ordered.filter(strong)), filled(ordered).filter(~strong)]
    return pl.concat(both).sort("time", maintain_order=True)


def _step(gap: int) -> pl.Expr:
    """The time since the alert before; more than ``gap`` at a new zone or candidate."""
    same = pl.all_horizontal(pl.col(name) == pl.col(name).shift() for name in KEY)
    return pl.when(same).then(pl.col("time").diff()).otherwise(gap + 1)


def _bridges(times: list[int], closeness: NDArray[np.float64], gap: int) -> dict[int, int | None]:
    """Add alerts from the best down. Gives each that starts a run, and the one that ends it."""
    order = np.argsort(-closeness, kind="stable")
    place = np.argsort(order).tolist()
    before, after = ([-1] * len(times) for _ in range(2))
    for nearest, sweep in ((before, range(len(times))), (after, range(len(times))[::-1])):
        stronger: list[int] = []
        for at in sweep:
            while stronger and place[stronger[-1]] > place[at]:
                stronger.pop()
            if stronger and abs(times[at] - times[stronger[-1]]) <= gap:
                nearest[at] = stronger[-1]
            stronger.append(at)

    leader = list(range(len(times)))

    def peak_of(at: int) -> int:
        while leader[at] != at:
            leader[at] = leader[leader[at]]
            at = leader[at]
        return at

    bridges: dict[int, int | None] = {}
    for at in order.tolist():
        left, right = before[at], after[at]
        leader[at] = max(left, right) if left != right else at
        if left == right:  # Neither is within reach.
            bridges[at] = None
        elif min(left, right) >= 0 and (one := peak_of(left)) != (other := peak_of(right)):
            best, weaker = sorted((one, other), key=place.__getitem__)
            leader[weaker], bridges[weaker] = best, at
    return bridges


def _as_of(
    left: pl.DataFrame, right: pl.DataFrame, on: str, to: str, *, forward: bool = False
) -> pl.DataFrame:
    strategy: Literal["forward", "backward"] = "forward" if forward else "backward"
    return left.join_asof(
        right, left_on=on, right_on=to, by=KEY, strategy=strategy, check_sortedness=False
    )
