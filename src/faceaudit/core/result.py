"""An audit's result: made from its attempts, saved, and opened again."""

import io
import os
from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from faceaudit.core import earlier
from faceaudit.core.cautions import cautions_of
from faceaudit.core.folder import (
    ATTEMPTS,
    LOGS,
    OUR_FILES,
    RECORD,
    SAVE,
    check_destination,
    check_links,
    replace_files,
    save_files,
)
from faceaudit.core.privacy import masked, too_few_to_name, unnamed
from faceaudit.core.record import FORMAT_VERSION, METHODS, Analysis, Record
from faceaudit.core.study import Reporter, kind_named, study_named
from faceaudit.core.tables import SavedTable, Workings, tables_of, workings_of
from faceaudit.core.transactions import Transactions
from faceaudit.errors import InputError, refuse
from faceaudit.files import StrPath, as_path, read_json, sha256_of, sole_writer
from faceaudit.inputs.tables import from_csv, to_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _table(name: str) -> "cached_property[pl.DataFrame]":
    """One of a result's ``tables`` as an attribute. It is empty if the study has no such table."""
    return cached_property(lambda result: result.tables.get(name, pl.DataFrame()))


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What an audit found. A notebook shows it as the findings and the rates by group.

    Each table is a polars DataFrame, laid out as its saved file is.

    Attributes
    ----------
    estimates : DataFrame
        Each rate, with its counts and 95% interval.
    comparisons : DataFrame
        Each pair of groups, with its verdict.
    interactions, summaries : DataFrame
        Whether a gap changes with something else; how unequal each factor's groups are.
    thresholds : DataFrame
        Both errors at round thresholds and at the requested ones, laid out as ``estimates``.
    requirements : DataFrame
        Each limit given as ``require``, for everyone and each group, with its verdict.
    fmr_matrix : DataFrame
        For pairs, the false matches between every two groups.
    tables : mapping of str to DataFrame
        Every table by its file's name without ``.csv``: those above, and any of the study's own.
    transactions, variants : DataFrame
        Each attempt, under its subject's id; and the attempts under each other condition.
    logs : mapping of str to DataFrame
        A live audit's alert logs and review sheets, by name.
    record : Record
        What ``result.json`` holds: the settings, hashes, versions and ``notes``.
    differs : bool
        Whether any primary comparison found a difference. False does not mean equal.
    """

    record: Record
    transactions: pl.DataFrame
    variants: pl.DataFrame
    tables: Mapping[str, pl.DataFrame]
    logs: Mapping[str, pl.DataFrame] = field(default_factory=dict)

    estimates = _table("estimates")
    comparisons = _table("comparisons")
    interactions = _table("interactions")
    summaries = _table("summaries")
    thresholds = _table("thresholds")
    requirements = _table("requirements")
    fmr_matrix = _table("fmr_matrix")

    @cached_property
    def conditions(self) -> dict[str, Transactions]:
        """The attempts under each condition, together with what they mean."""
        return _by_condition(self.transactions, self.variants, self.record.analysis)

    @property
    def differs(self) -> bool:
        """Whether any primary comparison found a difference. False does not mean equal."""
        return self.comparisons.filter("primary", verdict="differs").height > 0

    def save(self, folder: StrPath, *, no_report: bool = False) -> None:
        """Write the result and its report to a folder, as an audit's ``output`` does.

        The folder holds each attempt's score under its subject's id, and no images or embeddings.
        Only its owner can read it. An earlier result there is replaced whole or not at all.

        Parameters
        ----------
        folder : path
            Where to write. It is made if it is missing.
        no_report : bool, default False
            Leave out ``report.html`` and its figures. ``faceaudit report`` can draw them later.

        Returns
        -------
        None

        Raises
        ------
        InputError
            If saving would replace a file that is not part of an earlier result.

        Examples
        --------
        >>> import faceaudit, polars as pl
        >>> scores = pl.DataFrame({"subject": list("abcd"), "mated": True, "score": [9, 8, 7, 2]})
        >>> result = faceaudit.audit_equity(transactions=scores, threshold=5)
        >>> result.save("out", no_report=True)
        >>> faceaudit.load_result("out").estimates.equals(result.estimates)
        True
        """
        check_destination(as_path(folder, "folder"), self.record.files, option="`folder`")
        result = replace(self, record=self.record.model_copy(update={"checksums": True}))
        report = {} if no_report else page_of(result).files(result)
        save_files(Path(folder), files_of(result) | report)

    def plot(self, name: str | None = None) -> "Figure":
        """Draw one of the report's figures.

        Parameters
        ----------
        name : str, optional
            By default, the chart of the first page: ``"errors-by-group"``, or ``"matches"`` for
            head scans. Where the result has the data, there are also ``"rank-curves"``,
            ``"trade-off"``, ``"thresholds"``, ``"false-match-map"``, ``"by-gallery"``,
            ``"by-size"``, ``"discard"`` and ``"distances"``, and for pairs ``"det"`` and
            ``"scores"``.

        Returns
        -------
        matplotlib.figure.Figure
            With one of its ``axes`` for each panel. A notebook shows it, and ``savefig`` writes
            it. It is not registered with pyplot, so it needs no closing.

        Raises
        ------
        InputError
            If this result has no such figure. The message lists those that it has.

        Examples
        --------
        >>> import faceaudit, polars as pl
        >>> scores = pl.DataFrame({"subject": list("abcd"), "mated": True, "score": [9, 8, 7, 2]})
        >>> result = faceaudit.audit_equity(transactions=scores, threshold=5)
        >>> figure = result.plot()
        >>> figure.axes[0].get_xlabel()
        'Share of searches missed'
        >>> figure.savefig("errors.pdf")
        """
        return page_of(self).plot(self, name)

    def table(self, format: Literal["latex", "markdown"] = "markdown") -> str:
        """Give the rates of the first page's chart as a table, with counts and 95% intervals.

        A line under it gives the rank and threshold. A group of fewer than ``min_group`` people
        keeps its row, with dashes for its values.

        Parameters
        ----------
        format : {"markdown", "latex"}, default "markdown"
            LaTeX is a ``tabular`` that needs no package. Labels are escaped; those in a script
            other than Latin need XeLaTeX or LuaLaTeX, and a font that has it.

        Returns
        -------
        str
            The table's source.

        Raises
        ------
        InputError
            For another format, or a result in which no error rate was measured.

        Examples
        --------
        >>> import faceaudit, polars as pl
        >>> scores = pl.DataFrame({"subject": list("abcd"), "mated": True, "score": [9, 8, 7, 2]})
        >>> result = faceaudit.audit_equity(transactions=scores, threshold=5)
        >>> print(result.table())
        | Error  | Factor   | Group    | People |  Count |       Rate (95% range) |
        | ------ | -------- | -------- | -----: | -----: | ---------------------: |
        | Misses | Everyone | Everyone |      4 | 1 of 4 | 25.0% (0.63% to 80.6%) |
        <BLANKLINE>
        Errors by group, at threshold 5.
        """
        return page_of(self).table(self, format)

    def _repr_html_(self) -> str:
        return page_of(self).notebook(self)

    def __repr__(self) -> str:
        return (
            f"<Result of the {self.record.audit} audit: {self.transactions.height:,} transactions, "
            f"{self.estimates.height:,} estimates, {self.comparisons.height:,} comparisons>"
        )


def page_of(result: Result) -> Reporter:
    """What words this result."""
    return study_named(result.record.audit).page


def files_of(result: Result) -> dict[str, bytes]:
    """The result as file contents, by name, without its report."""
    record = result.record
    listed = {f"{name}.csv": to_csv(table) for name, table in result.tables.items()}
    listed |= record.other_files(result)
    return {
        RECORD: record.model_dump_json(indent=2).encode(),
        **dict(zip(ATTEMPTS, map(to_parquet, (result.transactions, result.variants)), strict=True)),
        **{name: listed[name] for name in record.files},
        **{f"{LOGS}/{name}.csv": to_csv(log) for name, log in result.logs.items()},
    }


def to_parquet(attempts: pl.DataFrame) -> bytes:
    file = io.BytesIO()
    # As plain text, so that the file holds nothing of how this process numbered its categories.
    attempts.lazy().cast({pl.Categorical: pl.String}).sink_parquet(file)
    return file.getvalue()


def analyse(
    record: Record,
    transactions: pl.DataFrame,
    variants: pl.DataFrame,
    logs: Mapping[str, pl.DataFrame] | None = None,
) -> Result:
    """Work out the tables from the attempts, by today's methods."""
    analysis = record.analysis.model_copy(update={"methods": METHODS})
    record = record.model_copy(update={"analysis": analysis})
    work = workings_of(record, _by_condition(transactions, variants, analysis))
    hidden = too_few_to_name(work.cells, analysis)
    of_factors = {term: groups for term, groups in hidden.items() if term in analysis.groups}
    if of_factors := of_factors | _too_few_without_rates(work):
        record = unnamed(record, of_factors)
        work = workings_of(record, _by_condition(transactions, variants, record.analysis))
        hidden = too_few_to_name(work.cells, record.analysis)
    work.leave_unnamed(hidden)
    tables = {name: work.table(name) for name in tables_of(record)}
    notes = [*cautions_of(work), *(note for note in record.remarks if note.source != "tables")]
    open_ends = {"unsettled": work.unsettled(), "uncovered": work.uncovered(), "remarks": notes}
    record = record.model_copy(update=record.concluded(work) | open_ends)
    result = Result(record, transactions, variants, tables, logs or {})
    files = [*(f"{name}.csv" for name in tables), *record.other_files(result)]
    return replace(result, record=record.model_copy(update={"files": files}))


