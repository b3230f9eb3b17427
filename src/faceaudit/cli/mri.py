"""The commands for head scans."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

import faceaudit
from faceaudit.cli import flags
from faceaudit.cli.console import progress_bar, say
from faceaudit.core.options import Flag
from faceaudit.notes import count
from faceaudit.studies.mri.options import ReleaseOptions

if TYPE_CHECKING:
    from faceaudit.studies.mri.release.decisions import Defaced

app = typer.Typer(
    help="Faces in head scans: render them, measure the risk, remove them, check.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_OUT = ("-o", "--output", "--out")
_OF_REFACE = ReleaseOptions.flags() | {
    "input": Flag("A file, a DICOM folder or a BIDS data set.", "INPUT", positional=True),
    "output": Flag("The new file or folder.", "OUTPUT", names=_OUT),
}


@app.command()
@flags.takes(
    scan=Flag("A NIfTI or MGZ file, or a DICOM folder.", "SCAN", positional=True),
    output=Flag("The folder for the pictures.", "DIR", names=("-o", "--output")),
)
def render(scan: Path, output: Path) -> None:
    """Draw the face in a scan, in the study's 81 views."""
    with progress_bar() as progress:
        pictures = faceaudit.render_scan(scan, output, progress=progress)
    say(f"{len(pictures)} pictures in {output}. They may identify the person: do not share them.")


@app.command()
@flags.takes(**{name: flag for name, flag in _OF_REFACE.items() if name != "average"})
def deface(input: Path, output: Path, **given: Any) -> None:
    """Write a copy without faces, names or dates. Run it again to resume."""
    _release(faceaudit.deface, input, output, **given)


@app.command()
@flags.takes(**_OF_REFACE)
def reface(input: Path, output: Path, **given: Any) -> None:
    """As deface, with an average face in each cut. Use it if the brain will be measured."""
    _release(faceaudit.reface, input, output, **given)


def _release(run: Callable[..., "Defaced"], input: Path, output: Path, **given: Any) -> None:
    review = ReleaseOptions.gather(given).review  # A study file may name it.
    try:
        with progress_bar() as progress:
            result = run(input, output, **given, progress=progress)
    except faceaudit.NotDefaced as error:
        result = error.result
    _print_files(result)
    _print_totals(result)
    if review:
        say(f"The review sheet is {review}. It shows faces: do not share it.")
    if result.having("refused"):
        raise typer.Exit(3)


def _print_files(result: "Defaced") -> None:
    """Say what became of each file that was not simply cut or copied."""
    from faceaudit.studies.mri.release.decisions import by_message  # It is slow to import.

    for outcome in (*result.having("uncut"), *result.having("copied")):
        if outcome.reason:
            label = "Copied uncut" if outcome.status == "uncut" else "Copied"
            say(f"{label}: {outcome.name}: {outcome.reason}")
    for outcome in result.having("defaced"):
        if not outcome.confidence:
            say(f"{outcome.name}: {outcome.reason}")
    cleared = [(one.name, one.reason) for one in result.having("scrubbed")]
    cleared += [(one.name, f"Also dropped: {one.dropped}") for one in result.scans if one.dropped]
    for line in by_message(cleared):
        say(line)
    for outcome in result.having("left_out"):
        say(f"Left out: {outcome.name}: {outcome.reason}", "yellow")
    for outcome in result.having("refused"):
        fix = f" Fix: {outcome.fix}" if outcome.fix else ""
        say(f"Not written: {outcome.name}: {outcome.reason}{fix}", "red", stderr=True)
    for note in result.notes:
        say(note, "yellow")


def _print_totals(result: "Defaced") -> None:
    refused = sum(not outcome.is_written for outcome in result.scans)
    refaced = sum(outcome.is_refaced for outcome in result.scans)
    say(
        f"{count(len(result.scans), 'scan')}: {f'{refaced:,} refaced, ' if refaced else ''}"
        f"{len(result.having('defaced')) - refaced:,} defaced, "
        f"{len(result.having('uncut')):,} copied uncut, {refused:,} not written.",
        "bold",
    )
    if result.resumed:
        say(f"An earlier run had finished {result.resumed:,} of them.")
    if result.others:
        absent = sum(not outcome.is_written for outcome in result.others)
        say(
            f"{count(len(result.others), 'other file')}: {len(result.having('copied')):,} copied, "
            f"{len(result.having('scrubbed')):,} cleared of names and dates, {absent:,} left out."
        )
    if refused < len(result.scans):
        say(f"The copy is {result.output}.")


@app.command()
@flags.takes(
    **ReleaseOptions.flags("template", "average", "decisions", "study"),
    dataset=Flag("The folder or file to be shared.", "DATASET", positional=True),
    output=Flag("The folder for check.csv.", "DIR", names=_OUT),
)
def check(dataset: Path, output: Path, **given: Any) -> None:
    """Exit with 3 unless every scan is free of faces, names and dates."""
    with progress_bar() as progress:
        result = faceaudit.check_scans(dataset, output=output, **given, progress=progress)
    for path, verdict, reason in result.faults.iter_rows():
        say(f"{verdict}: {path}: {reason}", "red")
    for note in result.notes:
        say(note, "yellow")
    verdicts = result.table["verdict"].to_list()
    tally = ", ".join(f"{verdicts.count(v):,} {v}" for v in ("pass", "fail", "unreadable"))
    say(f"Checked {count(result.scans, 'scan')} and {count(result.others, 'other file')}: {tally}.")
    if result.passed:
        say("A bare name in free text or in a file's name is not recognised: look for those.")
    say(f"{'Passed' if result.passed else 'Not passed'}. See {output / 'check.csv'}.", "bold")
    if not result.passed:
        raise typer.Exit(3)
