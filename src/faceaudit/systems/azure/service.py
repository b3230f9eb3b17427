"""One gallery as a large person group: making, filling, searching and deleting it.

Any call may fail, or take effect although its answer is lost. So each is either safe to repeat, or
is checked before it is made again.
"""

import hashlib
import io
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar
from uuid import uuid4

from azure.ai.vision.face import FaceAdministrationClient, FaceClient
from azure.ai.vision.face.models import FaceDetectionResult, FaceTrainingResult
from azure.core.credentials import AzureKeyCredential
from azure.core.exceptions import (
    AzureError,
    DecodeError,
    HttpResponseError,
    IncompleteReadError,
    ResourceNotFoundError,
)
from azure.core.pipeline.policies import RetryPolicy
from PIL import Image

from faceaudit.errors import refuse
from faceaudit.files import private_folder, sole_writer
from faceaudit.inputs.images import Pixels
from faceaudit.systems.azure import API, CANDIDATES, DETECTION, ENDPOINT, KEY, RECOGNITION
from faceaudit.systems.azure.checkpoint import Checkpoint, Step
from faceaudit.systems.protocol import Candidates, ListGallery

PREFIX = "faceaudit-"

FACES_A_SEARCH, FACES_A_PERSON = 10, 248
LEAST_SIDE, MOST_SIDE = 36, 4096
LEAST_BYTES, MOST_BYTES = 1024, 6_000_000
PAGE = 1000

POLL_SECONDS, TRAINING_SECONDS = 3.0, 2 * 3600
_ENDED = ("succeeded", "failed")
# The service keeps a probe's template this long: a day unless told. Retries need some minutes.
_PROBE_SECONDS = 900

RETRIES = 10
FIRST_WAIT, LONGEST_WAIT = 0.8, 120
_METHODS = ("GET", "PUT", "POST", "DELETE")
_UNSURE = (408, 500, 502, 503, 504)
# The service's refusal of a picture is a failure to acquire. Any other error is not.
_BAD_IMAGE = ("InvalidImage", "InvalidImageSize")
_FIXES = {
    401: f"Check that {KEY} is a key of the resource at {ENDPOINT}.",
    403: "Check the resource's quota, and that Microsoft has approved it for identification.",
}
_log = logging.getLogger(__name__)

Item = TypeVar("Item")


@contextmanager
def person_group(endpoint: str, key: str, file: Path | None) -> Iterator[ListGallery]:
    """A gallery. With a checkpoint's ``file``, a run that stops keeps its group to carry on."""
    settings: dict[str, Any] = {
        "api_version": API,
        "retry_policy": Retries(),
        "permit_redirects": False,  # Faces go to the named endpoint and nowhere else.
    }
    resource = hashlib.sha256(endpoint.lower().encode()).hexdigest()
    service = {"resource": resource, "detector": DETECTION, "recogniser": RECOGNITION}
    if file:
        private_folder(file.parent)
    with (
        sole_writer(file.parent) if file else nullcontext(),
        FaceAdministrationClient(endpoint, AzureKeyCredential(key), **settings) as administration,
        FaceClient(endpoint, AzureKeyCredential(key), **settings) as faces,
        _unwinding_when_terminated(),
    ):
        checkpoint = Checkpoint(file, service)
        group = PersonGroup(checkpoint, administration, faces)
        try:
            group.open()
            yield group
            checkpoint.finish()
        except AzureError as error:
            raise _explained(error, key) from None
        finally:
            group.close()


class Person(NamedTuple):
    """The service's ids for a person and for each of their faces."""

    id: str
    faces: list[str]


