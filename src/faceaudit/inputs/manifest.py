"""The manifest: which image shows which subject, and in what role.

It is a table, a folder with one subfolder for each subject, or one of MegaFace's lists:
``{"path": [...], "id": [...]}``. The last two are first made into a table.
"""

import codecs
import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import TypeGuard

import polars as pl
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from faceaudit.errors import InputError, Problem, Problems, refuse
from faceaudit.files import first_bytes, reading, sha256_of, walk
from faceaudit.inputs.grid import TRIMMED, check_size
from faceaudit.inputs.images import IMAGE_SUFFIXES, UnreadableImage, read_image
from faceaudit.inputs.subjects import id_notes, join_attributes, read_subjects, subject_ids
from faceaudit.inputs.tables import A_TABLE, ROW, Row, Table, about, read_table, row_problems
from faceaudit.inputs.values import natural
from faceaudit.memory import InMemory, Input, is_folder
from faceaudit.notes import Note, for_board, for_referee, if_any

ROLES = ("reference", "probe", "filler")
COLUMNS = ("subject", "role", "path")
IS_FILLER = pl.col("role").eq_missing("filler")
NO_CONTENT = hashlib.sha256().hexdigest()
FILES_PER_TASK = 64

# In the part of a path below the subject's folder: ref.jpg, Reference 2.png, refs/a.jpg.
NAMED_REFERENCE = r"(?i)/ref(erence)?s?(\P{L}|$)"
ROLE_FOLDER = r"(?i)^(reference|probe|filler)s?$"

LAYOUT = 'Write it in UTF-8 as {"path": ["a/1.jpg", ...], "id": ["a", ...]}; "id" may be left out.'
FOLDER_NAME = r"([^/\\]*[^/\\.][^/\\]*)[/\\]+[^/\\]+$"


@dataclass(frozen=True)
class Manifest:
    """One row of ``frame`` per image, in file order.

    Its columns are ``subject``, ``role``, ``path`` (as typed), ``_file`` and ``_sha256`` (the
    image's absolute path and content hash; null where images are not needed), ``_row``, and the
    user's others. ``sha256`` is of the table, or of a folder's listing and contents.

    ``columns`` are the user's own. ``read_cohort`` joins on the subjects table's, and names every
    column to group by in ``attributes``. ``notes`` are fit for a report: they hold no id or path.
    """

    path: Input
    frame: pl.DataFrame
    notes: list[Note]
    sha256: str
    columns: list[str]
    attributes: list[str] = field(default_factory=list)


def read_manifest(path: Input, *, need_images: bool, need_roles: bool) -> Manifest:
    """Read a manifest table, a MegaFace list, or a folder with one subfolder per subject."""
    problems = Problems()
    manifest = problems.attempt(lambda: check_manifest(path, need_images, need_roles, problems))
    problems.raise_any()
    assert manifest is not None
    return manifest


def check_manifest(
    path: Input | Table, need_images: bool, need_roles: bool, problems: Problems
) -> Manifest:
    """Read as much of a manifest as can be read, adding its faults to ``problems``."""
    if isinstance(path, Table):
        return _build(path, need_images, problems)
    required = ["subject", "path"] if need_images else ["subject"]
    table = _listing(path, required, (*COLUMNS, "session", "image_type"), problems)
    if is_folder(path):
        _check_subfolders(table, problems)
        return _build(with_roles(table) if need_roles else table, need_images, problems)
    if "subject" not in table.frame.columns and is_list(path):
        wording = "{table} has no ids; each image's folder names its subject."
        frame = table.frame.with_columns(subject=pl.col("path").str.extract(FOLDER_NAME))
        table = Table(path, frame, [for_referee("folders_as_subjects", wording, table=A_TABLE)])
    _check_cells(table, need_roles, problems)
    if need_roles and "role" not in table.frame.columns:
        table = _first_as_reference(table, problems)
    return _build(table, need_images, problems)


