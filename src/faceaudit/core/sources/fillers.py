"""Fillers: reading what ``--fillers`` names, and drawing galleries from them by recipe.

They come as an array, a store, MegaFace features, or images still to embed.

Every recipe (NPL, 5.4 and Table 19) takes its people from the front of one seeded order. So a
smaller gallery lies inside a larger one, and two galleries differ only where their recipes make
them.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from faceaudit.core.grouping import Grouping, folded, labels_of
from faceaudit.core.groups import NOT_GIVEN, factors_of, group_of
from faceaudit.core.option_groups import Draw, GalleryOptions, Recipe, SourceOptions, Span
from faceaudit.core.provenance import digest, digest_rows
from faceaudit.core.record import Condition, SystemUsed
from faceaudit.errors import InputError, Problem, Problems, choose_from, refuse
from faceaudit.inputs.embeddings import Embeddings, read_embeddings, read_features
from faceaudit.inputs.manifest import (
    COLUMNS,
    IS_FILLER,
    NO_CONTENT,
    Manifest,
    is_list,
    list_paths,
    read_filler_images,
)
from faceaudit.inputs.subjects import join_attributes, read_subjects, subject_ids
from faceaudit.inputs.tables import ROW, Table, read_table, row_problems
from faceaudit.inputs.values import days_since_1970, split_stamps
from faceaudit.memory import InMemory, Input, is_folder
from faceaudit.notes import Note, count, listing

if TYPE_CHECKING:
    from faceaudit.systems.store import Store

FILLER = "_filler"
"""Each filler's place among all of them: the manifest's first, then those of ``--fillers``."""

_NESTED = 3
"""How many smaller galleries are added unasked."""


@dataclass(frozen=True)
class Fillers:
    """One row of ``frame`` a filler. Images have no ``embeddings`` until a system gives them."""

    frame: pl.DataFrame
    embeddings: Embeddings | None = None
    sha256: str | None = None
    notes: list[Note] = field(default_factory=list)


def read_fillers(path: Input, options: SourceOptions, system: SystemUsed | None) -> Fillers:
    """The fillers in whichever form ``path`` has. A store must be of the ``system`` under audit."""
    from faceaudit.systems.store import is_store, open_store  # An audit of scores needs none.

    if isinstance(path, InMemory):
        return _images(path) if "path" in path.columns else _nameless(read_embeddings(path))
    if path.suffix.lower() in (".npy", ".npz"):
        return _nameless(read_embeddings(path))
    if is_store(path):
        return _stored(open_store(path), system)
    if is_list(path) and (options.filler_features or options.embeddings):
        folder = options.filler_features or options.embeddings
        if not is_folder(folder):
            raise refuse("This list needs its feature files.", "Add --filler-features DIR.", path)
        return _nameless(*read_features(folder, list_paths(path), options.feature_ending))
    if options.embeddings and path.is_dir() and next(path.rglob("*.bin"), None):
        return _nameless(*read_features(path, None, options.feature_ending))
    return _images(path)


def _images(path: Input) -> Fillers:
    images = read_filler_images(path)
    listing = pl.concat([pl.Series([images.sha256]), images.frame["_sha256"]])
    return Fillers(images.frame, None, digest(listing), images.notes)


def _nameless(
    embeddings: Embeddings, notes: list[Note] | None = None, sha256: str | None = None
) -> Fillers:
    """Fillers that are only embeddings, with no subject."""
    nobody = pl.repeat(None, len(embeddings.rows), dtype=pl.String, eager=True)
    return Fillers(nobody.to_frame("subject"), embeddings, sha256, notes or [])


def _stored(store: "Store", system: SystemUsed | None) -> Fillers:
    """Everything in a store, with a hash of its subjects, images and embeddings."""
    theirs = store.name, dict(store.provenance)
    if system and system.name and theirs != (system.name, system.provenance):
        raise refuse(
            f"This store was made by {store.name}, with other weights or settings than the "
            f"{system.name} under audit.",
            "Embed the fillers again with the system under audit.",
            store.folder,
        )
    embeddings, subjects, hashes = store.everything()
    columns = {"subject": subjects, "_sha256": hashes}
    frame = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    held = [*map(digest, frame.fill_null("")), digest_rows(embeddings)]
    return Fillers(frame, embeddings, digest(pl.Series(held)))


def overlaps(cohort: Manifest, fillers: Fillers, options: SourceOptions) -> list[Problem]:
    """Fillers are no probe's mate, so neither a subject nor an image may be on both sides."""
    path, own = options.fillers, options.embeddings
    if isinstance(path, Path) and isinstance(own, Path) and own.exists() and path.samefile(own):
        return [own_embeddings(path)]

    def shared(column: str, what: str) -> list[Problem]:
        theirs = fillers.frame.get_column(column, default=pl.Series(dtype=pl.String))
        # Empty files are alike without being the same picture.
        both = pl.col(column).is_in(theirs.implode()) & (pl.col(column) != NO_CONTENT)
        rows = cohort.frame.filter(both, pl.col(column).is_first_distinct())
        fix = f"Fillers must be other people: take it out of {path}, or give it another id."
        return row_problems(cohort.path, rows, what.format_map, fix)

    return [
        *shared("subject", "Subject {subject!r} is among the fillers too."),
        *shared("_sha256", "The image {path!r} is among the fillers too."),
    ]


