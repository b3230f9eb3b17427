"""Taking images out of a store. The caller holds the writer's lock throughout."""

import os
from collections.abc import Set
from pathlib import Path

import numpy as np

from faceaudit.files import rewriting
from faceaudit.systems import store_files as disk
from faceaudit.systems.store import Entry, Store, lines_of

_ROWS_AT_ONCE = 2**15


def images_of(store: Store, ids: Set[str]) -> set[str]:
    """Every image that was ever filed under one of ``ids``, whoever it is filed under now."""
    return {sha256 for sha256, filed, *_ in store.entries() if filed in ids}


def twins_of(store: Store, images: Set[str]) -> list[str | None]:
    """Whose other images have the very embedding of one of ``images``, as a re-saved copy does."""
    rows = {row: sha256 for sha256, row in store.outcomes.items() if isinstance(row, int)}
    theirs = [row for row, sha256 in rows.items() if sha256 in images]
    if not theirs:
        return []
    vectors = store.vectors()
    wanted = {vectors[row].tobytes() for row in theirs}
    return [
        store.subjects[rows[row]]
        for row in np.flatnonzero(np.isin(vectors[:, 0], vectors[theirs, 0])).tolist()
        if row in rows and rows[row] not in images and vectors[row].tobytes() in wanted
    ]


def erase_images(store: Store, images: Set[str]) -> None:
    """Write the store again without ``images``. The others keep their order and their history."""
    rows = sorted(
        row
        for sha256, row in store.outcomes.items()
        if isinstance(row, int) and sha256 not in images
    )
    moved: dict[int | str, int] = {row: place for place, row in enumerate(rows)}
    entries = [
        Entry(sha256, subject, moved.get(outcome, outcome), *second)
        for sha256, subject, outcome, *second in store.entries()
        if sha256 not in images
    ]
    header, vectors = store.header.model_copy(), store.vectors()
    with rewriting(store.folder) as draft:
        header.entries = disk.append(draft / disk.ENTRIES, disk.Extent(), lines_of(entries))
        header.vectors = disk.append(draft / disk.VECTORS, disk.Extent(), b"")
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            numbers = vectors[rows[start : start + _ROWS_AT_ONCE]].tobytes()
            header.vectors = disk.append(draft / disk.VECTORS, header.vectors, numbers)
        disk.write_header(draft, header)


def cut_tails(store: Store) -> list[Path]:
    """Drop what an interrupted run wrote past the part that counts. Gives the files cut."""
    extents = {disk.ENTRIES: store.header.entries, disk.VECTORS: store.header.vectors}
    cut = []
    for name, extent in extents.items():
        file = store.folder / name
        if file.exists() and file.stat().st_size > extent.size:
            os.truncate(file, extent.size)
            cut.append(file)
    return cut
