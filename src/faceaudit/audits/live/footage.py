"""The passes that the footage does not show."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from faceaudit.errors import refuse
from faceaudit.inputs.live.clock import SECOND
from faceaudit.text import count

Stretch = tuple[float, float]


@dataclass(frozen=True)
class Recording:
    """One file's stretches, in seconds from its first frame, which was taken at ``start``."""

    name: str
    zone: str
    start: int
    covered: list[Stretch]
    damaged: list[Stretch]

    def within(self, stretches: list[Stretch], start: int, end: int) -> list[Stretch]:
        """The parts of ``stretches`` that lie in a window, in seconds from its start."""
        shift, length = (self.start - start) / SECOND, (end - start) / SECOND
        parts = [(max(a + shift, 0), min(b + shift, length)) for a, b in stretches]
        return [(a, b) for a, b in parts if a < b or (a == b and not length)]


def lost_passes(
    passes: pl.DataFrame, footage: list[Recording], study: Path | None
) -> tuple[pl.Series, list[str]]:
    """For each pass, why it is lost, if it is; and notes. A hit is lost as a miss would be."""
    reasons: list[str | None] = []
    partly = 0
    for zone, start, end in passes.select("zone", "start", "end").iter_rows():
        here = [one for one in footage if one.zone == zone]
        shown = [part for one in here for part in one.within(one.covered, start, end)]
        broken = [part for one in here for part in one.within(one.damaged, start, end)]
        if not all(any(a <= first and last <= b for a, b in shown) for first, last in broken):
            reasons.append("damaged video")
        else:
            reasons.append(None if shown else "no footage")
            partly += bool(shown) and sum(b - a for a, b in shown) < (end - start) / SECOND / 2
    notes = [
        f"{one.name} is damaged or cut short, first at {one.damaged[0][0]:,.1f} s."
        for one in footage
        if one.damaged
    ]
    if all(reasons):
        raise refuse(
            " ".join([*notes, "The footage and the passes never overlap, so every pass is lost."]),
            "Check each camera's video, start and clock_offset.",
            study,
        )
    if lost := sum(map(bool, reasons)):
        notes.append(
            f"The footage is missing or damaged for {count(lost, 'pass', 'passes')}, left out of "
            "the rates and listed in lost.csv. The condition with_lost puts them back."
        )
    if partly:
        notes.append(
            f"The video covers under half the window of {count(partly, 'pass', 'passes')}, counted "
            "all the same. Check that it was not cut short."
        )
    return pl.Series("reason", reasons, pl.String), notes
