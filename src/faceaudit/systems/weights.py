"""Finding a system's weight files, and making sure that they are the published ones."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from faceaudit.errors import Problems, refuse
from faceaudit.files import sha256_of

_HUB_SECONDS = 5
_may_download = ContextVar("may_download", default=True)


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


def find_weights(wanted: Iterable[Weights], folder: Path | None) -> list[Path]:
    """Each file's path, in ``folder`` or else from the hub. Refuses missing or altered ones."""
    problems = Problems()
    paths = [problems.attempt(partial(_find, weights, folder)) for weights in wanted]
    problems.raise_any()
    return [path for path in paths if path]


@contextmanager
def without_downloads() -> Iterator[None]:
    """Within the block, weights that are not on this machine are refused, not fetched."""
    token = _may_download.set(False)
    try:
        yield
    finally:
        _may_download.reset(token)


def provenance_of(weights: Weights, path: Path) -> dict[str, str]:
    """The hash and licence of a file that ``find_weights`` gave."""
    sha256 = weights.sha256 or sha256_of(path)
    return {weights.name: sha256, f"{weights.name} licence": weights.licence}


def _find(weights: Weights, folder: Path | None) -> Path:
    fix = (
        f"Download {weights.source} (licence: {weights.licence}), unpack it into a folder, "
        "and name that folder with --models or FACEAUDIT_MODELS."
    )
    path = None if folder is None else folder / weights.name
    if weights.hub and not (path and os.path.lexists(path)):
        fix = (
            f"Download {weights.name} from {weights.source} (licence: {weights.licence}) into a "
            "folder, and name that folder with --models or FACEAUDIT_MODELS."
        )
        if not (path := _from_hub(weights.hub, weights.name)):
            what = (
                f"{weights.name} is in no named folder, and the hub's {weights.hub} did not give "
                "it."
            )
            raise refuse(what, fix, folder)
    if path is None:
        raise refuse(f"No folder of weights was named, and {weights.name} is needed.", fix)
    try:
        sha256 = sha256_of(path)
    except OSError as error:
        raise refuse(f"These weights cannot be read ({error.strerror}).", fix, path) from error
    if weights.sha256 not in (None, sha256):
        what = f"These weights are damaged or not the published ones (SHA-256 {weights.sha256})."
        raise refuse(what, fix, path)
    return path.absolute()


def _from_hub(repository: str, name: str) -> Path | None:
    """The file from the hub's cache, or else fetched with no token and no report of usage."""
    import huggingface_hub as hub
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True
    if isinstance(cached := hub.try_to_load_from_cache(repository, name), str):
        return Path(cached)
    if not _may_download.get():
        raise refuse(
            f"{name} is not on this machine yet.",
            f"Its first use fetches it from the hub's {repository}; or name its folder with "
            "--models.",
        )
    # The errors are those of whichever HTTP and storage libraries the hub's client uses.
    with suppress(Exception):
        # A download retries for minutes, so one short request first shows if anyone answers.
        hub.get_hf_file_metadata(
            hub.hf_hub_url(repository, name), token=False, timeout=_HUB_SECONDS
        )
        return Path(hub.hf_hub_download(repository, name, token=False))
    return None