def own_embeddings(fillers: Input | None) -> Problem:
    what = "The fillers are the manifest's own embeddings."
    return Problem(what, "Give other people's.", fillers)


def filler_sets(
    cohort: Manifest | None, fillers: Fillers | None, options: GalleryOptions
) -> list[pl.DataFrame]:
    """The manifest's fillers, then those of ``--fillers``, with their attributes.

    Each has ``FILLER``, and ``_candidate``: the subject, or a made-up id.
    """
    nobody = pl.DataFrame(schema={"subject": pl.String})
    sets = [cohort.frame.filter(IS_FILLER) if cohort else nobody]
    if fillers:
        sets.append(_with_attributes(fillers.frame, options))
    elif options.filler_attributes:
        raise refuse("--filler-attributes describes the rows of --fillers.", "Add --fillers.")
    starts = np.cumsum([0, *(frame.height for frame in sets)]).tolist()
    candidate = pl.coalesce("subject", pl.format("filler-{}", pl.col(FILLER) + 1))
    return [
        frame.with_row_index(FILLER, start).with_columns(_candidate=candidate)
        for frame, start in zip(sets, starts, strict=False)
    ]


def _with_attributes(frame: pl.DataFrame, options: GalleryOptions) -> pl.DataFrame:
    """Fillers with the attributes of their own table, and of the subjects table by id."""
    path = options.filler_attributes or options.fillers
    assert path is not None
    if options.filler_attributes:
        table = read_table(path, optional=("subject", *options.by))
        if table.frame.height != frame.height:
            raise refuse(
                f"This table has {table.frame.height:,} rows, for {frame.height:,} fillers.",
                "Give one row for each filler, in the same order.",
                path,
            )
        subject = frame["subject"].fill_null(table.frame.select(subject_ids(table)).to_series())
        frame = frame.with_columns(*table.frame).with_columns(subject=subject)
    if not frame["subject"].count() and not Table(path, frame).other_columns(COLUMNS):
        return frame
    problems = Problems()
    rows = Table(path, frame if ROW in frame.columns else frame.with_row_index(ROW, 1))
    subjects = read_subjects(options.subjects, problems)
    return join_attributes(rows, subjects, COLUMNS, problems, must_be_listed=False).frame


def pooled(fillers: list[pl.DataFrame]) -> pl.DataFrame:
    """The sets of ``filler_sets`` as one table."""
    return pl.concat(fillers, how="diagonal_relaxed")


