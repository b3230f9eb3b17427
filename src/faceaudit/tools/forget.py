"""Erasing one person from stores, results, corpora, dossiers and checkpoints.

Every folder is locked and checked, and every new result worked out, before the first is changed.
What tells which data are theirs is changed last, so a run that is cut short can simply be repeated.
"""

import shutil
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from faceaudit.core import folder as saved
from faceaudit.core.erasure import Erasure, people_in, rows_of, without
from faceaudit.core.folder import Sums, read_sums, stale
from faceaudit.core.result import Result, files_of, load_result, page_of, sha256_of_transactions
from faceaudit.core.transactions import MATED
from faceaudit.errors import InputError, Problems, names_arguments, refuse
from faceaudit.files import LOCK_NAME, REWRITE, StrPath, as_paths, sole_writer
from faceaudit.inputs.score_files import KEY_FILE
from faceaudit.notes import count, listing
from faceaudit.systems import store as disk
from faceaudit.systems.azure.checkpoint import CheckpointFolder, checkpoint_files
from faceaudit.systems.store import Store, cut_tails, erase_images, images_of, twins_of
from faceaudit.tools import corpus
from faceaudit.tools.corpus import Corpus, Key
from faceaudit.tools.dossier import folder as dossier

Say = Callable[[str], None]

OUT_OF_REACH = (
    "The photographs, scans, videos, tables and embedding files that the audits read.",
    "Folders that were not named: other stores, comparisons, dossiers, review folders, exports "
    "and backups.",
    f"A blind trial's {KEY_FILE}, truth.csv and vendor/, and the vendor's own copy.",
    "Any list written with --cases. Delete it, or their rows in it.",
    "Images that a store holds under no id, or only under another.",
    "Other people's ranks and scores, which still reflect the old gallery. Run the audit again "
    "without this person to renew them.",
    "Freed blocks on the disk, until they are written over.",
)


@dataclass(frozen=True)
class Forgotten:
    """``lines`` say what was erased, and what is left for the caller to look through."""

    lines: list[str]
    out_of_reach: tuple[str, ...] = OUT_OF_REACH


@names_arguments
def forget(
    subject: str,
    folders: StrPath | Iterable[StrPath],
    *,
    key: StrPath | Iterable[StrPath] = (),
    log: Callable[[str], None] | None = None,
) -> Forgotten:
    """Erase one person from stores, results and corpora. There is no undo.

    A result's tables, and its report if it has one, are made again from what remains. If a run is
    cut short, run it again.

    Parameters
    ----------
    subject : str
        The person's id, as in the manifest, or their pseudonym in a corpus.
    folders : str, path-like or a list of them
        The stores, results, corpora, dossiers and Azure checkpoints. A checkpoint does not say
        whose answers it holds, so all of them are erased. A dossier is deleted if it quotes one of
        these results as it was before.
    key : str, path-like or a list of them, optional
        Corpora's keys, so that the person is erased under each of their ids. A key that still lies
        beside a corpus in ``folders`` need not be named.
    log : callable, optional
        Called with each of the ``lines`` as soon as it is true, so that a later fault hides none.

    Returns
    -------
    Forgotten
        ``lines`` say what was erased from each folder and what to look through yourself.
        ``out_of_reach`` lists the kinds of data that no erasure covers.

    Raises
    ------
    InputError
        If no folder holds the subject, if a folder is in use or of no known kind, or if this is
        the last person in a result or corpus. Nobody is erased then.

    Examples
    --------
    >>> from pathlib import Path
    >>> import faceaudit
    >>> rows = ["subject,mated,rank,score", "ann,yes,1,0.9", "bob,yes,3,0.4"]
    >>> _ = Path("searches.csv").write_text("\\n".join(rows))
    >>> _ = faceaudit.audit_equity(transactions="searches.csv", output="result", no_report=True)
    >>> faceaudit.forget("ann", "result").lines[0][:28]
    'result: erased 1 transaction'
    >>> faceaudit.load_result("result").transactions["subject"].to_list()
    ['bob']
    """
    if not isinstance(subject, str):
        raise refuse(f"The subject {subject!r} is not text.", "Give the id as a string.")
    lines: list[str] = []

    def say(line: str) -> None:
        lines.append(line)
        if log:
            log(line)

    with ExitStack() as locks:
        _erase(subject, _distinct(folders), _distinct(key), locks, say)
    return Forgotten(lines)


