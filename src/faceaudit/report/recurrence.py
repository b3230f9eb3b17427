"""What a page says when nothing names the people behind its attempts, so that some may recur."""

from collections.abc import Sequence

from faceaudit.core.recurrence import OPEN
from faceaudit.notes import Note, for_board
from faceaudit.report.view import Row, View
from faceaudit.text import count

_FINDINGS = {
    "differs": ("The gap", "The clearest gap"),
    "within_margin": ("The finding that any gap is small", "Where a gap looks small, that"),
    "met": ("The finding that it is met", "For those who seem to meet it, that"),
    "not_met": ("The finding that it is not met", "For the clearest failure, the finding"),
}
"""Each verdict as the subject of a sentence: when it is that of every row, and of only some."""
_NARROWEST = for_board(
    "narrowest",
    "The ranges take every attempt as another person's, so they are the narrowest that could be "
    "true, and too narrow if people recur.",
)


def notes(view: View) -> list[Note]:
    """How the ranges and the verdicts treat people who recur."""
    # Pairs that an earlier release saved have a note of their own.
    if not view.may_recur or any(note.kind == "no_ids" for note in view.record.remarks):
        return []
    if not view.allows_for_recurrence:
        verdicts = for_board(
            "recurring_unjudged",
            "The verdicts were given as if nobody was tested twice, so they might not hold.",
        )
    elif each := view.analysis.attempts_each:
        verdicts = for_board(
            "recurring_stated",
            "The verdicts rest on the statement that nobody made more than {n:attempt/attempts}.",
            n=each,
        )
    else:
        verdicts = for_board(
            "recurring",
            "A verdict is given only where it would hold however often the evidence lets one "
            "person recur.",
            "If you know the most attempts that anyone made, give --attempts-each.",
        )
    return [_NARROWEST, verdicts] if view.is_narrowest else [verdicts]


def held_back(rows: Sequence[Row]) -> list[Row]:
    """The comparisons or requirements that are open only because people may recur."""
    return [
        row
        for row in rows
        if row["verdict"] in OPEN and row.get("independent_verdict") not in (None, *OPEN)
    ]


def reason(rows: Sequence[Row]) -> str:
    """Why these rows, which were held back, have no verdict."""
    if any(row["worst_low"] is None for row in rows):
        return "nobody said how often the same people recur"
    return "the same people may recur too often"


def falls(rows: Sequence[Row]) -> list[str]:
    """For each kind of finding among ``rows``, the attempts a person at which it would fall."""
    said = []
    for verdict, (of_all, of_some) in _FINDINGS.items():
        own = [row for row in rows if row.get("independent_verdict") == verdict]
        if not (stands := [row["stands_up_to"] for row in own if row["stands_up_to"]]):
            continue
        # One pair is enough for a gap, or one group for a failure. An all-clear needs them all.
        last = max(stands) if verdict in ("differs", "not_met") else min(stands)
        is_of_all = len(own) == len(rows) and (len(own) == 1 or verdict != "differs")
        finding = of_all if is_of_all else of_some
        said.append(f"{finding} stands unless each person made more than {count(last, 'attempt')}.")
    return said
