"""An audit's result: its record, its attempts, and the tables worked out from them.

Reading a saved result.
"""

import io
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import polars as pl

from faceaudit.core.adjusted import adjusted_cells
from faceaudit.core.cautions import cautions_of
from faceaudit.core.comparisons import COMPARISONS, as_factor, comparisons_of, pairs_of, unsettled
from faceaudit.core.counting import ESTIMATES, estimates_of, tally
from faceaudit.core.folder import LOGS, RECORD, check_destination, save_files
from faceaudit.core.interactions import INTERACTIONS, interactions_of
from faceaudit.core.record import COUNTS, MAIN, SYSTEM, Analysis, Record
from faceaudit.core.requirements import REQUIREMENTS, requirements_of
from faceaudit.core.summaries import SUMMARIES, summaries_of
from faceaudit.core.sweep import swept_cells
from faceaudit.core.transactions import Transactions
from faceaudit.files import StrPath, as_path
from faceaudit.inputs.tables.spreadsheet import to_csv
from faceaudit.studies.counts import metrics as counts
from faceaudit.studies.equity.projection import projections_of
from faceaudit.studies.inclusion.megaface import megaface_files
from faceaudit.studies.mri.verdict import judged
from faceaudit.studies.pairs import metrics as verification
from faceaudit.studies.pairs.metrics import FMR_MATRIX, has_pairs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

import os

from faceaudit.core.folder import OUR_FILES, SAVE
from faceaudit.core.record import FORMAT_VERSION
from faceaudit.core.transactions import personal_factors
from faceaudit.errors import InputError, refuse
from faceaudit.files import read_json, sha256_of
from faceaudit.inputs.tables.spreadsheet import from_csv

ATTEMPTS = ("transactions", "variants")
TABLES = {
    "estimates": ESTIMATES,
    "comparisons": COMPARISONS,
    "interactions": INTERACTIONS,
    "summaries": SUMMARIES,
}
_LATER_TABLES = {"thresholds": ESTIMATES, "requirements": REQUIREMENTS}


