"""Checking that a result, a corpus or a dossier is as it was saved.

Each file is held against its checksum. A result's tables are also worked out again from its
transactions, and its inputs are found by name and hashed.

Most inputs' hashes are of a file. The others cover only what the audit used, such as a store's
embeddings of one manifest's images, so that the store may grow. Those are taken with the functions
that the audit called, and only once the inputs that they rest on were found unchanged.
"""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast, get_args

import polars as pl

from faceaudit.core.counting import ESTIMATE_KEY
from faceaudit.core.erasure import alike
from faceaudit.core.folder import FIGURES, RECORD, SUMS, own_files, read_sums
from faceaudit.core.option_groups import SourceOptions
from faceaudit.core.provenance import (
    LISTED,
    RESULTS,
    digest,
    digest_rows,
    in_ranges,
    installed_versions,
    sha256_of_all,
)
from faceaudit.core.record import METHODS, InputFile, Record
from faceaudit.core.result import Result, load_result, recomputed, sha256_of_transactions
from faceaudit.core.sources.fillers import Fillers, read_fillers
from faceaudit.core.tables import tables_of, workings_of
from faceaudit.errors import InputError, Problem, Problems, names_arguments, refuse
from faceaudit.extras import MissingExtra
from faceaudit.files import REWRITE, StrPath, as_path, as_paths, read_study, sha256_of
from faceaudit.inputs.embeddings import Embeddings, read_features
from faceaudit.inputs.manifest import is_list, read_manifest
from faceaudit.inputs.tables import to_csv
from faceaudit.memory import Export, export_for, exported_as
from faceaudit.notes import count, listing
from faceaudit.systems import models_folder
from faceaudit.systems.batches import Photo
from faceaudit.systems.store import Store, is_store, open_store
from faceaudit.tools import corpus
from faceaudit.tools.dossier import folder as dossier

State = Literal["same", "changed", "unchecked", "missing", "note"]
"""Where several files have an input's name, the one whose state comes first here is reported."""

_FAILURES = ("changed", "missing")
_ROUNDING = 1e-9
"""Another processor or release of a library may differ in a number's last digits."""
_MOST_NAMED = 12
_TEXT = (".csv", ".tsv", ".txt", ".json", ".toml", ".md", ".html", ".svg")

_FILLERS = ("fillers", "control_fillers")
_MANIFESTS = ("manifest", "watchlist", "input")
_FIRST = ("study", *_MANIFESTS, *LISTED, *_FILLERS)
"""The inputs that others rest on, in the order in which they are checked."""
_FOLDERS = ("input", "filler_features", "models")
"""The options whose folders may have no hash of their own."""


class FileCheck(NamedTuple):
    state: State
    name: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.state}: {self.name}" + (f" ({self.detail})" if self.detail else "")


@dataclass(frozen=True)
class Verification:
    """One check for each file, table and input, with its ``state``, ``name`` and ``detail``."""

    checks: list[FileCheck]

    @property
    def failures(self) -> list[FileCheck]:
        """What is changed or missing."""
        return [check for check in self.checks if check.state in _FAILURES]

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def summary(self) -> str:
        """The tally, and by name whatever was not checked."""
        states = Counter[str](check.state for check in self.checks)
        tallied = ["same", "changed", *["missing"] * ("missing" in states), "unchecked"]
        line = ", ".join(f"{states[state]:,} {state}" for state in tallied) + "."
        names = [check.name for check in self.checks if check.state in ("missing", "unchecked")]
        if more := names[_MOST_NAMED:]:
            names[_MOST_NAMED:] = [f"{len(more):,} more"]
        return f"{line} Not checked: {listing(names)}." if names else line


