"""Embeddings, and the reader for those that users bring as a ``.npy`` array."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Embeddings:
    """The embeddings of a list of items, some of which may have none.

    ``vectors`` has one embedding a row and may be memory-mapped. ``rows`` gives each item's row
    in it, or -1 where the item has no embedding; ``reasons`` says why, by the item's index.
    """

    vectors: NDArray[np.floating[Any]]
    rows: NDArray[np.int64]
    reasons: dict[int, str]
