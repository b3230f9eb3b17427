"""Enrolling in, training and searching one large person group, within the service's limits.

Any call may fail, or take effect although its answer is lost. So each is either safe to repeat, or
is checked before it is made again.
"""

import io
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

from azure.ai.vision.face import FaceAdministrationClient, FaceClient
from azure.ai.vision.face.models import FaceDetectionResult, FaceTrainingResult
from azure.core.exceptions import AzureError, DecodeError, HttpResponseError, IncompleteReadError
from azure.core.pipeline.policies import RetryPolicy
from PIL import Image

from faceaudit.errors import refuse
from faceaudit.inputs.images import Pixels
from faceaudit.systems.azure import CANDIDATES, DETECTION, RECOGNITION
from faceaudit.systems.protocol import Candidates

FACES_A_SEARCH, FACES_A_PERSON = 10, 248
LEAST_SIDE, MOST_SIDE = 36, 4096
LEAST_BYTES, MOST_BYTES = 1024, 6_000_000
PAGE = 1000

POLL_SECONDS, TRAINING_SECONDS = 3.0, 2 * 3600
_ENDED = ("succeeded", "failed")
# The service keeps a probe's template this long: a day unless told. Retries need some minutes.
_PROBE_SECONDS = 900

Item = TypeVar("Item")

RETRIES = 10
FIRST_WAIT, LONGEST_WAIT = 0.8, 120

ONCE: dict[str, Any] = {"retry_on_methods": ()}
"""For a call that is repeated only if the service says that it did not act on it."""

_METHODS = ("GET", "PUT", "POST", "DELETE")
_UNSURE = (408, 500, 502, 503, 504)


class Person(NamedTuple):
    """The service's ids for a person and for each of their faces."""

    id: str
    faces: list[str]


class PersonGroup:
    """One gallery, held in the service. People's names stay here: it is told only numbers."""

    def __init__(self, id: str, administration: FaceAdministrationClient, faces: FaceClient):
        self.id, self.calls, self._faces = id, administration.large_person_group, faces
        self.notes: list[str] = []
        self.people: dict[str, Person] = {}
        self._trained = False

    @property
    def _has_faces(self) -> bool:
        return any(person.faces for person in self.people.values())

    def create(self) -> None:
        with _ignoring("LargePersonGroupExists"):  # The id is new, so an earlier try made it.
            self.calls.create(self.id, name=self.id, recognition_model=RECOGNITION)

    def exists(self) -> bool:
        with _ignoring("LargePersonGroupNotFound"):
            self.calls.get(self.id)
            return True
        return False

    def remember(self, name: str, person: str, face: str | None) -> None:
        """Take note of a person, and perhaps a face of theirs, that the service holds."""
        faces = self.people.setdefault(name, Person(person, [])).faces
        if face:
            faces.append(face)
            self._trained = False

    def reopen(self) -> None:
        """Make a stopped run's group hold just what is remembered of it."""
        with _ignoring("LargePersonGroupNotTrained"):
            self._await_training()
        if lost := self._delete_unrecorded():
            raise refuse(
                f"The person group {self.id} has lost {lost} of its faces since the run stopped.",
                "Delete the group and run again, which enrols them afresh.",
            )

    def enrol(self, name: str, image: Pixels) -> bool:
        if name in self.people and len(self.people[name].faces) == FACES_A_PERSON:
            what = f"Azure Face holds at most {FACES_A_PERSON} images of one person."
            raise refuse(what, "Give each subject fewer references.")
        content = encode(image)
        if content is None or (face := self._largest_face(content, keep=False)) is None:
            return False
        if name not in self.people:
            # A try whose answer is lost leaves a person with no face, who is deleted later.
            made = self.calls.create_person(self.id, name=f"person-{len(self.people) + 1}")
            self.remember(name, made.person_id, None)
        person = self.people[name]
        with _ignoring_bad_image():
            self.remember(name, person.id, self._add_face(person, content, face))
            return True
        return False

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
                    **ONCE,
                ).persisted_face_id
            except AzureError as error:
                if tries == RETRIES or not is_unsure(error):
                    raise
            wait(tries)
            tries += 1
            for id in self.calls.get_person(self.id, person.id).persisted_face_ids or []:
                unknown = id not in person.faces
                if unknown and self.calls.get_face(self.id, person.id, id).user_data == tag:
                    return id

    def _delete_unrecorded(self) -> int:
        """Delete what a call left whose answer never came. Returns how many faces are missing."""
        known = {person.id: set(person.faces) for person in self.people.values()}
        missing = sum(map(len, known.values()))
        for person in paged(
            lambda start: self.calls.get_persons(self.id, start=start, top=PAGE),
            lambda person: person.person_id,
        ):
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

    def search(self, images: Sequence[Pixels]) -> list[Candidates | None]:
        if self._has_faces and not self._trained:
            self._train()
        starts = range(0, len(images), FACES_A_SEARCH)
        return [one for at in starts for one in self._identify(images[at : at + FACES_A_SEARCH])]

    def _identify(self, images: Sequence[Pixels]) -> list[Candidates | None]:
        with _ignoring("FaceNotFound"):  # A probe's template expired during a long outage.
            return self._identify_once(images)
        return self._identify_once(images)

    def _identify_once(self, images: Sequence[Pixels]) -> list[Candidates | None]:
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
        with _ignoring_bad_image():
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


def paged(
    page: Callable[[str | None], list[Item]], id_of: Callable[[Item], str], start: str | None = None
) -> Iterator[Item]:
    """A whole listing, which the service gives in pages of those whose ids come after ``start``."""
    while True:
        yield from (items := page(start))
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
def _ignoring_bad_image() -> Iterator[None]:
    """The service's refusal of a picture is a failure to acquire. Any other error is not."""
    try:
        yield
    except HttpResponseError as error:
        code = code_of(error)
        # The service may reject a box that it found itself, as for a face at the picture's edge.
        bad_box = code == "BadArgument" and "targetFace" in error.message
        if not (bad_box or code in ("InvalidImage", "InvalidImageSize")):
            raise


@contextmanager
def _ignoring(code: str) -> Iterator[None]:
    """Carry on past this error of the service."""
    try:
        yield
    except HttpResponseError as error:
        if code_of(error) != code:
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


def is_unsure(error: AzureError) -> bool:
    """Whether the call may have taken effect, and may work if it is made again."""
    return isinstance(error, DecodeError) or getattr(error, "status_code", None) in (None, *_UNSURE)


def wait(tries: int) -> None:
    """Sleep before another try, twice as long each time."""
    time.sleep(min(FIRST_WAIT * 2**tries, LONGEST_WAIT))


def code_of(error: AzureError) -> str | None:
    """The service's own name for an error."""
    return getattr(getattr(error, "error", None), "code", None)
