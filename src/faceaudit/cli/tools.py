"""The commands that run no audit: they prepare data, look after what is saved, or list systems."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

import faceaudit
from faceaudit.cli import flags
from faceaudit.cli.console import progress_bar, say
from faceaudit.core.option_groups import SourceOptions, SystemOptions, with_exports
from faceaudit.errors import Problem, Problems, refuse
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.studies.pairs.options import PairsOptions
from faceaudit.text import count, listing

_SOURCES = ("manifest", "subjects", "embeddings", "transactions", "scores", "format", "truth")
_OF_SCORES = ("genuine", "impostor", "lower_is_closer", "threshold")
_OF_PEOPLE = ("manifest", "subjects", "fillers", "filler_attributes")
_OF_A_MODEL = ("models", "detector", "device")
_CHECK_STYLES = {"changed": "red", "missing": "red", "unchecked": "yellow", "note": "yellow"}


def _say_notes(notes: Iterable[object]) -> None:
    for note in notes:
        say(f"Note: {note}", "yellow")


def _output(help: str, metavar: str) -> Any:
    return flags.option(help, "-o", "--output", metavar=metavar)


@flags.hands_on((*_SOURCES, *_OF_SCORES, "study"), EquityOptions, PairsOptions)
def check(**given: Any) -> None:
    """List every problem in the inputs, each with its fix. Runs nothing."""
    with progress_bar() as progress:
        done = faceaudit.check_inputs(**given, progress=progress)
    for warning in done.warnings:
        say(f"Warning: {warning}", "bold red")
    _say_notes(done.notes)
    if done.warnings:
        say(f"{count(len(done.warnings), 'warning')}. {done.summary}", "yellow")
    else:
        say(f"No problems found. {done.summary}", "green")


@flags.takes(EquityOptions, (*_OF_PEOPLE, "no_day_swap", "seed", "encoding", "study"))
def galleries(
    options: EquityOptions,
    output: Annotated[Path, _output("The folder for the lists.", "DIR")],
    blind: Annotated[
        bool, flags.option("Write vendor/, which gives no answer away, and a key.", "--blind")
    ] = False,
) -> None:
    """List what to enrol in a black box, and what to search for."""
    from faceaudit.studies.equity.black_box import export_blind, export_galleries

    tables, notes = (export_blind if blind else export_galleries)(with_exports(options), output)
    _say_notes(notes)
    for name, table in tables.items():
        held = count(table.height, "search", "searches")
        if "probe" not in table.columns:
            held = count(table["candidate"].n_unique(), "candidate")
        say(f"{output / name}.csv: {held}")


@flags.hands_on((*_OF_A_MODEL, "batch_size", "workers", "scheduler"), SourceOptions)
def embed(
    manifest: Annotated[Path, flags.shared(EquityOptions, "manifest")],
    system: Annotated[str, flags.shared(SystemOptions, "system")],
    output: Annotated[Path, _output("The store to make or add to.", "STORE")],
    as_fillers: Annotated[
        bool, flags.option("The images are fillers, and need no subjects.", "--as-fillers")
    ] = False,
    **given: Any,
) -> None:
    """Embed images into a store. A rerun embeds only what is new."""
    with progress_bar() as progress:
        done = faceaudit.embed(
            manifest,
            system=system,
            output=output,
            as_fillers=as_fillers,
            **given,
            progress=progress,
        )
    say(f"{count(done.images, 'image')}: {done.new:,} new, {done.reused:,} already in the store.")
    if second := done.by_second_detector:
        say(f"The second detector found the face in {count(second, 'image')}.")
    if done.failures:
        reasons = listing(f"{number:,} {reason}" for reason, number in done.failures.items())
        say(f"Failures to acquire, which an audit will count: {reasons}.")
    say(f"Store: {output}", "bold")


def corpus(
    manifest: Annotated[Path, flags.shared(EquityOptions, "manifest")],
    output: Annotated[Path, _output("A new folder for the corpus.", "DIR")],
    subjects: Annotated[Path | None, flags.shared(SourceOptions, "subjects")] = None,
    key: Annotated[
        Path | None,
        flags.option("A new file for the old and new ids. [default: DIR.key.csv]", metavar="FILE"),
    ] = None,
    keep: Annotated[
        list[str] | None,
        flags.option("Keep a column that would be left out. Repeatable.", metavar="COLUMN"),
    ] = None,
    drop: Annotated[
        list[str] | None, flags.option("Leave a column out. Repeatable.", metavar="COLUMN")
    ] = None,
) -> None:
    """Export a study under fresh pseudonyms, with no metadata, ready to hand over."""
    with progress_bar() as progress:
        done = faceaudit.export_corpus(
            manifest,
            output,
            subjects=subjects,
            key=key,
            keep=keep or (),
            drop=drop or (),
            progress=progress,
        )
    _say_notes(done.notes)
    say(f"Corpus: {output}, {count(done.images, 'image')} of {count(done.subjects, 'subject')}.")
    say(f"Key, to be kept apart from it: {done.key}", "bold")


def overlap(
    people: Annotated[
        Path, flags.argument("The people to look for: ids, names or both.", "PEOPLE")
    ],
    training_list: Annotated[
        Path, flags.argument("Those whom the model was trained on.", "TRAINING_LIST")
    ],
    output: Annotated[Path, _output("The table to write.", "FILE.csv")],
    keep: Annotated[
        list[str] | None,
        flags.option("Columns of PEOPLE to carry over, such as gender,age.", metavar="COLUMNS"),
    ] = None,
    match: Annotated[
        str | None, flags.option("Match this way, whatever the ids suggest.", metavar="id|name")
    ] = None,
) -> None:
    """Say who is on a training list: yes, no or unsure, with the reason."""
    found = faceaudit.overlap(people, training_list, output=output, keep=keep or (), match=match)
    _say_notes(found.notes)
    say(found.how)
    answers = found.table["in_training"]
    counts = ", ".join(
        f"{(answers == answer).sum():,} {answer}" for answer in ("yes", "no", "unsure")
    )
    say(f"{count(len(answers), 'person', 'people')}: {counts}.")
    say(f"Table: {output}", "bold")


def dossier(
    results: Annotated[list[Path], flags.argument("Saved results, of any kinds.", "RESULT...")],
    output: Annotated[Path, _output("The folder for the document.", "DIR")],
    text: Annotated[
        Path | None, flags.option("The lab's own words, in Markdown.", metavar="FILE.md")
    ] = None,
    pdf: Annotated[bool, flags.option("Write a PDF too. Needs the extra 'pdf'.", "--pdf")] = False,
) -> None:
    """Make one document, to be signed once, from several results."""
    for file in faceaudit.dossier(*results, output=output, text=text, pdf=pdf):
        say(str(file), "bold")


def forget(
    subject: Annotated[str, flags.argument("The person's id, as in the manifest.", "SUBJECT")],
    folders: Annotated[
        list[Path], flags.argument("Stores, results, corpora, dossiers and checkpoints.", "DIR...")
    ],
    key: Annotated[
        list[Path] | None,
        flags.option(
            "A corpus's key: erase under their pseudonym too. Repeatable.", metavar="FILE"
        ),
    ] = None,
) -> None:
    """Erase one person from stores, results and corpora."""
    done = faceaudit.forget(subject, folders, key=key or (), log=say)
    say("Out of this command's reach:", "bold")
    for line in done.out_of_reach:
        say(f"- {line}")


def verify(
    folder: Annotated[Path, flags.argument("A result, a corpus or a dossier.", "DIR")],
    inputs: Annotated[
        list[Path] | None,
        flags.option(
            "Look for the inputs anywhere under this folder, and fail if one is missing. "
            "Repeatable.",
            metavar="DIR",
        ),
    ] = None,
) -> None:
    """Check a result's files, tables and inputs, or a corpus's files."""
    done = faceaudit.verify(folder, inputs=inputs or ())
    for check in done.checks:
        say(str(check), _CHECK_STYLES.get(check.state))
    say(done.summary, "bold")
    if not done.passed:
        raise typer.Exit(3)


@flags.hands_on((*_OF_A_MODEL, "allow_upload", "metric"), EquityOptions)
def systems(
    check: Annotated[
        str | None,
        flags.option(
            "Run the conformance suite on this system; exit 3 if it fails.", metavar="NAME"
        ),
    ] = None,
    photo: Annotated[
        list[Path] | None,
        flags.option("Check on this and other people's, not on drawn faces.", metavar="FILE"),
    ] = None,
    **given: Any,
) -> None:
    """List the systems that are ready, and what the others lack."""
    options = EquityOptions.gather(given)
    if check is None:
        if photo or any(value for name, value in given.items() if name != "models"):
            raise refuse("Only --models goes with the list.", "Add --check NAME to check a system.")
        _list_systems(options.models)
        return
    from faceaudit.systems.conformance import check_conformance

    checked = {name: getattr(options, name) for name in given}
    found = check_conformance(check, photo or (), **checked)
    for rule, fault in found.checks.items():
        say(f"FAIL  {rule}: {fault}" if fault else f"ok    {rule}", "red" if fault else None)
    if not found:
        raise typer.Exit(3)
    say(f"{check} conforms.", "green")


def _list_systems(models: Path | None) -> None:
    """Print each system and detector, with what it lacks. A shared fix is given only once."""
    from faceaudit.systems import installed_plugins
    from faceaudit.systems.conformance import what_detectors_lack, what_systems_lack
    from faceaudit.systems.weights import WHERE_TO_PUT

    explained: dict[Problem, str] = {}

    def show(name: str, problems: Problems) -> None:
        state, colour = ("not ready", "yellow") if problems else ("ready", "green")
        say(f"  {name:<11} {state}", colour)
        for problem in problems:
            say(f"    {problem.fault}")
            first = explained.setdefault(problem, name)
            say(f"      Fix: {problem.fix}" if first == name else f"      Fix: See {first}.")

    say("Systems (--system), each with its default detector", "bold")
    for name, problems in what_systems_lack(models).items():
        show(name, problems)
    for name in installed_plugins():
        say(f"  {name:<11} plug-in; to try it: faceaudit systems --check {name}")
    say("Detectors (--detector)", "bold")
    for name, problems in what_detectors_lack(models).items():
        show(name, problems)
    say(WHERE_TO_PUT)
    say("A service such as azure runs only with --allow-upload.")
    say("Your own: --system FILE.toml for an ONNX model, or --system module:object.")
