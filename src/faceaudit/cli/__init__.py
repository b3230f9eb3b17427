"""The command line: parse, call, print.

Commands import what they run inside their bodies, so that ``--help`` answers at once.
"""

import atexit
import gc
import logging
import os
from collections.abc import Callable
from functools import cache
from typing import Annotated

import typer

from faceaudit import __version__
from faceaudit.cli import audits, flags, mri, tools
from faceaudit.cli.console import Warnings, allow_any_text, print_failure, print_problems
from faceaudit.errors import InputError
from faceaudit.studies import COMMANDS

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
_command: Callable[..., None]
for _command in (audits.demo, audits.plan, tools.check, tools.embed, tools.galleries, tools.corpus):
    app.command()(_command)
for _study, _words in COMMANDS.items():
    *_group, _name = _words.split()
    (mri.app if _group else app).command(_name)(audits.command_for(_study))
for _command in (
    tools.overlap,
    audits.report,
    tools.dossier,
    tools.verify,
    tools.forget,
    tools.systems,
):
    app.command()(_command)
app.add_typer(mri.app, name="mri")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"faceaudit {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None: ...


@cache
def _command_line() -> Callable[..., object]:
    flags.refuse_repeats(app)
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
        print_failure(error)
        raise SystemExit(1) from None