def _too_few_without_rates(work: Workings) -> dict[str, Set[str]]:
    """The groups too small to name, of factors that are only a part of a term or adjusted for."""
    if not (factors := [one for one in work.analysis.groups if one not in work.analysis.terms]):
        return {}
    only: dict[str, Any] = {"primary": [], "exploratory": factors, "crossed": [], "adjust_for": []}
    analysis = work.analysis.model_copy(update=only | {"matched_fpir": None, "fixed_rates": []})
    cells = kind_named(analysis.kind).cells(work.conditions, analysis)
    return dict(too_few_to_name(cells, analysis))


def recomputed(result: Result) -> Result:
    """The same attempts, with the tables worked out afresh."""
    return analyse(result.record, result.transactions, result.variants, result.logs)


def _by_condition(
    transactions: pl.DataFrame, variants: pl.DataFrame, analysis: Analysis
) -> dict[str, Transactions]:
    parts: dict[str, list[pl.DataFrame]] = defaultdict(list)
    for table in (transactions, variants):
        start = 0  # Slices, since one condition may have tens of millions of rows to copy.
        for length, name in table["condition"].rle().struct.unnest().iter_rows():
            parts[name].append(table.slice(start, length))
            start += length
    return {
        name: Transactions.saved(masked(pl.concat(tables), analysis), analysis.under(name))
        for name, tables in parts.items()
    }


