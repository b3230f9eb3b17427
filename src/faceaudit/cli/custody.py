"""The commands that look after saved data: erasing a person, and checking a result."""

from pathlib import Path
from typing import Annotated

import typer

from faceaudit.cli import flags
from faceaudit.cli.console import say

_STYLES = {"changed": "red", "unchecked": "yellow", "note": "yellow"}


def forget(
    subject: Annotated[str, flags.argument("The person's id, as in the manifest.", "SUBJECT")],
    folders: Annotated[list[Path], flags.argument("Stores and results.", "DIR...")],
) -> None:
    """Erase one person from stores and results."""
    from faceaudit.audits.custody import forget as erasure

    erasure.forget(subject, folders, say)
    say("Out of this command's reach:", "bold")
    for line in erasure.OUT_OF_REACH:
        say(f"- {line}")


def verify(
    folder: Annotated[Path, flags.argument("The folder that an audit wrote.", "DIR")],
    inputs: Annotated[
        Path | None, flags.option("Look for the inputs anywhere under this folder.", metavar="DIR")
    ] = None,
) -> None:
    """Work out a result's tables again, and check its inputs."""
    from faceaudit.audits.custody import verify as checking

    findings = checking.verify(folder, inputs)
    for finding in findings:
        say(str(finding), _STYLES.get(finding.state))
    states = [finding.state for finding in findings]
    tallies = (f"{states.count(state):,} {state}" for state in ("same", "changed", "unchecked"))
    say(f"{', '.join(tallies)}.", "bold")
    if "changed" in states:
        raise typer.Exit(3)
