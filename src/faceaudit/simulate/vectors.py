"""Unit vectors that behave like face embeddings."""

import numpy as np
from numpy.typing import NDArray

_LIKENESS = 0.12
"""The mean cosine between two different people of one group."""


def identities(
    groups: NDArray[np.integer], dimensions: int, rng: np.random.Generator
) -> NDArray[np.float32]:
    """One person for each entry of ``groups``. Group g leans along axis g."""
    vectors = rng.standard_normal((len(groups), dimensions), np.float32)
    vectors *= np.sqrt((1 - _LIKENESS) / dimensions)
    vectors[np.arange(len(groups)), groups] += np.sqrt(_LIKENESS)
    return _unit(vectors)


def uniform(count: int, dimensions: int, rng: np.random.Generator) -> NDArray[np.float32]:
    return _unit(rng.standard_normal((count, dimensions), np.float32))


def at_cosine(
    origins: NDArray[np.float32], cosines: NDArray[np.float64], towards: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Each origin turned toward another vector until it has the given cosine with the origin."""
    aside = _unit(towards - origins * np.einsum("ij,ij->i", origins, towards)[:, None])
    along = cosines[:, None].astype(np.float32)
    turned: NDArray[np.float32] = along * origins + np.sqrt(1 - along**2) * aside
    return turned


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    return vectors
