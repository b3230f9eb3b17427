"""The commands that run an audit, plan one, or draw its report again."""

import sys
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from faceaudit.cli import flags
from faceaudit.cli.console import console, progress_bar, say
from faceaudit.core.option_groups import ResultOptions
from faceaudit.errors import refuse
from faceaudit.extras import has_extra, install_command
from faceaudit.report.background import painter_at_hand
from faceaudit.tools.plan.options import PlanOptions

if TYPE_CHECKING:
    from faceaudit.core.result import Result


_AsJson = Annotated[bool, flags.option("Print one JSON object instead.", "--json")]


def command_for(name: str) -> Callable[..., None]:
    """The command that runs a study. Only the study's options are imported until it does."""

    def command(options: ResultOptions, as_json: _AsJson = False) -> None:
        # The painter starts first, to load while the audit does.
        with nullcontext() if options.no_report else painter_at_hand():
            _run(name, options, as_json=as_json)

    return flags.takes(import_module(f"faceaudit.studies.{name}.options").OPTIONS)(command)


def _run(name: str, options: ResultOptions, *, as_json: bool) -> None:
    from faceaudit.core.gates import DifferenceFound, RequirementNotMet
    from faceaudit.core.runner import run
    from faceaudit.core.study import study_named
    from faceaudit.report import pipeline

    if options.output is None:
        raise refuse("No folder was named for the result.", "Add -o DIR.")
    closed = None
    try:
        # Whatever the user's own model prints must not spoil the JSON.
        with redirect_stdout(sys.stderr if as_json else sys.stdout), progress_bar() as progress:
            result = run(study_named(name), options, progress)
    except (DifferenceFound, RequirementNotMet) as gate:
        flag = "--fail-on-difference" if isinstance(gate, DifferenceFound) else "--require"
        result, closed = gate.result, f"{gate} ({flag})"
    if as_json:
        typer.echo(pipeline.summary(result, closed))
    else:
        _show(result, options.output)
    if closed:
        say(closed, "red", stderr=True)
        raise typer.Exit(3)


def demo(
    output: Annotated[
        Path, flags.option("The folder to write. [default: demo]", "-o", "--output", metavar="DIR")
    ] = Path("demo"),
    seed: Annotated[int, typer.Option(min=0, help="The seed of the simulation.", metavar="N")] = 0,
) -> None:
    """Audit simulated studies. Needs no model or network."""
    with painter_at_hand(), progress_bar() as progress:
        from faceaudit.simulate.demo import run_demo, run_head_demo, write_dossier

        results = list(run_demo(output, seed, progress))
        head = run_head_demo(output / "mri", seed, progress) if has_extra("mri") else None
        dossier = write_dossier(output)
    for folder, result in results:
        _show(result, folder)
    if head:
        say(f"A simulated head: rendered in {head[0]}, and defaced in {head[1]}", "bold")
    else:
        say(f"The simulated head was left out. For it, run: {install_command('mri')}", "yellow")
    say(f"The simulated NPL study, as one document: {dossier}", "bold")


@flags.takes(PlanOptions)
def plan(
    options: PlanOptions,
    as_json: _AsJson = False,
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
        from faceaudit.core.result import folder_of, redraw

        result = redraw(folder := folder_of(folder))
    _show(result, folder)


def _show(result: "Result", folder: Path) -> None:
    from faceaudit.core.folder import REPORT
    from faceaudit.core.result import page_of

    console().print(page_of(result).terminal(result), width=min(console().width, 100))
    drawn = (folder / REPORT).exists()
    say(f"Report: {folder / REPORT}" if drawn else f"Result, with no report: {folder}", "bold")
