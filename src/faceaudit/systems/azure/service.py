"""The life of a person group: connecting, resuming, explaining failures, and deleting it."""

import hashlib
import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn
from uuid import uuid4

from azure.ai.vision.face import FaceAdministrationClient, FaceClient
from azure.core.credentials import AzureKeyCredential
from azure.core.exceptions import AzureError, HttpResponseError, ResourceNotFoundError

from faceaudit.errors import refuse
from faceaudit.files import private_folder, sole_writer
from faceaudit.systems.azure import API, DETECTION, ENDPOINT, KEY, RECOGNITION
from faceaudit.systems.azure.checkpoint import Checkpoint, Resumed
from faceaudit.systems.azure.group import PAGE, PersonGroup, Retries, paged
from faceaudit.systems.protocol import ListGallery

PREFIX = "faceaudit-"

_FIXES = {
    401: f"Check that {KEY} is a key of the resource at {ENDPOINT}.",
    403: "Check the resource's quota, and that Microsoft has approved it for identification.",
}
_log = logging.getLogger(__name__)


@contextmanager
def person_group(endpoint: str, key: str, file: Path | None = None) -> Iterator[ListGallery]:
    """A gallery. With a checkpoint's ``file``, a run that stops keeps its group to carry on."""
    settings: dict[str, Any] = {
        "api_version": API,
        "retry_policy": Retries(),
        "permit_redirects": False,  # Faces go to the named endpoint and nowhere else.
    }
    credential = AzureKeyCredential(key)
    with (
        _checkpoint(file, endpoint) as checkpoint,
        FaceAdministrationClient(endpoint, credential, **settings) as administration,
        FaceClient(endpoint, credential, **settings) as faces,
        _unwinding_when_terminated(),
    ):
        earlier = checkpoint.group if checkpoint else None
        group = PersonGroup(earlier or f"{PREFIX}{uuid4().hex}", administration, faces)
        try:
            with _kept(group, checkpoint) if checkpoint else _temporary(group) as gallery:
                yield gallery
        except AzureError as error:
            raise _explained(error, key) from None


@contextmanager
def _checkpoint(file: Path | None, endpoint: str) -> Iterator[Checkpoint | None]:
    if file is None:
        yield None
        return
    resource = hashlib.sha256(endpoint.lower().encode()).hexdigest()
    service = {"resource": resource, "detector": DETECTION, "recogniser": RECOGNITION}
    private_folder(file.parent)
    with sole_writer(file.parent):
        yield Checkpoint(file, service)


@contextmanager
def _temporary(group: PersonGroup) -> Iterator[ListGallery]:
    _announce_others(group)
    # Said first, since a run that is killed outright can say nothing.
    _log.warning("Uploading to the Azure person group %s, to be deleted afterwards.", group.id)
    created = refused = False
    try:
        group.create()
        created = True
        yield group
    except HttpResponseError as error:
        refused = not created and error.status_code in _FIXES
        raise
    finally:
        if not refused:
            _delete(group)


@contextmanager
def _kept(group: PersonGroup, checkpoint: Checkpoint) -> Iterator[ListGallery]:
    try:
        if checkpoint.finished:
            gallery = Resumed(group, checkpoint)
        else:
            _announce_others(group)
            _log.warning(
                "Uploading to the Azure person group %s, to be deleted afterwards, but kept if "
                "this run stops.",
                group.id,
            )
            gallery = _opened(group, checkpoint)
        yield gallery
        checkpoint.finish()
    finally:
        if checkpoint.finished:
            if not checkpoint.deleted and _delete(group):
                checkpoint.note_deleted()
        elif checkpoint.group:
            _log.error(
                "The Azure large person group %s was kept, and may hold face templates. Run the "
                "same command to finish and delete it, or delete it yourself.",
                group.id,
            )


def _opened(group: PersonGroup, checkpoint: Checkpoint) -> Resumed:
    """The checkpoint's gallery, or an empty one if it has none or its group has been deleted."""
    if checkpoint.group and group.exists():
        gallery = Resumed(group, checkpoint)
        group.reopen()
        return gallery
    checkpoint.start(group.id)
    try:
        group.create()
    except HttpResponseError as error:
        if error.status_code in _FIXES:
            checkpoint.abandon()
        raise
    return Resumed(group, checkpoint)


def _announce_others(group: PersonGroup) -> None:
    """Name the groups that other runs have left, or are still using."""
    listed = paged(
        # As the first call, it soon gives up on an address at which nothing answers.
        lambda start: group.calls.get_large_person_groups(start=start, top=PAGE, retry_connect=3),
        lambda other: other.large_person_group_id,
        start=PREFIX,
    )
    ids = (other.large_person_group_id for other in listed)
    if others := [id for id in ids if id.startswith(PREFIX) and id != group.id]:
        _log.warning(
            "Other runs' person groups are in this Azure resource, and may hold face templates: "
            "%s. Delete any that no run is to finish.",
            ", ".join(others),
        )


def _delete(group: PersonGroup) -> bool:
    gone = False
    try:
        with suppress(AzureError):
            with suppress(ResourceNotFoundError):
                group.calls.delete(group.id)
            gone = True
    finally:
        if not gone:
            group.notes.append(
                f"The Azure large person group {group.id} could not be deleted, and may still "
                "hold face templates. Delete it yourself."
            )
            _log.error(group.notes[-1])
    return gone


def _explained(error: AzureError, key: str) -> Exception:
    said = " ".join(str(error.message).replace(key, "[key]").partition("\n")[0].split())
    if not isinstance(error, HttpResponseError) or error.status_code is None:
        return ConnectionError(f"Azure Face did not answer at {ENDPOINT}: {said}")
    what = f"Azure Face answered {error.status_code}: {said}"
    if error.status_code in _FIXES:
        return refuse(what, _FIXES[error.status_code])
    return ConnectionError(what)


@contextmanager
def _unwinding_when_terminated() -> Iterator[None]:
    """Python would end at once on SIGTERM, as a job's time limit sends, and delete nothing."""

    def stop(number: int, _: object) -> NoReturn:
        raise SystemExit(128 + number)

    ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    )
    if ours:
        signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