def read_filler_images(path: Input) -> Manifest:
    """Read a manifest or a folder whose images are all fillers, with or without subjects."""
    problems = Problems()
    table = _listing(path, ["path"], COLUMNS, problems)
    recast = table.frame.filter(table.text("role").str.to_lowercase() != "filler").height
    wording = "{table} has {n:row/rows} of another role, used as fillers all the same."
    note = for_referee("used_as_fillers", wording, table=A_TABLE, n=recast)
    fillers = table.with_columns(role=pl.lit("filler")).noted(note)
    manifest = _build(fillers, True, problems, name="The list of fillers")
    problems.raise_any()
    return manifest


def read_cohort(
    given: Input | Table, subjects: Input | None, *, need_images: bool, need_roles: bool
) -> Manifest:
    """A manifest with its subjects' attributes joined on. Raises the problems of both at once."""
    problems = Problems()
    images = problems.attempt(lambda: check_manifest(given, need_images, need_roles, problems))
    people = read_subjects(subjects, problems)
    if images is None:
        raise InputError(*problems)
    manifest, roles = images.path, images.frame["role"]
    if need_roles and roles.count() and "probe" not in roles:
        fix = "Give a subject a second image, with the role probe if the manifest has roles."
        problems.append(Problem("There is no probe to search with.", fix, manifest))
    joined = join_attributes(Table(manifest, images.frame), people, COLUMNS, problems, ~IS_FILLER)

    notes = [*images.notes, *joined.notes, *_design_notes(manifest, joined.frame, need_roles)]
    if people is not None:
        unseen = people.frame.join(joined.frame, on="subject", how="anti")["subject"].n_unique()
        wording = "The subjects table has {n:subject/subjects} with no image."
        notes += if_any(for_board("subjects_without_images", wording, n=unseen))
    return replace(images, frame=joined.frame, attributes=joined.attributes, notes=notes)


def _design_notes(manifest: Input, frame: pl.DataFrame, need_roles: bool) -> list[Note]:
    """What in the choice of images bears on how the rates should be read."""
    frame = frame.with_columns(_image=_image_keys(frame, manifest.parent))
    repeats = frame.drop_nulls("_image").filter(
        ~pl.struct("subject", "role", "_image").is_first_distinct()
    )
    notes = [
        for_board(
            "repeated_images",
            "The manifest has {n:row/rows} repeating an image; a repeat is no new evidence, and "
            "can flatter the system.",
            n=repeats.height,
        )
    ]
    if need_roles:
        probes, references = (frame.filter(role=role) for role in ("probe", "reference"))

        def sharing(*columns: str) -> int:
            return probes.join(references, on=["subject", *columns], how="semi").height

        notes += [
            for_board(
                "no_reference",
                "The manifest has {n:probe/probes} whose subject has no reference; such a probe is "
                "only searched as non-mated.",
                n=probes.height - sharing(),
            ),
            for_board(
                "probe_is_reference",
                "The manifest has {n:probe/probes} with the same image as the subject's reference, "
                "which flatters the system.",
                n=sharing("_image"),
            ),
        ]
    return if_any(*notes)


def _listing(
    path: Input, required: Sequence[str], optional: Sequence[str], problems: Problems
) -> Table:
    """The images of a folder or a list, or of a table that has the ``required`` columns."""
    if is_folder(path):
        return _list_folder(path)
    if is_list(path):
        return read_list(path)
    return read_table(path, required, optional, problems=problems)


