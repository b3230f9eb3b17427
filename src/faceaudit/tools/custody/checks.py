"""Checking files against their hashes: a result's own, a corpus's, and the inputs that it names.

Most hashes are of a file. The others cover only what the audit used, such as a store's embeddings
of one manifest's images, so that the store may grow. Those are taken with the functions that the
audit called, and only once the inputs that they rest on were found unchanged.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

import polars as pl

from faceaudit.core import folder as saved
from faceaudit.core.folder import Sums, read_sums
from faceaudit.core.option_groups import SourceOptions
from faceaudit.core.provenance import LISTED, sha256_of_all
from faceaudit.core.record import InputFile, Record
from faceaudit.core.result import load_result, sha256_of_transactions
from faceaudit.core.sources.embeddings import in_ranges
from faceaudit.core.sources.fillers import Fillers, digest, digest_rows, read_fillers
from faceaudit.errors import InputError
from faceaudit.extras import MissingExtra
from faceaudit.files import REWRITE, read_study, sha256_of
from faceaudit.inputs.embeddings import Embeddings, read_features
from faceaudit.inputs.manifest import is_list, read_manifest
from faceaudit.memory import Export, export_for, exported_as
from faceaudit.systems import models_folder
from faceaudit.systems.batches import Photo
from faceaudit.systems.store import Store, is_store, open_store
from faceaudit.text import count, listing
from faceaudit.tools import corpus
from faceaudit.tools.corpus import is_corpus
from faceaudit.tools.dossier import folder as dossier

State = Literal["same", "changed", "missing", "unchecked", "note"]
FAILURES = ("changed", "missing")

_TEXT = (".csv", ".tsv", ".txt", ".json", ".toml", ".md", ".html", ".svg")

_UNLISTED = "it has no checksum, so it was added or its line was removed"

_RESULTS = ("first", "second", "more")
_FILLERS = ("fillers", "control_fillers")
_MANIFESTS = ("manifest", "watchlist", "input")
_FIRST = ("study", *_MANIFESTS, *LISTED, *_FILLERS)
"""The inputs that others rest on, in the order in which they are checked."""
_FOLDERS = ("input", "filler_features", "models")
"""The options whose folders may have no hash of their own."""
_BEST_FIRST: tuple[State, ...] = ("same", "changed", "unchecked", "missing")


class FileCheck(NamedTuple):
    state: State
    name: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.state}: {self.name}" + (f" ({self.detail})" if self.detail else "")


def _how_changed(file: Path, sha256: str, otherwise: str) -> str:
    """Why a file lacks its hash. A referee should be able to tell Git's doing from an edit."""
    if file.suffix.lower() in _TEXT and file.is_file():
        unix = file.read_bytes().replace(b"\r\n", b"\n")
        for content in (unix, unix.replace(b"\n", b"\r\n")):
            if hashlib.sha256(content).hexdigest() == sha256:
                return "only in its line endings, as Git or an editor may change them"
    return otherwise


def check_result_files(folder: Path, *, promised: bool) -> list[FileCheck]:
    """``promised`` says that every file was given a checksum, as in older results none was."""
    sums = read_sums(folder / saved.SUMS)
    if promised and not sums:
        return [FileCheck("missing", saved.SUMS, "so no file could be checked against it")]
    names = [name for name in saved.own_files(folder) if name != saved.SUMS]
    return [
        check
        if promised or check.name in sums
        else FileCheck("unchecked", check.name, "saved before results had checksums")
        for check in _against(folder, sums, names)
    ]


def check_corpus(folder: Path) -> list[FileCheck]:
    REWRITE.recover(folder)
    if not (sums := read_sums(folder / corpus.SUMS)):
        return [FileCheck("missing", corpus.SUMS, "so no file could be checked against it")]
    checks = list(_against(folder, sums, corpus.names_in(folder)))
    return [
        *folded(checks, corpus.IMAGES),
        *(
            FileCheck("missing", name, f"{corpus.MANIFEST} lists it, and {corpus.SUMS} does not")
            for name in _listed(folder, checks)
        ),
    ]


