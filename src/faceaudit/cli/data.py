"""The commands that prepare data for an audit."""

from pathlib import Path
from typing import Annotated

import faceaudit
from faceaudit.cli import flags
from faceaudit.cli.console import progress_bar, say
from faceaudit.core.option_groups import SourceOptions, SystemOptions, reading
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.studies.pairs.options import PairsOptions
from faceaudit.text import count, listing


def check(
    manifest: Annotated[Path | None, flags.shared(EquityOptions, "manifest")] = None,
    subjects: Annotated[Path | None, flags.shared(SourceOptions, "subjects")] = None,
    embeddings: Annotated[Path | None, flags.shared(SourceOptions, "embeddings")] = None,
    transactions: Annotated[Path | None, flags.shared(EquityOptions, "transactions")] = None,
    scores: Annotated[list[Path] | None, flags.shared(EquityOptions, "scores")] = None,
    format: Annotated[str | None, flags.shared(EquityOptions, "format")] = None,
    truth: Annotated[Path | None, flags.shared(EquityOptions, "truth")] = None,
    genuine: Annotated[Path | None, flags.shared(PairsOptions, "genuine")] = None,
    impostor: Annotated[Path | None, flags.shared(PairsOptions, "impostor")] = None,
    lower_is_closer: Annotated[bool | None, flags.shared(EquityOptions, "lower_is_closer")] = None,
    threshold: Annotated[list[float] | None, flags.shared(EquityOptions, "threshold")] = None,
    study: Annotated[Path | None, flags.shared(EquityOptions, "study")] = None,
) -> None:
    """List every problem in the inputs, each with its fix. Runs nothing."""
    given = dict(locals())
    with progress_bar() as progress:
        done = faceaudit.check_inputs(**given, progress=progress)
    for warning in done.warnings:
        say(f"Warning: {warning}", "bold red")
    for note in done.notes:
        say(f"Note: {note}", "yellow")
    if done.warnings:
        say(f"{count(len(done.warnings), 'warning')}. {done.summary}", "yellow")
    else:
        say(f"No problems found. {done.summary}", "green")


@flags.takes(
    EquityOptions,
    only=(
        "manifest",
        "subjects",
        "fillers",
        "filler_attributes",
        "no_day_swap",
        "seed",
        "encoding",
        "study",
    ),
)
def galleries(
    options: EquityOptions,
    output: Annotated[
        Path, flags.option("The folder for the lists.", "-o", "--output", metavar="DIR")
    ],
    blind: Annotated[
        bool, flags.option("Write vendor/, which gives no answer away, and a key.", "--blind")
    ] = False,
) -> None:
    """List what to enrol in a black box, and what to search for."""
    from faceaudit.studies.equity.black_box import export_blind, export_galleries

    with reading(options):
        tables, notes = (export_blind if blind else export_galleries)(options, output)
    for note in notes:
        say(f"Note: {note}", "yellow")
    for name, table in tables.items():
        held = count(table.height, "search", "searches")
        if "probe" not in table.columns:
            held = count(table["candidate"].n_unique(), "candidate")
        say(f"{output / name}.csv: {held}")


def embed(
    manifest: Annotated[Path, flags.shared(EquityOptions, "manifest")],
    system: Annotated[str, flags.shared(SystemOptions, "system")],
    output: Annotated[
        Path, flags.option("The store to make or add to.", "-o", "--output", metavar="STORE")
    ],
    models: Annotated[Path | None, flags.shared(SystemOptions, "models")] = None,
    detector: Annotated[str | None, flags.shared(SystemOptions, "detector")] = None,
    device: Annotated[str | None, flags.shared(SystemOptions, "device")] = None,
    workers: Annotated[int | None, flags.shared(SystemOptions, "workers")] = None,
    scheduler: Annotated[str | None, flags.shared(SystemOptions, "scheduler")] = None,
    as_fillers: Annotated[
        bool, flags.option("The images are fillers, and need no subjects.", "--as-fillers")
    ] = False,
) -> None:
    """Embed images into a store. A rerun embeds only what is new."""
    with progress_bar() as progress:
        done = faceaudit.embed(
            manifest,
            system=system,
            output=output,
            models=models,
            detector=detector,
            device=device,
            workers=workers,
            scheduler=scheduler,
            as_fillers=as_fillers,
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
    output: Annotated[
        Path, flags.option("A new folder for the corpus.", "-o", "--output", metavar="DIR")
    ],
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
    for note in done.notes:
        say(f"Note: {note}", "yellow")
    say(f"Corpus: {output}, {count(done.images, 'image')} of {count(done.subjects, 'subject')}.")
    say(f"Key, to be kept apart from it: {done.key}", "bold")
