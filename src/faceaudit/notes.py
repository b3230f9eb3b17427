"""What a run says beside its figures: its progress, its notes, and the words that they share.

A note is a record until it is shown, with its facts apart from its wording. So erasing a person
takes out values, a report places a note by its audience, and nothing ever has to search or edit a
sentence.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import partial
from string import Formatter
from typing import Any, Literal, Self

Progress = Callable[[str, int, int], None]
"""Called with the name of a step, the work done and the work in all."""


def quietly(step: str, done: int, total: int) -> None:
    """A ``Progress`` that shows nothing."""


# Small pieces of English, and users' text made safe to show.

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """``text`` without the characters that would steer a terminal or break an SVG file."""
    return _CONTROL.sub(" ", text)


def count(number: int, one: str, many: str | None = None) -> str:
    """``1 search``, ``4,000 searches``."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def listing(items: Iterable[str], joiner: str = "and") -> str:
    """``a``, ``a and b``, ``a, b and c``."""
    *first, last = items
    return f"{', '.join(first)} {joiner} {last}" if first else last


# Notes.

Audience = Literal["board", "referee", "operator"]
"""Whom a note is for. The board decides by the first page, and needs to know whatever bears on its
figures. A referee checks how they were made. The operator runs the audit, and can change it."""

Fact = int | float | str | list[str]


@dataclass(frozen=True)
class Note:
    """One thing to say. Make it with ``for_board``, ``for_referee`` or ``for_operator``.

    ``wording`` and ``advice`` are templates as for ``str.format``, and never hold users' text:
    that goes in ``facts``. Beyond the usual formats, ``{n:search/searches}`` gives a count with its
    noun, and a list is joined by "and", or as ``{names:or}``, ``{names:quoted}`` or
    ``{names:quoted or}`` say; ``{names:few}`` quotes four and counts the rest. A note about a
    factor's groups has the factor among its facts.
    """

    audience: Audience
    kind: str
    """A name that stays the same when the wording changes, such as ``set_aside``."""
    wording: str
    advice: str = ""
    """What the operator can do about it."""
    facts: Mapping[str, Fact] = field(default_factory=dict, hash=False)
    source: Literal["inputs", "slip", "tables"] = "inputs"
    """A slip may have changed the figures, and stands above them. A note that follows from the
    tables is made again whenever they are."""
    closes_gates: bool = False
    """Whether it tells of something that went unmeasured, which a gate would seem to cover."""
    result: str | None = None
    """In a comparison, the result that it came from."""

    @property
    def statement(self) -> str:
        """The note without its advice."""
        return (f"{self.result}: " if self.result else "") + self.worded(self.wording)

    def __str__(self) -> str:
        return f"{self.statement} {self.worded(self.advice)}".rstrip()

    def worded(self, template: str) -> str:
        return _Wording().vformat(template, (), self.facts)

    def without(
        self, names: Set[str], groups: Mapping[str, Set[str]], instead: str | None = None
    ) -> Self | None:
        """The note with these ids or file names, and these groups of each factor, taken out.

        Unless there is a word to put ``instead``, it is None if it was only about them. A note
        about groups names no person or file, so a group that is merely spelled like an id, as
        site 9 is like subject 9, stays.
        """
        if self.facts.keys() & {"factor", "group"}:
            names = set()
        about = [factor for factor in groups if factor in self.facts.values()]
        if not about and "factor" not in self.facts:
            about = list(groups)
        gone = set(names).union(*(groups[factor] for factor in about))
        facts = dict(self.facts)
        for name, fact in self.facts.items():
            if isinstance(fact, list):
                left = [one for one in fact if one not in gone]
                facts[name] = [*left, instead] if instead and left != fact else left
                if fact and not facts[name]:
                    return None
            elif fact in gone:
                if not instead:
                    return None
                facts[name] = instead
        return replace(self, facts=facts)


class _Wording(Formatter):
    def get_field(self, field_name: str, args: Any, kwargs: Any) -> tuple[Any, str]:
        """Only a plain name, since a saved result may have come from anyone."""
        return kwargs[field_name], field_name

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, list):
            words = format_spec.split()
            if "few" in words:
                more = [f"{len(value) - 4:,} more"] if len(value) > 4 else []
                return listing([*map(repr, value[:4]), *more])
            items = [f"“{one}”" if "quoted" in words else one for one in value]
            return listing(items, "or" if "or" in words else "and")
        if "/" in format_spec:
            return count(value, *format_spec.split("/"))
        return format(value, format_spec)


def _note(audience: Audience, kind: str, wording: str, advice: str = "", /, **facts: Any) -> Note:
    return Note(audience, kind, wording, advice, {n: _fact(one) for n, one in facts.items()})


def _fact(value: Any) -> Fact:
    """A value as JSON can hold it. NumPy's numbers become Python's."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, int | float | str):
        return value
    return list(map(str, value)) if isinstance(value, Iterable) else str(value)


for_board = partial(_note, "board")
for_referee = partial(_note, "referee")
for_operator = partial(_note, "operator")


def if_any(*notes: Note) -> list[Note]:
    """The notes that have something to tell: those whose count ``n`` is not zero."""
    return [note for note in notes if note.facts["n"]]
