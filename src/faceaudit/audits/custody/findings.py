"""What ``verify`` can say of one file."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    state: Literal["same", "changed", "unchecked", "note"]
    name: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.state}: {self.name}" + (f" ({self.detail})" if self.detail else "")
