"""Checking what an audit would take, with no system run and nothing saved."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from faceaudit.core.option_groups import SourceOptions
from faceaudit.core.runner import warnings_for
from faceaudit.core.sources.sessions import rounds_for
from faceaudit.core.study import Study, checked_studies
from faceaudit.errors import Problems, names_arguments, refuse
from faceaudit.files import StrPath, read_study
from faceaudit.inputs.embeddings import read_embeddings
from faceaudit.inputs.images import UnreadableImage, read_image
from faceaudit.inputs.manifest import COLUMNS, Manifest, check_manifest, read_cohort
from faceaudit.inputs.tables import read_table
from faceaudit.memory import ArrayLike, Input, TableLike, as_input
from faceaudit.notes import Progress, count, listing, quietly


@dataclass(frozen=True)
class CheckedInputs:
    """A line on what the inputs hold, and notes on what may bear on an audit of them."""

    summary: str
    notes: list[str]
    warnings: list[str] = field(default_factory=list)


@names_arguments
def check_inputs(
    manifest: TableLike | None = None,
    *,
    subjects: TableLike | None = None,
    embeddings: ArrayLike | None = None,
    transactions: TableLike | None = None,
    scores: TableLike | Sequence[TableLike] | None = None,
    format: str | None = None,
    truth: TableLike | None = None,
    genuine: ArrayLike | None = None,
    impostor: ArrayLike | None = None,
    lower_is_closer: bool | None = None,
    threshold: float | Sequence[float] | None = None,
    study: StrPath | None = None,
    progress: Progress = quietly,
) -> CheckedInputs:
    """Find every problem in a study's inputs at once, without running anything.

    Which audit is to come is not known, so paths and roles are checked wherever they are given.

    Parameters
    ----------
    manifest : str, path-like or data frame, optional
        A table with ``subject``, ``path`` and ``role``, or a folder with one subfolder a subject.
    subjects : str, path-like or data frame, optional
        A table with ``subject``, then each person's attributes.
    embeddings : str, path-like or array, optional
        One row for each row of the manifest. With these, the images are not read.
    transactions, scores, format, truth, genuine, impostor, lower_is_closer, threshold : optional
        In place of a manifest: finished attempts, as `audit_equity` or `audit_pairs` takes them.
    study : path, optional
        The study file of an audit of searches, pairs or a vendor's alert log.
    progress : callable, optional
        Called with the name of a step, the work done and the work in all.

    Returns
    -------
    CheckedInputs
        ``summary`` counts the subjects and images, and ``notes`` list what is odd but allowed.
        ``warnings`` are the slips that an audit would put above its figures.

    Raises
    ------
    InputError
        If there are problems. Its ``problems`` list them all, each with its place and its fix.

    Examples
    --------
    >>> import numpy as np
    >>> import faceaudit
    >>> manifest = {"subject": ["ann", "ann", "bob", "bob"], "role": ["reference", "probe"] * 2}
    >>> faceaudit.check_inputs(manifest, embeddings=np.eye(4)).summary
    '2 subjects: 2 references and 2 probes.'
    """
    given = {name: value for name, value in locals().items() if value is not None}
    del given["progress"]
    if manifest is not None and given.keys() <= {"manifest", "subjects", "embeddings"}:
        files = {name: as_input(name, value) for name, value in given.items()}
        return _check_manifest(
            files["manifest"], files.get("subjects"), files.get("embeddings"), progress
        )
    audit = _audit_for(given)
    options = audit.options.gather(given)
    if not audit.is_recorded(options):
        source = options.part(SourceOptions)
        if not source.manifest:
            fix = "Give a MANIFEST, --transactions, --scores or a --study that names them."
            raise refuse("There is nothing that can be checked without running a system.", fix)
        return _check_manifest(source.manifest, source.subjects, source.embeddings, progress)
    Problems(options.conflicts()).raise_any()
    findings = audit.recipe(options, progress)
    warnings = warnings_for(options, findings)
    attempts = next(iter(findings.transactions.values()))
    summary = f"For `faceaudit {audit.name}`: {attempts.kind.summary(attempts.table)}."
    notes = [*findings.origin.notes, *findings.notes, *findings.grouping.notes]
    return CheckedInputs(summary, list(map(str, notes)), list(map(str, warnings)))


def _audit_for(given: Mapping[str, Any]) -> Study[Any]:
    """The audit that knows most of these options. Of equals, one may recognise the files."""
    keys = {*given, *(read_study(Path(given["study"])) if "study" in given else ())}
    known = {one: len(keys & one.options.model_fields.keys()) for one in checked_studies()}
    first, *equals = (one for one in known if known[one] == max(known.values()))
    for one in equals:
        options = Problems().attempt(partial(one.options.gather, given))
        if options and one.recognises(options):
            return one
    return first


def _check_manifest(
    manifest: Input, subjects: Input | None, embeddings: Input | None, progress: Progress
) -> CheckedInputs:
    """Check a manifest with its images or its embeddings, whichever audit it is for."""
    peek = partial(read_table, manifest, ["subject"], COLUMNS, problems=Problems())
    table = None if manifest.is_dir() else Problems().attempt(peek)
    columns = table.frame.columns if table else COLUMNS
    images, roles = embeddings is None and "path" in columns, "role" in columns

    problems, notes = Problems(), []
    read = partial(read_cohort, manifest, subjects, need_images=images, need_roles=roles)
    cohort = problems.attempt(read)
    # A faulty manifest still says which images and how many embeddings there should be.
    read_anyway = partial(check_manifest, manifest, images, roles, Problems())
    listed = cohort or Problems().attempt(read_anyway)
    if embeddings:
        problems.attempt(lambda: read_embeddings(embeddings, manifest=listed))
    elif listed and images:
        notes += _unreadable(listed, problems, progress)
    problems.raise_any()
    assert cohort is not None

    if not images and not embeddings:
        notes.append("The manifest has no path column, so it serves only with --embeddings.")
    if not roles:
        notes.append(
            "The manifest has no role column, so the equity audit will take each subject's first "
            "image as the reference."
        )
    else:
        notes += map(str, rounds_for(cohort.frame, swap=True)[1])
    by_role = Counter(cohort.frame["role"].fill_null("image"))
    held = listing(count(number, role) for role, number in by_role.items())
    summary = f"{count(cohort.frame['subject'].drop_nulls().n_unique(), 'subject')}: {held}."
    if cohort.attributes:
        summary += f" Attributes: {', '.join(cohort.attributes)}."
    return CheckedInputs(summary, [*map(str, cohort.notes), *notes])


def _unreadable(manifest: Manifest, problems: Problems, progress: Progress) -> list[str]:
    """A note for each image that cannot be read. One that is refused adds to ``problems``."""
    present = manifest.frame.drop_nulls("_sha256").select("_file", "path", "_row")
    notes = []
    for done, (file, path, row) in enumerate(present.iter_rows(), 1):
        try:
            problems.attempt(partial(read_image, Path(file)))
        except UnreadableImage as error:
            place = path if manifest.path.is_dir() else f"{path} (row {row})"
            notes.append(f"{place} cannot be read: {error}. It will count as a failure to acquire.")
        progress("Reading images", done, present.height)
    return notes