def check_dossier(folder: Path, inputs: Sequence[Path]) -> list[FileCheck]:
    """Its files, and then each of its results: beside it or in it, or else under ``inputs``."""
    checks = list(_against(folder, read_sums(folder / dossier.SUMS), dossier.own_files(folder)))
    if FileCheck("same", dossier.SOURCES) not in checks:
        return checks
    near = folder.resolve().parent
    records = (
        [file for top in inputs for file in top.rglob(saved.RECORD)]
        if inputs
        else [
            *near.glob(f"*/{saved.RECORD}"),
            near / saved.RECORD,
            *folder.glob(f"*/{saved.RECORD}"),
        ]
    )
    places = [file.resolve().parent for file in records if file.is_file()]
    for name, source in dossier.sources(folder).items():
        label = f"the result {name!r}"
        if source in map(dossier.source_of, places):
            checks.append(FileCheck("same", label))
        elif name in (place.name for place in places):
            why = "it is no longer the one that was quoted, so make the dossier again"
            checks.append(FileCheck("changed", label, why))
        else:
            why = "not found; name a folder above it with --inputs"
            checks.append(FileCheck("missing" if inputs else "unchecked", label, why))
    return checks


def folded(checks: list[FileCheck], subfolder: str) -> list[FileCheck]:
    """With one line for all those files of a subfolder that have the same to say."""
    alike: dict[tuple[str, str], list[FileCheck]] = {}
    others = []
    for check in checks:
        if check.state in ("same", "unchecked") and check.name.startswith(f"{subfolder}/"):
            alike.setdefault((check.state, check.detail), []).append(check)
        else:
            others.append(check)
    return others + [
        own[0]._replace(name=f"{count(len(own), 'file')} in {subfolder}/") for own in alike.values()
    ]


def _against(folder: Path, sums: Sums, names: list[str]) -> Iterator[FileCheck]:
    """Only ``names`` are opened: a list that was handed over may name any path."""
    held = {name for name in names if (folder / name).is_file()}
    for name in sorted({*names, *sums}):
        if name not in sums:
            yield FileCheck("changed", name, _UNLISTED)
        elif name not in held:
            yield FileCheck("missing", name)
        elif sha256_of(folder / name) == sums[name]:
            yield FileCheck("same", name)
        else:
            why = "its SHA-256 is not the one that was saved"
            yield FileCheck("changed", name, _how_changed(folder / name, sums[name], why))


def _listed(folder: Path, checks: list[FileCheck]) -> list[str]:
    """The images that went together with their lines."""
    if FileCheck("same", corpus.MANIFEST) not in checks:
        return []
    paths = corpus.read_tables(folder)[corpus.MANIFEST]["path"]
    return sorted(set(paths.drop_nulls()) - {check.name for check in checks})


def check_recorded_inputs(record: Record, folder: Path, inputs: Sequence[Path]) -> list[FileCheck]:
    """One check for each input of the result in ``folder``, and for each file of weights."""
    checker = _Checker(record, folder, inputs)
    order = {option: at for at, option in enumerate(_FIRST)}
    files = sorted(record.inputs, key=lambda file: order.get(file.option, len(order)))
    return [*map(checker.check_input, files), *map(checker.check_weights, _weights(record))]


def _weights(record: Record) -> list[InputFile]:
    """A system's provenance gives each of its files' SHA-256 under the file's name."""
    held = [item for used in record.systems.values() for item in used.provenance.items()]
    return [
        InputFile(option="models", name=name, sha256=sha256)
        for name, sha256 in dict.fromkeys(held)
        if Path(name).suffix and re.fullmatch("[0-9a-f]{64}", sha256)
    ]


class _NoHash(Exception):
    """The input's hash cannot be taken, so it may or may not have changed."""

    def __init__(self, why: str, state: State = "unchecked") -> None:
        self.why, self.state = why, state


