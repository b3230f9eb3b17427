"""What a lab needs to run a study on a black box: each gallery's list, and the searches.

In an open trial the lists bear the manifest's own ids. A blind trial is a folder to hand to the
vendor, and a key that stays behind. There everyone enrolled, subject or filler, is dealt into one
of two galleries, and every probe is searched in both. So no enrolled image is repeated, every probe
is repeated alike, and each gallery has the mates of about half its searches. Its random draws come
from the operating system, and from no seed.
"""

import os
import secrets
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import polars as pl

from faceaudit.compute import map_on_all_cores
from faceaudit.core.record import MAIN
from faceaudit.core.sources.galleries import FILLER, among, pooled
from faceaudit.core.sources.sessions import Round
from faceaudit.errors import refuse
from faceaudit.files import Commit, private_folder, sole_writer, write_private
from faceaudit.inputs.images import count_pixels
from faceaudit.inputs.manifest import COLUMNS, Manifest
from faceaudit.inputs.score_files import KEY_FILE
from faceaudit.inputs.tables import Table, to_csv
from faceaudit.studies.equity.blind import KEY
from faceaudit.studies.equity.design import SearchDesign, design_searches, read_listing
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.text import count
from faceaudit.tools.corpus.pictures import copy_pictures

TRUTH = "truth"

VENDOR = "vendor"
GALLERIES = ("gallery-a", "gallery-b")
FILE_TIME = 946_684_800
"""The start of 2000, since a ZIP file holds no time before 1980."""

_SAVE = Commit(".blinding", ".blinded", last=VENDOR)
_PER_TASK = 256
_README = b"""Enrol gallery-a.csv and gallery-b.csv as two separate galleries, each image under its
candidate id. Run each row of searches.csv in the gallery that it names, and in no other.
Treat each search alone: carry nothing over from one to another.

Return one table of probe, candidate and score, with each search's best 200 candidates (or the
number agreed) and no threshold. Give a search that returned nobody a row with no candidate.
Leave out a search that failed.
"""


def export_galleries(
    options: EquityOptions, folder: Path
) -> tuple[dict[str, pl.DataFrame], list[str]]:
    """Write the lists as ``folder/NAME.csv``; returns them by name, with notes."""
    cohort, fillers = _read_people(options, need_images=False)
    tables, notes = _open_lists(cohort, pooled(fillers), design_searches(cohort, fillers, options))
    files = {folder / f"{name}.csv": to_csv(table) for name, table in tables.items()}
    _check_unchanged(files)
    private_folder(folder)
    for path, content in files.items():
        write_private(path, content)
    return tables, notes


def export_blind(options: EquityOptions, folder: Path) -> tuple[dict[str, pl.DataFrame], list[str]]:
    """Write ``vendor/``, the key and the truth; returns the vendor's lists by name, with notes."""
    _check_unused(folder)
    cohort, fillers = _read_people(options, need_images=True)
    pool = pooled(fillers)
    if pool["_file"].has_nulls():
        fix = "Give --fillers a folder or a manifest of images."
        raise refuse("A blind trial needs the fillers' images.", fix, options.fillers)
    design = design_searches(cohort, fillers, options)
    tables, notes = _open_lists(cohort, pool, design)
    truth = {folder / f"{TRUTH}.csv": to_csv(tables[TRUTH])}
    _check_unchanged(truth)

    image = ("subject", "path", "_file", "_sha256")
    recipes = [pl.when(among(drawn)).then(pl.lit(name)) for name, drawn in design.drawn.items()]
    among_all = pl.concat_str(pl.lit(MAIN), *recipes, separator=" ", ignore_nulls=True)
    references = [
        cohort.frame.filter(turn.references).select(*image, candidate="subject", round=number)
        for number, turn in enumerate(design.rounds, 1)
    ]
    others = pool.select(*image, candidate="_candidate", recipes=among_all)
    enrolled = _dealt(pl.concat([*references, others], how="diagonal_relaxed"))
    searches = _searches(tables[TRUTH], cohort.frame, alone=pool.is_empty())
    key = pl.concat([enrolled, searches], how="diagonal_relaxed").sort("id")
    lists = {
        name: enrolled.filter(gallery=name).select(candidate="id", path="_copy")
        for name in GALLERIES
    }
    lists["searches"] = searches.select(probe="id", gallery="gallery", path="_copy")
    lists = {name: rows.unique().sort(rows.columns[0]) for name, rows in lists.items()}

    private_folder(folder)
    with sole_writer(folder):
        _check_unused(folder)
        with _SAVE.writing(folder) as draft:
            private_folder(vendor := draft / VENDOR)
            notes += _copy_images(key, vendor)
            for name, rows in lists.items():
                write_private(vendor / f"{name}.csv", to_csv(rows))
            write_private(vendor / "README.txt", _README)
            for path in (*sorted(vendor.rglob("*")), vendor):
                os.utime(path, (FILE_TIME, FILE_TIME))
            write_private(draft / KEY_FILE, to_csv(key.select(KEY)))
            write_private(draft / f"{TRUTH}.csv", *truth.values())
    notes += _note_on_sizes(enrolled)
    notes.append(f"Hand over {folder / VENDOR} alone. Keep {KEY_FILE} and {TRUTH}.csv together.")
    return {f"{VENDOR}/{name}": rows for name, rows in lists.items()}, notes


