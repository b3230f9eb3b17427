"""What faceaudit asks of a recogniser, and the checks of all that one says and returns."""

import math
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeGuard, cast, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from faceaudit.errors import InputError, Problem, Problems, refuse
from faceaudit.inputs.images import Pixels
from faceaudit.memory import EmbeddingMetric, as_decimal, unmasked
from faceaudit.notes import Note, for_board
from faceaudit.search import METRICS

BATCH = 10
"""How many images a ``ListSystem`` is given to search with at a time."""


@runtime_checkable
class System(Protocol):
    """A recogniser: any object that turns photographs into embeddings.

    Give one as ``system``. It need not inherit from this class. Where no store is wanted, a plain
    function in the form of ``embed`` will do instead, given with ``metric``.

    Attributes
    ----------
    name : str
        What reports call the system.
    metric : {"cosine", "l2", "dot"}
        How two of its embeddings are compared.
    provenance : mapping of str to str
        Whatever decides its output, such as each weight file's SHA-256. A store needs at least one
        entry, and reuses its embeddings only while the entries stay the same.

    Examples
    --------
    >>> import numpy as np
    >>> import faceaudit
    >>> class MeanColour:
    ...     name, metric, provenance = "mean colour", "l2", {"revision": "1"}
    ...
    ...     def embed(self, images):
    ...         return np.array([image.mean(axis=(0, 1)) for image in images])
    >>> isinstance(MeanColour(), faceaudit.System)
    True
    """

    @property
    def name(self) -> str:
        """What reports call the system."""

    @property
    def metric(self) -> EmbeddingMetric:
        """How two of its embeddings are compared: ``cosine``, ``l2`` or ``dot``."""

    @property
    def provenance(self) -> Mapping[str, str]:
        """Whatever decides its output, such as each weight file's SHA-256, and no paths.

        Reports show it, and a store's embeddings are reused only while it stays the same.
        """

    def embed(self, images: Sequence[NDArray[np.uint8]]) -> NDArray[np.floating[Any]]:
        """Embed some images.

        Parameters
        ----------
        images : sequence of ndarray
            Upright RGB images, each uint8 and of the shape (height, width, 3).

        Returns
        -------
        ndarray
            One row for each image: its embedding, or all NaN if no face is found.
        """


EmbedFunction = Callable[[list[NDArray[np.uint8]]], Any]
"""From a list of RGB images to an array with one embedding for each."""

Candidates = Sequence[tuple[str, float]]
"""One search's answer: enrolled names, each at most once, with their scores, best first."""


class ListGallery(Protocol):
    """The people whom a ``ListSystem`` has enrolled. More may be enrolled after a search."""

    def enrol(self, name: str, image: NDArray[np.uint8]) -> bool:
        """Add an upright RGB image to the person ``name``; False if it has no usable face."""

    def search(self, images: Sequence[NDArray[np.uint8]]) -> Sequence[Candidates | None]:
        """For each upright RGB image its candidates, with no threshold, or None if no face."""


@runtime_checkable
class ListSystem(Protocol):
    """A recogniser that keeps its own gallery and gives only lists of candidates.

    Give one as ``system`` to ``audit_equity`` or ``audit_mri``. It need not inherit from this.

    Attributes
    ----------
    name : str
        What reports call the system.
    provenance : mapping of str to str
        Whatever decides its output.
    uploads : bool
        Whether images leave this machine.
    list_length : int
        The most candidates that a search returns.
    lower_is_closer : bool
        Whether its scores are distances.

    Examples
    --------
    >>> from contextlib import contextmanager
    >>> import faceaudit
    >>> class Brightness:
    ...     name, provenance = "brightness", {"revision": "1"}
    ...     uploads, list_length, lower_is_closer = False, 5, True
    ...
    ...     @contextmanager
    ...     def gallery(self):
    ...         self.people = {}
    ...         yield self
    ...
    ...     def enrol(self, name, image):
    ...         self.people[name] = image.mean()
    ...         return True
    ...
    ...     def search(self, images):
    ...         return [self.nearest(image.mean()) for image in images]
    ...
    ...     def nearest(self, level):
    ...         pairs = [(name, abs(own - level)) for name, own in self.people.items()]
    ...         return sorted(pairs, key=lambda pair: pair[1])[:5]
    >>> bool(faceaudit.check_conformance(Brightness()))
    True
    """

    @property
    def name(self) -> str:
        """What reports call the system."""

    @property
    def provenance(self) -> Mapping[str, str]:
        """Whatever decides its output. Reports show it, so no addresses and no keys."""

    @property
    def uploads(self) -> bool:
        """Whether images leave this machine. If so, it runs only with ``--allow-upload``."""

    @property
    def list_length(self) -> int:
        """The most candidates that a search returns."""

    @property
    def lower_is_closer(self) -> bool:
        """Whether its scores are distances."""

    def gallery(self) -> AbstractContextManager[ListGallery]:
        """Open a new, empty gallery, which is erased on leaving the block, however that happens.

        Returns
        -------
        context manager
            It gives an object with two methods. ``enrol(name, image)`` says whether the image had
            a usable face. ``search(images)`` gives, for each image, its ``(name, score)`` pairs
            best first, or None if it has no face.
        """


