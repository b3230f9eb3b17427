"""The life of a person group: connecting, retrying, explaining failures, and deleting it."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn
from uuid import uuid4

from azure.ai.vision.face import FaceAdministrationClient, FaceClient
from azure.core.credentials import AzureKeyCredential
from azure.core.exceptions import AzureError, HttpResponseError, ResourceNotFoundError
from azure.core.pipeline.policies import RetryPolicy

from faceaudit.errors import refuse
from faceaudit.systems.azure import API, ENDPOINT, KEY, RECOGNITION
from faceaudit.systems.azure.group import PersonGroup

RETRIES = 10

_FIXES = {
    401: f"Check that {KEY} is a key of the resource at {ENDPOINT}.",
    403: "Check the resource's quota, and that Microsoft has approved it for identification.",
}
_log = logging.getLogger(__name__)


class _Patient(RetryPolicy[Any, Any]):
    """Also waits out a busy group, and a rate limit that comes with no ``Retry-After``.

    The SDK would give up on a POST in either case, though the service has not acted on it.
    """

    def is_retry(self, settings: dict[str, Any], response: Any) -> bool:
        status = response.http_response.status_code
        return status in (409, 429) or (
            status not in _FIXES and super().is_retry(settings, response)
        )


@contextmanager
def person_group(endpoint: str, key: str) -> Iterator[PersonGroup]:
    settings: dict[str, Any] = {
        "api_version": API,
        "retry_policy": _Patient(retry_total=RETRIES, retry_status=RETRIES),
        "permit_redirects": False,  # Faces go to the named endpoint and nowhere else.
    }
    credential = AzureKeyCredential(key)
    with (
        FaceAdministrationClient(endpoint, credential, **settings) as administration,
        FaceClient(endpoint, credential, **settings) as faces,
        _unwinding_when_terminated(),
    ):
        group = PersonGroup(f"faceaudit-{uuid4().hex}", administration, faces)
        # Said first, since a run that is killed outright can say nothing.
        _log.warning("Uploading to the Azure person group %s, to be deleted afterwards.", group.id)
        created, refused = False, False
        try:
            group.calls.create(group.id, name=group.id, recognition_model=RECOGNITION)
            created = True
            yield group
        except AzureError as error:
            refused = not created and getattr(error, "status_code", None) in _FIXES
            raise _explained(error, key) from None
        finally:
            if not refused:
                _delete(group)


def _delete(group: PersonGroup) -> None:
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


def _explained(error: AzureError, key: str) -> Exception:
    said = " ".join(str(error.message).replace(key, "[key]").partition("\n")[0].split())
    if not isinstance(error, HttpResponseError):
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
