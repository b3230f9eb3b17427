"""The commands for head scans."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import faceaudit
from faceaudit.cli import flags
from faceaudit.cli.console import progress_bar, say
from faceaudit.studies.mri.options import OF_CHECK, ReleaseOptions
from faceaudit.text import count

if TYPE_CHECKING:
    from faceaudit.studies.mri.release.decisions import Defaced

app = typer.Typer(
    help="Faces in head scans: render them, measure the risk, remove them, check.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@app.command()
def render(
    scan: Annotated[Path, flags.argument("A NIfTI or MGZ file, or a DICOM folder.", "SCAN")],
    output: Annotated[
        Path, flags.option("The folder for the pictures.", "-o", "--output", metavar="DIR")
    ],
) -> None:
    """Draw the face in a scan, in the study's 81 views."""
    with progress_bar() as progress:
        pictures = faceaudit.render_scan(scan, output, progress=progress)
    say(f"{len(pictures)} pictures in {output}. They may identify the person: do not share them.")


_Input = Annotated[Path, flags.argument("A file, a DICOM folder or a BIDS data set.", "INPUT")]
_Output = Annotated[
    Path, flags.option("The new file or folder.", "-o", "--output", "--out", metavar="OUTPUT")
]
_OF_DEFACE = ReleaseOptions.model_fields.keys() - {"average"}


@app.command()
@flags.takes(ReleaseOptions, _OF_DEFACE)
def deface(options: ReleaseOptions, input: _Input, output: _Output) -> None:
    """Write a copy without faces, names or dates. Run it again to resume."""
    _release(faceaudit.deface, input, output, options.model_dump(include=_OF_DEFACE))


@app.command()
@flags.takes(ReleaseOptions)
def reface(options: ReleaseOptions, input: _Input, output: _Output) -> None:
    """As deface, with an average face in each cut. Use it if the brain will be measured."""
    _release(faceaudit.reface, input, output, dict(options))


def _release(
    run: Callable[..., "Defaced"], input: Path, output: Path, given: dict[str, Any]
) -> None:
    try:
        with progress_bar() as progress:
            result = run(input, output, **given, progress=progress)
    except faceaudit.NotDefaced as error:
        result = error.result
    _print_files(result)
    _print_totals(result)
    if given["review"]:
        say(f"The review sheet is {given['review']}. It shows faces: do not share it.")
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
@flags.takes(ReleaseOptions, OF_CHECK)
def check(
    options: ReleaseOptions,
    dataset: Annotated[Path, flags.argument("The folder or file to be shared.", "DATASET")],
    output: Annotated[
        Path, flags.option("The folder for check.csv.", "-o", "--output", "--out", metavar="DIR")
    ],
) -> None:
    """Exit with 3 unless every scan is free of faces, names and dates."""
    given = {name: getattr(options, name) for name in OF_CHECK}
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
