"""A corpus: a study's images and tables under pseudonyms, as a data set to hand over.

With one, the next system is tested without collecting again. Here are its files, its data sheet and
its key; how a person is taken out of it; and how one is exported.
"""

import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from faceaudit import __version__
from faceaudit.core.folder import RECORD, read_sums, stale, sums_of, to_lines
from faceaudit.core.sources.sessions import in_order
from faceaudit.errors import InputError, Problem, Problems, choose_from, names_arguments, refuse
from faceaudit.files import (
    LOCK_NAME,
    REWRITE,
    StrPath,
    clear_drafts,
    first_bytes,
    make_parent,
    private_folder,
    remove_if_empty,
    sole_writer,
    write_private,
)
from faceaudit.inputs.images import IMAGE_SUFFIXES
from faceaudit.inputs.manifest import Manifest, read_cohort, with_roles
from faceaudit.inputs.tables import ROW, Table, about, from_csv, row_problems, to_csv
from faceaudit.memory import column_name
from faceaudit.notes import Progress, count, listing, quietly
from faceaudit.tools.pictures import copy_pictures, is_stand_in

MANIFEST = "manifest.csv"
SUBJECTS = "subjects.csv"
SHEET = "README.md"
SUMS = "SHA256SUMS"
IMAGES = "images"

_UNREADABLE = rb"(?<=Images that could not be read: )\d+"
_SHEET = """\
# A corpus for testing face recognition

{size} Made by faceaudit {version}.

These are biometric data. The ids are pseudonyms, but a face can be recognised without one.

## Files

| File | Content |
|---|---|
| `manifest.csv` | One row an image, in random order: `subject`, `path` and its attributes |
| `subjects.csv` | One row a person: `subject` and their attributes |
| `images/` | Upright 8-bit pictures with no metadata: the original JPEG data, or else PNG |
| `SHA256SUMS` | The checksum of every other file, as `sha256sum --check` reads it |

A `reference` is enrolled, a `probe` is searched for, and a `filler` is no probe's mate.

| Table | Column | Distinct values | Empty cells |
|---|---|---|---|
{columns}

## What was changed

- Ids and file names were drawn at random. The key to them is kept apart, by whoever made this.
- Columns left out because they could identify someone: {left_out}.
- Images that could not be read: {lost}. A line of text stands in for each, so that an audit
  still counts it as a failure to acquire.

## Use

    faceaudit verify .
    faceaudit equity manifest.csv --subjects subjects.csv --system NAME -o ../result

## To be stated by whoever hands this over

- Who collected the images, when, and how the people were chosen.
- What the people agreed to, and who may use the data for what.
- When the data must be destroyed, and whom a person asks to be removed.
"""

# No vowels and no digits: neither a word nor anything that a spreadsheet takes for a number.
_LETTERS = "bcdfghjkmnpqrstvwxz"

# What the audits group by. In a small study each person may well have an age of their own.
_MEASURED = {"ethnicity", "gender", "sex", "age", "height", "weight", "skin_tone", "in_training"}
_PERSONAL = re.compile(
    r"(^|_)((first|last|full|given|family|middle|nick|user|sur|fore|file)?_?names?|initials|alias"
    r"|e_?mail|(tele)?phone|tel|contact|address|street|post_?code|zip(_?code)?|dob|birth_?da(te|y)"
    r"|date_of_birth|urn|ssn|nhs|mrn|passport|signature|notes?|comments?|remarks?|url"
    r"|gps|latitude|longitude)(_|\d|$)"
)
_CONTACT = r"\S@\S+\.\w|://|^\+\d[\d ()-]{7,}$|^\(?\d{3,5}\)?[ -]\d{3}[ -]?\d{3,4}$"
_SUFFIX = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
_PATH = rf"(?i)(^|\s)(~?/\w|[a-z]:[/\\])|\\\w|({_SUFFIX})\b"


def is_corpus(folder: Path) -> bool:
    """By its data sheet or, since that is there to be rewritten, by its other files."""
    title = _SHEET.splitlines()[0].encode()
    has_sheet = first_bytes(folder / SHEET, len(title)) == title
    has_files = all((folder / name).exists() for name in (MANIFEST, SUMS, IMAGES))
    return (has_sheet or has_files) and not (folder / RECORD).exists()