class _Folder:
    """A folder that was named, locked and read. It may be of several kinds at once."""

    def __init__(self, path: Path, locks: ExitStack) -> None:
        saved.check_links(path)
        saved.SAVE.recover(path)
        is_result, is_corpus = (path / saved.RECORD).is_file(), corpus.is_corpus(path)
        never_finished = (path / saved.SAVE.draft).is_dir() and (path / LOCK_NAME).exists()
        others = disk.is_store(path), checkpoint_files(path), dossier.is_dossier(path)
        if not (is_result or is_corpus or never_finished or any(others)):
            raise _of_no_kind(path)
        locks.enter_context(sole_writer(path))
        REWRITE.finish(path)
        self.path = path
        self.store = Store(path) if disk.is_store(path) else None
        self.result = load_result(path) if is_result else None
        self.corpus = Corpus(path) if is_corpus else None
        self.checkpoint = CheckpointFolder(path) if checkpoint_files(path) else None
        self.quoted = dossier.sources(path) if dossier.is_dossier(path) else {}
        """The results of a dossier."""
        self.steps: list[Erasure] = []

    @property
    def people(self) -> set[str]:
        known = people_in(self.result) if self.result else set()
        known |= set(filter(None, self.store.subjects.values())) if self.store else set()
        return known | (self.corpus.people if self.corpus else set())

    @property
    def changes(self) -> bool:
        return any(step.change for step in self.steps)

    def images_of(self, ids: Set[str]) -> set[str]:
        """The SHA-256 of each image that it knows to be theirs."""
        if held := self.corpus:
            return {held.sums[name] for name in held.images_of(ids) & held.sums.keys()}
        return images_of(self.store, ids) if self.store else set()

    def plan(self, ids: Set[str], images: Set[str]) -> None:
        self.steps += _result_steps(self.path, self.result, ids) if self.result else ()
        self.steps += _store_steps(self.store, ids, images) if self.store else ()
        self.steps += _corpus_steps(self.corpus, ids) if self.corpus else ()

    def turn(self, *, knows_images: bool) -> tuple[bool, ...]:
        """Its place in the order of changes. What a rerun would need to find them by goes last."""
        return bool(self.corpus), knows_images, not self.checkpoint, not self.quoted

    def change(self, say: Say) -> None:
        """Half-written files go too: they cannot be searched, and nothing needs them."""
        cleared = cut_tails(self.store) if self.store else []
        for draft in filter(Path.is_dir, (self.path / saved.SAVE.draft, self.path / REWRITE.draft)):
            shutil.rmtree(draft)
            cleared.append(draft)
        if cleared:
            names = listing(path.name for path in cleared)
            say(f"{self.path}: cleared what an interrupted run left in {names}.")
        for step, done in self.steps:
            if step:
                step()
            say(f"{self.path}: {done}")

    def remarks(self, folders: Sequence[Self], keys: Sequence[Key], ids: Set[str]) -> Iterator[str]:
        """What is left for the caller to look through, once all has been changed."""
        if self.quoted and not self.changes:
            own = listing(map(repr, self.quoted))
            yield f"this dossier names nobody. It goes only if a result of it is named too: {own}."
        elif not self.changes:
            yield "held nothing under this id."
        if alike := [*map(repr, _alike(ids, self.people))]:
            yield f"it holds {listing(alike)}. If that is the same person, forget it too."
        if self.corpus:
            others = [name for name in corpus.names_in(self.path) if name not in self.corpus.sums]
            if not any(key.opens(self.corpus) for key in keys):
                yield "its key was not reached. Name it with --key."
        else:
            ours = {LOCK_NAME, disk.HEADER, disk.ENTRIES, disk.VECTORS, *saved.own_files(self.path)}
            ours |= {*dossier.FILES} if self.quoted else set()
            ours |= {file.name for file in checkpoint_files(self.path)}
            others = [name for name in saved.names_in(self.path) if name not in ours]
        if others:
            yield f"look through these yourself: {listing(others)}."
        if self.result and (apart := _kept_apart(self.path, self.result, folders)):
            yield f"the audit also used {listing(apart)}, which this did not reach."


