"""Simulated embeddings for an equity study and an inclusion study, with known true rates.

Both place each probe at a chosen cosine from its mate, so the chance of an error can be worked out.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import betainc, expit, ndtri

THRESHOLD = 0.55
GENDERS = ("female", "male")

_SPREAD = 0.1  # of the mated cosine
_SHARED = 0.25  # the share of its variance that belongs to the person

_BLOCK = 2**15
_PERSON_SPREAD, _IMAGE_SPREAD = 0.22, 0.25  # of the log-odds of an image's cosine to its person
_DRAWS = 200_000

_LIKENESS = 0.12  # The mean cosine between two different people of one group.


@dataclass(frozen=True)
class StudyDesign:
    """The NPL study's design unless told. The groups' names stand for no real people."""

    people: int = 400
    attempts: int = 10
    fillers: int = 180_000
    dimensions: int = 128
    misses: Mapping[str, float] = field(default_factory=lambda: {"A": 0.08, "B": 0.08, "C": 0.2})
    """Each ethnicity's true miss rate at ``THRESHOLD``, failures to acquire included."""
    no_face: float = 0.01


@dataclass(frozen=True)
class Study:
    """A simulated equity study: one embedding for each row of the manifest."""

    manifest: pl.DataFrame
    subjects: pl.DataFrame
    embeddings: NDArray[np.float32]

    def save(self, folder: Path) -> dict[str, Path]:
        """Write the study as a user would hold it; returns the files by the option they serve."""
        files = {
            "manifest": folder / "manifest.csv",
            "subjects": folder / "subjects.csv",
            "embeddings": folder / "embeddings.npy",
        }
        self.manifest.write_csv(files["manifest"])
        self.subjects.write_csv(files["subjects"])
        np.save(files["embeddings"], self.embeddings)
        return files


def simulate_study(design: StudyDesign, rng: np.random.Generator) -> Study:
    """A cohort and fillers, both balanced over ethnicity and gender. Gender has no effect.

    The cosine between a probe and its reference is normal, with a part shared by all of a person's
    attempts, so the chance of falling under the threshold is known exactly.
    """
    cells = list(product(design.misses, GENDERS))
    cell = np.concatenate([np.arange(n) % len(cells) for n in (design.people, design.fillers)])
    ethnicity = cell // len(GENDERS)
    subjects = pl.DataFrame(cells, ["ethnicity", "gender"], orient="row")[cell].select(
        pl.format("S{}", pl.int_range(1, pl.len() + 1).cast(pl.String).str.zfill(6)).alias(
            "subject"
        ),
        pl.all(),
    )
    enrolled = identities(ethnicity, design.dimensions, rng)

    person = np.repeat(np.arange(design.people), design.attempts)
    missed = np.array(list(design.misses.values()))[ethnicity[person]]
    under_threshold = (missed - design.no_face) / (1 - design.no_face)
    luck = np.sqrt(_SHARED) * rng.standard_normal(design.people)[person]
    luck += np.sqrt(1 - _SHARED) * rng.standard_normal(len(person))
    cosine = np.clip(THRESHOLD + _SPREAD * (luck - ndtri(under_threshold)), -0.99, 0.99)
    towards = identities(ethnicity[person], design.dimensions, rng)
    probes = at_cosine(enrolled[person], cosine, towards)
    probes[rng.random(len(person)) < design.no_face] = np.nan

    manifest = pl.DataFrame(
        {
            "subject": pl.concat([subjects["subject"].gather(person), subjects["subject"]]),
            "role": np.repeat(
                ["probe", "reference", "filler"], [len(person), design.people, design.fillers]
            ),
        }
    )
    return Study(manifest, subjects, np.concatenate([probes, enrolled]))