def usual_key(corpus: Path) -> Path:
    """Where a corpus's key is written unless ``--key`` is given: beside its folder."""
    whole = corpus.resolve()
    return whole.parent / f"{whole.name}.key.csv"


def names_in(corpus: Path) -> list[str]:
    """Every file but the checksums, hidden ones too: all of them would be handed over."""
    names = (
        Path(parent, name).relative_to(corpus).as_posix()
        for parent, folders, files in os.walk(corpus)
        for name in (*files, *(name for name in folders if Path(parent, name).is_symlink()))
    )
    return sorted(name for name in names if name not in (SUMS, LOCK_NAME))


def _read(file: Path, *columns: str) -> pl.DataFrame:
    """Read a table cell for cell as it was written, so that it can be written again."""
    try:
        table = from_csv(file.read_bytes())
        table.select(columns)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise refuse(
            "This file is missing, or is not as faceaudit corpus wrote it.",
            f"Restore it, as CSV in UTF-8 with commas and the columns {', '.join(columns)}.",
            file,
        ) from error
    return table


def listed_images(folder: Path) -> set[str]:
    """The paths in a corpus's manifest, whatever has become of its other files."""
    return set(_read(folder / MANIFEST, "path")["path"].drop_nulls())


class Corpus:
    """A corpus as it was when opened. Whoever erases from it holds the writer's lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tables = {
            MANIFEST: _read(folder / MANIFEST, "subject", "path"),
            SUBJECTS: _read(folder / SUBJECTS, "subject"),
        }
        self.sums = read_sums(folder / SUMS)
        self.paths: set[str] = set(self.tables[MANIFEST]["path"].drop_nulls())
        self.people = {one for rows in self.tables.values() for one in rows["subject"].drop_nulls()}

    def images_of(self, ids: Set[str]) -> set[str]:
        """Those that are theirs alone: several people's empty files share one stand-in."""
        return self.paths - set(self._without(ids)[MANIFEST]["path"])

    def erase(self, ids: Set[str]) -> None:
        """The images go first, so that until the end the manifest tells a rerun which they are."""
        theirs, left = self.images_of(ids), self._without(ids)
        # A manifest that was handed over may name any path.
        held = set(names_in(self.folder))
        for name in sorted(theirs & held):
            (self.folder / name).unlink()
        files = {name: to_csv(table) for name, table in left.items()}
        if SHEET in held:
            unreadable = sum(
                name in held and is_stand_in(self.folder / name) for name in left[MANIFEST]["path"]
            )
            # Only the counts are replaced, so that whatever its maker added to the sheet stays.
            sheet = (self.folder / SHEET).read_bytes()
            for old, new in zip(_counts(self.tables), _counts(left), strict=True):
                sheet = sheet.replace(old.encode(), new.encode())
            files[SHEET] = re.sub(_UNREADABLE, b"%d" % unreadable, sheet)
        sums = self.sums | sums_of(files) | stale(self.folder, self.sums, list(files))
        files[SUMS] = to_lines({name: sums[name] for name in self.sums if name not in theirs})
        with REWRITE.writing(self.folder) as draft:
            for name, content in files.items():
                write_private(draft / name, content)

    def _without(self, ids: Set[str]) -> dict[str, pl.DataFrame]:
        theirs = pl.col("subject").is_in(list(ids))
        return {name: table.remove(theirs) for name, table in self.tables.items()}


class Key:
    """A corpus's key, which says under what other ids a person is held."""

    def __init__(self, file: Path) -> None:
        self.file, self.table = file, _read(file, "subject", "corpus_subject", "corpus_path")

    def opens(self, corpus: Corpus) -> bool:
        return not corpus.paths.isdisjoint(self.table["corpus_path"])

    def rows_of(self, ids: Set[str]) -> pl.Series:
        named = pl.any_horizontal(pl.col("subject", "corpus_subject").is_in(list(ids)))
        return self.table.select(named.fill_null(False)).to_series()

    def erase(self, ids: Set[str]) -> None:
        file = self.file.resolve()  # Not a link's place, which would leave the key itself whole.
        clear_drafts(file)
        write_private(file, to_csv(self.table.filter(~self.rows_of(ids))))