def _read_people(
    options: EquityOptions, *, need_images: bool
) -> tuple[Manifest, list[pl.DataFrame]]:
    cohort, fillers = read_listing(options, need_images=need_images)
    if cohort is None:
        raise refuse(
            "There is nobody to enrol.", "Give a MANIFEST, or a study file that names one."
        )
    return cohort, fillers


def _check_unchanged(files: dict[Path, bytes]) -> None:
    """Refuse to write over a list with a different one."""
    for path, content in files.items():
        if path.exists() and path.read_bytes() != content:
            raise refuse(
                "This file holds another list, which may be enrolled already.",
                "Name a new folder with -o.",
                path,
            )


def _open_lists(
    cohort: Manifest, pool: pl.DataFrame, design: SearchDesign
) -> tuple[dict[str, pl.DataFrame], list[str]]:
    """Each gallery and the truth, under the manifest's own ids, with notes."""
    listed = cohort.frame
    references = [
        listed.filter(turn.references).select(
            candidate="subject", path="path", role="role", round=number
        )
        for number, turn in enumerate(design.rounds, 1)
    ]
    tables = {}
    for name, drawn in {MAIN: pool[FILLER], **design.drawn}.items():
        chosen = pool.filter(among(drawn))
        entries = chosen.select(candidate="_candidate", path="path", role=pl.lit("filler"))
        tables[name] = pl.concat([*references, entries], how="diagonal")
    own = Table(cohort.path, cohort.frame.select(cohort.columns)).other_columns(
        (*COLUMNS, "probe", "mate", "round")
    )
    tables[TRUTH] = _truth(listed, design.rounds, own, non_mated=not pool.is_empty())

    notes = list(map(str, [*cohort.notes, *design.notes]))
    if not tables[TRUTH]["mate"].null_count():
        notes.append(
            "Every search is mated, so this trial cannot measure false matches. Add fillers, or "
            "probes of people who have no reference."
        )
    return tables, notes


def _truth(
    listed: pl.DataFrame, rounds: list[Round], attributes: list[str], *, non_mated: bool
) -> pl.DataFrame:
    """Each search to run. One with a ``round`` meets that round's references as well as fillers."""
    enrolled = pl.col("subject").is_in(listed.filter(role="reference")["subject"].implode())

    def searches(rows: pl.DataFrame, prefix: str, number: int | None) -> pl.DataFrame:
        return rows.select(
            pl.format(prefix + "{}", "_row").alias("probe"),
            "subject",
            pl.when(pl.lit(number is not None)).then("subject").alias("mate"),
            "path",
            pl.lit(number, pl.Int32).alias("round"),
            *attributes,
        )

    parts = [
        searches(listed.filter(turn.probes, enrolled), "M", at) for at, turn in enumerate(rounds, 1)
    ]
    # With no fillers, only someone who is not enrolled can make a non-mated search.
    strangers = listed.filter(pl.lit(non_mated) | ~enrolled, role="probe")
    return pl.concat([*parts, searches(strangers, "N", None)])


def _check_unused(folder: Path) -> None:
    """Refuse a folder that holds any part of an earlier blind trial."""
    _SAVE.recover(folder)
    for path in filter(os.path.lexists, (folder / KEY_FILE, folder / VENDOR)):
        raise refuse(
            "This is part of an earlier blind trial, which may have gone to the vendor. Their "
            "lists can be read only with its key.",
            "Name a new folder with -o.",
            path,
        )


