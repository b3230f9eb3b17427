"""The commands that work on a saved result."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from faceaudit.cli import flags
from faceaudit.cli.console import console, say

if TYPE_CHECKING:
    from faceaudit.results.result import Result


def report(
    folder: Annotated[Path, flags.argument("The folder that an audit wrote.", "DIR")],
) -> None:
    """Draw the report again from a saved result."""
    from faceaudit.report import report_files
    from faceaudit.results.folder import save_files
    from faceaudit.results.saved import load_result

    result = load_result(folder)
    folder = folder if folder.is_dir() else folder.parent
    save_files(folder, report_files(result))
    show(result, folder)


def show(result: "Result", folder: Path) -> None:
    from faceaudit.report import terminal_summary
    from faceaudit.results.folder import REPORT

    console().print(terminal_summary(result), width=min(console().width, 100))
    say(f"Report: {folder / REPORT}", "bold")