def _counts(tables: dict[str, pl.DataFrame]) -> list[str]:
    """What the data sheet says of the tables: their size in words, then a row for each column."""
    manifest = tables[MANIFEST]
    roles = manifest.select(pl.coalesce(pl.col("^role$"), pl.repeat("image", pl.len()))).to_series()
    held = listing(count(number, role) for role, number in sorted(roles.value_counts().iter_rows()))
    people = count(tables[SUBJECTS].height, "subject")
    lines = [f"{people} in {count(manifest.height, 'row')}: {held}."]
    for name, table in tables.items():
        for column in table:
            heading = re.sub(r"[`|\s]", "_", column.name)  # These would break a Markdown table.
            values, empty = column.drop_nulls().n_unique(), column.null_count()
            lines.append(f"| `{name}` | `{heading}` | {values:,} | {empty:,} |")
    return lines


@dataclass(frozen=True)
class Exported:
    """``notes`` are for whoever made the corpus: they may name the study's own files."""

    subjects: int
    images: int
    key: Path
    notes: list[str]


@names_arguments
def export_corpus(
    manifest: StrPath,
    output: StrPath,
    *,
    subjects: StrPath | None = None,
    key: StrPath | None = None,
    keep: str | Sequence[str] = (),
    drop: str | Sequence[str] = (),
    progress: Progress = quietly,
) -> Exported:
    """Export a study under fresh pseudonyms and with no metadata, ready to hand over.

    Columns that could say who someone is are left out.

    Parameters
    ----------
    manifest : str or path-like
        A table with ``subject`` and ``path``, or a folder with one subfolder a subject.
    output : str or path-like
        A new or empty folder for the corpus.
    subjects : str or path-like, optional
        A table with ``subject``, then each person's attributes.
    key : str or path-like, optional
        A new file for the old and new ids. By default it is ``OUTPUT.key.csv``, beside the corpus.
    keep : str or list of str, optional
        Columns to keep that would be left out.
    drop : str or list of str, optional
        Columns to leave out.
    progress : callable, optional
        Called with the name of a step, the work done and the work in all.

    Returns
    -------
    Exported
        The numbers of ``subjects`` and ``images``, the path of the ``key``, and ``notes`` on what
        was left out. Keep the key and the notes apart from the corpus.

    Raises
    ------
    InputError
        If the study has faults, or the corpus or its key would replace anything.

    Examples
    --------
    >>> import faceaudit
    >>> from PIL import Image
    >>> for name, colour in {"ann.png": "red", "bob.png": "blue"}.items():
    ...     Image.new("RGB", (8, 8), colour).save(name)
    >>> from pathlib import Path
    >>> _ = Path("manifest.csv").write_text("subject,path\\nann,ann.png\\nbob,bob.png\\n")
    >>> done = faceaudit.export_corpus("manifest.csv", "corpus")
    >>> done.subjects, done.key.name
    (2, 'corpus.key.csv')
    >>> faceaudit.verify("corpus").passed
    True
    """
    manifest, output = Path(manifest), Path(output).resolve()
    subjects = None if subjects is None else Path(subjects)
    key = usual_key(output) if key is None else Path(key)
    keep, drop = ([names] if isinstance(names, str) else names for names in (keep, drop))
    _check_places(output, key, manifest)
    cohort = read_cohort(manifest, subjects, need_images=True, need_roles=False)
    frame, notes = cohort.frame, list(map(str, cohort.notes))
    if manifest.is_dir():  # Its roles are in the file names, which are about to go.
        listed = with_roles(Table(manifest, frame))
        frame = listed.frame
        notes += map(str, about("The manifest", listed.notes))
    left_out = columns_to_leave_out(frame, cohort.attributes, keep, drop)
    # The audit needs to tell sessions apart, so they stay unless they are dropped by name.
    if "session" in left_out and "session" not in map(column_name, drop):
        frame = frame.with_columns(session=in_order(frame["session"])[0].cast(pl.String))
        notes.append(f"The sessions were numbered afresh: {left_out.pop('session')}.")
    notes += [f"The column {name!r} was left out: {why}." for name, why in left_out.items()]

    frame = frame.with_columns(
        _pseudonym=_drawn_for(frame["subject"], "s-{}"),
        _copy=_drawn_for(frame["_sha256"], IMAGES + "/{}"),
    ).sort("_copy", "_pseudonym")
    kept = [name for name in cohort.attributes if name not in left_out]
    with _drafting(output, key) as draft:
        frame = _with_copies(frame, draft, progress)
        _check_one_subject_per_picture(manifest, frame)
        tables, lost = _tables(frame, cohort, kept), frame.drop_nulls("_fault").sort(ROW)
        files = {name: to_csv(table) for name, table in tables.items()}
        size, *columns = _counts(tables)
        facts = {"size": size, "columns": "\n".join(columns), "version": __version__}
        files[SHEET] = _SHEET.format(**facts, left_out=len(left_out), lost=lost.height).encode()
        files[SUMS] = to_lines(sums_of(files) | dict(frame.select("_copy", "_sum").iter_rows()))
        for name, content in files.items():
            write_private(draft / name, content)
        links = frame.sort(ROW).select(
            "subject", "path", corpus_subject="_pseudonym", corpus_path="_copy"
        )
        _publish(draft, output, key, to_csv(links))
    notes += [
        f"{path} cannot be read: {fault}. Its stand-in will count as a failure to acquire."
        for path, fault in lost.select("path", "_fault").iter_rows()
    ]
    return Exported(tables[SUBJECTS].height, frame.height, key, notes)


