"""Numbers as people write them, with a decimal point or comma and with thousands marks."""

import polars as pl

# 1,234 or 1.234: a thousand and more in one country, one and a bit in another.
_TWO_READINGS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_SPACED = r"^[+-]?[1-9]\d{0,2}([\s'\u2019]\d{3})+([.,]\d+)?$"
_OTHER = {",": ".", ".": ","}


def plain_numbers(text: pl.Series, whole_in: pl.DataFrame | None = None) -> pl.Series:
    """A column with decimal points and no thousands marks; what is no number stays none.

    A cell with two readings is settled by the rest of the column, and is null if that cannot. For
    whole numbers, the table that they are in, ``whole_in``, may settle it too.
    """
    whole = whole_in is not None
    if not text.str.contains(r"[.,\s'\u2019\u2212]" if whole else r"[,\s'\u2019\u2212]").any():
        return text
    text = text.str.replace("\u2212", "-")
    text = text.str.replace_all(r"[\s'\u2019]", "").zip_with(_has(text, _SPACED), text)
    doubtful = _has(text, _TWO_READINGS)
    grouped = {mark: _has(text, _grouped_by(mark)) & ~doubtful for mark in _OTHER}
    plain = text
    for mark, where in grouped.items():
        plain = plain.str.replace_all(mark, "", literal=True).zip_with(where, plain)
    is_number = _with_points(plain).cast(pl.Float64, strict=False).is_not_null()
    sure = plain.filter(is_number & ~doubtful)
    decimal = {mark: _has(sure, f"[{mark}]").any() for mark in _OTHER}
    for mark, other in _OTHER.items():
        cells = doubtful & _has(text, f"[{mark}]")
        if not cells.any():
            continue
        as_thousands = grouped[mark].any() or (
            whole_in is not None
            and (_are_thousands(text.filter(cells), sure) or _decimal_marks(whole_in) == [other])
        )
        as_decimal = (decimal[mark] or mark == ".") and not (decimal[other] or whole)
        if as_thousands and not decimal[mark]:
            plain = plain.str.replace(mark, "", literal=True).zip_with(cells, plain)
        elif as_thousands or not as_decimal:
            plain = plain.set(cells, None)
    return _with_points(plain)


def _grouped_by(mark: str) -> str:
    """1,234,567.5, or 12,34,567.5 as in India."""
    return rf"^[+-]?[1-9]\d{{0,2}}([{mark}]\d{{2,3}})*[{mark}]\d{{3}}([{_OTHER[mark]}]\d+)?$"


def _are_thousands(doubtful: pl.Series, sure: pl.Series) -> bool:
    """Whether 7,000 is no 7 shown to three decimals: beside 850 or 1,200 it cannot be."""
    round_ones = doubtful.str.ends_with("000").sum()
    return _has(sure, r"^\d+$").any() or 2 * round_ones <= len(doubtful)


def _decimal_marks(table: pl.DataFrame) -> list[str]:
    """The marks that some cell of a table can only have as its decimal mark."""
    cells = pl.concat(table.select(pl.col(pl.String)).get_columns())
    sure = cells.filter(~_has(cells, _TWO_READINGS))
    return [mark for mark in _OTHER if _has(sure, rf"^[+-]?\d*[{mark}]\d+$").any()]


def _has(text: pl.Series, pattern: str) -> pl.Series:
    return text.str.contains(pattern).fill_null(False)


def _with_points(text: pl.Series) -> pl.Series:
    return text.str.replace(",", ".", literal=True)
