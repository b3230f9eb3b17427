"""What ``verify`` can say of one file."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from faceaudit.text import listing

State = Literal["same", "changed", "missing", "unchecked", "note"]
FAILURES = ("changed", "missing")

_NAMED = 12


class Finding(NamedTuple):
    state: State
    name: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.state}: {self.name}" + (f" ({self.detail})" if self.detail else "")


def last_line(findings: Sequence[Finding]) -> str:
    """The tally, and by name whatever it does not vouch for."""
    states: list[str] = [finding.state for finding in findings]
    tallied = ["same", "changed", *["missing"] * ("missing" in states), "unchecked"]
    line = ", ".join(f"{states.count(state):,} {state}" for state in tallied) + "."
    names = [finding.name for finding in findings if finding.state in ("missing", "unchecked")]
    more = [f"{len(names) - _NAMED:,} more"] if names[_NAMED:] else []
    return f"{line} Not checked: {listing([*names[:_NAMED], *more])}." if names else line
