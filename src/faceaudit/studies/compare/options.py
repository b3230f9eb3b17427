"""The options of a comparison of results."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator

from faceaudit.core.option_groups import (
    CaseOptions,
    RankOptions,
    RequirementOptions,
    ResultOptions,
    VerdictOptions,
)
from faceaudit.core.options import Flag, listed
from faceaudit.core.record import ACQUIRED_ONLY, MAIN
from faceaudit.errors import Problem

_MOST_RESULTS = 20


def _split(names: Any) -> Any:
    """``"a,b"`` as two names. In a list of several, a name may hold a comma."""
    names = listed(names)
    if isinstance(names, list | tuple) and len(names) == 1 and isinstance(names[0], str):
        return [name.strip() for name in names[0].split(",")]
    return names


def _folder_or_result(value: Any) -> Any:
    from faceaudit.core.result import Result  # It loads polars.

    if not isinstance(value, str | os.PathLike | Result):
        raise ValueError("Give a Result, or the folder that one was saved in")
    return value if isinstance(value, Result) else Path(value)


Saved = Annotated[Path | Any, PlainValidator(_folder_or_result)]


def are_usable(names: list[str]) -> bool:
    """Whether these can be the names of the results in a comparison."""
    return len(set(names)) == len(names) and not {MAIN, ACQUIRED_ONLY, ""} & set(names)


class CompareOptions(RankOptions, VerdictOptions, RequirementOptions, CaseOptions, ResultOptions):
    """Compare two or more results on the same people.

    Factors, rank and margins are those of the first result unless given. Thresholds are matched to
    the first result's share of searches that return a wrong person, or to --target-fpir.
    Those of pairs are matched to its false match rate, or to --target-fmr.
    """

    first: Annotated[Saved, Flag("One audit's result.", "DIR", positional=True)]
    second: Annotated[Saved, Flag("Another, on the same people.", "DIR", positional=True)]
    more: Annotated[
        list[Saved],
        Field(max_length=_MOST_RESULTS - 2),
        Flag("Any others.", "[DIR]...", "many", positional=True),
    ] = []
    names: Annotated[
        list[str],
        BeforeValidator(_split),
        Flag(
            "What to call them. [default: the --name of each, or else its folder's]",
            "A,B",
            "many",
            names=("--names", "--name"),
        ),
    ] = []
    target_fmr: Annotated[
        float | None,
        Field(gt=0, lt=1),
        Flag("For pairs: set every threshold to give this false match rate.", "FRACTION"),
    ] = None
    own_thresholds: Annotated[bool, Flag("Leave each at its own rank and threshold.")] = False

    def conflicts(self) -> Iterator[Problem]:
        results = 2 + len(self.more)
        if self.names and not (len(self.names) == results and are_usable(self.names)):
            what = f"--names needs {results} different names, none of them main."
            yield Problem(what, "Give one for each result, in their order.")
        yield from self.excludes("own_thresholds", "target_fpir", "target_fmr")


OPTIONS = CompareOptions
