"""What only a live study's ``result.json`` holds, and how it is counted again after an erasure."""

from collections import Counter
from collections.abc import Callable
from typing import Any, Literal

from faceaudit.core.erasure import Recount
from faceaudit.core.record import Part, Record
from faceaudit.core.result import Result


class Deployment(Part):
    """What a live audit read, and what review made of it."""

    cameras: int
    zones: int
    alerts: int
    """Rows in the main log, before any threshold or merging."""
    logged_from: float
    """The most lenient threshold that the logs can speak for."""
    crowd: Literal["counted", "tracks"] | None
    tracks: dict[str, int] = {}
    """Each camera's, where faceaudit watched the video."""
    lost: int = 0
    """Passes that the footage does not show."""
    flagged: dict[str, int] = {}
    corrections: dict[str, int] = {}
    conditions: list[str] = []
    """The factors that are of the occasion, such as light or zone, and not of a person."""


class LiveRecord(Record):
    deployment: Deployment

    def recounted(self, recount: Recount) -> dict[str, Any]:
        def rows(log: str) -> Callable[[Result], int]:
            return lambda result: len(result.logs.get(log, ()))

        def values(log: str, column: str) -> Callable[[Result], dict[str, int]]:
            def count(result: Result) -> dict[str, int]:
                held = result.logs[log][column].drop_nulls() if log in result.logs else ()
                return dict(sorted(Counter(held).items()))

            return count

        counts: dict[str, tuple[str, Callable[[Result], Any]]] = {
            "alerts": ("the count of logged alerts", rows("alerts")),
            "lost": ("the count of lost passes", rows("lost")),
            "flagged": ("the count of flagged alerts", values("review", "flag")),
            "corrections": ("the count of corrections", values("corrections", "outcome")),
        }
        site = self.deployment
        recount.stale += ["the count of tracks"] if site.tracks else []
        renewed = {
            name: recount.renewed(words, getattr(site, name), count)
            for name, (words, count) in counts.items()
        }
        return {"deployment": site.model_copy(update=renewed)}
