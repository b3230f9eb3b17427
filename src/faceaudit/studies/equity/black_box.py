"""A study on a black box: the lists that a lab sends out, and those of a blind trial read back.

In an open trial the lists bear the manifest's own ids. A blind trial is a folder to hand to the
vendor, and a key that stays behind. There everyone enrolled, subject or filler, is dealt into one
of two galleries, and every probe is searched in both. So no enrolled image is repeated, every probe
is repeated alike, and each gallery has the mates of about half its searches. Its random draws come
from the operating system, and from no seed.

A probe's two lists together hold its best candidates in any part of the whole: the fillers alone, a
recipe's fillers, or either with one round's references. So through the key, the vendor's lists are
read as those of an open trial.
"""

import os
import secrets
from collections import Counter
from dataclasses import replace
from pathlib import Path

import polars as pl

from faceaudit.core.record import MAIN
from faceaudit.core.sources.fillers import FILLER, among, pooled
from faceaudit.core.sources.sessions import Round
from faceaudit.errors import refuse
from faceaudit.files import Commit, private_folder, sole_writer, write_private
from faceaudit.inputs.images import count_pixels
from faceaudit.inputs.manifest import COLUMNS, Manifest
from faceaudit.inputs.score_files import FAILED, KEY_FILE, POSITION
from faceaudit.inputs.tables import ROW, Table, read_table, to_csv
from faceaudit.memory import Input
from faceaudit.notes import Note, count, for_board, if_any
from faceaudit.studies.equity.candidate_lists import CANDIDATE, FILE, SCORE, CandidateLists
from faceaudit.studies.equity.design import SearchDesign, read_listing
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.tools.pictures import copy_pictures

TRUTH = "truth"
KEY = ("id", "gallery", "probe", "candidate", "round", "recipes", "subject", "path")
"""The vendor's ``id`` and ``gallery``, and the open trial's ``probe`` or ``candidate``. A search
meets the references of its ``round``, and a filler counts in each of its ``recipes``."""

FEW_UNKNOWN = 0.01
"""In so large a share of searches, the lists may end before the best candidate is known."""

VENDOR = "vendor"
GALLERIES = ("gallery-a", "gallery-b")
FILE_TIME = 946_684_800
"""The start of 2000, since a ZIP file holds no time before 1980."""

_SAVE = Commit(".blinding", ".blinded", last=VENDOR)
_PER_TASK = 256
_END = pl.col("end")
"""The score below which a probe's two lists may have left candidates out. Null if neither did."""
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
    cohort, pool, design = _arranged(options, need_images=False)
    tables, notes = _open_lists(cohort, pool, design)
    files = {folder / f"{name}.csv": to_csv(table) for name, table in tables.items()}
    _check_unchanged(files)
    private_folder(folder)
    for path, content in files.items():
        write_private(path, content)
    return tables, notes


def export_blind(options: EquityOptions, folder: Path) -> tuple[dict[str, pl.DataFrame], list[str]]:
    """Write ``vendor/``, the key and the truth; returns the vendor's lists by name, with notes."""
    _check_unused(folder)
    cohort, pool, design = _arranged(options, need_images=True)
    if pool["_file"].has_nulls():
        fix = "Give --fillers a folder or a manifest of images."
        raise refuse("A blind trial needs the fillers' images.", fix, options.fillers)
    tables, notes = _open_lists(cohort, pool, design)
    truth = {folder / f"{TRUTH}.csv": to_csv(tables[TRUTH])}
    _check_unchanged(truth)

    image = ("subject", "path", "_file", "_sha256")
    recipes = [pl.when(among(drawn)).then(pl.lit(name)) for name, drawn in design.drawn.items()]
    among_all = pl.concat_str(pl.lit(MAIN), *recipes, separator=" ", ignore_nulls=True)
    references = _references(cohort, design).select(*image, "candidate", "round")
    others = pool.select(*image, candidate="_candidate", recipes=among_all)
    enrolled = _dealt(pl.concat([references, others], how="diagonal_relaxed"))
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


def _arranged(
    options: EquityOptions, *, need_images: bool
) -> tuple[Manifest, pl.DataFrame, SearchDesign]:
    """The cohort, all the fillers, and how their searches are arranged."""
    cohort, fillers = read_listing(options, need_images=need_images)
    if cohort is None:
        fix = "Give a MANIFEST, or a study file that names one."
        raise refuse("There is nobody to enrol.", fix)
    return cohort, pooled(fillers), SearchDesign(cohort, fillers, options, nested=False)


def _check_unchanged(files: dict[Path, bytes]) -> None:
    """Refuse to write over a list with a different one."""
    for path, content in files.items():
        if path.exists() and path.read_bytes() != content:
            what = "This file holds another list, which may be enrolled already."
            raise refuse(what, "Name a new folder with -o.", path)