def _drawn_for(old: pl.Series, form: str) -> pl.Series:
    """A name for each distinct value. There is no seed, which would be a second key."""
    distinct = old.drop_nulls().unique()
    names: dict[str, None] = {}
    while len(names) < len(distinct):
        names[form.format("".join(secrets.choice(_LETTERS) for _ in range(10)))] = None
    return old.replace_strict(distinct, list(names), default=None, return_dtype=pl.String)


def _tables(frame: pl.DataFrame, cohort: Manifest, kept: list[str]) -> dict[str, pl.DataFrame]:
    """Each attribute stays in the table that it came from."""
    own = [name for name in kept if name in cohort.columns]
    role = ["role"] if frame["role"].count() else []
    subject, path = pl.col("_pseudonym").alias("subject"), pl.col("_copy").alias("path")
    people = frame.select(subject, *(name for name in kept if name not in own))
    return {
        MANIFEST: frame.select(subject, path, *role, *own),
        SUBJECTS: people.drop_nulls("subject").unique("subject").sort("subject"),
    }


def _with_copies(frame: pl.DataFrame, draft: Path, progress: Progress) -> pl.DataFrame:
    """Written in the order of their new names, so that the files' times give nothing away."""
    private_folder(draft / IMAGES)
    images = frame.unique("_copy", maintain_order=True).select("_file", "_copy")
    pairs = [(Path(file), draft / name) for file, name in images.iter_rows()]
    copies = copy_pictures(pairs, progress=progress)
    columns = dict.fromkeys(("_suffix", "_sum", "_pixels", "_fault"), pl.String)
    made = pl.DataFrame(copies, columns, orient="row").with_columns(images["_copy"])
    named = pl.col("_copy") + pl.col("_suffix")
    return frame.join(made, on="_copy", maintain_order="left").with_columns(named)


def _check_one_subject_per_picture(manifest: Path, frame: pl.DataFrame) -> None:
    """Files that differed only in their metadata are now equal, and an audit would refuse them."""
    clashes = (
        frame.filter(pl.col("_fault").is_null())
        .sort(ROW)
        .with_columns(_first=pl.col("path").first().over("_pixels"))
        .filter(pl.col("subject").ne_missing(pl.col("subject").first().over("_pixels")))
    )
    if problems := row_problems(
        manifest,
        clashes,
        lambda row: f"{row['path']!r} has the pixels of another subject's {row['_first']!r}.",
        "One image cannot be filed under two subjects: remove or correct the wrong one.",
    ):
        raise InputError(*problems)


