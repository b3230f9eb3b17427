"""Signs that an alert log lacks alerts: what it does not hold is counted against the system."""

import numpy as np
import polars as pl

from faceaudit.inputs.live.logs import Site
from faceaudit.inputs.tables import ROW, Table
from faceaudit.text import count, listing

_BY_CHANCE = 1e-4
"""A silence is noted if a whole log would hold one as long less often than this."""
_BUSY_ZONE = 20


def silences(log: Table, passes: pl.DataFrame, site: Site) -> list[str]:
    return [
        *_never_named(log, passes),
        *_absent_cameras(log, passes, site),
        *_longest_silence(log, passes),
    ]


def _absent_cameras(log: Table, passes: pl.DataFrame, site: Site) -> list[str]:
    """Cameras that logged nothing, in a zone where others logged plenty."""
    heard, walked = set(log.frame["camera"].unique()), set(passes["zone"].unique())
    alerts = dict(log.frame["zone"].value_counts().rows())
    absent = [
        repr(name)
        for name, post in site.cameras.items()
        if name not in heard and post.zone in walked and alerts.get(post.zone, 0) >= _BUSY_ZONE
    ]
    if not absent:
        return []
    return [
        f"{log.path.name} has no alert from the camera {listing(absent, 'or')}, and many from "
        "others in the same zone. Check that every camera's log was exported."
    ]


def _never_named(log: Table, passes: pl.DataFrame) -> list[str]:
    volunteers = passes["subject"].unique()
    unnamed = (~volunteers.is_in(log.frame["candidate"].unique().implode())).sum()
    if not unnamed:
        return []
    return [
        f"{log.path.name} never names {unnamed:,} of {count(len(volunteers), 'volunteer')}, so all "
        "their passes are misses. Check that they were on the watchlist, under the passes' ids."
    ]


def _longest_silence(log: Table, passes: pl.DataFrame) -> list[str]:
    """A stretch with no alert in a zone, while too many volunteers passed to be missed by chance.

    People are counted and not passes, since someone who is missed once tends to be missed again.
    """
    placed = pl.concat(
        _between_alerts(walked, log.frame.filter(zone=zone)["time"].sort())
        for (zone,), walked in passes.select(ROW, "subject", "zone", "start", "end").group_by(
            "zone"
        )
    )
    quiet = placed.filter("quiet")
    if quiet.is_empty():
        return []
    stretches = quiet.group_by("zone", "after").agg(
        pl.len(),
        people=pl.col("subject").n_unique(),
        first=pl.col(ROW).sort_by("start", ROW).first(),
    )
    longest = stretches.sort("people", "first", descending=[True, False]).row(0, named=True)
    elsewhere = (quiet.height - longest["len"] + 1) / (placed.height - longest["len"] + 2)
    if placed.height * elsewhere ** longest["people"] >= _BY_CHANCE:
        return []
    return [
        f"{log.path.name} has no alert at all in the zone {longest['zone']!r} during "
        f"{longest['len']:,} passes in a row, from row {longest['first']} of the passes. "
        "They count as misses. If the log lacks that time, misses are overstated and false alerts "
        "understated."
    ]


def _between_alerts(passes: pl.DataFrame, times: pl.Series) -> pl.DataFrame:
    """One zone's passes, with how many alerts each came ``after``, and whether it had none."""
    before = np.searchsorted(times.to_numpy(), passes["start"].to_numpy(), "left")
    until = np.searchsorted(times.to_numpy(), passes["end"].to_numpy(), "right")
    return passes.with_columns(after=pl.Series(before), quiet=pl.Series(before == until))
