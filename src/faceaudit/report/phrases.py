"""Numbers as a reader who is no statistician would say them."""

import math
from collections.abc import Iterable, Mapping
from decimal import ROUND_CEILING, ROUND_HALF_UP, Context, Decimal
from typing import Any

NONE = "\N{EM DASH}"
SMALLEST_P = 0.001
RARE = 0.01
"""Up to this rate, "1 in N" is easier to picture than per cent."""


def _decimal(value: float) -> Decimal:
    """Without the last bits of a float, so that 225 / 2000 and 1 - 1775 / 2000 round alike."""
    return Decimal(f"{value:.12g}")


def _fixed(value: float, places: int) -> str:
    return f"{_decimal(value).quantize(Decimal(1).scaleb(-places), ROUND_HALF_UP):f}"


def rounded(value: float, digits: int = 2) -> str:
    """``value`` to so many significant digits, half up, with no exponent: 0.0012, 3.8, 12,000."""
    if not math.isfinite(value):
        return "\N{INFINITY}"
    short = Context(digits, ROUND_HALF_UP).create_decimal(_decimal(value))
    places = max(0, digits - 1 - short.adjusted()) if short else 0
    return f"{short:,.{places}f}".replace("-", "\N{MINUS SIGN}")


def upward(bound: float) -> float:
    """An upper bound to two significant digits, rounded so that it is still one."""
    return float(Context(2, ROUND_CEILING).create_decimal(_decimal(bound)))


def percent(fraction: float | None) -> str:
    """One decimal, half up, and more where that would round a rate to all or nothing."""
    if fraction is None or math.isnan(fraction):
        return NONE
    edge = _decimal(100 * min(fraction, 1 - fraction))
    if edge <= 1e-10:
        return f"{100 * fraction:.0f}%"
    if fraction < 1e-7:
        return "under 0.00001%"
    if fraction > 0.99999:
        return "over 99.999%"
    digits = 2 if fraction < 0.5 else 1
    return f"{_fixed(100 * fraction, max(1, digits - 1 - edge.adjusted()))}%"


def one_in(fraction: float) -> str:
    """``1 in 1,200`` for a rare event, and per cent for any other."""
    return f"1 in {rounded(1 / fraction)}" if 0 < fraction <= RARE else percent(fraction)


def between(low: float, high: float) -> str:
    """A range of rates in per cent, running upward. A far end is not given to many decimals."""
    start = "nearly 0%" if 0 < low < min(1e-4, high / 1000) else percent(low)
    end = "nearly 100%" if 0 < 1 - high < min(1e-4, (1 - low) / 1000) else percent(high)
    return f"{start} to {end}"


def span(row: Mapping[str, Any]) -> str:
    """An estimate's range in per cent: ``10.3% to 13.1%``."""
    return between(row["low"], row["high"])


def points(difference: float) -> str:
    """The size of a difference between two rates."""
    size = rounded(100 * abs(difference)).removesuffix(".0")
    return f"{size} percentage point{'' if size == '1' else 's'}"


def signed(difference: float | None) -> str:
    """A difference between two rates, in percentage points."""
    if difference is None:
        return NONE
    size = round(100 * abs(difference), 10)  # Less is the residue of subtracting equal rates.
    sign = "" if not size else "+" if difference > 0 else "\N{MINUS SIGN}"
    return sign + (rounded(size) if 0 < size < 1 else _fixed(size, 1))


def number(value: float | None) -> str:
    return NONE if value is None else rounded(value, 3)


def amount(value: float | None) -> str:
    """An expected count, to two significant digits: 0.35, 4, 1,200."""
    return rounded(value or 0).removesuffix(".0")


def score(value: float | None) -> str:
    return NONE if value is None else f"{value:.6g}"


def exactly(threshold: float) -> str:
    """A threshold with every digit: a rounded copy of an observed score decides otherwise."""
    return repr(threshold).removesuffix(".0")


def about(threshold: float) -> str:
    """A threshold to read. One that the data chose is a score, with more digits than help."""
    could_be_typed = float(f"{threshold:.9g}") == threshold
    return exactly(threshold) if could_be_typed else f"about {threshold:.6g}"


def whole(value: int | None) -> str:
    return NONE if value is None else f"{value:,}"


def counted(rate: Mapping[str, Any]) -> str:
    """A rate's counts: ``12 of 1,000``."""
    return f"{whole(rate['events'])} of {whole(rate['trials'])}"


def p_value(p: float) -> str:
    return f"< {SMALLEST_P}" if p < SMALLEST_P else f"{p:.3f}"


def quoted(label: str) -> str:
    return f"“{label}”"


def likely(gap: Mapping[str, float]) -> str:
    """The size of a gap whose interval excludes 0: ``likely 2 to 5.1 percentage points``."""
    near, far = sorted(abs(gap[end]) for end in ("low", "high"))
    return f"likely {rounded(100 * near).removesuffix('.0')} to {points(far)}"


def widest(gaps: Iterable[Mapping[str, float]]) -> str:
    """The largest size that any of the gaps' intervals allows."""
    return points(upward(max(abs(gap[end]) for gap in gaps for end in ("low", "high"))))