def load_result(folder: str | os.PathLike[str]) -> Result:
    """Open a saved result.

    Parameters
    ----------
    folder : path
        The folder that an audit or `Result.save` wrote.

    Returns
    -------
    Result
        The tables as they were saved. `verify` says whether they have changed since.

    Raises
    ------
    InputError
        If there is no result there, a part of it cannot be read, or its format is a later one.

    Examples
    --------
    >>> import faceaudit, polars as pl
    >>> scores = pl.DataFrame({"subject": ["a", "b"], "mated": True, "score": [0.9, 0.2]})
    >>> _ = faceaudit.audit_equity(transactions=scores, threshold=0.5, output="out")
    >>> faceaudit.load_result("out").estimates.filter(metric="tpir", condition="main")["value"][0]
    0.5
    """
    path = folder_of(as_path(folder, "folder"))
    file = path / RECORD
    try:
        content, attempts = _read_record(file), []
        for file in (path / name for name in ATTEMPTS):
            rows = pl.scan_parquet(file.read_bytes())
            attempts.append(rows.cast({pl.String: pl.Categorical}).collect())
        file = path / RECORD
        content = earlier.upgraded(content, attempts[0])
        record = study_named(content["audit"]).record.model_validate(content)
        _ = record.notes  # A note that cannot be worded was changed.
        tables = {}
        for name, table in tables_of(record).items():
            file, empty = path / f"{name}.csv", pl.DataFrame(schema=table.schema)
            tables[name] = _read_table(file, table, record) if file.name in record.files else empty
        logs = {}
        for file in sorted((path / LOGS).glob("*.csv")):
            if OUR_FILES[LOGS].fullmatch(file.name):
                logs[file.stem] = from_csv(file.read_bytes())
        return Result(record, attempts[0], attempts[1], tables, logs)
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        pl.exceptions.PolarsError,
    ) as error:
        raise refuse(
            "This part of the result is missing or was changed after it was saved.",
            "Restore the file, or run the audit again.",
            file,
        ) from error