def _random_ids(things: pl.Series) -> pl.Series:
    """A new id for each different thing. It starts with a letter, to stay text in a spreadsheet."""
    return things.replace_strict({thing: f"x{secrets.token_hex(10)}" for thing in things.unique()})


def _with_copy_names(rows: pl.DataFrame, owner: str) -> pl.DataFrame:
    """Each row with ``_copy``, its new file: one for each ``owner`` of each different image."""
    names = _random_ids(rows[owner] + rows["_sha256"])
    return rows.with_columns(_copy="images/" + names + ".png")


def _dealt(enrolled: pl.DataFrame) -> pl.DataFrame:
    """Half the subjects and half the fillers in each gallery.

    Each image has an id of its own, since several under one id would mark a subject.
    """
    people = enrolled.select("candidate", filler=pl.col("round").is_null()).unique("candidate")
    if people.height < len(GALLERIES):
        raise refuse("A blind trial needs at least two people to enrol.", "Add fillers.")
    order = people.with_columns(lot=_random_ids(people["candidate"])).sort("filler", "lot")[
        "candidate"
    ]
    first = secrets.randbelow(2)
    galleries = {person: GALLERIES[at % 2] for at, person in enumerate(order, first)}
    rows = _with_copy_names(enrolled, "candidate")
    return rows.with_columns(
        id=_random_ids(rows["_copy"]), gallery=pl.col("candidate").replace_strict(galleries)
    )


def _searches(truth: pl.DataFrame, listed: pl.DataFrame, *, alone: bool) -> pl.DataFrame:
    """Each search, once in each gallery. With no fillers (``alone``), strangers meet round 1."""
    files = listed.select("path", "_file", "_sha256").unique("path")
    rows = truth.select("probe", "subject", "path", "round").join(files, "path")
    rows = rows.with_columns(pl.col("round").fill_null(1)) if alone else rows
    rows = _with_copy_names(rows, "subject").join(pl.DataFrame({"gallery": GALLERIES}), how="cross")
    return rows.with_columns(id=_random_ids(rows["_copy"] + rows["gallery"]))


def _copy_images(key: pl.DataFrame, vendor: Path) -> list[str]:
    """Copy the images in the order of their new names, so that the disk's order tells nothing."""
    private_folder(vendor / "images")
    rows = key.unique("_copy").sort("_copy")
    pairs = [(Path(file), vendor / copy) for file, copy in rows["_file", "_copy"].iter_rows()]
    tasks = [pairs[at : at + _PER_TASK] for at in range(0, len(pairs), _PER_TASK)]
    with closing(map_on_all_cores(partial(copy_pictures, keep_jpeg=False), tasks)) as batches:
        copies = [copy for batch in batches for copy in batch]
    rows = rows.with_columns(pixels=pl.Series([copy.pixels for copy in copies], dtype=pl.String))
    same_picture = rows.drop_nulls("probe").join(rows.drop_nulls("candidate"), "pixels")
    for probe, other in same_picture.sort("path")["path", "path_right"].head(1).iter_rows():
        raise refuse(
            f"The probe {probe!r} is the same picture as the enrolled {other!r}, which would give "
            "its answer away.",
            "Take one of them out of the manifest.",
        )
    if not (broken := rows.filter(pl.col("pixels").is_null())["path"].sort()).is_empty():
        return [
            f"{count(len(broken), 'image')} could not be read, such as {broken[0]!r}. The vendor "
            "gets a file that fails likewise."
        ]
    return []


def _note_on_sizes(enrolled: pl.DataFrame) -> list[str]:
    """The pixels are left as they are, so their number may still tell a filler from a subject."""
    sample = enrolled.unique("id").sort("id").group_by(filler=pl.col("round").is_null()).head(200)
    kinds = [part["_file"] for part in sample.partition_by("filler")]
    sizes = [Counter(count_pixels(Path(file)).bit_length() for file in files) for files in kinds]
    shared = sum(min(one[size] / one.total() for one in sizes) for size in sizes[0])
    note = (
        "The fillers' pictures differ in size from the references, so the vendor could tell them "
        "apart. Crop and scale both alike, and make the trial again in a new folder."
    )
    return [note] if shared < 0.5 else []
