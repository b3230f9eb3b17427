"""Which failed calls are made again. Left to itself, the SDK gets this wrong both ways for a POST.

It gives up on a dropped connection, 408, 409, 502 or a bare 429. And it repeats after a 500, 503 or
504, though the service may have acted, which would enrol a face twice.
"""

import time
from typing import Any

from azure.core.exceptions import AzureError, DecodeError, HttpResponseError
from azure.core.pipeline.policies import RetryPolicy

RETRIES = 10
FIRST_WAIT, LONGEST_WAIT = 0.8, 120

ONCE: dict[str, Any] = {"retry_on_methods": ()}
"""For a call that is repeated only if the service says that it did not act on it."""

_METHODS = ("GET", "PUT", "POST", "DELETE")
_UNSURE = (408, 500, 502, 503, 504)


class Patient(RetryPolicy[Any, Any]):
    def __init__(self) -> None:
        counts = dict.fromkeys(
            ("retry_total", "retry_connect", "retry_read", "retry_status"), RETRIES
        )
        super().__init__(retry_backoff_factor=FIRST_WAIT, retry_backoff_max=LONGEST_WAIT, **counts)

    def configure_retries(self, options: dict[str, Any]) -> dict[str, Any]:
        options.setdefault("retry_on_methods", _METHODS)
        return super().configure_retries(options)

    def send(self, request: Any) -> Any:
        response = super().send(request)
        answer = response.http_response
        if answer.read() or answer.status_code >= 300:
            try:
                answer.json()
            except ValueError:  # A gateway's page, on which the SDK would fail with a traceback.
                kind = HttpResponseError if answer.status_code >= 300 else DecodeError
                raise kind(f"{answer.reason}, with no JSON", response=answer) from None
        return response

    def is_retry(self, settings: dict[str, Any], response: Any) -> bool:
        request, answer = response.http_request, response.http_response
        if answer.status_code == 409:
            # These two conflicts are with an earlier try of the same call, whose answer was lost.
            said = answer.read()
            trains = request.url.endswith("/train") and b"TrainingNotFinished" in said
            return not (trains or b"LargePersonGroupExists" in said)
        repeatable = request.method in settings["methods"]
        return answer.status_code == 429 or (repeatable and answer.status_code in _UNSURE)


def is_unsure(error: AzureError) -> bool:
    """Whether the call may have taken effect, and may work if it is made again."""
    return isinstance(error, DecodeError) or getattr(error, "status_code", None) in (None, *_UNSURE)


def wait(tries: int) -> None:
    time.sleep(min(FIRST_WAIT * 2**tries, LONGEST_WAIT))


def code_of(error: AzureError) -> str | None:
    """The service's own name for an error."""
    return getattr(getattr(error, "error", None), "code", None)
