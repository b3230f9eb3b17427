"""Doing one job for each person, so that all bad files are told at once."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from faceaudit.audits.mri.people import Person
from faceaudit.errors import InputError, Problems
from faceaudit.progress import Progress

T = TypeVar("T")
Spread = Callable[[Callable[[Person], Any], Sequence[Person]], Generator[Any, None, None]]
"""A ``map`` that may use other processes."""


def for_everyone(
    work: Callable[[Person], T],
    people: Sequence[Person],
    spread: Spread,
    step: str,
    progress: Progress,
) -> list[T]:
    results, problems = [], Problems()
    with closing(spread(partial(_attempt, work), people)) as outcomes:
        for done, outcome in enumerate(outcomes, 1):
            if isinstance(outcome, Problems):
                problems += outcome
            else:
                results.append(outcome)
            progress(step, done, len(people))
    problems.raise_any()
    return results


def _attempt(work: Callable[[Person], T], person: Person) -> T | Problems:
    try:
        return work(person)
    except InputError as error:
        return Problems(error.problems)