def _check_places(output: Path, key: Path, manifest: Path) -> None:
    """Refuse a folder or a key that would overwrite something, or hand the key over."""
    problems = Problems()
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        problems.append(Problem("This is in use.", "Name a new or empty folder.", output))
    if output.is_relative_to(manifest.resolve()):
        what = "The corpus would be inside the study's folder, and pass for a subject."
        problems.append(Problem(what, "Change -o.", output))
    if key.resolve().is_relative_to(output):
        what = "The key would be handed over with the corpus."
        problems.append(Problem(what, "Give --key a file outside that folder.", key))
    elif os.path.lexists(key):
        what = "This exists, and may be the only key to another corpus."
        problems.append(Problem(what, "Move it away, or give --key another file.", key))
    problems.raise_any()


@contextmanager
def _drafting(output: Path, key: Path) -> Iterator[Path]:
    """A hidden folder to fill, and then to ``_publish``."""
    make_parent(output)
    make_parent(key)
    private_folder(work := output.parent / f".{output.name}.unfinished")
    with ExitStack() as held:
        held.callback(remove_if_empty, work)  # Windows cannot delete the lock while it is held.
        held.enter_context(sole_writer(work))
        held.callback(shutil.rmtree, work, ignore_errors=True)
        shutil.rmtree(draft := work / "draft", ignore_errors=True)
        private_folder(draft)
        yield draft


def _publish(draft: Path, output: Path, key: Path, key_content: bytes) -> None:
    """The draft takes the name ``output`` only once the key is on disk."""
    key.touch(0o600, exist_ok=False)
    try:
        write_private(key, key_content)
        remove_if_empty(output)  # Windows renames nothing onto a folder.
        draft.rename(output)
    except OSError:
        key.unlink()
        raise


def columns_to_leave_out(
    frame: pl.DataFrame, attributes: Sequence[str], keep: Sequence[str], drop: Sequence[str]
) -> dict[str, str]:
    """Each attribute that is not to be handed over, with the reason."""
    kept, dropped = ([column_name(name) for name in names] for names in (keep, drop))
    Problems(
        Problem(f"There is no attribute {name!r}.", choose_from(name, attributes))
        for name in (*kept, *dropped)
        if name not in attributes
    ).raise_any()
    reasons = {name: _why_left_out(frame, name) for name in attributes if name not in kept}
    reasons |= dict.fromkeys(dropped, "--drop names it")
    return {name: reason for name in attributes if (reason := reasons.get(name))}


def _words(text: pl.Expr) -> pl.Expr:
    """Lower-case words, each between spaces, so that only whole words are found in one another."""
    return " " + text.str.to_lowercase().str.replace_all(r"[\W_]+", " ").str.strip_chars() + " "


def _why_left_out(frame: pl.DataFrame, name: str) -> str | None:
    """Why a column might identify someone, or None if it can be exported."""
    cells = frame.select(
        value=name, id=_words(pl.col("subject")), person=pl.coalesce("subject", "path")
    ).drop_nulls("value")
    if _PERSONAL.search(name):
        return "its heading suggests names, contacts or free text"
    if cells.is_empty():
        return None
    if cells["value"].str.contains(_CONTACT).any():
        return "it holds what look like contacts"
    if cells["value"].str.contains(_PATH).any():
        return "it holds file names or paths"
    if name in _MEASURED:
        return None
    if _holds_ids(cells, frame.select(_words(pl.col("subject").drop_nulls().unique())).to_series()):
        return "it holds the old ids"
    holders = pl.col("person").n_unique()
    alone = cells.filter(holders.over("value") == 1)
    if 2 * alone["person"].n_unique() > cells["person"].n_unique():
        return "most people have a value of their own"
    return None


def _holds_ids(cells: pl.DataFrame, ids: pl.Series) -> bool:
    """A short or plainly numbered id equals some value by chance, so it counts only as a rule."""
    words = _words(pl.col("value"))
    own = cells.select(words.str.contains(pl.col("id"), literal=True).fill_null(False).mean())
    telling = ids.filter(~ids.str.contains(r"^ (.{0,2}|[1-9]\d{0,3}) $")).to_list()
    holds_one = telling and cells.select(words.str.contains_any(telling).any()).item()
    return bool(own.item() > 0.5 or holds_one)
