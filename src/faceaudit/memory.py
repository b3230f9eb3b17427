"""An input: a file, or a table or array given in its place, and how a table in it is written."""

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PosixPath, WindowsPath
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeGuard


class _ArrowTable(Protocol):
    def __arrow_c_stream__(self) -> object: ...


class _Array(Protocol):
    def __array__(self) -> Any: ...


TableLike = str | os.PathLike[str] | _ArrowTable | Mapping[str, Any]
"""A table's path, a pandas, polars or Arrow table, or a dict of columns."""
ArrayLike = str | os.PathLike[str] | _Array | Sequence[Sequence[float] | _Array]
"""The path of a ``.npy`` file, or whatever ``numpy.asarray`` takes."""
EmbeddingMetric = Literal["cosine", "l2", "dot"]
"""How the rows of an array of embeddings are compared."""


@lru_cache(maxsize=4096)
def column_name(text: str) -> str:
    """The plain form of a column's name: "Image Type" and "image-type" are ``image_type``."""
    text = re.sub(r"^'([=+\-@'])", r"\1", text)  # Guarded from a spreadsheet, as a cell may be.
    words = re.sub(r"[\s_\-\u200b\ufeff]+", "_", unicodedata.normalize("NFC", text).lower())
    # Templates star their required columns, and scripts comment their header out.
    return words.strip("_*#^")


@dataclass(frozen=True)
class Export:
    """How a vendor exported a table: under which headers, and in which encoding."""

    encoding: str | None = None
    thresholds: Sequence[float] = ()
    """Those that its scores will be held against, and so must be on their scale."""
    table: str | None = None
    """The option that named it, which is its name under ``[columns]`` in a study file."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """The header that stands for each of our column names."""


if TYPE_CHECKING:
    _LocalPath = Path
else:  # Path itself can be subclassed only from Python 3.12.
    _LocalPath = WindowsPath if os.name == "nt" else PosixPath


class ExportedPath(_LocalPath):
    """A path that says how its table is written. One made from it, as its parent is, does not."""

    export = Export()


class InMemory:
    """``data``, which was given as the argument ``name``. Its rows are counted from 0.

    It answers what a reader asks of a path, so that a message can name either in the same way.
    """

    def __init__(self, name: str, data: Any) -> None:
        self.name, self.data = name, data
        self.export = Export()
        self.sha256: str | None = None
        """The hash of the content, which the reader of tables or of arrays fills in."""

    def __str__(self) -> str:
        return self.name

    def is_dir(self) -> bool:
        return False

    @property
    def parent(self) -> Path:
        """Where the paths in a table start: the working directory."""
        return Path()

    @property
    def columns(self) -> set[str]:
        """A table's column names in their plain form. An array has none."""
        names = self.data if isinstance(self.data, dict) else getattr(self.data, "columns", ())
        return {column_name(str(name)) for name in getattr(self.data, "column_names", names)}


Input = Path | InMemory
"""Where a reader finds its table or array."""


def as_input(name: str, given: Any) -> Input:
    """What a caller gave as the argument ``name``: a path, or else the data themselves."""
    return Path(given) if isinstance(given, str | os.PathLike) else InMemory(name, given)


def unmasked(data: Any) -> Any:
    """An array, or a list of rows, with NaN for whatever is masked."""
    import numpy as np  # Not at the top, since --help loads this module.

    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan, data.data)
    if isinstance(data, list | tuple) and np.ma.MaskedArray in set(map(type, data)):
        return [unmasked(row) for row in data]
    return data


def as_decimal(value: Any) -> Any:
    """NumPy's floats as the shortest decimals that stand for them, as a table shows them."""
    if type(value).__module__ == "numpy" and value.dtype.kind == "f":
        return value.astype(str).astype(float).tolist()
    return value


def export_of(source: Input) -> Export:
    return source.export if isinstance(source, InMemory | ExportedPath) else Export()


def or_map_columns(source: Input, name: str = "OUR_NAME") -> str:
    """The end of a fix for a header, if a study file can say which column is ``name``."""
    if not (table := export_of(source).table):
        return ""
    return f' Or, in a study file, write {name} = "ITS HEADER" under [columns.{table}].'


def exported_as(source: Input, export: Export) -> Input:
    """The input, to be read as ``export`` says.

    Data in memory stay the same object, since the reader leaves their hash on it.
    """
    marked = source if isinstance(source, InMemory) else ExportedPath(source)
    marked.export = export
    return marked


def export_for(
    source: Input,
    tables: Sequence[tuple[str, Input]],
    columns: Mapping[str, Mapping[str, str]],
    usual: Export,
) -> Export:
    """The ``usual`` export, with the ``columns`` given for ``source`` among the named ``tables``.

    One file may serve as two tables, and then has the headers that are given for either.
    """

    def place(one: Input) -> Input:
        return one.absolute() if isinstance(one, Path) else one

    names = [name for name, table in tables if place(table) == place(source)]
    mapped = [name for name in names if columns.get(name)]
    headers = {ours: theirs for name in mapped for ours, theirs in columns[name].items()}
    return Export(usual.encoding, usual.thresholds, (mapped or names)[0], headers)


def is_folder(source: Input | None) -> TypeGuard[Path]:
    return isinstance(source, Path) and source.is_dir()