def folder_of(path: Path) -> Path:
    """The folder of a saved result, which may be named by its record. A cut save is finished."""
    path = path.parent if path.name == RECORD else path
    SAVE.recover(path)
    if not (path / RECORD).is_file():
        fix = "Name the folder that an audit wrote with -o."
        raise refuse(f"There is no {RECORD} here.", fix, path)
    return path


def _read_record(file: Path) -> earlier.Saved:
    content: earlier.Saved = read_json(file)
    if content["format_version"] > FORMAT_VERSION:
        raise refuse(
            f"This result has format version {content['format_version']}, and this faceaudit "
            f"reads up to {FORMAT_VERSION}.",
            "Install a newer faceaudit.",
            file,
        )
    return content


def _read_table(file: Path, table: SavedTable, record: Record) -> pl.DataFrame:
    """One that an earlier release saved may lack the latest columns, which are then empty."""
    content, schema = file.read_bytes(), pl.Schema(table.schema)
    if may_lack := set(schema if record.analysis.methods < METHODS else table.added):
        may_lack -= set(from_csv(content).columns)
    held = pl.Schema({name: schema[name] for name in schema if name not in may_lack})
    return pl.concat([schema.to_frame(), from_csv(content, held)], how="diagonal", rechunk=True)


def completed(result: Result) -> Result:
    """A result of an earlier release, with the tables that its pages once worked out themselves."""
    record = result.record
    missing = [
        name
        for name, table in tables_of(record).items()
        if f"{name}.csv" not in record.files or table.lacks(result.tables[name])
    ]
    if not (has_sweep := "thresholds.csv" in record.files):
        # Of release 0.2.0. It gets only the tables that follow from its own figures.
        own = [table.name for table in study_named(record.audit).tables]
        missing = [name for name in missing if name in ("threshold_gaps", *own)]
    saved = {name: table for name, table in result.tables.items() if name not in missing}
    if not missing:
        return result
    work = workings_of(record, result.conditions, saved)
    if not has_sweep:
        work.swept = []
    later = {name: work.table(name) for name in missing}
    return replace(result, tables={**result.tables, **later})


def redraw(folder: Path) -> Result:
    """Draw a saved result's report again.

    It is read under the lock, or someone erased in between would come back on the page.
    """
    check_links(folder)
    with sole_writer(folder):
        result = load_result(folder)
        replace_files(folder, page_of(result).files(result))
    return result


def sha256_of_transactions(path: Path) -> str:
    """What a comparison or an erasure knows a saved result by. ``path`` is as for loading it."""
    return sha256_of((path if path.is_dir() else path.parent) / "transactions.parquet")