@dataclass(frozen=True)
class InclusionDesign:
    """The size and the rank-1 rates of Dulhanty and Wong (2020, Table 2), unless told."""

    people: int = 2000
    images: int = 50
    fillers: int = 1_027_058
    dimensions: int = 512
    rates: Mapping[tuple[str, str], float] = field(
        default_factory=lambda: {
            ("no", "female"): 0.7417,
            ("no", "male"): 0.7730,
            ("yes", "female"): 0.8093,
            ("yes", "male"): 0.7850,
        }
    )


def save_inclusion_study(
    design: InclusionDesign, folder: Path, rng: np.random.Generator
) -> dict[str, Path]:
    """Write the study block by block; returns the files by the option they serve.

    Fillers are uniform on the sphere, so the chance that one beats a mate at a given cosine follows
    a beta distribution. Each group's image quality is set to make its expected rate the planted
    one.
    """
    names = {"manifest": "csv", "subjects": "csv", "embeddings": "npy", "fillers": "npy"}
    files = {name: folder / f"{name}.{ending}" for name, ending in names.items()}
    cell = np.arange(design.people) % len(design.rates)
    ids = pl.Series("subject", [f"S{number + 1:05}" for number in range(design.people)])
    groups = pl.DataFrame(list(design.rates), ["in_training", "gender"], orient="row")
    groups[cell].insert_column(0, ids).write_csv(files["subjects"])
    person = np.arange(design.people).repeat(design.images)
    ids.gather(person).to_frame().write_csv(files["manifest"])

    levels = np.array([_level_for(rate, design, rng) for rate in design.rates.values()])
    quality = levels[cell] + _PERSON_SPREAD * rng.standard_normal(design.people)
    cosines = expit(quality[person] + _IMAGE_SPREAD * rng.standard_normal(len(person)))
    faces = uniform(design.people, design.dimensions, rng)
    for name, rows in (("embeddings", len(person)), ("fillers", design.fillers)):
        array = np.lib.format.open_memmap(files[name], "w+", np.float32, (rows, design.dimensions))
        for start in range(0, rows, _BLOCK):
            part = slice(start, min(start + _BLOCK, rows))
            block = uniform(part.stop - start, design.dimensions, rng)
            array[part] = (
                block if name == "fillers" else at_cosine(faces[person[part]], cosines[part], block)
            )
        array.flush()
    return files


def _level_for(rate: float, design: InclusionDesign, rng: np.random.Generator) -> float:
    """The mean quality at which a trial comes first with this probability."""
    luck = _PERSON_SPREAD * rng.standard_normal(_DRAWS) + _IMAGE_SPREAD * rng.standard_normal(
        (2, _DRAWS)
    )
    half = (design.dimensions - 1) / 2
    aside = 2 * rng.beta(half - 0.5, half - 0.5, _DRAWS) - 1  # between two images' own directions
    grid = np.linspace(-1, 1, 4001)
    first = betainc(half, half, (1 + grid) / 2) ** design.fillers
    rises, odds_against = np.diff(first, append=1), np.exp(-luck)

    def excess(level: float) -> float:
        a, b = 1 / (1 + np.exp(-level) * odds_against)
        mated = a * b + np.sqrt((1 - a**2) * (1 - b**2)) * aside
        # The grid is even, so interpolating needs none of the searching that ``np.interp`` does.
        place = (mated + 1) * (len(grid) - 1) / 2
        below = place.astype(np.intp)
        return float((first[below] + (place - below) * rises[below]).mean() - rate)

    return brentq(excess, -5, 8, xtol=1e-4)


def identities(
    groups: NDArray[np.integer], dimensions: int, rng: np.random.Generator
) -> NDArray[np.float32]:
    """One person for each entry of ``groups``. Group g leans along axis g."""
    vectors = rng.standard_normal((len(groups), dimensions), np.float32)
    vectors *= np.sqrt((1 - _LIKENESS) / dimensions)
    vectors[np.arange(len(groups)), groups] += np.sqrt(_LIKENESS)
    return _unit(vectors)


def uniform(count: int, dimensions: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Unit vectors that are equally likely to point in any direction."""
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
    """Scale each row to length 1, in place."""
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    return vectors
