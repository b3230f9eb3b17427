"""The commands that run an audit, plan one, or draw its report again."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from faceaudit.charts.background import painter_at_hand
from faceaudit.cli import flags
from faceaudit.cli.console import console, progress_bar, say
from faceaudit.errors import refuse
from faceaudit.extras import has_extra, install_command
from faceaudit.options.compare import CompareOptions
from faceaudit.options.counts import CountsOptions
from faceaudit.options.equity import EquityOptions
from faceaudit.options.groups import ResultOptions
from faceaudit.options.inclusion import InclusionOptions
from faceaudit.options.live import LiveOptions
from faceaudit.options.mri import RiskOptions
from faceaudit.options.pairs import PairsOptions
from faceaudit.options.plan import PlanOptions

if TYPE_CHECKING:
    from faceaudit.audits.runner import Audit
    from faceaudit.results.result import Result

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
    from faceaudit.audits.equity import EQUITY

    _run(EQUITY, options)


@_audit(PairsOptions)
def pairs(options: PairsOptions) -> None:
    from faceaudit.audits.pairs import PAIRS

    _run(PAIRS, options)


@_audit(CountsOptions)
def counts(options: CountsOptions) -> None:
    from faceaudit.audits.counts import TOTALS

    _run(TOTALS, options)


@_audit(LiveOptions)
def live(options: LiveOptions) -> None:
    from faceaudit.audits.live import LIVE

    _run(LIVE, options)


@_audit(InclusionOptions)
def inclusion(options: InclusionOptions) -> None:
    from faceaudit.audits.inclusion import INCLUSION

    _run(INCLUSION, options)


@_audit(RiskOptions)
def risk(options: RiskOptions) -> None:
    from faceaudit.audits.mri import MRI

    _run(MRI, options)


@_audit(CompareOptions)
def compare(options: CompareOptions) -> None:
    from faceaudit.audits.compare import COMPARE

    _run(COMPARE, options)


@flags.takes(PlanOptions)
def plan(
    options: PlanOptions,
    as_json: Annotated[bool, flags.option("Print one JSON object instead.", "--json")] = False,
) -> None:
    from faceaudit.tools.plan import plan_study

    found = plan_study(options)
    if as_json:
        typer.echo(found.model_dump_json(indent=2))
        return

    from faceaudit.report.plan import summary

    console().print(summary(found), width=min(console().width, 100))
    if options.output:
        say(f"Power curve: {options.output}", "bold")


def report(
    folder: Annotated[Path, flags.argument("The folder that an audit wrote.", "DIR")],
) -> None:
    """Draw the report again from a saved result."""
    with painter_at_hand():
        from faceaudit.report import report_files
        from faceaudit.results.folder import save_files
        from faceaudit.results.saved import load_result

        result = load_result(folder)
        folder = folder if folder.is_dir() else folder.parent
        save_files(folder, report_files(result))
    _show(result, folder)


def _run(audit: "Audit[OptionsT]", options: OptionsT) -> None:
    from faceaudit.audits.runner import DifferenceFound, RequirementNotMet, run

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
    from faceaudit.report import terminal_summary
    from faceaudit.results.folder import REPORT

    console().print(terminal_summary(result), width=min(console().width, 100))
    drawn = (folder / REPORT).exists()
    say(f"Report: {folder / REPORT}" if drawn else f"Result, with no report: {folder}", "bold")
