"""The commands that run no audit: they prepare data, look after what is saved, or list systems."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import typer

import faceaudit
from faceaudit.cli import flags
from faceaudit.cli.console import progress_bar, say
from faceaudit.core.option_groups import SourceOptions
from faceaudit.core.options import Flag
from faceaudit.errors import Problem, Problems, refuse
from faceaudit.notes import count, listing
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.studies.pairs.options import PairsOptions

_SOURCES = ("manifest", "subjects", "embeddings", "transactions", "scores", "format", "truth")
_OF_A_MODEL = ("models", "detector", "device")
_CHECK_STYLES = {"changed": "red", "missing": "red", "unchecked": "yellow", "note": "yellow"}


def _say_notes(notes: Iterable[object]) -> None:
    for note in notes:
        say(f"Note: {note}", "yellow")


def _output(help: str, metavar: str) -> Flag:
    return Flag(help, metavar, names=("-o", "--output"))


@flags.takes(
    **EquityOptions.flags(*_SOURCES),
    **PairsOptions.flags("genuine", "impostor", "lower_is_closer", "threshold", "study"),
)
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


@flags.takes(
    **EquityOptions.flags("no_day_swap", "manifest", "fillers", "subjects", "filler_attributes"),
    **EquityOptions.flags("seed", "encoding", "study"),
    output=_output("The folder for the lists.", "DIR"),
    blind=Flag("Write vendor/, which gives no answer away, and a key."),
)
def galleries(output: Path, blind: bool = False, **given: Any) -> None:
    """List what to enrol in a black box, and what to search for."""
    from faceaudit.studies.equity.black_box import export_blind, export_galleries

    export = export_blind if blind else export_galleries
    tables, notes = export(EquityOptions.gather(given), output)
    _say_notes(notes)
    for name, table in tables.items():
        held = count(table.height, "search", "searches")
        if "probe" not in table.columns:
            held = count(table["candidate"].n_unique(), "candidate")
        say(f"{output / name}.csv: {held}")


@flags.takes(
    **SourceOptions.flags("manifest", "system"),
    output=_output("The store to make or add to.", "STORE"),
    as_fillers=Flag("The images are fillers, and need no subjects."),
    **SourceOptions.flags(*_OF_A_MODEL, "batch_size", "workers", "scheduler"),
)
def embed(manifest: Path, system: str, output: Path, **given: Any) -> None:
    """Embed images into a store. A rerun embeds only what is new."""
    with progress_bar() as progress:
        done = faceaudit.embed(manifest, system=system, output=output, **given, progress=progress)
    say(f"{count(done.images, 'image')}: {done.new:,} new, {done.reused:,} already in the store.")
    if second := done.by_second_detector:
        say(f"The second detector found the face in {count(second, 'image')}.")
    if done.failures:
        reasons = listing(f"{number:,} {reason}" for reason, number in done.failures.items())
        say(f"Failures to acquire, which an audit will count: {reasons}.")
    say(f"Store: {output}", "bold")


@flags.takes(
    **SourceOptions.flags("manifest"),
    output=_output("A new folder for the corpus.", "DIR"),
    **SourceOptions.flags("subjects"),
    key=Flag("A new file for the old and new ids. [default: DIR.key.csv]", "FILE"),
    keep=Flag("Keep a column that would be left out. Repeatable.", "COLUMN", "many"),
    drop=Flag("Leave a column out. Repeatable.", "COLUMN", "many"),
)
def corpus(manifest: Path, output: Path, **given: Any) -> None:
    """Export a study under fresh pseudonyms, with no metadata, ready to hand over."""
    with progress_bar() as progress:
        done = faceaudit.export_corpus(manifest, output, **given, progress=progress)
    _say_notes(done.notes)
    say(f"Corpus: {output}, {count(done.images, 'image')} of {count(done.subjects, 'subject')}.")
    say(f"Key, to be kept apart from it: {done.key}", "bold")


@flags.takes(
    people=Flag("The people to look for: ids, names or both.", "PEOPLE", positional=True),
    training_list=Flag("Those whom the model was trained on.", "TRAINING_LIST", positional=True),
    output=_output("The table to write.", "FILE.csv"),
    keep=Flag("Columns of PEOPLE to carry over, such as gender,age.", "COLUMNS", "commas"),
    match=Flag("Match this way, whatever the ids suggest.", "id|name"),
)
def overlap(people: Path, training_list: Path, output: Path, **given: Any) -> None:
    """Say who is on a training list: yes, no or unsure, with the reason."""
    found = faceaudit.overlap(people, training_list, output=output, **given)
    _say_notes(found.notes)
    say(found.how)
    answers = found.table["in_training"]
    counts = ", ".join(
        f"{(answers == answer).sum():,} {answer}" for answer in ("yes", "no", "unsure")
    )
    say(f"{count(len(answers), 'person', 'people')}: {counts}.")
    say(f"Table: {output}", "bold")


@flags.takes(
    results=Flag("Saved results, of any kinds.", "RESULT...", positional=True),
    output=_output("The folder for the document.", "DIR"),
    text=Flag("The lab's own words, in Markdown.", "FILE.md"),
    pdf=Flag("Write a PDF too. Needs the extra 'pdf'."),
)
def dossier(results: list[Path], output: Path, **given: Any) -> None:
    """Make one document, to be signed once, from several results."""
    for file in faceaudit.dossier(*results, output=output, **given):
        say(str(file), "bold")


@flags.takes(
    subject=Flag("The person's id, as in the manifest.", "SUBJECT", positional=True),
    folders=Flag("Stores, results, corpora, dossiers and checkpoints.", "DIR...", positional=True),
    key=Flag("A corpus's key: erase under their pseudonym too. Repeatable.", "FILE", "many"),
)
def forget(subject: str, folders: list[Path], **given: Any) -> None:
    """Erase one person from stores, results and corpora."""
    done = faceaudit.forget(subject, folders, **given, log=say)
    say("Out of this command's reach:", "bold")
    for line in done.out_of_reach:
        say(f"- {line}")


@flags.takes(
    folder=Flag("A result, a corpus or a dossier.", "DIR", positional=True),
    inputs=Flag(
        "Look for the inputs anywhere under this folder, and fail if one is missing. Repeatable.",
        "DIR",
        "many",
    ),
)
def verify(folder: Path, **given: Any) -> None:
    """Check a result's files, tables and inputs, or a corpus's files."""
    done = faceaudit.verify(folder, **given)
    for check in done.checks:
        say(str(check), _CHECK_STYLES.get(check.state))
    say(done.summary, "bold")
    if not done.passed:
        raise typer.Exit(3)


@flags.takes(
    check=Flag("Run the conformance suite on this system; exit 3 if it fails.", "NAME"),
    photo=Flag("Check on this and other people's, not on drawn faces.", "FILE"),
    **EquityOptions.flags(*_OF_A_MODEL, "allow_upload", "metric"),
)
def systems(check: str | None = None, photo: list[Path] | None = None, **given: Any) -> None:
    """List the systems that are ready, and what the others lack."""
    options = EquityOptions.gather(given)
    if check is None:
        if photo or given.keys() - {"models"}:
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
