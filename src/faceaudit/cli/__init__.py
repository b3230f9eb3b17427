"""The command line: parse, call, print.

Here are the commands that run an audit, plan one, or draw its report again; ``tools`` and ``mri``
have the rest. Commands import what they run inside their bodies, so that ``--help`` answers at
once.
"""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import faceaudit
from faceaudit.cli import flags, mri, tools
from faceaudit.cli.console import Warnings, allow_any_text, draw, print_problems, progress_bar, say
from faceaudit.core.option_groups import ResultOptions
from faceaudit.core.options import Flag
from faceaudit.errors import InputError, refuse
from faceaudit.extras import has_extra, install_command
from faceaudit.report.background import painter_at_hand
from faceaudit.studies import COMMANDS
from faceaudit.tools.plan_options import PlanOptions

if TYPE_CHECKING:
    from faceaudit.core.result import Result


_OBJECTS_BETWEEN_COLLECTIONS = 200_000

app = typer.Typer(
    help="Audit face recognition offline: how often it is wrong, for whom, and how sure that is.",
    epilog="Exit codes: 0 done, 2 bad input, 3 a gate did not pass, 1 anything else.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_AS_JSON = Flag("Print one JSON object instead.", names=("--json",))


def command_for(name: str) -> flags.Command:
    """The command that runs a study. Only the study's options are imported until it does."""
    model = import_module(f"faceaudit.studies.{name}.options").OPTIONS

    @flags.takes(**model.flags(), as_json=_AS_JSON)
    def command(as_json: bool = False, **given: Any) -> None:
        options = model.gather(given)
        # The painter starts first, to load while the audit does.
        with nullcontext() if options.no_report else painter_at_hand():
            _run(name, options, as_json=as_json)

    command.__doc__ = model.__doc__
    return command


def _run(name: str, options: ResultOptions, *, as_json: bool) -> None:
    from faceaudit.core.gates import DifferenceFound, RequirementNotMet
    from faceaudit.core.runner import run
    from faceaudit.core.study import study_named
    from faceaudit.report import terminal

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
        typer.echo(terminal.as_json(result, closed))
    else:
        _show(result, options.output)
    if closed:
        say(closed, "red", stderr=True)
        raise typer.Exit(3)


def demo(
    output: Annotated[
        Path, typer.Option("-o", "--output", help="The folder to write.", metavar="DIR")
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


@flags.takes(**PlanOptions.flags(), as_json=_AS_JSON)
def plan(as_json: bool = False, **given: Any) -> None:
    """Say how many people, attempts and crowd passes a study needs."""
    from faceaudit.tools.plan import summary

    found = faceaudit.plan(**given)
    if as_json:
        typer.echo(found.model_dump_json(indent=2))
        return
    draw(summary(found))
    if curve := PlanOptions.gather(given).output:  # A study file may name it.
        say(f"Power curve: {curve}", "bold")


@flags.takes(folder=Flag("The folder that an audit wrote.", "DIR", positional=True))
def report(folder: Path) -> None:
    """Draw the report again from a saved result."""
    with painter_at_hand():
        from faceaudit.core.result import folder_of, redraw

        result = redraw(folder := folder_of(folder))
    _show(result, folder)


def _show(result: "Result", folder: Path) -> None:
    from faceaudit.core.folder import REPORT
    from faceaudit.core.result import page_of

    draw(page_of(result).terminal(result))
    drawn = (folder / REPORT).exists()
    say(f"Report: {folder / REPORT}" if drawn else f"Result, with no report: {folder}", "bold")


# In the order that --help lists them.
_command: flags.Command
for _command in (demo, plan, tools.check, tools.embed, tools.galleries, tools.corpus):
    app.command()(_command)
for _study, _words in COMMANDS.items():
    *_group, _name = _words.split()
    (mri.app if _group else app).command(_name)(command_for(_study))
for _command in (tools.overlap, report, tools.dossier, tools.verify, tools.forget, tools.systems):
    app.command()(_command)
app.add_typer(mri.app, name="mri")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"faceaudit {faceaudit.__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None: ...


@cache
def _command_line() -> Callable[..., object]:
    for command in (*app.registered_commands, *mri.app.registered_commands):
        command.cls = flags.EachOnce
    return typer.main.get_command(app)


def main(arguments: list[str] | None = None) -> None:
    # Left alone, the collector walks the libraries over and over as they load, and again at exit.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    # Idle OpenBLAS threads spin for 2**28 cycles unless told, on the core that the painter needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    allow_any_text()
    logging.getLogger("faceaudit").handlers = [Warnings()]
    try:
        _command_line()(arguments, prog_name="faceaudit")
    except InputError as error:
        print_problems(error.with_flags)
        raise SystemExit(2) from None
    except OSError as error:
        # One with no number comes from a service or a library.
        cause = "" if error.errno is None else " by the operating system"
        say(f"Stopped{cause}: {error}", "red", stderr=True)
        raise SystemExit(1) from None
