"""CSV that a spreadsheet opens without running users' text as a formula."""

import polars as pl

_TEXT = pl.col(pl.String)

# An apostrophe goes before text that starts as a formula does, unless it is a plain number.
# It also goes before text that starts with one, so that reading can take exactly one off.
_RISKY = _TEXT.str.contains(r"^[=+\-@\t\r']") & ~_TEXT.str.contains(r"^-\d+(\.\d+)?$")


def to_csv(table: pl.DataFrame) -> bytes:
    safe = pl.when(_RISKY).then(_TEXT.str.replace("^", "'")).otherwise(_TEXT)
    header = pl.DataFrame({"name": table.columns}, {"name": pl.String}).select(safe)["name"]
    renamed = dict(zip(table.columns, header, strict=True))
    return table.with_columns(safe).rename(renamed).write_csv().encode()


def from_csv(content: bytes, schema: pl.Schema | None = None) -> pl.DataFrame:
    """With no ``schema``, every column is text."""
    table = pl.read_csv(content, schema_overrides=schema, infer_schema=False)
    table = table.rename(lambda name: name.removeprefix("'"))
    table = table.select(schema.names()) if schema else table
    return table.with_columns(_TEXT.str.strip_prefix("'"))
