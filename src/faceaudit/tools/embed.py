"""Embedding a manifest's images into a store, for audits to use later."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from faceaudit.compute import using
from faceaudit.core.option_groups import SourceOptions
from faceaudit.core.sources.inputs import photos_of, system_of
from faceaudit.errors import names_arguments, refuse
from faceaudit.files import StrPath
from faceaudit.inputs.manifest import read_filler_images, read_manifest
from faceaudit.memory import EmbeddingMetric, TableLike, as_input
from faceaudit.notes import Progress, quietly
from faceaudit.systems import GivenSystem
from faceaudit.systems.embed import embed_photos
from faceaudit.systems.protocol import FunctionSystem
from faceaudit.systems.store import Measuring


@dataclass(frozen=True)
class Stored:
    """Counts of a manifest's images. ``failures`` are the failures to acquire, by reason."""

    store: Path
    images: int
    new: int
    reused: int
    by_second_detector: int
    failures: dict[str, int]


@names_arguments
def embed(
    manifest: TableLike,
    *,
    system: GivenSystem | StrPath,
    output: StrPath,
    metric: EmbeddingMetric | None = None,
    name: str | None = None,
    revision: str | None = None,
    models: StrPath | None = None,
    detector: str | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    as_fillers: bool = False,
    progress: Progress = quietly,
) -> Stored:
    """Embed images into a store. Run again, it embeds only what is new.

    Parameters
    ----------
    manifest : str, path-like or data frame
        A table with ``subject`` and ``path``, or a folder with one subfolder a subject.
    system : str, path-like, System or callable
        The recogniser, as an audit takes it: a name, a TOML description, ``"module:object"``, an
        object, or a function from a list of RGB arrays to an array of embeddings. A store needs
        the system's ``provenance``, to tell when its weights have changed.
    output : str or path-like
        The store to make or add to. Give it to an audit as ``store``.
    metric : {"cosine", "l2", "dot"}, optional
        How embeddings are compared, where ``system`` is a function.
    name : str, optional
        What to call the system, where it is a function.
    revision : str, optional
        Which weights a function uses, such as their SHA-256. It serves as the provenance, so the
        store refuses the function once you give another.
    models : str or path-like, optional
        The folder with its weights. By default it is ``FACEAUDIT_MODELS``.
    detector : str, optional
        ``hog``, ``yunet``, ``mtcnn``, ``scrfd`` or ``none``, for a built-in system. A second,
        after a comma, takes what the first misses.
    device : {"cpu", "cuda"}, optional
        Where networks run. By default it is the CPU.
    batch_size : int, optional
        How many images to embed at a time. By default it is as many as hold 4 megapixels, up to
        256, or 16 for a built-in system.
    workers : int, optional
        Run on Dask, with this many local workers.
    scheduler : str, optional
        Run on the Dask scheduler at this address.
    as_fillers : bool, default False
        The images are fillers, and need no subjects.
    progress : callable, optional
        Called with the name of a step, the work done and the work in all.

    Returns
    -------
    Stored
        The path of the ``store``, and the number of ``images``, of which some were ``new`` and the
        rest ``reused``. ``failures`` counts the failures to acquire by reason, and
        ``by_second_detector`` the faces that only the second detector found.

    Raises
    ------
    InputError
        If the manifest has faults, the system cannot be loaded, or the store is another system's.

    Examples
    --------
    >>> import faceaudit
    >>> from PIL import Image
    >>> for name, colour in {"ann.png": "red", "bob.png": "blue"}.items():
    ...     Image.new("RGB", (8, 8), colour).save(name)
    >>> class MeanColour:
    ...     name, metric, provenance = "mean colour", "l2", {"revision": "1"}
    ...
    ...     def embed(self, images):
    ...         return [image.mean(axis=(0, 1)) for image in images]
    >>> manifest = {"subject": ["ann", "bob"], "path": ["ann.png", "bob.png"]}
    >>> faceaudit.embed(manifest, system=MeanColour(), output="store").new
    2
    >>> faceaudit.embed(manifest, system=MeanColour(), output="store").reused
    2
    """
    chosen = {"system": system, "metric": metric, "name": name, "models": models}
    place = {"detector": detector, "device": device, "workers": workers, "scheduler": scheduler}
    run = SourceOptions.gather(chosen | place | {"batch_size": batch_size})
    source, store = as_input("manifest", manifest), Path(output)
    with using(run.workers, run.scheduler, run.device):
        ready = system_of(run)
        if revision is not None:
            if not isinstance(ready, FunctionSystem):
                raise refuse("This system has a provenance of its own.", "Drop `revision`.")
            ready = replace(ready, provenance={"revision": str(revision)} if revision else {})
        if as_fillers:
            listed = read_filler_images(source)
        else:
            listed = read_manifest(source, need_images=True, need_roles=False)
        photos = photos_of(listed.frame)
        measure: Measuring = "none" if as_fillers else "all"
        done = embed_photos(ready, photos, store, progress, measure, batch_size=run.batch_size)
    return Stored(
        store=store,
        images=listed.frame.height,
        new=listed.frame.height - done.reused,
        reused=done.reused,
        by_second_detector=done.by_second_detector,
        failures=dict(sorted(Counter(done.reasons.values()).items())),
    )