def _erase(
    subject: str, paths: list[Path], key_files: list[Path], locks: ExitStack, say: Say
) -> None:
    problems = Problems()
    folders = [one for path in paths if (one := problems.attempt(partial(_Folder, path, locks)))]
    corpora = [one.corpus for one in folders if one.corpus]
    keys = _read_keys(key_files, corpora, problems)
    spellings = {subject, unicodedata.normalize("NFC", subject)}  # Tables are read as NFC.
    ids = _linked_ids(spellings, keys)
    linking = [key for key in keys if key.rows_of(ids).any()]
    images = {one: one.images_of(ids) for one in folders}
    for one in folders:
        problems.attempt(partial(one.plan, ids, set().union(*images.values())))
    problems.raise_any()
    _plan_nameless(folders, in_a_key=bool(linking))

    if others := sorted(ids - spellings):
        say(f"By the key, {subject!r} is also {listing(map(repr, others))}.")
    for one in sorted(folders, key=lambda one: one.turn(knows_images=bool(images[one]))):
        one.change(say)
    # Only with its corpus: without the key's rows they could never be found there again.
    spent = [key for key in linking if any(map(key.opens, corpora))]
    # A key further from the id that was given can be followed only through a nearer one.
    for key in sorted(spent, key=lambda key: key.rows_of(spellings).any()):
        key.erase(ids)
        say(f"{key.file}: erased {count(int(key.rows_of(ids).sum()), 'row')}.")
    if not (spent or any(one.changes for one in folders)):
        raise _unknown(subject, folders, keys)
    for one in folders:
        for remark in one.remarks(folders, keys, ids):
            say(f"{one.path}: {remark}")
    for key in (key for key in linking if key not in spent):
        say(f"{key.file}: their rows were kept, since its corpus was not named.")