@names_arguments
def verify(folder: StrPath, *, inputs: StrPath | Iterable[StrPath] = ()) -> Verification:
    """Check a saved result's files, tables and inputs, or a corpus's files.

    Each file is held against its saved checksum, the tables are worked out again from the
    transactions, and each input is hashed. Nothing is searched again.

    Parameters
    ----------
    folder : str or path-like
        A result, a corpus or a dossier, whose inputs are its results.
    inputs : str, path-like or a list of them, optional
        Folders under which the inputs lie, at any depth. With these, an input that is not found
        is a failure. Without them, inputs are sought near the result and in the working directory.

    Returns
    -------
    Verification
        ``passed`` is False if anything is changed or missing, and ``failures`` lists those.
        ``checks`` has a ``state``, ``name`` and ``detail`` for everything, and ``summary`` is their
        tally. An input that was given in memory, or that cannot be judged, is ``unchecked``.

    Raises
    ------
    InputError
        If ``folder`` holds no result, corpus or dossier.

    Examples
    --------
    >>> from pathlib import Path
    >>> import faceaudit
    >>> rows = ["subject,mated,rank,score", "ann,yes,1,0.9", "bob,yes,3,0.4"]
    >>> _ = Path("searches.csv").write_text("\\n".join(rows))
    >>> _ = faceaudit.audit_equity(transactions="searches.csv", output="result", no_report=True)
    >>> faceaudit.verify("result").passed
    True
    >>> _ = Path("searches.csv").write_text("\\n".join(rows[:2]))
    >>> [(check.state, Path(check.name).name) for check in faceaudit.verify("result").failures]
    [('changed', 'searches.csv')]
    """
    path, roots = as_path(folder, "folder"), as_paths(inputs)
    absent = (root for root in roots if not root.is_dir())
    Problems(Problem("This is not a folder.", "Check --inputs.", one) for one in absent).raise_any()
    path = path.parent if path.name == RECORD else path
    if corpus.is_corpus(path):
        if roots:
            raise refuse("A corpus has no inputs to check.", "Drop --inputs.", path)
        return Verification(_check_corpus(path))
    check = _check_dossier if dossier.is_dossier(path) else check_result
    return Verification(check(path, roots))


# Files against their checksums.


def _check_files(
    folder: Path, checksums: str, names: Iterable[str], *, promised: bool = True
) -> list[FileCheck]:
    """The files ``names`` against the list ``checksums``, which older results did not promise.

    No other file is opened: a list that was handed over may name any path.
    """
    sums, names, checks = read_sums(folder / checksums), set(names) - {checksums}, []
    if promised and not sums:
        return [FileCheck("missing", checksums, "so no file could be checked against it")]
    for name in sorted({*names, *sums}):
        file = folder / name
        if name not in sums and not promised:
            check = FileCheck("unchecked", name, "saved before results had checksums")
        elif name not in sums:
            why = "it has no checksum, so it was added or its line was removed"
            check = FileCheck("changed", name, why)
        elif not (name in names and file.is_file()):
            check = FileCheck("missing", name)
        elif sha256_of(file) == sums[name]:
            check = FileCheck("same", name)
        else:
            why = _line_endings(file, sums[name]) or "its SHA-256 is not the one that was saved"
            check = FileCheck("changed", name, why)
        checks.append(check)
    return checks


def _line_endings(file: Path, sha256: str) -> str | None:
    """Why a file lacks its hash, if that is Git's doing. A referee should not see it as an edit."""
    if file.suffix.lower() in _TEXT and file.is_file():
        unix = file.read_bytes().replace(b"\r\n", b"\n")
        for content in (unix, unix.replace(b"\n", b"\r\n")):
            if hashlib.sha256(content).hexdigest() == sha256:
                return "only in its line endings, as Git or an editor may change them"
    return None


def _folded(checks: list[FileCheck], subfolder: str) -> list[FileCheck]:
    """With one line for all those files of a subfolder that have the same to say."""
    others, folded = [], Counter[FileCheck]()
    for check in checks:
        if check.state not in _FAILURES and check.name.startswith(f"{subfolder}/"):
            folded[check._replace(name="")] += 1
        else:
            others.append(check)
    return others + [
        check._replace(name=f"{count(n, 'file')} in {subfolder}/") for check, n in folded.items()
    ]


def _check_corpus(folder: Path) -> list[FileCheck]:
    REWRITE.recover(folder)
    checks = _check_files(folder, corpus.SUMS, corpus.names_in(folder))
    if FileCheck("same", corpus.MANIFEST) in checks:  # An image may have gone with its checksum.
        gone = sorted(corpus.listed_images(folder) - {check.name for check in checks})
        why = f"{corpus.MANIFEST} lists it, and {corpus.SUMS} does not"
        checks += [FileCheck("missing", name, why) for name in gone]
    return _folded(checks, corpus.IMAGES)


