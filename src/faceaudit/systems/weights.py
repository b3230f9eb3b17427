"""Finding a system's weight files, and making sure that they are the published ones."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from faceaudit.errors import Problems, refuse
from faceaudit.files import sha256_of

WHERE_TO_PUT = "Put weights, unpacked, in a folder, and name it with --models or FACEAUDIT_MODELS."

_HUB_SECONDS = 5
_is_listing = ContextVar("is_listing", default=False)

# The recogniser and the detector in each of InsightFace's model packs, in order of preference.
PACKS = {
    "buffalo_l": ("w600k_r50.onnx", "det_10g.onnx"),
    "buffalo_m": ("w600k_r50.onnx", "det_2.5g.onnx"),
    "antelopev2": ("glintr100.onnx", "scrfd_10g_bnkps.onnx"),
    "buffalo_s": ("w600k_mbf.onnx", "det_500m.onnx"),
    "buffalo_sc": ("w600k_mbf.onnx", "det_500m.onnx"),
}
# A store is tied to its detector's file, so a new name goes last, as does a new place to look.
DETECTORS = ("det_10g.onnx", "det_500m.onnx", "scrfd_10g_bnkps.onnx", "det_2.5g.onnx")


@dataclass(frozen=True)
class Weights:
    """A file of weights, and where its makers publish it."""

    name: str
    sha256: str | None
    """None where it is not known. The file's hash is then recorded, but not checked."""
    source: str
    licence: str
    hub: str | None = None
    """The makers' own repository on the Hugging Face hub, if they have one."""

    @property
    def fix(self) -> str:
        source = f"{self.name} from {self.source}" if self.hub else self.source
        download = f"Download {source} (licence: {self.licence})."
        return download if _is_listing.get() else f"{download} {WHERE_TO_PUT}"


def find_weights(wanted: Iterable[Weights], folder: Path | None) -> list[Path]:
    """Each file's path, in ``folder`` or else from the hub. Refuses missing or altered ones."""
    problems = Problems()
    paths = [problems.attempt(partial(_find, weights, folder)) for weights in wanted]
    problems.raise_any()
    return [path for path in paths if path]


def _find(weights: Weights, folder: Path | None) -> Path:
    path = None if folder is None else folder / weights.name
    if weights.hub and not (path and os.path.lexists(path)):
        path = _from_hub(weights, weights.hub)
    if path is None:
        raise refuse(f"No folder of weights was named, and {weights.name} is needed.", weights.fix)
    read_published(path, weights.sha256, weights.fix)
    return path.absolute()


def _from_hub(weights: Weights, repository: str) -> Path:
    """The file from the hub's cache, or else fetched with no token and no report of usage."""
    import huggingface_hub as hub
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True
    name = weights.name
    if isinstance(cached := hub.try_to_load_from_cache(repository, name), str):
        return Path(cached)
    if _is_listing.get():
        fix = f"Its first use fetches it from the hub's {repository}."
        raise refuse(f"{name} is not on this machine yet.", fix)
    try:
        # A download retries for minutes, so one short request first shows if anyone answers.
        hub.get_hf_file_metadata(
            hub.hf_hub_url(repository, name), token=False, timeout=_HUB_SECONDS
        )
        return Path(hub.hf_hub_download(repository, name, token=False))
    except Exception as error:  # That of whichever HTTP or storage library the hub's client uses.
        why = str(error).strip().partition("\n")[0] or type(error).__name__
        what = f"{name} is in no named folder, and the hub's {repository} did not give it ({why})."
        raise refuse(what, weights.fix) from error


def read_published(path: Path, sha256: str | None, fix: str) -> bytes:
    """A file's bytes, refused unless they have the published hash, if one is known.

    A parser is given these very bytes: the file may have changed since it was found, and a worker
    may see another under its path.
    """
    try:
        content = path.read_bytes()
    except OSError as error:
        raise refuse(f"These weights cannot be read ({error.strerror}).", fix, path) from error
    if sha256 and hashlib.sha256(content).hexdigest() != sha256:
        what = f"These weights are damaged or not the published ones (SHA-256 {sha256})."
        raise refuse(what, fix, path)
    return content


@contextmanager
def only_listing() -> Iterator[None]:
    """Within the block, weights that are not on this machine are refused, not fetched.

    Their fixes leave out ``WHERE_TO_PUT``, which a list of what is lacking says once.
    """
    token = _is_listing.set(True)
    try:
        yield
    finally:
        _is_listing.reset(token)


def provenance_of(weights: Weights, path: Path) -> dict[str, str]:
    """The hash and licence of a file that ``find_weights`` gave."""
    sha256 = weights.sha256 or sha256_of(path)
    return {weights.name: sha256, f"{weights.name} licence": weights.licence}


def find_recogniser(models: Path) -> Path | None:
    """The first pack's recogniser that ``models`` holds: loose, or in the pack's folder.

    That folder may be nested twice, since InsightFace unpacks some zips into a second of the same
    name.
    """
    paths = (
        models.joinpath(*[pack] * depth, recogniser)
        for depth in range(3)
        for pack, (recogniser, _) in PACKS.items()
    )
    return next(filter(Path.exists, paths), None)


def find_detector(models: Path | None, recogniser: Path | None) -> Path | None:
    """The detector that came in ``recogniser``'s pack, or else the first in ``models``.

    If there is none, it gives the place where the pack's own belongs.
    """
    own = [
        recogniser.with_name(detector)
        for name, detector in PACKS.values()
        if recogniser and recogniser.name == name
    ]
    paths = own.copy()
    if models:
        for name in DETECTORS:
            paths += [models / name, *sorted(models.glob(f"*/{name}"))]
        paths += [models / pack / pack / detector for pack, (_, detector) in PACKS.items()]
    return next(chain(filter(Path.exists, paths), own), None)


def dlib_integers(file: BinaryIO) -> Iterator[int]:
    """The integers that dlib saved in ``file``. It saves a real as a mantissa and an exponent.

    Each is a byte with the sign (top bit) and the length (low four), then little-endian digits.
    """
    while control := file.read(1):
        size = int.from_bytes(file.read(control[0] & 0x0F), "little")
        yield -size if control[0] & 0x80 else size
