"""Erasing one person from stores and results.

Every folder is locked and checked, and every new result worked out, before the first is changed.
Each then changes whole or not at all, so a run that is cut short can simply be repeated.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from faceaudit.audits.inclusion.review import is_review_file
from faceaudit.errors import InputError, Problems, refuse
from faceaudit.files import (
    LOCK_NAME,
    REWRITING,
    finish_rewriting,
    sha256_of,
    sole_writer,
    write_private,
)
from faceaudit.report import report_files
from faceaudit.results import folder as saved
from faceaudit.results.erasure import people_in, rows_of, without
from faceaudit.results.result import Result
from faceaudit.results.saved import files_of, load_result
from faceaudit.results.spreadsheet import from_csv, to_csv
from faceaudit.results.transactions import MATED
from faceaudit.systems import store_files as disk
from faceaudit.systems.store import Store
from faceaudit.systems.store_erasure import cut_tails, erase_images, images_of, twins_of
from faceaudit.text import count, listing

OUT_OF_REACH = (
    "The photographs, scans, videos, tables and embedding files that the audits read.",
    "Folders that were not named: other stores, comparisons, review folders, exports and backups.",
    "Images that a store holds under no id, or only under another.",
    "Other people's ranks and scores, which still reflect the old gallery. Run the audit again "
    "without this person to renew them.",
    "Freed blocks on the disk, until they are written over.",
)

Step = tuple[Callable[[], None], str]
"""A change, and what to say once it is made."""


@dataclass
class _Folder:
    path: Path
    store: Store | None = None
    result: Result | None = None
    images: set[str] = field(default_factory=set)
    steps: list[Step] = field(default_factory=list)


def forget(subject: str, paths: Sequence[Path], say: Callable[[str], None]) -> None:
    """``say`` hears of each change as it is made, so a later fault hides none of them."""
    with ExitStack() as locks:
        problems = Problems()
        distinct = {path.resolve(): path for path in paths}.values()
        opened = [problems.attempt(partial(_open, path, subject, locks)) for path in distinct]
        folders = [folder for folder in opened if folder]
        images = {image for folder in folders for image in folder.images}
        for folder in folders:
            problems.attempt(partial(_plan, folder, subject, images))
        problems.raise_any()

        # Stores that name the person go last: until then they tell which images are theirs.
        for folder in sorted(folders, key=lambda folder: bool(folder.images)):
            if cleared := _clear_leftovers(folder):
                say(f"{folder.path}: cleared what an interrupted run left in {listing(cleared)}.")
            for change, done in folder.steps:
                change()
                say(f"{folder.path}: {done}")
        if not any(folder.steps for folder in folders):
            raise _unknown(subject, folders)
        for folder in folders:
            if not folder.steps:
                say(f"{folder.path}: held nothing under this id.")
            if others := _other_files(folder.path):
                say(f"{folder.path}: look through these yourself: {listing(others)}.")
            if folder.result and (apart := _kept_apart(folder.path, folder.result, folders)):
                say(
                    f"{folder.path}: the audit also used {listing(apart)}, which this did "
                    "not reach."
                )


def _open(path: Path, subject: str, locks: ExitStack) -> _Folder:
    saved.finish_saving(path)
    is_store, is_result = disk.is_store(path), (path / saved.RECORD).is_file()
    never_finished = (path / saved.DRAFT).is_dir() and (path / LOCK_NAME).exists()
    if not (is_store or is_result or never_finished):
        raise refuse(
            "This is neither a store nor a result.",
            "Name each folder that faceaudit embed or an audit wrote with -o.",
            path,
        )
    locks.enter_context(sole_writer(path))
    folder = _Folder(path, result=load_result(path) if is_result else None)
    if is_store:
        finish_rewriting(path)
        folder.store = Store(path)
        folder.images = images_of(folder.store, subject)
    return folder


def _plan(folder: _Folder, subject: str, images: set[str]) -> None:
    if folder.result:
        folder.steps += _in_review_file(folder.path, folder.result, subject)
        if subject in people_in(folder.result):
            folder.steps.append(_in_result(folder.path, folder.result, subject))
    if (store := folder.store) and (held := images & store.outcomes.keys()):
        done = f"erased {count(len(held), 'image')}; {len(store.outcomes) - len(held):,} left."
        if refiled := sum(store.subjects[image] != subject for image in held):
            done += f" Of those erased, {refiled:,} were last filed under another id or none."
        if twins := twins_of(store, held):
            ids = listing(sorted({repr(twin) if twin else "no id" for twin in twins}))
            done += (
                f" It still holds the same embeddings for {count(len(twins), 'image')} filed under "
                f"{ids}. If these are copies, such as a corpus's, forget those ids too."
            )
        folder.steps.append((partial(erase_images, store, held), done))


def _in_result(path: Path, result: Result, subject: str) -> Step:
    theirs = rows_of(result.transactions, subject)
    rest = result.transactions.filter(~theirs)
    if result.record.audit != "equity":  # It alone can report on non-mated searches only.
        rest = rest.filter(MATED)
    if theirs.any() and rest.is_empty():
        raise refuse(
            f"{subject!r} is the last person in this result, so nothing would be left to report.",
            "Delete the folder, and run this again for any others. Nothing was changed.",
            path,
        )
    left = without(result, subject, sha256_of(path / "transactions.parquet"))
    erased = [count(int(theirs.sum()), "transaction")]
    if variants := result.variants.height - left.variants.height:
        erased.append(f"{variants:,} more under other conditions")
    if logged := sum(log.height - left.logs[name].height for name, log in result.logs.items()):
        erased.append(f"{count(logged, 'row')} of the alert logs")
    return (
        partial(saved.replace_files, path, files_of(left) | report_files(left)),
        f"erased {listing(erased)}, and made the tables and the report again.",
    )


def _in_review_file(path: Path, result: Result, subject: str) -> Iterator[Step]:
    """The inclusion audit's list of suspect labels, if it was put in the result's folder."""
    name = result.record.settings.get("review")
    if name and (file := path / Path(name).name).is_file() and is_review_file(file):
        cases = from_csv(file.read_bytes())
        if (theirs := rows_of(cases, subject)).any():
            done = f"erased {count(int(theirs.sum()), 'row')} of {file.name}."
            yield partial(write_private, file, to_csv(cases.filter(~theirs))), done


def _clear_leftovers(folder: _Folder) -> list[str]:
    """Half-written files cannot be searched for a person, and nothing needs them."""
    cleared = cut_tails(folder.store) if folder.store else []
    for draft in (folder.path / saved.DRAFT, folder.path / REWRITING):
        if draft.is_dir():
            shutil.rmtree(draft)
            cleared.append(draft)
    return [path.name for path in cleared]


def _other_files(path: Path) -> list[str]:
    ours = {LOCK_NAME, disk.HEADER, disk.ENTRIES, disk.VECTORS, *saved.OURS}
    others = [file.name for file in path.iterdir() if file.name not in ours]
    for name, pattern in saved.OUR_FILES.items():
        files = (path / name).glob("*")
        others += [f"{name}/{file.name}" for file in files if not pattern.fullmatch(file.name)]
    return sorted(others)


def _kept_apart(path: Path, result: Result, folders: Sequence[_Folder]) -> list[str]:
    """What the audit wrote outside its folder. The record has its name, and not its place."""
    store, review = (result.record.settings.get(name) for name in ("store", "review"))
    named = {name for one in folders for name in (one.path.name, one.path.resolve().name)}
    apart = [f"the store {store!r}"] if store and store not in named else []
    if review and not (path / review).exists():
        apart.append(f"{review!r}, given as --review")
    return apart


def _unknown(subject: str, folders: Sequence[_Folder]) -> InputError:
    known: set[str] = set()
    for folder in folders:
        known |= people_in(folder.result) if folder.result else set()
        known |= set(filter(None, folder.store.subjects.values())) if folder.store else set()

    # A merely similar id is another person's, and must not be offered for erasure.
    def plain(name: str) -> str:
        return name.strip().casefold().lstrip("0")

    alike = sorted(name for name in known if plain(name) == plain(subject))
    return refuse(
        f"None of these folders holds the subject {subject!r}.",
        f"Did you mean {alike[0]!r}?"
        if alike
        else "Give the id as in the manifest, or the subject column of transactions.parquet. They "
        "may have been erased already, or have been only a filler, whom results do not name.",
    )