def _check_dossier(folder: Path, roots: Sequence[Path]) -> list[FileCheck]:
    """Its files, and then each of its results: under ``roots``, or else beside it or in it."""
    checks = _check_files(folder, dossier.SUMS, dossier.own_files(folder))
    if FileCheck("same", dossier.SOURCES) not in checks:
        return checks
    records = [file for root in roots for file in root.rglob(RECORD)]
    if not roots:
        near = folder.resolve().parent
        records = [*near.glob(f"*/{RECORD}"), near / RECORD, *folder.glob(f"*/{RECORD}")]
    places = [file.resolve().parent for file in records if file.is_file()]
    source_of = cache(dossier.source_of)  # It hashes a result's files.
    for name, source in dossier.sources(folder).items():
        label = f"the result {name!r}"
        if source in map(source_of, places):
            checks.append(FileCheck("same", label))
        elif name in (place.name for place in places):
            why = "it is no longer the one that was quoted, so make the dossier again"
            checks.append(FileCheck("changed", label, why))
        else:
            why = "not found; name a folder above it with --inputs"
            checks.append(FileCheck("missing" if roots else "unchecked", label, why))
    return checks


# A result's tables against its transactions.


def check_result(folder: Path, roots: Sequence[Path] | None) -> list[FileCheck]:
    """Its files, its tables and its inputs. With None for ``roots``, no input is sought."""
    try:
        result = load_result(folder)
    except InputError as error:
        file = error.problems[0].file
        name = RECORD if file in (None, folder) else Path(str(file)).relative_to(folder).as_posix()
        if name == RECORD and (
            not (folder / SUMS).is_file()
            or FileCheck("same", RECORD) in _check_files(folder, SUMS, [RECORD])
        ):
            raise  # It is no result, or is as it was saved and of a newer format.
        return [FileCheck("changed", name, "missing or unreadable, so the check stopped here")]
    record, notes = result.record, []
    for name, now in installed_versions().items():
        if (then := record.versions.get(name, now)) != now:
            why = f"the audit ran with {then}, and this check with {now}"
            notes.append(FileCheck("note", name, why))
    files = _check_files(folder, SUMS, own_files(folder), promised=record.checksums)
    may_differ = bool(notes) and all(check.state == "same" for check in files)
    # One check a file: a failure stands, whether the checksum or the transactions showed it.
    found = {check.name: check for check in files}
    for table in _check_tables(result, folder):
        if table.state == "changed" and may_differ:
            how = table.detail or "it comes out otherwise"
            why = f"as it was saved, but under other versions {how}"
            found[table.name] = FileCheck("unchecked", table.name, why)
        elif table.state == "changed" or found.get(table.name, table).state not in _FAILURES:
            found[table.name] = table
    if record.superseded:
        people = count(len(record.superseded), "person was", "people were")
        why = f"{people} erased after the audit, so running it again will give other figures"
        notes.insert(0, FileCheck("note", "transactions.parquet", why))
    inputs = [] if roots is None else check_recorded_inputs(record, folder, roots)
    return [*_folded(list(found.values()), FIGURES), *inputs, *notes]


def _check_tables(result: Result, folder: Path) -> Iterator[FileCheck]:
    """Each table against what the transactions give today."""
    record = result.record
    try:
        again = recomputed(result)
    except (pl.exceptions.PolarsError, LookupError, ValueError):
        yield FileCheck("changed", "transactions.parquet", f"it does not fit {RECORD}")
        return
    for name, content in again.record.other_files(again).items():
        same = (folder / name).is_file() and (folder / name).read_bytes() == content
        yield FileCheck("same" if same else "changed", name)
    if record.analysis.methods < METHODS:
        yield from _check_counts(result)
        return
    for name, table in again.tables.items():
        if (file := folder / f"{name}.csv").name not in record.files:
            continue
        lacking = tables_of(record)[name].lacks(result.tables[name])
        saved, table = result.tables[name].drop(lacking), table.drop(lacking)
        if file.read_bytes() == to_csv(table):
            yield FileCheck("same", file.name)
        elif difference := _difference(saved, table):
            yield FileCheck("changed", file.name, difference)
        else:
            yield FileCheck("same", file.name, "in its values, though not byte for byte")
    for name, fresh in again.record:
        if name not in ("remarks", "files") and not alike(getattr(record, name), fresh):
            yield FileCheck("changed", RECORD, f"its {name} are not what the transactions give")


def _check_counts(result: Result) -> Iterator[FileCheck]:
    """Of a result of earlier methods, only the counts can be worked out again."""
    saved = result.estimates.select(*ESTIMATE_KEY, "events", "trials")
    # Not those of `recomputed`, which may leave a small group unnamed.
    again = workings_of(result.record, result.conditions).table("estimates")
    fresh = saved.select(ESTIMATE_KEY).join(
        again, ESTIMATE_KEY, "left", nulls_equal=True, maintain_order="left"
    )
    if difference := _difference(saved, fresh.select(saved.columns)):
        yield FileCheck("changed", "estimates.csv", difference)
    else:
        yield FileCheck("same", "estimates.csv", "in its counts")
    why = "its counts were worked out again, but its ranges and verdicts are of earlier methods"
    yield FileCheck("note", "the result", why)