def tables_of(record: Record) -> dict[str, pl.Schema]:
    """The tables that a result is saved with. One of release 0.2.0 has only the first four."""
    if record.analysis.methods == 1:
        return TABLES
    if record.analysis.kind == COUNTS:
        judged = {"comparisons": COMPARISONS, "requirements": REQUIREMENTS}
        wider = {name: pl.Schema(schema | counts.AT_WORST) for name, schema in judged.items()}
        return TABLES | _LATER_TABLES | wider
    return (
        TABLES | _LATER_TABLES | ({"fmr_matrix": FMR_MATRIX} if has_pairs(record.analysis) else {})
    )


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
    estimates: pl.DataFrame
    comparisons: pl.DataFrame
    interactions: pl.DataFrame
    summaries: pl.DataFrame
    logs: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    thresholds: pl.DataFrame = field(default_factory=ESTIMATES.to_frame)
    requirements: pl.DataFrame = field(default_factory=REQUIREMENTS.to_frame)
    fmr_matrix: pl.DataFrame = field(default_factory=FMR_MATRIX.to_frame)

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
        check_destination(as_path(folder, "folder"), option="`folder`")
        result = replace(self, record=self.record.model_copy(update={"checksums": True}))
        files = files_of(result)
        if not no_report:
            from faceaudit.report.page import report_files

            files |= report_files(result)
        save_files(Path(folder), files)

    def plot(self, name: str | None = None) -> "Figure":
        """Draw one of the report's figures.

        Parameters
        ----------
        name : str, optional
            By default, the chart of the first page: ``"errors-by-group"``, or ``"matches"`` for
            head scans. Where the result has the data, there are also ``"rank-curves"``,
            ``"trade-off"``, ``"thresholds"``, ``"false-match-map"``, ``"by-gallery"``,
            ``"by-size"`` and ``"distances"``.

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
        from faceaudit.report.page import plot

        return plot(self, name)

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
        from faceaudit.report.page import table

        return table(self, format)

    def _repr_html_(self) -> str:
        from faceaudit.report.page import notebook_summary

        return notebook_summary(self)

    def __repr__(self) -> str:
        return (
            f"<Result of the {self.record.audit} audit: {self.transactions.height:,} transactions, "
            f"{self.estimates.height:,} estimates, {self.comparisons.height:,} comparisons>"
        )


def files_of(result: Result) -> dict[str, bytes]:
    """The result as file contents, by name."""
    record = result.record
    return {
        RECORD: record.model_dump_json(indent=2).encode(),
        **{f"{name}.parquet": to_parquet(getattr(result, name)) for name in ATTEMPTS},
        **{f"{name}.csv": to_csv(getattr(result, name)) for name in tables_of(record)},
        **{f"{LOGS}/{name}.csv": to_csv(log) for name, log in result.logs.items()},
        **megaface_files(record, result.conditions),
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
    """Work out the tables from the attempts."""
    analysis = record.analysis
    conditions = _by_condition(transactions, variants, analysis)
    if analysis.kind == COUNTS:
        return _of_counts(record, conditions[MAIN], variants)
    every_cell = tally(conditions, analysis)
    cells = [cell for cell in every_cell if cell.within is None]
    reported = [*cells, *adjusted_cells(conditions, cells, analysis)]
    summaries, matrix = summaries_of(cells, analysis), FMR_MATRIX.to_frame()
    if has_pairs(analysis):
        reported += verification.cells(conditions, analysis)
        summaries = verification.summaries(summaries)
        matrix = verification.fmr_matrix(conditions, analysis)

    pairs = pairs_of(reported, analysis)
    comparisons = comparisons_of(pairs, analysis)
    systems = analysis.axis == SYSTEM
    estimates = estimates_of(as_factor(cell, SYSTEM) if systems else cell for cell in reported)
    cautions = cautions_of(conditions, reported, pairs, analysis)
    derived: dict[str, object] = {
        "cautions": cautions,
        "notes": [*cautions, *(note for note in record.notes if note not in record.cautions)],
        "unsettled": unsettled(pairs, comparisons, analysis),
        "projections": projections_of(conditions, cells, analysis),
    }
    if record.scans:
        derived["scans"] = judged(record.scans, estimates, pl.concat([transactions, variants]))
    return Result(
        record.model_copy(update=derived),
        transactions,
        variants,
        estimates,
        comparisons,
        interactions_of(every_cell, analysis),
        summaries,
        logs or {},
        estimates_of(swept_cells(conditions, record) if analysis.methods > 1 else []),
        requirements_of(estimates, analysis),
        matrix,
    )


def _of_counts(record: Record, totals: Transactions, variants: pl.DataFrame) -> Result:
    """Totals come tallied, and have no scores to sweep."""
    analysis = record.analysis
    cells = list(counts.cells(totals, analysis))
    people = pl.Series("subjects", [cell.subjects for cell in cells], pl.Int64)
    estimates, pairs = estimates_of(cells).with_columns(people), pairs_of(cells, analysis)
    comparisons, required = comparisons_of(pairs, analysis), requirements_of(estimates, analysis)
    comparisons, required = counts.with_worst_clustering(cells, comparisons, required, analysis)
    cautions = cautions_of({MAIN: totals}, cells, pairs, analysis)
    derived = {
        "cautions": cautions,
        "notes": [*cautions, *(note for note in record.notes if note not in record.cautions)],
        "unsettled": unsettled(pairs, comparisons, analysis),
    }
    return Result(
        record.model_copy(update=derived),
        totals.table,
        variants,
        estimates,
        comparisons,
        INTERACTIONS.to_frame(),
        summaries_of([cell for cell in cells if cell.condition == MAIN], analysis),
        thresholds=estimates.filter(condition=MAIN).drop_nulls("threshold"),
        requirements=required,
    )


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
        name: Transactions.saved(pl.concat(tables), analysis.under(name))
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
    path = as_path(folder, "folder")
    if path.name == RECORD:
        path = path.parent
    SAVE.recover(path)
    if not (path / RECORD).is_file():
        raise refuse(
            f"There is no {RECORD} here.", "Name the folder that an audit wrote with -o.", path
        )
    file = path / RECORD
    try:
        record = _read_record(file)
        tables = {}
        for name, schema in tables_of(record).items():
            file = path / f"{name}.csv"
            tables[name] = from_csv(file.read_bytes(), schema)
        for name in ATTEMPTS:
            file = path / f"{name}.parquet"
            tables[name] = (
                pl.scan_parquet(file.read_bytes()).cast({pl.String: pl.Categorical}).collect()
            )
        logs = {}
        for file in sorted((path / LOGS).glob("*.csv")):
            if OUR_FILES[LOGS].fullmatch(file.name):
                logs[file.stem] = from_csv(file.read_bytes())
        record = _with_personal_factors(record, tables["transactions"])
        return Result(record, **tables, logs=logs)
    except InputError:
        raise
    except (OSError, ValueError, TypeError, KeyError, pl.exceptions.PolarsError) as error:
        raise refuse(
            "This part of the result is missing or was changed after it was saved.",
            "Restore the file, or run the audit again.",
            file,
        ) from error


def _read_record(file: Path) -> Record:
    content = read_json(file)
    if content["format_version"] > FORMAT_VERSION:
        raise refuse(
            f"This result has format version {content['format_version']}, and this faceaudit "
            f"reads up to {FORMAT_VERSION}.",
            "Install a newer faceaudit.",
            file,
        )
    return Record.model_validate(content)


def _with_personal_factors(record: Record, transactions: pl.DataFrame) -> Record:
    """The first release did not record which factors are a person's, so they are worked out."""
    analysis = record.analysis
    if analysis.personal is not None:
        return record
    occasion = [
        *(record.settings.get("environment") or []),
        *(record.deployment.conditions if record.deployment else []),
    ]
    rows = transactions.select("subject", *analysis.groups).drop_nulls("subject")
    personal = personal_factors(rows, list(analysis.groups), occasion)
    return record.model_copy(
        update={"analysis": analysis.model_copy(update={"personal": personal})}
    )


def sha256_of_transactions(path: Path) -> str:
    """What a comparison or an erasure knows a saved result by. ``path`` is as for loading it."""
    return sha256_of((path if path.is_dir() else path.parent) / "transactions.parquet")
