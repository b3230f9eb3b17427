"""The commands that run an audit, plan one, or draw its report again."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from faceaudit.cli import flags
from faceaudit.cli.console import console, progress_bar, say
from faceaudit.core.option_groups import ResultOptions
from faceaudit.errors import refuse
from faceaudit.extras import has_extra, install_command
from faceaudit.report.charts.background import painter_at_hand
from faceaudit.studies.compare.options import CompareOptions
from faceaudit.studies.counts.options import CountsOptions
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.studies.inclusion.options import InclusionOptions
from faceaudit.studies.live.options import LiveOptions
from faceaudit.studies.mri.options import RiskOptions
from faceaudit.studies.pairs.options import PairsOptions
from faceaudit.tools.plan.options import PlanOptions

if TYPE_CHECKING:
    from faceaudit.core.result import Result
    from faceaudit.core.runner import Audit

OptionsT = TypeVar("OptionsT", bound=ResultOptions)


def _audit(model: type[OptionsT]) -> Callable[[Callable[[OptionsT], None]], Callable[..., None]]:
    """Make a command of an audit. Its painter starts first, to load while the audit does."""

    def decorate(function: Callable[[OptionsT], None]) -> Callable[..., None]:
        @wraps(function)
        def command(options: OptionsT) -> None:
            with nullcontext() if options.no_report else painter_at_hand():
                function(options)

        return flags.takes(model)(command)

    return decorate


def demo(
    output: Annotated[
        Path, flags.option("The folder to write. [default: demo]", "-o", "--output", metavar="DIR")
    ] = Path("demo"),
    seed: Annotated[int, typer.Option(min=0, help="The seed of the simulation.", metavar="N")] = 0,
) -> None:
    """Audit simulated studies. Needs no model or network."""
    with painter_at_hand(), progress_bar() as progress:
        from faceaudit.simulate.demo import run_demo, run_head_demo

        results = list(run_demo(output, seed, progress))
        head = run_head_demo(output / "mri", seed, progress) if has_extra("mri") else None
    for folder, result in results:
        _show(result, folder)
    if head:
        say(f"A simulated head: rendered in {head[0]}, and defaced in {head[1]}", "bold")
    else:
        say(f"The simulated head was left out. For it, run: {install_command('mri')}", "yellow")


@_audit(EquityOptions)
def equity(options: EquityOptions) -> None:
    from faceaudit.studies.equity.audit import EQUITY

    _run(EQUITY, options)


@_audit(PairsOptions)
def pairs(options: PairsOptions) -> None:
    from faceaudit.studies.pairs.audit import PAIRS

    _run(PAIRS, options)


@_audit(CountsOptions)
def counts(options: CountsOptions) -> None:
    from faceaudit.studies.counts.audit import TOTALS

    _run(TOTALS, options)


@_audit(LiveOptions)
def live(options: LiveOptions) -> None:
    from faceaudit.studies.live.audit import LIVE

    _run(LIVE, options)


@_audit(InclusionOptions)
def inclusion(options: InclusionOptions) -> None:
    from faceaudit.studies.inclusion.audit import INCLUSION

    _run(INCLUSION, options)


@_audit(RiskOptions)
def risk(options: RiskOptions) -> None:
    from faceaudit.studies.mri.audit import MRI

    _run(MRI, options)


@_audit(CompareOptions)
def compare(options: CompareOptions) -> None:
    from faceaudit.studies.compare.audit import COMPARE

    _run(COMPARE, options)


@flags.takes(PlanOptions)
def plan(
    options: PlanOptions,
    as_json: Annotated[bool, flags.option("Print one JSON object instead.", "--json")] = False,
) -> None:
    from faceaudit.tools.plan.sizes import plan_study

    found = plan_study(options)
    if as_json:
        typer.echo(found.model_dump_json(indent=2))
        return

    from faceaudit.tools.plan.sizes import summary

    console().print(summary(found), width=min(console().width, 100))
    if options.output:
        say(f"Power curve: {options.output}", "bold")


def report(
    folder: Annotated[Path, flags.argument("The folder that an audit wrote.", "DIR")],
) -> None:
    """Draw the report again from a saved result."""
    with painter_at_hand():
        from faceaudit.core.folder import save_files
        from faceaudit.core.result import load_result
        from faceaudit.report.page import report_files

        result = load_result(folder)
        folder = folder if folder.is_dir() else folder.parent
        save_files(folder, report_files(result))
    _show(result, folder)


def _run(audit: "Audit[OptionsT]", options: OptionsT) -> None:
    from faceaudit.core.runner import DifferenceFound, RequirementNotMet, run

    if options.output is None:
        raise refuse("No folder was named for the result.", "Add -o DIR.")
    try:
        with progress_bar() as progress:
            result = run(audit, options, progress)
    except (DifferenceFound, RequirementNotMet) as gate:
        _show(gate.result, options.output)
        flag = "--fail-on-difference" if isinstance(gate, DifferenceFound) else "--require"
        say(f"{gate} ({flag})", "red", stderr=True)
        raise typer.Exit(3) from None
    _show(result, options.output)


def _show(result: "Result", folder: Path) -> None:
    from faceaudit.core.folder import REPORT
    from faceaudit.report.page import terminal_summary

    console().print(terminal_summary(result), width=min(console().width, 100))
    drawn = (folder / REPORT).exists()
    say(f"Report: {folder / REPORT}" if drawn else f"Result, with no report: {folder}", "bold")
