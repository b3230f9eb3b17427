"""What a release keeps, clears and moves in headers and text."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Clearing:
    """One subject's rules. The default clears every identifier, and every date."""

    keep: frozenset[str] = frozenset()
    clear: frozenset[str] = frozenset()
    """DICOM keywords, sidecar keys and columns to keep or to clear, against the usual rule."""
    known: frozenset[str] = frozenset()
    """The names and ids that the input's own headers hold. They are sought in all text."""
    shift_days: int | None = None
    """Dates are moved by so many days, and not cleared. To a check, any number means that they
    have been."""


USUAL = Clearing()