def _difference(saved: pl.DataFrame, fresh: pl.DataFrame) -> str | None:
    """Where the two first differ by more than rounding, in words."""
    if saved.height != fresh.height:
        return f"it has {saved.height:,} rows, and the transactions give {fresh.height:,}"
    for ours, theirs in zip(saved, fresh, strict=True):
        same = ours.eq_missing(theirs)
        if ours.dtype.is_float():
            same |= ours.is_close(theirs, rel_tol=_ROUNDING, abs_tol=_ROUNDING**2).fill_null(False)
        if not same.all():
            row = (~same).arg_true()[0]
            held = f"row {row + 2} has {ours.name} {ours[row]!r}"
            return f"{held}, and the transactions give {theirs[row]!r}"
    return None


# A result's inputs against their hashes.


def check_recorded_inputs(record: Record, folder: Path, roots: Sequence[Path]) -> list[FileCheck]:
    """One check for each input of the result in ``folder``, and for each file of weights."""
    # A system's provenance gives each of its files' SHA-256 under the file's name.
    held = (item for used in record.systems.values() for item in used.provenance.items())
    weights = [
        InputFile(option="models", name=name, sha256=sha256)
        for name, sha256 in dict.fromkeys(held)
        if Path(name).suffix and re.fullmatch("[0-9a-f]{64}", sha256)
    ]
    inputs = _Inputs(record, folder, roots, [*record.inputs, *weights])
    order = {option: at for at, option in enumerate(_FIRST)}
    files = sorted(record.inputs, key=lambda file: order.get(file.option, len(order)))
    return [*map(inputs.check, files), *map(inputs.check_weights, weights)]


class _NoHash(Exception):
    """The input's hash cannot be taken, so it may or may not have changed."""

    def __init__(self, why: str, state: State = "unchecked") -> None:
        self.why, self.state = why, state