@dataclass(frozen=True)
class FunctionSystem:
    """A plain function as a ``System``. A store takes it only if it is given a provenance."""

    name: str
    metric: EmbeddingMetric
    function: EmbedFunction
    provenance: Mapping[str, str] = field(default_factory=dict)

    def embed(self, images: Sequence[NDArray[np.uint8]]) -> Any:
        return self.function(list(images))


def is_list_system(system: object) -> TypeGuard[ListSystem]:
    """Whether ``system`` is meant as a ``ListSystem``. One that can also embed is a ``System``."""
    return not hasattr(system, "embed") and any(
        hasattr(system, member) for member in ("gallery", "list_length")
    )


def is_function(system: object) -> bool:
    """Whether ``system`` is meant to be called on images. A network may have a layer ``embed``."""
    described = hasattr(system, "metric") or hasattr(system, "provenance")
    return callable(system) and not (described or isinstance(system, type))


def name_of(system: Any) -> str:
    """What a system calls itself, or what Python calls a function."""
    if not is_function(system):
        return str(system.name)
    inner = system.func if isinstance(system, partial) else system
    return getattr(inner, "__name__", type(inner).__name__).strip("<>")


def as_system(
    given: Any, metric: EmbeddingMetric | None = None, name: str | None = None
) -> System | ListSystem:
    """An object checked against its protocol, or a function given its ``metric`` and ``name``."""
    if isinstance(given, type):
        what = f"The system is the class {given.__name__}, not an object of that class."
        raise refuse(what, f"Give {given.__name__}().")
    if is_function(given):
        name = name or name_of(given)
        if metric is None:
            raise refuse(
                f"The function {name!r} does not say how its embeddings are compared.",
                "Add --metric cosine, l2 or dot, as the model's makers state.",
            )
        given = FunctionSystem(name, metric, given)
    check_system(given)
    return cast(System | ListSystem, given)


def with_embeddings(system: System | ListSystem) -> System:
    """The system, refused unless it gives embeddings."""
    if not isinstance(system, System):
        raise refuse(
            f"The system {system.name!r} gives candidate lists, and this needs embeddings.",
            "Audit it with faceaudit equity or faceaudit mri risk, or name another system.",
        )
    return system


def check_system(system: object) -> None:
    """Refuse, with all that it lacks, an object that does not keep to its protocol."""
    problems = Problems()
    for member in _LISTS if is_list_system(system) else _EMBEDS:
        is_right, example = _MEMBERS[member]
        if not hasattr(system, member):
            problems.append(Problem(f"The system has no {member}.", f"Give it {example}."))
        elif not is_right(value := getattr(system, member)):
            what = f"The system's {member} cannot be {reprlib.repr(value)}."
            problems.append(Problem(what, f"Give it {example}."))
    problems.raise_any()


def _maps_text(value: object) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(text, str) for pair in value.items() for text in pair
    )


def _is_bool(value: object) -> bool:
    return isinstance(value, bool)


_EMBEDS = ("name", "provenance", "metric", "embed")
_LISTS = ("name", "provenance", "uploads", "lower_is_closer", "list_length", "gallery")
_MEMBERS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "name": (lambda name: isinstance(name, str) and bool(name), "a name for reports, as text"),
    "provenance": (
        _maps_text,
        "a provenance that maps text to text, such as {'weights': '<their SHA-256>'}",
    ),
    "metric": (lambda metric: metric in METRICS, "the metric 'cosine', 'l2' or 'dot'"),
    "embed": (callable, "a method embed(images) that returns one row of numbers for each image"),
    "uploads": (_is_bool, "uploads = True or False: whether images leave this machine"),
    "lower_is_closer": (_is_bool, "lower_is_closer = True or False: whether it gives distances"),
    "list_length": (
        lambda length: isinstance(length, int) and length > 0,
        "a list_length above 0: the most candidates that a search returns",
    ),
    "gallery": (callable, "a method gallery() that opens a new, empty gallery"),
}
"""For each member of a protocol, its test and what to give."""


def embed_checked(
    system: System, images: Sequence[Pixels], files: Sequence[Path]
) -> NDArray[np.float32]:
    """``system.embed``, refused unless each row is usable or all NaN. Errors name ``files``."""
    return as_embeddings(system.embed(images), system.name, files)