def _open_lists(
    cohort: Manifest, pool: pl.DataFrame, design: SearchDesign
) -> tuple[dict[str, pl.DataFrame], list[str]]:
    """Each gallery and the truth, under the manifest's own ids, with notes."""
    references = _references(cohort, design).select("candidate", "path", "role", "round")
    tables = {}
    for name, drawn in {MAIN: pool[FILLER], **design.drawn}.items():
        chosen = pool.filter(among(drawn))
        entries = chosen.select(candidate="_candidate", path="path", role=pl.lit("filler"))
        tables[name] = pl.concat([references, entries], how="diagonal")
    typed = Table(cohort.path, cohort.frame.select(cohort.columns))
    own = typed.other_columns((*COLUMNS, "probe", "mate", "round"))
    tables[TRUTH] = _truth(cohort.frame, design.rounds, own, non_mated=not pool.is_empty())

    notes = list(map(str, [*cohort.notes, *design.notes]))
    if not tables[TRUTH]["mate"].null_count():
        notes.append(
            "Every search is mated, so this trial cannot measure false matches. Add fillers, or "
            "probes of people who have no reference."
        )
    return tables, notes


def _references(cohort: Manifest, design: SearchDesign) -> pl.DataFrame:
    """The rows that are enrolled in each ``round``, with their id as a ``candidate``."""
    return pl.concat(
        cohort.frame.filter(turn.references).with_columns(candidate="subject", round=number)
        for number, turn in enumerate(design.rounds, 1)
    )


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
    order = people.with_columns(lot=_random_ids(people["candidate"])).sort("filler", "lot")
    first = secrets.randbelow(2)
    galleries = {person: GALLERIES[at % 2] for at, person in enumerate(order["candidate"], first)}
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
    copies = copy_pictures(pairs, keep_jpeg=False, per_task=_PER_TASK)
    rows = rows.with_columns(pixels=pl.Series([copy.pixels for copy in copies], dtype=pl.String))
    same_picture = rows.drop_nulls("probe").join(rows.drop_nulls("candidate"), "pixels")
    for probe, other in same_picture.sort("path")["path", "path_right"].head(1).iter_rows():
        raise refuse(
            f"The probe {probe!r} is the same picture as the enrolled {other!r}, which would give "
            "its answer away.",
            "Take one of them out of the manifest.",
        )
    broken = rows.filter(pl.col("pixels").is_null())["path"]
    note = (
        f"{count(len(broken), 'image')} could not be read, such as {broken.min()!r}. The vendor "
        "gets a file that fails likewise."
    )
    return [note] if len(broken) else []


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


def unblinded(lists: CandidateLists, key: Path, recipe: str | None) -> CandidateLists:
    """A blind trial's lists as the open trial's, in the main gallery or in that of a ``recipe``."""
    entries, file = read_table(key, KEY).frame, lists.files[0]
    searches = entries.drop_nulls("probe").select("id", "gallery", "probe", "round", "subject")
    enrolled = entries.drop_nulls("candidate").select(pl.col(KEY).name.prefix("its_"))
    rows = pl.concat(lists.parts).select(
        SCORE,
        FAILED if FAILED in lists.parts[0].columns else pl.lit(False).alias(FAILED),
        id=pl.col("probe").cast(pl.String),
        its_id=CANDIDATE.cast(pl.String),
    )
    _check_returned(lists, rows, searches, enrolled)
    wanted = pl.col("its_recipes").str.split(" ").list.contains(recipe or MAIN)
    if recipe and enrolled.filter(wanted).is_empty():
        fix = "Name the recipes as they were when the trial was made."
        raise refuse(f"This trial has no gallery {recipe!r}.", fix, key)

    each = rows.group_by("id").agg(pl.col(FAILED).any(), n=pl.count("its_id"), end=SCORE.min())
    longest = lists.length or max(each["n"].to_list())
    sizes = enrolled.group_by(gallery="its_gallery").agg(size=pl.col("its_id").n_unique())
    # Past the end of a list that was cut, candidates of its gallery may be missing.
    cut = (pl.col("n") >= longest) & (pl.col("n") < pl.col("size"))
    ran = (
        searches.join(each, "id")
        .join(sizes, "gallery")
        .group_by("probe")
        .agg(pl.col(FAILED).any(), end=_END.filter(cut).max(), lists=pl.len())
        .filter(lists=2)
    )
    if ran.is_empty():
        fix = "Give the lists of all the searches in searches.csv, with a --scores for each file."
        raise refuse("No probe has a list from both galleries.", fix, file)
    merged = (
        rows.join(searches, "id")
        .join(enrolled, "its_id")
        .filter(wanted | (pl.col("its_round") == pl.col("round")))
        .group_by("probe", candidate="its_candidate")
        .agg(SCORE.max())
    )
    is_best = SCORE.rank("min", descending=True).over("probe") == 1
    merged = (
        ran.join(merged, "probe", "left")
        .filter((_END <= SCORE).fill_null(True) | is_best)
        .sort("probe", SCORE, "candidate", descending=True, nulls_last=True)
        .with_columns(pl.int_range(pl.len()).over("probe").alias(POSITION))
    )
    wording = (
        "The trial was blind: each probe was searched in both halves of the gallery, and its two "
        "lists were merged. That assumes that a score does not depend on who else is enrolled."
    )
    notes = [*_check_depth(merged, recipe, file), for_board("blind_trial", wording)]
    if lists.length or ran["end"].count():
        merged = merged.filter(pl.col(POSITION) < longest)
    # A merged list that is short only because the rest is unknown does not have room to spare.
    short = merged.filter(_END.is_not_null(), pl.len().over("probe") < longest)
    ids = {name: lists.parts[0].schema[name] for name in ("probe", "candidate")}
    return replace(
        lists,
        parts=[merged.select(*ids, SCORE, FAILED, POSITION).cast(pl.Schema(ids))],
        probes=ran.select("probe", pl.lit(None, pl.UInt32).alias(ROW), pl.lit(0).alias(FILE)),
        notes=[*lists.notes, *notes, *_note_on_dependence(rows, searches, enrolled)],
        format="candidates",
        length=None if short.height else lists.length,
    )