class _Checker:
    def __init__(self, record: Record, folder: Path, inputs: Sequence[Path]) -> None:
        self.record, self.has_folders = record, bool(inputs)
        names = {file.name for file in (*record.inputs, *_weights(record)) if not file.in_memory}
        names |= {name for name in map(record.settings.get, _FOLDERS) if name}
        self.finder = InputFinder(folder, inputs, names)
        self.absent: State = "missing" if inputs else "unchecked"
        self.unchanged: dict[str, list[Path]] = {}
        """By option, every copy found unchanged so far."""
        self.rows = cache(self._read_rows)
        self.fillers: dict[str, Fillers] = {}

    def check_input(self, file: InputFile) -> FileCheck:
        if file.in_memory:
            return FileCheck("unchecked", file.name, "it was given in memory, and is in no file")
        if file.option in LISTED:
            return self._check_listed(file)
        checks = {path: self._compare(file, path) for path in self._find(file)}
        if same := [path for path, check in checks.items() if check and check.state == "same"]:
            self.unchanged[file.option] = same
            if file.option == "study":
                self.finder.follow(same[0])
            outside = self.has_folders and file.name not in self.finder.given
            return FileCheck("same", str(same[0]), "found outside --inputs" * outside)
        if not (others := [*filter(None, checks.values())]):
            hint = "not found; --inputs DIR says where to look"
            where = "not under --inputs" if self.has_folders else hint
            return FileCheck(self.absent, file.name, where)
        best = _best(others)
        # Of several files of that name, there is no telling which was the input.
        names = dict.fromkeys(check.name for check in others if check.state == best.state)
        return best._replace(name=listing(names, "or"))

    def check_weights(self, file: InputFile) -> FileCheck:
        """They may well be in a package or a cache, so it is no failure if they are not found."""
        folders = [*self._named_by("models"), models_folder(None)]
        folders += [description.parent for description in self.unchanged.get("system", [])]
        paths = [*self.finder.named(file.name), *(one / file.name for one in folders if one)]
        checks = [*filter(None, (self._compare(file, path) for path in paths if path.is_file()))]
        return _best(checks or [FileCheck("unchecked", file.name, "these weights were not found")])

    def _named_by(self, option: str) -> list[Path]:
        name = self.record.settings.get(option)
        return self.finder.named(name) if name else []

    def _find(self, file: InputFile) -> list[Path]:
        """Older results name each score file of a folder that the audit was given."""
        named = self.record.settings.get("scores") if file.option == "scores" else None
        folders = [folder / name for name in named or [] for folder in self.finder.folders]
        within = [path for folder in folders if (path := folder / file.name).is_file()]
        return self.finder.named(file.name) or within

    def _check_listed(self, file: InputFile) -> FileCheck:
        """The files that a manifest lists, which may lie beside any one of its copies.

        Older MRI results hold their scans' hash as ``images``, and none for their folder.
        """
        kind = self.record.LISTED
        manifests = [path for option in _MANIFESTS for path in self.unchanged.get(option, [])]
        if kind == "scans" and all(one.option != "input" for one in self.record.inputs):
            manifests = self._named_by("input")
            if not manifests:
                name = self.record.settings["input"]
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

    def _as_exported(self, option: str, path: Path) -> Path:
        """The path, to be read with the columns and encoding that the audit was given."""
        tables = [(name, one) for name, paths in self.unchanged.items() for one in paths]
        columns, encoding = map(self.record.settings.get, ("columns", "encoding"))
        export = export_for(path, [*tables, (option, path)], columns or {}, Export(encoding))
        return cast(Path, exported_as(path, export))

    def _compare(self, file: InputFile, path: Path) -> FileCheck | None:
        """None if ``path`` is another of the inputs: two may share a name."""
        others = {one.sha256 for one in self.record.inputs if one.name == file.name}
        name, is_another = str(path), False
        try:
            for sha256 in self._hashes(file.option, self._as_exported(file.option, path)):
                if sha256 == file.sha256:
                    return FileCheck("same", name)
                is_another |= sha256 in others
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
        if is_another:
            return None
        if self._lost_a_person(file, path):
            return FileCheck("unchecked", name, "someone was erased from it afterwards")
        hint = "; taking an erased person out of it would do that" * bool(self.record.superseded)
        if not (self.has_folders or hint):
            hint = "; if it only shares the input's name, give --inputs"
        otherwise = f"its SHA-256 is not the one that was audited{hint}"
        return FileCheck("changed", name, _how_changed(path, file.sha256, otherwise))

    def _lost_a_person(self, file: InputFile, path: Path) -> bool:
        """Whether ``forget`` accounts for the change, in a result or in a corpus's table."""
        if file.option in _RESULTS:
            with suppress(InputError):
                return file.sha256 in load_result(path).record.superseded
        elif self.record.superseded and file.option not in LISTED and is_corpus(path.parent):
            return FileCheck("same", path.name) in check_corpus(path.parent)
        return False

    def _hashes(self, option: str, path: Path) -> Iterator[str]:
        """Each hash that an audit, of this release or an earlier one, may have recorded."""
        if option in _RESULTS:
            yield sha256_of_transactions(path)
        elif option == "images":
            yield digest(self.rows(path, True)["_sha256"])
            self._require_rows()
        elif own := self.record.hash_of(option, path, self._require):
            yield own
        elif option in ("store", "control", "embeddings") and path.is_dir():
            yield from self._hashes_of_embeddings(option, path)
            self._require_rows()
        else:
            if not path.is_dir():
                yield sha256_of(path)
            if option in _FILLERS and path.suffix.lower() not in (".npy", ".npz"):
                yield from self._hashes_of_fillers(option, path)
            if path.is_dir():
                if option in _MANIFESTS:
                    yield read_manifest(path, need_images=False, need_roles=False).sha256
                yield sha256_of_all(path)

    def _require(self, what: str, *options: str) -> Path:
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

    def _hashes_of_fillers(self, option: str, path: Path) -> Iterator[str]:
        """A list of fillers stands for feature files, if the audit was given a folder of them."""
        settings = self.record.settings
        beside = ("filler_features", "embeddings") if option == "fillers" else ("control",)
        name = next(filter(None, map(settings.get, beside)), None)
        features: list[Path | None] = [path if name else None]
        if name and is_list(path):
            features = [None if is_store(one) else one for one in self.finder.named(name)]
        if not features:
            raise _NoHash(f"its feature files, in {name}, were not found", self.absent)
        for folder in features:
            how = SourceOptions(embeddings=folder, feature_ending=settings.get("feature_ending"))
            self.fillers[option] = fillers = read_fillers(path, how, None)
            yield fillers.sha256 or ""
            if is_store(path):
                yield digest(fillers.frame["_sha256"])

    def _hashes_of_embeddings(self, option: str, path: Path) -> Iterator[str]:
        settings, manifest = self.record.settings, self._require("the manifest", *_MANIFESTS)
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