def as_embeddings(output: object, name: str, files: Sequence[Path]) -> NDArray[np.float32]:
    """What the system ``name`` returned for some ``files``, checked, as a matrix of float32.

    It is a copy, since a model may write its next answer over this one.
    """
    fix = "Make it return one row of numbers for each image, all NaN where it finds no face."
    try:
        with np.errstate(over="ignore"):  # A value beyond float32 is refused as infinite.
            vectors = np.asarray(unmasked(output), dtype=np.float32).copy()
    except (TypeError, ValueError, RuntimeError) as error:  # The last is a torch tensor's.
        what = f"The system {name!r} returned no array of numbers ({str(error).rstrip('.')})."
        raise refuse(what, fix) from error
    if vectors.ndim != 2 or len(vectors) != len(files) or not vectors.size:
        what = f"The system {name!r} returned shape {vectors.shape}, not ({len(files)}, dimension)."
        raise refuse(what, fix)
    usable = vectors.any(axis=1) & np.isfinite(vectors).all(axis=1)
    if (faulty := np.flatnonzero(~usable & ~np.isnan(vectors).all(axis=1))).size:
        fault = "infinite or partly NaN" if vectors[faulty[0]].any() else "all zeros"
        what = f"The system {name!r} gave this image an embedding that is {fault}."
        raise refuse(what, fix, files[faulty[0]])
    return vectors


def check_permitted(system: ListSystem, allow_upload: bool) -> None:
    """Refuse, with every reason at once, a system that may not or cannot run."""
    check_system(system)
    problems = Problems()
    if system.uploads and not allow_upload:
        what = f"The system {system.name!r} would send face images off this machine."
        fix = "If the people in them have agreed to that, add --allow-upload."
        problems.append(Problem(f"{what} Nothing was sent.", fix))
    if check_ready := getattr(system, "check_ready", None):
        problems.attempt(check_ready)
    problems.raise_any()


def with_checkpoint(system: ListSystem, folder: Path | None) -> ListSystem:
    """``system`` for one run, which keeps its progress in ``folder`` and carries on from it."""
    if folder is None:
        return system
    if not (resuming := getattr(system, "resuming", None)):
        raise refuse(f"The system {system.name!r} keeps no checkpoint.", "Drop --checkpoint.")
    resumable: ListSystem = resuming(folder)
    return resumable


class CheckedGallery:
    """A system's gallery, whose answers are refused unless they keep to the protocol."""

    def __init__(self, system: ListSystem, gallery: ListGallery) -> None:
        self._system, self._gallery = system, gallery
        self.names: set[str] = set()

    def enrol(self, name: str, image: Pixels) -> bool:
        done = self._gallery.enrol(name, image)
        if not isinstance(done, bool | np.bool_):
            raise self._fault(f"{done!r} from enrol(), not True or False")
        if done:
            self.names.add(name)
        return bool(done)

    def search(self, images: Sequence[Pixels]) -> list[Candidates | None]:
        answers = self._gallery.search(images) if images else []
        try:
            lists = [None if answer is None else _as_candidates(answer) for answer in answers]
        except (TypeError, ValueError) as error:
            raise self._fault("something other than lists of (name, score)") from error
        if len(lists) != len(images):
            raise self._fault(f"{len(lists)} lists for {len(images)} images")
        for found in filter(None, lists):
            self._check(found)
        return lists

    def _check(self, found: Candidates) -> None:
        names, scores = zip(*found, strict=True)
        if not all(isinstance(name, str) and name in self.names for name in names):
            raise self._fault("a candidate who was not enrolled in this gallery")
        if len(set(names)) < len(names):
            raise self._fault("one candidate twice in a list")
        if len(names) > self._system.list_length:
            raise self._fault("more candidates than its list_length")
        if not all(map(math.isfinite, scores)):
            raise self._fault("a score that is infinite or NaN")
        if list(scores) != sorted(scores, reverse=not self._system.lower_is_closer):
            raise self._fault("a list that is not best first, going by its lower_is_closer")

    def _fault(self, what: str) -> InputError:
        fix = "Make it keep to faceaudit.ListSystem."
        return refuse(f"The system {self._system.name!r} returned {what}.", fix)


def _as_candidates(answer: Candidates) -> Candidates:
    return [(name, float(as_decimal(score))) for name, score in answer]


@contextmanager
def open_gallery(system: ListSystem, notes: list[Note]) -> Iterator[CheckedGallery]:
    """A new gallery. Once it is closed, whatever it has to report is added to ``notes``."""
    with system.gallery() as gallery:
        yield CheckedGallery(system, gallery)
    # A plug-in gives plain sentences, and may be telling of faces that it lost or still holds.
    said = [for_board("from_system", "{text}", text=text) for text in getattr(gallery, "notes", [])]
    notes += [note for note in said if note not in notes]