class PersonGroup:
    """One gallery, held in the service. People's names stay here: it is told only numbers.

    The checkpoint's answers are given while they last, and the service's are then added to it.
    """

    def __init__(
        self, checkpoint: Checkpoint, administration: FaceAdministrationClient, faces: FaceClient
    ) -> None:
        self.id = checkpoint.group or f"{PREFIX}{uuid4().hex}"
        self.calls, self._faces = administration.large_person_group, faces
        self.notes: list[str] = []
        self.people: dict[str, Person] = {}
        self._checkpoint, self._trained = checkpoint, False

    def open(self) -> None:
        """Take up the checkpoint's group, or make one if it has none or that has been deleted."""
        checkpoint = self._checkpoint
        if checkpoint.finished:
            return self._recall()
        self._announce()
        if checkpoint.group and self._exists():
            self._recall()
            return self._reopen()
        checkpoint.start(self.id)
        try:
            with _ignoring("LargePersonGroupExists"):  # The id is new, so an earlier try made it.
                self.calls.create(self.id, name=self.id, recognition_model=RECOGNITION)
        except HttpResponseError as error:
            if error.status_code in _FIXES:
                checkpoint.abandon()
            raise

    def close(self) -> None:
        """Delete the group, unless a checkpoint lets a later run finish with it."""
        checkpoint = self._checkpoint
        if not checkpoint.group or checkpoint.deleted:
            return
        if checkpoint.path and not checkpoint.finished:
            _log.error(
                "The Azure large person group %s was kept, and may hold face templates. Run the "
                "same command to finish and delete it, or delete it yourself.",
                self.id,
            )
            return
        try:
            with suppress(AzureError):
                with suppress(ResourceNotFoundError):
                    self.calls.delete(self.id)
                checkpoint.note_deleted()
        finally:
            if not checkpoint.deleted:
                self.notes.append(
                    f"The Azure large person group {self.id} could not be deleted, and may still "
                    "hold face templates. Delete it yourself."
                )
                _log.error(self.notes[-1])

    def enrol(self, name: str, image: Pixels) -> bool:
        step = self._checkpoint.answer(name, [image], lambda: self._enrol(name, image))
        return step.face is not None

    def search(self, images: Sequence[Pixels]) -> list[Candidates | None]:
        return self._checkpoint.answer(None, images, lambda: self._search(images)).lists

    def _announce(self) -> None:
        """Name the groups that other runs have left or are still using, and then this one."""
        listed = _paged(
            # As the first call, it soon gives up on an address at which nothing answers.
            partial(self.calls.get_large_person_groups, retry_connect=3),
            lambda other: other.large_person_group_id,
            start=PREFIX,
        )
        ids = (other.large_person_group_id for other in listed)
        if others := [id for id in ids if id.startswith(PREFIX) and id != self.id]:
            _log.warning(
                "Other runs' person groups are in this Azure resource, and may hold face "
                "templates: %s. Delete any that no run is to finish.",
                ", ".join(others),
            )
        # Said before any upload, since a run that is killed outright can say nothing.
        _log.warning(
            "Uploading to the Azure person group %s, to be deleted afterwards%s.",
            self.id,
            ", but kept if this run stops" if self._checkpoint.path else "",
        )

    def _exists(self) -> bool:
        with _ignoring("LargePersonGroupNotFound"):
            self.calls.get(self.id)
            return True
        return False

    def _recall(self) -> None:
        """Take note of the people and faces that the checkpoint says were enrolled."""
        for step in self._checkpoint.steps:
            if step.name and step.person:
                person = self.people.setdefault(step.name, Person(step.person, []))
                person.faces.extend([step.face] if step.face else [])
        if self._checkpoint.steps:
            self.notes.append("Some of Azure Face's answers come from an earlier run's checkpoint.")

    def _reopen(self) -> None:
        """Make a stopped run's group hold just what is recalled of it."""
        with _ignoring("LargePersonGroupNotTrained"):
            self._await_training()
        if lost := self._delete_unrecorded():
            raise refuse(
                f"The person group {self.id} has lost {lost} of its faces since the run stopped.",
                "Delete the group and run again, which enrols them afresh.",
            )

    def _enrol(self, name: str, image: Pixels) -> Step:
        if name in self.people and len(self.people[name].faces) == FACES_A_PERSON:
            what = f"Azure Face holds at most {FACES_A_PERSON} images of one person."
            raise refuse(what, "Give each subject fewer references.")
        content = encode(image)
        if content is None or (face := self._largest_face(content, keep=False)) is None:
            return Step()
        if name not in self.people:
            # A try whose answer is lost leaves a person with no face, who is deleted later.
            made = self.calls.create_person(self.id, name=f"person-{len(self.people) + 1}")
            self.people[name] = Person(made.person_id, [])
        person, added = self.people[name], None
        with _ignoring(*_BAD_IMAGE):
            person.faces.append(added := self._add_face(person, content, face))
            self._trained = False
        return Step(name=name, person=person.id, face=added)

    def _add_face(self, person: Person, content: bytes, face: FaceDetectionResult) -> str:
        """The new face's id. After a lost answer, it is sent again only if it is not there."""
        box, tag, tries = face.face_rectangle, uuid4().hex, 0
        while True:
            try:
                return self.calls.add_face(
                    self.id,
                    person.id,
                    content,
                    target_face=[box.left, box.top, box.width, box.height],
                    detection_model=DETECTION,
                    user_data=tag,
                    retry_on_methods=(),  # Only if the service says that it did not act.
                ).persisted_face_id
            except AzureError as error:
                status = getattr(error, "status_code", None)
                may_have_acted = isinstance(error, DecodeError) or status in (None, *_UNSURE)
                if tries == RETRIES or not may_have_acted:
                    raise
            time.sleep(min(FIRST_WAIT * 2**tries, LONGEST_WAIT))
            tries += 1
            for id in self.calls.get_person(self.id, person.id).persisted_face_ids or []:
                unknown = id not in person.faces
                if unknown and self.calls.get_face(self.id, person.id, id).user_data == tag:
                    return id

    def _delete_unrecorded(self) -> int:
        """Delete what a call left whose answer never came. Returns how many faces are missing."""
        known = {person.id: set(person.faces) for person in self.people.values()}
        missing = sum(map(len, known.values()))
        for person in _paged(partial(self.calls.get_persons, self.id), lambda one: one.person_id):
            id, held = person.person_id, set(person.persisted_face_ids or [])
            if id not in known:
                with _ignoring("PersonNotFound"):
                    self.calls.delete_person(self.id, id)
                continue
            missing -= len(held & known[id])
            for face in held - known[id]:
                with _ignoring("PersistedFaceNotFound"):
                    self.calls.delete_face(self.id, id, face)
        return missing

    @property
    def _has_faces(self) -> bool:
        return any(person.faces for person in self.people.values())

    def _search(self, images: Sequence[Pixels]) -> Step:
        if self._has_faces and not self._trained:
            self._train()
        lists = []
        for start in range(0, len(images), FACES_A_SEARCH):
            some = images[start : start + FACES_A_SEARCH]
            with _ignoring("FaceNotFound"):  # A probe's template expired during a long outage.
                lists += self._identify(some)
                continue
            lists += self._identify(some)
        return Step(lists=lists)

    def _identify(self, images: Sequence[Pixels]) -> list[Candidates | None]:
        contents = map(encode, images)
        faces = [self._largest_face(one, keep=True) if one else None for one in contents]
        ids = [str(face.face_id) for face in faces if face]
        lists: dict[str, Candidates] = {id: [] for id in ids}
        if ids and self._has_faces:
            names = {person.id: name for name, person in self.people.items()}
            answers = self._faces.identify_from_large_person_group(
                face_ids=ids,
                large_person_group_id=self.id,
                max_num_of_candidates_returned=CANDIDATES,
                confidence_threshold=0.0,
            )
            lists = {
                answer.face_id: [(names[c.person_id], c.confidence) for c in answer.candidates]
                for answer in answers
            }
            if lists.keys() != set(ids):
                raise ConnectionError("Azure Face did not answer for every face of a search.")
        return [lists[str(face.face_id)] if face else None for face in faces]

    def _largest_face(self, content: bytes, *, keep: bool) -> FaceDetectionResult | None:
        """Detect a face. With ``keep``, the service holds its template for a search."""
        with _ignoring(*_BAD_IMAGE):
            faces = self._faces.detect(
                content,
                detection_model=DETECTION,
                recognition_model=RECOGNITION,
                return_face_id=keep,
                face_id_time_to_live=_PROBE_SECONDS if keep else None,
            )
            return max(faces, key=_area, default=None)
        return None

    def _train(self) -> None:
        """Train the group, which the service needs after any enrolment and before a search."""
        self._delete_unrecorded()
        try:
            self._begin_training()
        except IncompleteReadError:  # The SDK streams this answer, so its retries do not see a cut.
            self._begin_training()
        if (training := self._await_training()).status != "succeeded":
            why = training.message or "it gave no reason"
            raise ConnectionError(f"Azure Face could not train the person group: {why}")
        self._trained = True

    def _begin_training(self) -> None:
        with _ignoring("LargePersonGroupTrainingNotFinished"):  # An earlier try started it.
            # The SDK's poller runs in a thread that would outlive Ctrl-C, and has no time limit.
            self.calls.begin_train(self.id, polling=False)

    def _await_training(self) -> FaceTrainingResult:
        deadline = time.monotonic() + TRAINING_SECONDS
        while (training := self.calls.get_training_status(self.id)).status not in _ENDED:
            if time.monotonic() > deadline:
                raise ConnectionError("Azure Face did not finish training the person group.")
            time.sleep(POLL_SECONDS)
        return training