def _best(checks: list[FileCheck]) -> FileCheck:
    return min(checks, key=lambda check: _BEST_FIRST.index(check.state))


def _held(store: Store, images: pl.DataFrame) -> Embeddings:
    hashes = (sha256 for sha256 in images["_sha256"] if sha256 in store.outcomes)
    return store.lookup([Photo(Path(), sha256, None) for sha256 in hashes])


class InputFinder:
    """Finds a result's inputs, which it knows only by name.

    A name that is found under the folders given as ``--inputs`` is sought nowhere else.
    """

    def __init__(self, result: Path, inputs: Sequence[Path], names: Set[str]) -> None:
        self.given: dict[str, list[Path]] = defaultdict(list)
        for root in inputs:
            for path in _below(root, names):
                for name in {path.name, path.resolve().name} & names:
                    self.given[name].append(path)
        near = [result / "inputs", result.resolve().parent, Path()]
        # Copies that lie near the result must not pass for the wrong folder's.
        wrong_folder = inputs and not self.given
        self.folders = [] if wrong_folder else near
        self._in_study: list[Path] = []

    def named(self, name: str) -> list[Path]:
        paths = [*(folder / name for folder in self.folders), *self._in_study]
        # Unlike Path.exists, this takes any text of a study file without raising.
        nearby = {path.resolve(): path for path in paths if os.path.exists(path)}  # noqa: PTH110
        given = sorted(self.given.get(name, []), key=lambda path: (len(path.parts), path))
        return given or [path for whole, path in nearby.items() if name in (whole.name, path.name)]

    def follow(self, study: Path) -> None:
        """Look also wherever a study file points."""
        texts = (text.replace("\\", "/") for text in _texts(read_study(study)))
        self._in_study += [study.parent / text for text in texts]


def _below(root: Path, names: Set[str]) -> Iterator[Path]:
    """An audit records where a link leads, so links are among those that may have a name."""
    yield root
    for parent, folders, files in os.walk(root):
        for name in (*folders, *files):
            if name in names or os.path.islink(f"{parent}/{name}"):  # noqa: PTH114 (quicker)
                yield Path(parent, name)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