def _distinct(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    return list({path.resolve(): path for path in as_paths(paths)}.values())


def _read_keys(files: Sequence[Path], corpora: Sequence[Corpus], problems: Problems) -> list[Key]:
    """Those given, and each corpus's own if it still lies where it was written."""
    keys = [key for file in files if (key := problems.attempt(partial(Key, file)))]
    for held in corpora:
        usual = corpus.usual_key(held.folder)
        if usual.is_file() and not any(key.opens(held) for key in keys):
            key = problems.attempt(partial(Key, usual))
            keys += [key] if key and key.opens(held) else []
    return keys


def _linked_ids(given: Set[str], keys: Sequence[Key]) -> set[str]:
    """Every id that the keys lead to, as a corpus may have been made from a corpus."""
    ids: set[str] = set()
    found = set(given)
    while found != ids:
        ids = set(found)
        for key in keys:
            rows = key.table.filter(key.rows_of(ids))
            found |= {*rows["subject"].drop_nulls(), *rows["corpus_subject"].drop_nulls()}
    return ids


def _plan_nameless(folders: Sequence[_Folder], *, in_a_key: bool) -> None:
    """Plan for checkpoints and dossiers, which name nobody, by what the other folders showed.

    A checkpoint is erased unless the id seems mistaken. A dossier goes if it quotes a result as it
    was before an erasure: set beside the new figures, its own would give theirs away.
    """
    is_known = in_a_key or any(one.changes for one in folders)
    is_mistaken = not is_known and any(one.people for one in folders)
    outdated = {old for one in folders if one.result for old in one.result.record.superseded}
    outdated |= {sha256_of_transactions(one.path) for one in folders if one.result and one.changes}
    for one in folders:
        if one.checkpoint and not is_mistaken:
            one.steps.insert(0, Erasure(one.checkpoint.erase, one.checkpoint.erased))
        if old := [repr(name) for name, was in one.quoted.items() if was.transactions in outdated]:
            done = f"deleted the dossier, which quoted {listing(old)} from before. Make it again."
            one.steps.append(Erasure(partial(dossier.delete, one.path), done))


def _alike(ids: Set[str], known: Set[str]) -> list[str]:
    """As a typist or a spreadsheet may have left them. A merely similar id is another person's."""

    def plain(name: str) -> str:
        return unicodedata.normalize("NFC", name).strip().casefold().lstrip("0")

    sought = set(map(plain, ids))
    return sorted(name for name in known - ids if plain(name) in sought)


def _unknown(subject: str, folders: Sequence[_Folder], keys: Sequence[Key]) -> InputError:
    known = {person for key in keys for person in key.table["subject"].drop_nulls()}
    alike = _alike({subject}, known.union(*(folder.people for folder in folders)))
    return refuse(
        f"None of these folders holds the subject {subject!r}.",
        f"Did you mean {alike[0]!r}?"
        if alike
        else "Give the id as in the manifest, and for a corpus or what was made from one, --key. "
        "They may have been erased already. A result names no filler, and nobody whom its audit "
        "left out: name the store too. A result of totals names nobody at all. Nor does a "
        "checkpoint: to erase one, name it alone.",
    )


def _of_no_kind(path: Path) -> InputError:
    if (path / KEY_FILE).is_file():
        return refuse(
            "This is a blind trial, whose key is needed whole to read the vendor's lists.",
            "Run this again without it. Once the audit is saved, delete the trial's folder, and "
            "have the vendor delete their copy.",
            path,
        )
    return refuse(
        "This is neither a store nor a result, corpus or Azure checkpoint.",
        "Name each folder that faceaudit embed, corpus or an audit wrote with -o, or that was "
        "given as --checkpoint.",
        path,
    )


def _store_steps(store: Store, ids: Set[str], images: Set[str]) -> Iterator[Erasure]:
    if not (held := images & store.outcomes.keys()):
        return
    done = f"erased {count(len(held), 'image')}; {len(store.images) - len(held):,} left."
    if refiled := sum(store.subjects[image] not in ids for image in held):
        done += f" Of those erased, {refiled:,} were last filed under another id or none."
    if twins := twins_of(store, held):
        others = listing(sorted({repr(twin) if twin else "no id" for twin in twins}))
        done += (
            f" It still holds the same embeddings for {count(len(twins), 'image')} filed under "
            f"{others}. If these are copies, such as a corpus's, forget those ids too."
        )
    yield Erasure(partial(erase_images, store, held), done)


def _corpus_steps(held: Corpus, ids: Set[str]) -> Iterator[Erasure]:
    if not held.people & ids:
        return
    if held.people <= ids:
        raise refuse(
            "This is the last person in this corpus.",
            "Run this again for any other folders, then delete the corpus and its key. Nothing "
            "was changed.",
            held.folder,
        )
    images = count(len(held.images_of(ids)), "image")
    done = f"erased {images} and their rows, and brought the data sheet and checksums up to date."
    yield Erasure(partial(held.erase, ids), done)


def _result_steps(path: Path, result: Result, ids: Set[str]) -> Iterator[Erasure]:
    yield from result.record.erase_beside(path, ids)
    if not people_in(result) & ids:
        return
    theirs = rows_of(result.transactions, ids, result)
    rest = result.transactions.filter(~theirs)
    if not result.record.OF_ANY_ATTEMPTS and result.transactions["mated"].any():
        rest = rest.filter(MATED)
    if theirs.any() and rest.is_empty():
        raise refuse(
            "This is the last person in this result, so nothing would be left to report.",
            "Delete the folder, and run this again for any others. Nothing was changed.",
            path,
        )
    left, notes = without(result, ids, sha256_of_transactions(path))
    saved.check_destination(path, left.record.files, option="its name")
    erased = [count(int(theirs.sum()), "transaction")]
    if variants := result.variants.height - left.variants.height:
        erased.append(f"{variants:,} more under other conditions")
    if logged := sum(log.height - left.logs[name].height for name, log in result.logs.items()):
        erased.append(f"{count(logged, 'row')} of the alert logs")
    files, remade = files_of(left), "the tables"
    if (path / saved.REPORT).exists():
        files, remade = files | page_of(left).files(left), "the tables and the report"
    done = f"erased {listing(erased)}, and made {remade} again. {' '.join(map(str, notes))}"
    if altered := _altered(path, result):
        done += f" Before this, {listing(altered)} had been changed, and verify will still say so."
    yield Erasure(partial(saved.replace_files, path, files, altered), done)


def _altered(path: Path, result: Result) -> Sums:
    """A file that should have a checksum and has none is given one that it cannot match."""
    names = saved.names_in(path) if result.record.checksums else []
    sums = dict.fromkeys(names, "0" * 64) | read_sums(path / saved.SUMS)
    return stale(path, sums, list(filter(saved.is_source, sums)))


def _kept_apart(path: Path, result: Result, folders: Sequence[_Folder]) -> list[str]:
    """What the audit wrote outside its folder. The record has its name, and not its place."""
    settings, (_, *others) = result.record.settings, result.record.systems.items()
    # A further system may have been given as a store. An array names no system.
    stores = [settings.get("store"), *(settings.get(option) for option, one in others if one.name)]
    named = {name for one in folders for name in (one.path.name, one.path.resolve().name)}
    apart = [
        f"the store {store!r}" for store in dict.fromkeys(stores) if store and store not in named
    ]
    reached = {one.path.resolve().name for one in folders if one.checkpoint}
    if (checkpoint := settings.get("checkpoint")) and checkpoint not in reached:
        apart.append(f"the checkpoint {checkpoint!r}")
    if (review := settings.get("review")) and not (path / review).exists():
        apart.append(f"{review!r}, given as --review")
    return apart
