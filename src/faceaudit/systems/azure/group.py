"""Enrolling in, training and searching one large person group, within the service's limits."""

import io
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from azure.ai.vision.face import FaceAdministrationClient, FaceClient
from azure.ai.vision.face.models import FaceDetectionResult
from azure.core.exceptions import HttpResponseError
from PIL import Image

from faceaudit.errors import refuse
from faceaudit.inputs.images import Pixels
from faceaudit.systems.azure import CANDIDATES, DETECTION, RECOGNITION
from faceaudit.systems.protocol import Candidates

FACES_A_SEARCH, FACES_A_PERSON = 10, 248
LEAST_SIDE, MOST_SIDE = 36, 4096
LEAST_BYTES, MOST_BYTES = 1024, 6_000_000

POLL_SECONDS, TRAINING_SECONDS = 3.0, 2 * 3600
# The service keeps a probe's template this long: a day unless told. Retries need some minutes.
_PROBE_SECONDS = 900


class PersonGroup:
    def __init__(self, id: str, administration: FaceAdministrationClient, faces: FaceClient):
        self.id, self.calls, self._faces = id, administration.large_person_group, faces
        self.notes: list[str] = []
        self._people: dict[str, str] = {}
        self._held: Counter[str] = Counter()
        self._trained = False

    def enrol(self, name: str, image: Pixels) -> bool:
        if self._held[name] == FACES_A_PERSON:
            what = f"Azure Face holds at most {FACES_A_PERSON} images of one person."
            raise refuse(what, "Give each subject fewer references.")
        content = encode(image)
        if content is None or (face := self._largest_face(content, keep=False)) is None:
            return False
        if name not in self._people:
            person = self.calls.create_person(self.id, name=f"person-{len(self._people) + 1}")
            self._people[name] = person.person_id
        box = face.face_rectangle
        with _unless_unusable():
            self.calls.add_face(
                self.id,
                self._people[name],
                content,
                target_face=[box.left, box.top, box.width, box.height],
                detection_model=DETECTION,
            )
            self._held[name] += 1
            self._trained = False
            return True
        return False

    def search(self, images: Sequence[Pixels]) -> list[Candidates | None]:
        if self._held and not self._trained:
            self._train()
        starts = range(0, len(images), FACES_A_SEARCH)
        return [one for at in starts for one in self._identify(images[at : at + FACES_A_SEARCH])]

    def _identify(self, images: Sequence[Pixels]) -> list[Candidates | None]:
        contents = map(encode, images)
        faces = [self._largest_face(one, keep=True) if one else None for one in contents]
        ids = [str(face.face_id) for face in faces if face]
        lists: dict[str, Candidates] = {id: [] for id in ids}
        if ids and self._held:
            names = {person: name for name, person in self._people.items()}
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
        with _unless_unusable():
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
        # The SDK's poller runs in a thread that would outlive Ctrl-C, and has no time limit.
        self.calls.begin_train(self.id, polling=False)
        deadline = time.monotonic() + TRAINING_SECONDS
        while (training := self.calls.get_training_status(self.id)).status != "succeeded":
            if training.status == "failed" or time.monotonic() > deadline:
                why = training.message or "it did not finish"
                raise ConnectionError(f"Azure Face could not train the person group: {why}")
            time.sleep(POLL_SECONDS)
        self._trained = True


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
def _unless_unusable() -> Iterator[None]:
    """The service's refusal of a picture is a failure to acquire. Any other error is not."""
    try:
        yield
    except HttpResponseError as error:
        if not (error.error and error.error.code in ("InvalidImage", "InvalidImageSize")):
            raise
