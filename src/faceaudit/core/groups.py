"""Terms and their groups. A term is a factor, or an intersection of factors written ``a:b``."""

import re
from collections.abc import Callable, Iterable, Mapping

import polars as pl

from faceaudit.notes import Note, for_board

ALL = "all"

NOT_GIVEN = "(not given)"
"""The group of attempts that lack an attribute. It has estimates but enters no comparison."""

ACROSS = "(across groups)"
"""In place of a group, for a pair whose two sides are in different ones. It has no rate."""

EITHER = "(either)"
"""In place of a reference's group, for a factor that only probes have, such as their light."""

WITHHELD = "(withheld)"
"""In place of the names of groups so small that naming them would single someone out."""


def factors_of(terms: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(factor for term in terms for factor in term.split(":")))


def group_of(term: str, prefix: str = "", column: Callable[[str], pl.Expr] = pl.col) -> pl.Expr:
    """Each row's group under ``term``, read from the columns named ``prefix`` + factor."""
    if term == ALL:
        return pl.repeat(ALL, pl.len())
    parts = [column(prefix + factor).cast(pl.String) for factor in term.split(":")]
    if len(parts) > 1:
        parts = [part.str.replace_all(":", r"\:", literal=True) for part in parts]
    return pl.concat_str(parts, separator=":").fill_null(NOT_GIVEN)


def parts_of(term: str, group: str) -> list[str]:
    """The group of each of a term's factors, from the name that ``group_of`` gave."""
    if ":" not in term:
        return [group]
    return [part.replace(r"\:", ":") for part in re.split(r"(?<!\\):", group)]


def set_aside_note(factor: str, groups: Iterable[str]) -> Note:
    return for_board(
        "set_aside",
        "Shown, and left out of every comparison by {factor}: {groups:quoted}. Their attempts "
        "count overall.",
        "To compare them too, write {factor} = [] under [set_aside] in a study file.",
        factor=factor,
        groups=groups,
    )


def in_a_group(term: str) -> pl.Expr:
    """Whether a row is not a pair across the term's groups."""
    factors = [] if term == ALL else term.split(":")
    return pl.all_horizontal(True, *(pl.col(factor).ne_missing(ACROSS) for factor in factors))


def groups_of(frame: pl.DataFrame, term: str, groups: Mapping[str, list[str]]) -> list[str]:
    """The groups of ``term`` that occur in ``frame``, in the order of each factor's ``groups``."""
    if term == ALL:
        return [ALL]
    factors = term.split(":")
    order = [pl.col(factor).cast(pl.String).cast(pl.Enum(groups[factor])) for factor in factors]
    label = group_of(term)
    present = (
        frame.select(factors).unique().filter(in_a_group(term)).sort(label == NOT_GIVEN, *order)
    )
    return present.select(label).to_series().unique(maintain_order=True).to_list()


def with_axis(term: str, group: str, axis: str, condition: str) -> tuple[str, str]:
    """The term and group that have a condition as one more factor, called ``axis``."""
    return (axis, condition) if term == ALL else (f"{term}:{axis}", f"{group}:{condition}")


def joined(term: str, group: str, factor: str, level: str) -> tuple[str, str]:
    """The term and group that have one more factor, named as ``group_of`` would name them."""
    parts = (part.replace(":", r"\:") for part in [*parts_of(term, group), level])
    return f"{term}:{factor}", ":".join(parts)