def nested_recipes(pool: pl.DataFrame, given: dict[str, Recipe]) -> dict[str, Recipe]:
    """Galleries of the largest powers of ten that fit, unless the study names sizes of its own."""
    if any(recipe.only_smaller for recipe in given.values()):
        return {}
    most = pool["_candidate"].n_unique() // 2
    sizes = [10**power for power in range(1, 10) if 10**power <= most][-_NESTED:]
    return {f"fillers_{size}": Recipe(size=size) for size in sizes}


def condition_of(recipe: Draw) -> Condition:
    """The recipe in words."""
    parts = [f"{factor} {_describe(wanted)}" for factor, wanted in recipe.where.items()]
    if recipe.balance:
        parts.append(f"balanced over {listing(factors_of(recipe.balance))}")
    for term, shares in recipe.shares.items():
        total = sum(shares.values()) or 1
        each = (f"{group} {share / total:.0%}" for group, share in shares.items())
        parts.append(f"{term} {', '.join(each)}")
    if recipe.size:
        parts.append(count(recipe.size, "filler"))
    kind = "size" if recipe.only_smaller else "gallery"
    return Condition(description="; ".join(parts) or "as enrolled", kind=kind)


def _describe(wanted: list[str] | Span) -> str:
    """One condition of a recipe, in words."""
    if isinstance(wanted, list):
        return listing(wanted or ["nothing"], "or")
    ends = {"from": wanted.start, "before": wanted.before}
    return " and ".join(
        f"{word} {str(end).removesuffix('.0')}" for word, end in ends.items() if end is not None
    )


def draw_galleries(
    recipes: Mapping[str, Draw], pool: pl.DataFrame, grouping: Grouping, options: GalleryOptions
) -> dict[str, pl.Series]:
    """The ``FILLER`` numbers in each gallery."""
    if recipes and pool.is_empty():
        raise refuse(
            "Galleries are drawn from fillers, and there are none.", "Add --fillers.", options.study
        )
    # A lot for each candidate, by id, so that the order of the list does not matter.
    number = pool["_candidate"].rank("dense").to_numpy() - 1
    lots = np.random.default_rng(options.seed).permutation(int(number.max(initial=0)) + 1)
    pool = pool.with_columns(_lot=lots[number])
    drawn = {}
    for name, recipe in recipes.items():
        try:
            drawn[name] = _draw(recipe, pool, grouping, options)
        except InputError as error:
            (problem,) = error.problems
            raise refuse(f"Gallery {name!r}: {problem.what}", problem.fix, options.study) from None
    return drawn


def among(drawn: pl.Series) -> pl.Expr:
    """Whether a filler is in a gallery that ``draw_galleries`` gave."""
    return pl.col(FILLER).is_in(drawn.implode())


def _draw(
    recipe: Draw, pool: pl.DataFrame, grouping: Grouping, options: GalleryOptions
) -> pl.Series:
    """One recipe's fillers: in each stratum, those with the lowest ``_lot``."""
    terms = [*factors_of(recipe.balance), *recipe.shares]
    labels = {}
    for factor in factors_of([*recipe.where, *terms]):
        if factor not in pool.columns or not pool[factor].count():
            known = [name for name in pool.columns if name[0] != "_" and pool[name].count()]
            raise refuse(
                f"the fillers have no attribute {factor!r}.",
                "Give it in their manifest, --subjects or --filler-attributes. "
                f"{choose_from(factor, known)}",
            )
        labels[factor] = grouping.labels.get(factor) or labels_of(factor, pool, [], options)[0]
    for factor, wanted in recipe.where.items():
        pool = pool.filter(_meets(pool[factor], wanted, labels[factor]))
    if pool.is_empty():
        raise refuse("no filler meets its conditions.", "Widen its where table.")

    grouped = Grouping([], [], labels, []).apply(pool.unique("_lot", keep="first"))
    people = grouped.select(
        "_lot", *(group_of(term).alias(f"_{at}") for at, term in enumerate(terms))
    )
    strata: dict[tuple[str, ...], pl.DataFrame] = {(): people}
    if terms:
        strata = people.partition_by(people.columns[1:], as_dict=True)
    shares = _shares(recipe, terms, people)
    held = {cell: strata[cell].height if cell in strata else 0 for cell in shares}
    most = min(math.floor(held[cell] / share + 1e-9) for cell, share in shares.items())
    if most < (recipe.size or 1):
        scarce = min(shares, key=lambda cell: held[cell] / shares[cell])
        among = f" in {':'.join(scarce)}" if terms else ""
        raise refuse(
            f"there are only {count(held[scarce], 'filler')}{among}, which allows a size of "
            f"{most:,}.",
            "Lower its size, or change its shares.",
        )
    lots = [
        strata[cell]["_lot"].bottom_k(number)
        for cell, number in _apportion(shares, recipe.size or most).items()
    ]
    return pool.filter(pl.col("_lot").is_in(pl.concat(lots).implode()))[FILLER]