def _list_folder(folder: Path) -> Table:
    """The images below a folder in natural order: ``subject`` (null if loose) and ``path``."""
    files = sorted(walk(folder), key=lambda parts: [_natural_order(Path(part)) for part in parts])
    images = [parts for parts in files if Path(parts[-1]).suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        fix = f"Name a folder with files that end in {', '.join(sorted(IMAGE_SUFFIXES))}."
        raise refuse("This folder holds no images.", fix, folder)
    subjects = [parts[0].strip() if len(parts) > 1 else None for parts in images]
    frame = _numbered(subject=subjects, path=["/".join(parts) for parts in images])
    wording = "{table} has {n:file/files} left out for not being named as an image."
    note = for_board("not_images", wording, table=A_TABLE, n=len(files) - len(images))
    return Table(folder, frame, if_any(note))


def _natural_order(entry: Path) -> tuple[list[str], str]:
    """Sorts 2.jpg before 10.jpg, and a.jpg before "a (2).jpg", on every system alike."""
    stem = entry.stem if entry.suffix.lower() in IMAGE_SUFFIXES else entry.name
    return natural(stem)[0], entry.name


def _numbered(**columns: Sequence[str | None]) -> pl.DataFrame:
    """Columns of text, with their entries counted as rows from 1."""
    frame = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    return frame.with_columns(pl.int_range(1, pl.len() + 1).alias(ROW))


class _List(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    path: list[str] = Field(fail_fast=True)
    id: list[str | None] | None = Field(None, fail_fast=True)


def is_list(path: Input) -> TypeGuard[Path]:
    """Whether a file is a MegaFace list. The devkit's have endings such as ``.json_1000000_1``."""
    if isinstance(path, InMemory) or not (start := first_bytes(path, 1024)):
        return False
    opening = b"".join(start.removeprefix(codecs.BOM_UTF8).split())
    return opening.startswith(b'{"') or path.suffix.lower() == ".json"


def read_list(path: Path) -> Table:
    """A MegaFace list's ``path`` and, if it has ids, ``subject``."""
    try:
        with reading(path):
            check_size(path, size=path.stat().st_size)
            listed = _List.model_validate_json(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = [f"entry {at + 1}" if isinstance(at, int) else f'"{at}"' for at in first["loc"]]
        fault = ", ".join([*where, first["msg"]])
        raise refuse(f"This is not a MegaFace list ({fault}).", LAYOUT, path) from error
    paths, ids = listed.path, listed.id or []
    check_size(path, rows=len(paths))
    if not paths:
        raise refuse("This list is empty.", LAYOUT, path)
    if ids and len(ids) != len(paths):
        what = f'"path" has {len(paths):,} entries and "id" has {len(ids):,}.'
        raise refuse(what, "Give one id for each path.", path)
    frame = _numbered(path=paths, subject=ids) if any(ids) else _numbered(path=paths)
    table = Table(path, frame.with_columns(TRIMMED))
    table.check(pl.col("path").is_null(), "This path is empty.", "Fill it in.")
    return table


def list_paths(path: Path) -> list[str]:
    """The image paths of a list, in order."""
    return read_list(path).frame["path"].to_list()


def _check_subfolders(listing: Table, problems: Problems) -> None:
    """Add a problem wherever the subfolders are not one per subject."""
    problems += listing.problems(
        pl.col("subject").is_null(),
        lambda row: f"The image {row['path']!r} is in no subject's folder.",
        "Move it into a subfolder named for its subject. A folder of fillers needs none: give it "
        "as --fillers, or to embed with --as-fillers.",
    )
    problems += listing.problems(
        pl.col("subject").str.contains(ROLE_FOLDER) & pl.col("subject").is_first_distinct(),
        lambda row: f"The subfolder {row['subject']!r} is named for a role, not for a subject.",
        "Give each subject a subfolder, or list the images in a manifest.",
    )


def _check_cells(table: Table, need_roles: bool, problems: Problems) -> None:
    """Add a problem for each unknown or missing role, and for each missing subject."""
    role = table.one_of("role", ROLES, problems)
    if need_roles:
        problems += table.empty("role", fix=f"Use one of: {', '.join(ROLES)}.")
    if "subject" in table.frame.columns:
        problems += table.problems(
            pl.col("subject").is_null() & role.ne_missing("filler"),
            "This row has no subject.",
            "Fill it in; only a filler may have none.",
        )


def with_roles(listing: Table) -> Table:
    """An image is a reference if it is named as one; failing any, a subject's first image is."""
    named = pl.col("path").str.contains(NAMED_REFERENCE)
    by_default = ~named.any().over("subject") & pl.col("subject").is_first_distinct()
    role = pl.when(named | by_default).then(pl.lit("reference")).otherwise(pl.lit("probe"))
    defaults = listing.frame.select(by_default.sum()).item()
    note = for_board(
        "first_as_reference",
        "{table} has {n:subject/subjects} with no image named as a reference; the first image by "
        "name is the reference and the rest are probes.",
        table=A_TABLE,
        n=defaults,
    )
    return listing.with_columns(role=role).noted(note)


def _first_as_reference(table: Table, problems: Problems) -> Table:
    """The roles of a table that has none. A column of roles under another name is refused."""
    for name in table.other_columns(COLUMNS):
        cells = table.frame[name].drop_nulls().str.to_lowercase()
        if len(cells) and cells.is_in(ROLES).all():
            what = f"There is no column 'role', and {name!r} seems to hold the roles."
            problems.append(Problem(what, f"Rename {name!r} to 'role'.", table.path))
    first = subject_ids(table).is_first_distinct()
    role = pl.when(first).then(pl.lit("reference")).otherwise(pl.lit("probe"))
    note = for_board(
        "no_roles",
        "{table} has no roles, so each subject's first image is the reference and the rest are "
        "probes.",
        table=A_TABLE,
    )
    return table.with_columns(role=role).noted(note)


def _build(
    table: Table, need_images: bool, problems: Problems, name: str = "The manifest"
) -> Manifest:
    """The manifest of a table, with its hashes. Its notes call it by ``name``."""
    path = table.path
    frame = table.frame.select(
        subject_ids(table),
        table.text("role").str.to_lowercase(),
        table.text("path"),
        table.text("_file"),
        table.text("_sha256"),
        ROW,
        *table.other_columns(COLUMNS),
    )
    if is_folder(path):
        hashed = _with_hashes(frame, f"{path.absolute()}/" + frame["path"])
        listing = hashed.select("path", "_sha256").write_csv()
        sha256 = hashlib.sha256(listing.encode()).hexdigest()
        frame = hashed if need_images else frame
    else:
        sha256 = str(path.sha256) if isinstance(path, InMemory) else sha256_of(path)
        if need_images:
            frame = _with_hashes(frame, resolve_paths(frame["path"], path.parent))
    if need_images and "path" in table.frame.columns:
        _check_images_exist(Table(path, frame), problems)
    _check_one_subject_per_image(path, frame, problems)
    _check_fillers_are_strangers(path, frame, problems)
    notes = about(name, [*table.notes, *id_notes(frame["subject"])])
    return Manifest(path, frame, notes, sha256, table.other_columns(COLUMNS))


def resolve_paths(paths: pl.Series, folder: Path) -> pl.Series:
    """Absolute paths. Relative ones start from ``folder``, and may have Windows's backslashes."""
    typed = paths.str.replace_all("\\", "/", literal=True)
    is_absolute = typed.str.contains("^(/|[A-Za-z]:/)")
    return typed.zip_with(is_absolute.fill_null(True), f"{folder.absolute()}/" + typed)


def _image_keys(frame: pl.DataFrame, folder: Path) -> pl.Series:
    """What makes two rows the same image: the content where it was read, else the path."""
    if frame["_sha256"].count():
        return frame["_sha256"]
    files = resolve_paths(frame["path"], folder)
    return pl.Series([file and os.path.normpath(file) for file in files], dtype=pl.String)


def _with_hashes(frame: pl.DataFrame, files: pl.Series) -> pl.DataFrame:
    """The rows with each image's ``_file`` and ``_sha256``, hashed on several threads."""
    tasks = (files.slice(at, FILES_PER_TASK) for at in range(0, len(files), FILES_PER_TASK))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        done = pool.map(lambda task: [file and _hash(Path(file)) for file in task], tasks)
        hashes = pl.Series(list(chain.from_iterable(done)), dtype=pl.String)
    return frame.with_columns(_file=files, _sha256=hashes)


def _hash(file: Path) -> str | None:
    """None if there is no such file. One that cannot be opened counts as empty."""
    try:
        return sha256_of(file) if file.is_file() else None
    except PermissionError:
        return NO_CONTENT
    except OSError:
        return None


def _check_images_exist(table: Table, problems: Problems) -> None:
    problems += table.empty("path", fix="Give the path of its image.")
    problems += table.problems(
        pl.col("path").is_not_null() & pl.col("_sha256").is_null(),
        lambda row: f"There is no image file {row['path']!r}.",
        lambda row: _suggest_file(row, table.path),
    )


def _suggest_file(row: Row, manifest: Input) -> str:
    """Name the nearest neighbour of the first part of the path that is not there."""
    file = Path(row["_file"])
    with suppress(OSError, ValueError, StopIteration):
        lost = next(part for part in (*reversed(file.parents), file) if not part.exists())
        names = {entry.name.lower(): entry.name for entry in sorted(lost.parent.iterdir())}
        if near := get_close_matches(lost.name.lower(), names, n=1, cutoff=0.7):
            return f"Did you mean {names[near[0]]!r} in place of {lost.name!r}?"
    start = "the working directory" if isinstance(manifest, InMemory) else "the manifest's folder"
    return f"Correct the path, which starts from {start}, or remove the row."


def _check_one_subject_per_image(path: Input, frame: pl.DataFrame, problems: Problems) -> None:
    """Add a problem for each image that is filed under a second subject."""
    shared = (
        frame.with_columns(_image=_image_keys(frame, path.parent))
        .filter(pl.col("_image").is_not_null() & pl.col("_image").is_duplicated())
        .filter(pl.col("subject").is_not_null() | IS_FILLER)
        .with_columns(_first=pl.struct("subject", "path", ROW).first().over("_image"))
        .filter(pl.col("subject").ne_missing(pl.col("_first").struct["subject"]))
    )
    # Two empty or broken files can be equal without being a picture of anyone.
    files = shared.drop_nulls("_file").unique("_image").select("_image", "_file")
    broken = [image for image, file in files.iter_rows() if not _is_image(Path(file))]

    def who(subject: str | None) -> str:
        return "a filler" if subject is None else f"subject {subject!r}"

    def what(row: Row) -> str:
        first = row["_first"]
        where = "" if path.is_dir() else f" in row {first[ROW]}"
        return (
            f"{row['path']!r} of {who(row['subject'])} is the same image as {first['path']!r} of "
            f"{who(first['subject'])}{where}."
        )

    problems += row_problems(
        path,
        shared.filter(~pl.col("_image").is_in(broken)),
        what,
        "One image cannot be filed under two subjects: remove or correct the wrong one.",
    )


def _is_image(file: Path) -> bool:
    """Whether a file is a picture, even one that is too large or whose format needs an extra."""
    try:
        with suppress(InputError):
            read_image(file)
    except UnreadableImage:
        return False
    return True


def _check_fillers_are_strangers(path: Input, frame: pl.DataFrame, problems: Problems) -> None:
    """Add a problem for each filler who is also among the people tested."""
    cohort = frame.filter(pl.col("role").is_in(["reference", "probe"]))
    problems += row_problems(
        path,
        frame.filter(IS_FILLER).join(cohort, on="subject", how="semi").sort(ROW),
        lambda row: f"Subject {row['subject']!r} is a filler here, and also a probe or reference.",
        "A filler is no probe's mate: change this row's role or subject.",
    )