def _check_returned(
    lists: CandidateLists, rows: pl.DataFrame, searches: pl.DataFrame, enrolled: pl.DataFrame
) -> None:
    """Refuse unknown searches, candidates from outside their gallery, and reversed scores."""
    fix = "Give the vendor's ids unchanged, and the truth of the trial that they were sent."
    unknown = lists.probes.join(searches, left_on="probe", right_on="id", how="anti")
    lists.check(unknown, lambda row: f"The search {row['probe']!r} is not in {KEY_FILE}.", fix)
    own = searches.select("id", its_gallery="gallery", its_subject="subject").unique()
    rows = rows.with_columns(best=SCORE.max().over("id"), worst=SCORE.min().over("id"))
    rows = rows.drop_nulls("its_id").join(own, "id")
    strays = rows.join(enrolled, ["its_id", "its_gallery"], "anti").sort("id", "its_id")
    for search, stray, gallery in strays["id", "its_id", "its_gallery"].iter_rows():
        what = f"The search {search!r} returned {stray!r}, which is not in its gallery, {gallery}."
        fix = f"Each search is to be run in its own gallery alone. {fix}"
        raise refuse(what, fix, lists.files[0])
    # Merging from the wrong end would drop the mates, and so hide the slip from later checks.
    mates = rows.join(enrolled, ["its_id", "its_subject"], "semi")
    first, last = (mates.filter(pl.col(end) == SCORE).height for end in ("best", "worst"))
    if last > 4 * first + 5:
        raise refuse(
            f"The mate has the worst score of its list {count(last, 'time')}, and the best "
            f"{count(first, 'time')}, so the scores run the other way.",
            "Add --lower-is-closer for distances, or drop it for similarities.",
            lists.files[0],
        )


def _check_depth(merged: pl.DataFrame, recipe: str | None, file: Input) -> list[Note]:
    """Refuse lists that often end before the best candidate is known, and note it if seldom."""
    unsure = _END.is_not_null() & ~pl.col(FAILED) & (_END > SCORE).fill_null(CANDIDATE.is_null())
    unknown = merged.filter(unsure)["probe"].n_unique()
    what = (
        "In {n:search/searches}, a list ended before the best candidate of the {gallery} was known"
    )
    note = for_board(
        "best_candidate_unknown",
        what + ", so an error may have gone unseen.",
        n=unknown,
        gallery=f"gallery {recipe}" if recipe else "gallery",
    )
    if unknown > FEW_UNKNOWN * merged["probe"].n_unique():
        drop = " Or take this recipe's scores out of the study." if recipe else ""
        raise refuse(f"{note.worded(what)}.", f"Ask the vendor for longer lists.{drop}", file)
    return if_any(note)


def _note_on_dependence(
    rows: pl.DataFrame, searches: pl.DataFrame, enrolled: pl.DataFrame
) -> list[Note]:
    """A sign test over people, at 0.1%: the best filler is as likely to be in either half."""
    fillers = rows.join(enrolled.drop_nulls("its_recipes"), "its_id", "semi")
    homes = enrolled.drop_nulls("its_round").select(subject="its_subject", home="its_gallery")
    home, away, best = pl.col("home"), pl.col("away"), SCORE.fill_null(float("-inf"))
    at_home = pl.col("gallery") == home
    lead = (
        searches.join(homes.unique(), "subject")
        .join(fillers.group_by("id").agg(SCORE.max()), "id", "left")
        .group_by("subject", "probe")
        .agg(home=best.filter(at_home).max(), away=best.filter(~at_home).max())
        .group_by("subject")
        .agg(lead=(home > away).mean() - (home < away).mean())
    )["lead"].sign()
    note = for_board(
        "scores_depend_on_gallery",
        "Fillers matched {how} in the gallery that held the probe's mate. So this system's scores "
        "do depend on who is enrolled, and its false match rates here may be wrong.",
        "Run an open trial.",
        how="better" if lead.sum() > 0 else "worse",
    )
    return [note] if abs(lead.sum()) > 3.3 * float(lead.abs().sum()) ** 0.5 else []