def _paged(
    page: Callable[..., list[Item]], id_of: Callable[[Item], str], start: str | None = None
) -> Iterator[Item]:
    """A whole listing, which the service gives in pages of those whose ids come after ``start``."""
    while True:
        yield from (items := page(start=start, top=PAGE))
        if len(items) < PAGE:
            return
        start = id_of(items[-1])


def encode(pixels: Pixels) -> bytes | None:
    """A file with no metadata that the service takes, lossless if that fits; None if too small."""
    image = Image.fromarray(pixels)
    image.thumbnail((MOST_SIDE, MOST_SIDE))
    while min(image.size) >= LEAST_SIDE:
        # A plain picture's PNG can be under the least size, and a large one's over the most.
        for format in ("PNG", "BMP", "JPEG"):
            file = io.BytesIO()
            image.save(file, format, quality=95)
            if LEAST_BYTES <= file.tell() <= MOST_BYTES:
                return file.getvalue()
        image = image.reduce(2)
    return None


def _area(face: FaceDetectionResult) -> int:
    return face.face_rectangle.width * face.face_rectangle.height


@contextmanager
def _ignoring(*codes: str) -> Iterator[None]:
    """Carry on past the errors that the service calls by these names."""
    try:
        yield
    except HttpResponseError as error:
        code = getattr(error.error, "code", None)
        # The service may reject a box that it found itself, as for a face at the picture's edge.
        if code == "BadArgument" and "targetFace" in error.message:
            code = "InvalidImage"
        if code not in codes:
            raise


class Retries(RetryPolicy[Any, Any]):
    """Which failed calls are made again. The SDK's own policy is wrong both ways for a POST.

    It gives up on a dropped connection, 408, 409, 502 or a bare 429. And it repeats after a 500,
    503 or 504, though the service may have acted, which would enrol a face twice.
    """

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