def _shares(recipe: Draw, terms: list[str], people: pl.DataFrame) -> dict[tuple[str, ...], float]:
    """Each stratum's share: the product of its groups' shares, equal where none are stated."""
    margins = []
    for at, term in enumerate(terms):
        present = {folded(group): group for group in sorted(people[f"_{at}"].unique())}
        present.pop(NOT_GIVEN, None)
        stated = recipe.shares.get(term) or dict.fromkeys(present, 1.0)
        if not (total := sum(stated.values())):
            raise refuse(f"no filler has a share of {term}.", "Give a group a share above 0.")
        wanted = {group: share / total for group, share in stated.items() if share}
        for group in wanted:
            if folded(group) not in present:
                fix = choose_from(group, present.values())
                raise refuse(f"no filler has {term} {group!r}.", fix)
        margins.append({present[folded(group)]: share for group, share in wanted.items()})
    return {
        cell: math.prod(margin[group] for margin, group in zip(margins, cell, strict=True))
        for cell in product(*margins)
    }


def _apportion(shares: dict[tuple[str, ...], float], size: int) -> dict[tuple[str, ...], int]:
    """Whole numbers that add up to ``size``, by the largest remainders."""
    numbers = {cell: math.floor(size * share + 1e-9) for cell, share in shares.items()}
    by_remainder = sorted(shares, key=lambda cell: numbers[cell] - size * shares[cell])
    for cell in by_remainder[: size - sum(numbers.values())]:
        numbers[cell] += 1
    return numbers


def _meets(values: pl.Series, wanted: list[str] | Span, labels: dict[str, str]) -> pl.Series:
    """Which values are among those ``wanted``, themselves or by their group, or in a span."""
    if isinstance(wanted, list):
        names = set(map(folded, wanted))
        kept = [value for value, group in labels.items() if names & {folded(value), folded(group)}]
        return values.is_in(kept)
    meets = values.is_not_null()
    if wanted.start is not None:
        meets &= _comparable(values, wanted.start) >= wanted.start
    if wanted.before is not None:
        meets &= _comparable(values, wanted.before) < wanted.before
    return meets


def _comparable(values: pl.Series, bound: float | date) -> pl.Series:
    """Text as dates or as numbers. Against a number, a date in any spelling is its year."""
    if isinstance(bound, date):
        problems = Problems()
        typed = split_stamps(values.str.to_lowercase())["day"]
        read = days_since_1970(typed, None, problems).cast(pl.Date)
        problems.raise_any()
        fix = "Write dates as 2016-01-31, or give the bound as a year."
    else:
        year = values.str.extract(r"\b((?:19|20)\d\d)\b")
        read = values.cast(pl.Float64, strict=False).fill_null(year.cast(pl.Float64))
        fix = "Write a number, or a date with a four-digit year."
    if len(unread := values.filter(values.is_not_null() & read.is_null())):
        raise refuse(
            f"a filler's {values.name} is {unread[0]!r}, which cannot be set against {bound}.", fix
        )
    return read