class _Inputs:
    """Finds a result's inputs, which it knows only by name, and hashes each as its audit did."""

    def __init__(
        self, record: Record, folder: Path, roots: Sequence[Path], files: Sequence[InputFile]
    ) -> None:
        self.record, self.settings, self.roots = record, record.settings, roots
        self.absent: State = "missing" if roots else "unchecked"
        names = {*(file.name for file in files), *filter(None, map(self.settings.get, _FOLDERS))}
        self.under_roots = _find_below(roots, names)
        # Copies that lie near the result must not pass for those of a wrong root.
        wrong_root = roots and not self.under_roots
        self.near = [] if wrong_root else [folder / "inputs", folder.resolve().parent, Path()]
        # Older results name each score file of a folder that the audit was given.
        scores = (near / name for near in self.near for name in self.settings.get("scores") or [])
        self.near += list(filter(Path.is_dir, scores))
        self.in_study: list[Path] = []
        """Each text of the study file, taken as a path."""
        self.unchanged: dict[str, list[Path]] = {}
        """By option, every copy found unchanged so far."""
        self.fillers: dict[str, Fillers] = {}
        self.rows = cache(self._read_rows)

    def find(self, name: str | None) -> list[Path]:
        """The files and folders of this name: those under the roots, or else those nearby."""
        if not name:
            return []
        paths = [*(folder / name for folder in self.near), *self.in_study]
        # Unlike Path.exists, this takes any text of a study file without raising.
        found = {path.resolve(): path for path in paths if os.path.exists(path)}  # noqa: PTH110
        nearby = [path for whole, path in found.items() if name in (whole.name, path.name)]
        return self.under_roots.get(name, nearby)

    def check(self, file: InputFile) -> FileCheck:
        if file.in_memory:
            return FileCheck("unchecked", file.name, "it was given in memory, and is in no file")
        if file.option in LISTED:
            return self._check_listed(file)
        checks = {path: one for path in self.find(file.name) if (one := self._compare(file, path))}
        if not checks:
            hint = "not found; --inputs DIR says where to look"
            return FileCheck(self.absent, file.name, "not under --inputs" if self.roots else hint)
        best = _best(checks.values())
        paths = [path for path, check in checks.items() if check.state == best.state]
        if best.state != "same":  # Of several files of that name, any may have been the input.
            return best._replace(name=listing(map(str, paths), "or"))
        self.unchanged[file.option] = paths
        if file.option == "study":
            texts = (text.replace("\\", "/") for text in _texts(read_study(paths[0])))
            self.in_study = [paths[0].parent / text for text in texts]
        is_outside = bool(self.roots) and file.name not in self.under_roots
        return best._replace(detail="found outside --inputs" * is_outside)

    def check_weights(self, file: InputFile) -> FileCheck:
        """They may well be in a package or a cache, so it is no failure if they are not found."""
        folders = [*self.find(self.settings.get("models")), models_folder(None)]
        folders += [description.parent for description in self.unchanged.get("system", [])]
        paths = [*self.find(file.name), *(one / file.name for one in folders if one)]
        checks = [*filter(None, (self._compare(file, path) for path in paths if path.is_file()))]
        return _best(checks or [FileCheck("unchecked", file.name, "these weights were not found")])

    def _check_listed(self, file: InputFile) -> FileCheck:
        """The files that a manifest lists, which may lie beside any one of its copies.

        Older MRI results hold their scans' hash as ``images``, and none for their folder.
        """
        kind = self.record.LISTED
        manifests = [path for option in _MANIFESTS for path in self.unchanged.get(option, [])]
        is_older = kind == "scans" and all(one.option != "input" for one in self.record.inputs)
        if is_older and not (manifests := self.find(name := self.settings["input"])):
            return FileCheck(self.absent, name, "this folder of scans was not found")
        checks = []
        for path in manifests:
            if check := self._compare(file.model_copy(update={"option": kind}), path):
                checks.append(check._replace(name=f"the {kind} that {path} lists"))
                if check.state == "same":
                    self.unchanged[kind] = [path]
                    break
        why = "this needs the manifest, found unchanged"
        return _best(checks or [FileCheck("unchecked", f"the {kind}", why)])

    def _compare(self, file: InputFile, path: Path) -> FileCheck | None:
        """None if ``path`` is another of the inputs: two may share a name."""
        name, hashes = str(path), set()
        try:
            for sha256 in self._hashes(file.option, self._as_exported(file.option, path)):
                if sha256 == file.sha256:
                    return FileCheck("same", name)
                hashes.add(sha256)
        except _NoHash as error:
            return FileCheck(error.state, name, error.why)
        except MissingExtra as error:
            return FileCheck("unchecked", name, str(error))
        except OSError as error:
            return FileCheck(self.absent, name, str(error))
        except InputError as error:
            # A folder could be read then. A list may only have been parted from its files.
            state = "changed" if path.is_dir() else self.absent
            return FileCheck(state, name, error.problems[0].fault)
        if any(one.name == file.name and one.sha256 in hashes for one in self.record.inputs):
            return None
        if self._lost_a_person(file, path):
            return FileCheck("unchecked", name, "someone was erased from it afterwards")
        hint = "; taking an erased person out of it would do that" * bool(self.record.superseded)
        hint = hint or "; if it only shares the input's name, give --inputs" * (not self.roots)
        why = f"its SHA-256 is not the one that was audited{hint}"
        return FileCheck("changed", name, _line_endings(path, file.sha256) or why)

    def _lost_a_person(self, file: InputFile, path: Path) -> bool:
        """Whether ``forget`` accounts for the change, in a result or in a corpus's table."""
        if file.option in RESULTS:
            with suppress(InputError):
                return file.sha256 in load_result(path).record.superseded
        elif self.record.superseded and file.option not in LISTED and corpus.is_corpus(path.parent):
            checks = _check_files(path.parent, corpus.SUMS, [path.name])
            return FileCheck("same", path.name) in checks
        return False

    def _hashes(self, option: str, path: Path) -> Iterator[str]:
        """Each hash that an audit, of this release or an earlier one, may have recorded."""
        if option in RESULTS:
            yield sha256_of_transactions(path)
        elif option == "images":
            yield digest(self.rows(path, True)["_sha256"])
            self._require_rows()
        elif own := self.record.hash_of(option, path, self._require):
            yield own
        elif option in ("store", "control", "embeddings") and path.is_dir():
            yield from self._hashes_of_embeddings(option, path)
            self._require_rows()
        elif path.is_dir():
            if option in _MANIFESTS:
                yield read_manifest(path, need_images=False, need_roles=False).sha256
            if option in _FILLERS:
                yield from self._hashes_of_fillers(option, path)
            yield sha256_of_all(path)
        else:
            yield sha256_of(path)
            if option in _FILLERS and path.suffix.lower() not in (".npy", ".npz"):
                yield from self._hashes_of_fillers(option, path)

    def _hashes_of_fillers(self, option: str, path: Path) -> Iterator[str]:
        """A list of fillers stands for feature files, if the audit was given a folder of them."""
        beside = ("filler_features", "embeddings") if option == "fillers" else ("control",)
        name = next(filter(None, map(self.settings.get, beside)), None)
        features: list[Path | None] = [path if name else None]
        if name and is_list(path):
            features = [None if is_store(one) else one for one in self.find(name)]
        if not features:
            raise _NoHash(f"its feature files, in {name}, were not found", self.absent)
        for folder in features:
            ending = self.settings.get("feature_ending")
            how = SourceOptions(embeddings=folder, feature_ending=ending)
            self.fillers[option] = fillers = read_fillers(path, how, None)
            yield fillers.sha256 or ""
            if is_store(path):
                yield digest(fillers.frame["_sha256"])

    def _hashes_of_embeddings(self, option: str, path: Path) -> Iterator[str]:
        settings, manifest = self.settings, self._require("the manifest", *_MANIFESTS)
        if option != "store" and not is_store(path):
            paths = self.rows(manifest, False)["path"].to_list()
            yield read_features(path, paths, settings.get("feature_ending"))[2]
            return
        store, images = open_store(path), self.rows(self._require("the images", "images"), True)
        own = _held(store, images)
        yield digest_rows(own)
        # The fillers' embeddings may have come from the store too. A control may borrow them.
        has_its_own = option == "control" and settings.get("control_fillers")
        if settings.get(source := "control_fillers" if has_its_own else "fillers"):
            self._require("the fillers", source)
            if (fillers := self.fillers.get(source)) and "_sha256" in fillers.frame:
                yield digest_rows(own, _held(store, fillers.frame))
        if self.record.superseded and len(own.rows) < images.height:
            raise _NoHash("someone was erased from it after the audit")

    def _as_exported(self, option: str, path: Path) -> Path:
        """The path, to be read with the columns and encoding that the audit was given."""
        tables = [(name, one) for name, paths in self.unchanged.items() for one in paths]
        columns, encoding = map(self.settings.get, ("columns", "encoding"))
        export = export_for(path, [*tables, (option, path)], columns or {}, Export(encoding))
        return cast(Path, exported_as(path, export))

    def _require(self, what: str, *options: str) -> Path:
        """The unchanged input that another's hash rests on: that of the first of ``options``."""
        for option in options:
            if option in self.unchanged:
                return self._as_exported(option, self.unchanged[option][0])
        raise _NoHash(f"this needs {what}, found unchanged")

    def _require_rows(self) -> None:
        if self.record.rows_read is None and not self.record.READS_EVERY_ROW:
            raise _NoHash("this older result does not say which of the manifest's rows it read")

    def _read_rows(self, manifest: Path, need_images: bool) -> pl.DataFrame:
        """Those of a manifest's rows that the audit read."""
        try:
            frame = read_manifest(manifest, need_images=need_images, need_roles=False).frame
        except InputError as error:
            raise _NoHash(error.problems[0].fault, self.absent) from error
        ranges = self.record.rows_read
        return frame if ranges is None else frame.filter(in_ranges(frame["_row"], ranges))


def _best(checks: Iterable[FileCheck]) -> FileCheck:
    return min(checks, key=lambda check: get_args(State).index(check.state))


def _held(store: Store, images: pl.DataFrame) -> Embeddings:
    hashes = (sha256 for sha256 in images["_sha256"] if sha256 in store.outcomes)
    return store.lookup([Photo(Path(), sha256, None) for sha256 in hashes])


def _find_below(roots: Sequence[Path], names: Set[str]) -> dict[str, list[Path]]:
    """The paths of each of these names that is at or below a root, the shallowest first."""
    paths = list(roots)
    for parent, folders, files in chain.from_iterable(map(os.walk, roots)):
        for name in (*folders, *files):
            # An audit records where a link leads, so a link of any name may be an input.
            if name in names or os.path.islink(f"{parent}/{name}"):  # noqa: PTH114 (quicker)
                paths.append(Path(parent, name))
    found = defaultdict(list)
    for path in sorted(paths, key=lambda path: (len(path.parts), path)):
        for name in {path.name, path.resolve().name} & names:
            found[name].append(path)
    return found


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
