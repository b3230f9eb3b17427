"""What a study hands to the core, and how the core finds a study again from a saved result.

A new study is one ``Study``: its options, a recipe that returns ``Findings``, and a page. It then
has estimates, comparisons, gates, a report, ``verify`` and ``forget``.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from faceaudit.core.option_groups import ResultOptions
from faceaudit.core.record import Condition, Record
from faceaudit.errors import refuse
from faceaudit.notes import Note, Progress

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure
    from rich.console import RenderableType

    from faceaudit.core.grouping import Grouping
    from faceaudit.core.metrics import Metric
    from faceaudit.core.provenance import Origin
    from faceaudit.core.result import Result
    from faceaudit.core.slips import Slip
    from faceaudit.core.tables import SavedTable, Workings
    from faceaudit.core.transactions import Kind, Transactions

OptionsT = TypeVar("OptionsT", bound=ResultOptions)

STUDIES: dict[str, "Study[Any]"] = {}
KINDS: dict[str, "Kind"] = {}
"""Each study and each kind of transactions enters itself here when it is made."""


@dataclass(frozen=True, eq=False)
class Findings:
    """All that a study's recipe returns."""

    transactions: Mapping[str, "Transactions"]
    """The attempts under each condition. The first is the baseline, which is usually ``main``."""
    grouping: "Grouping"
    origin: "Origin"
    conditions: Mapping[str, Condition] = field(default_factory=dict)
    """Each condition but ``main``, in words. What its rows mean comes from its transactions."""
    notes: Sequence[Note] = ()
    analysis: Mapping[str, Any] = field(default_factory=dict)
    """The fields of the ``Analysis`` that the recipe decides, in place of the options."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """The fields of the record that the recipe fills."""
    logs: Mapping[str, "pl.DataFrame"] = field(default_factory=dict)
    """Tables of people's rows to save with the result, under names that ``OUR_FILES`` allows."""
    slips: Sequence["Slip"] = ()
    """Likely mistakes that only the input tables show. The runner checks the transactions."""


class Reporter(Protocol):
    """Turns a result into its report. Every study uses ``report.page.Page``."""

    def files(self, result: "Result") -> dict[str, bytes]: ...
    def terminal(self, result: "Result") -> "RenderableType": ...
    def notebook(self, result: "Result") -> str: ...
    def plot(self, result: "Result", name: str | None) -> "Figure": ...
    def table(self, result: "Result", format: str) -> str: ...


@dataclass(frozen=True, eq=False)
class Study(Generic[OptionsT]):
    """One of the audits."""

    name: str
    options: type[OptionsT]
    recipe: Callable[[OptionsT, Progress], Findings]
    kinds: Sequence["Kind"]
    """The kinds of transactions that the recipe may return. Each kind brings its metrics."""
    page: Reporter
    record: type[Record] = Record
    """A subclass, if ``result.json`` holds more. It recounts its own fields after ``forget``."""
    tables: Sequence["SavedTable"] = ()
    """The tables that it saves beside the standard ones."""
    workings: "type[Workings] | None" = None
    """A subclass, if it takes a step from attempts to tables in a way of its own."""
    omits: Sequence[str] = ()
    """The metrics of its kinds that mean nothing here."""
    is_recorded: Callable[[OptionsT], bool] = lambda options: False
    """Whether the options bring finished attempts, so that ``check`` can run the recipe."""
    recognises: Callable[[OptionsT], bool] = lambda options: False
    """Whether the files are this study's, when ``check`` is given options that fit several."""

    def __post_init__(self) -> None:
        STUDIES.setdefault(self.name, self)

    def metrics(self, kinds: Iterable["Kind"]) -> list["Metric"]:
        """The metrics that the study reports for these kinds of transactions."""
        return [one for kind in kinds for one in kind.metrics if one.name not in self.omits]


def study_named(name: str) -> Study[Any]:
    """The study of a saved result. It is imported now, if it has not been yet."""
    if name not in STUDIES and name in _homes().COMMANDS:
        import_module(f"faceaudit.studies.{name}.audit")
    if name not in STUDIES:
        raise refuse(f"This faceaudit has no study called {name!r}.", "Install a newer one.")
    return STUDIES[name]


def checked_studies() -> list[Study[Any]]:
    """The studies whose inputs ``check`` may be given."""
    return [study_named(name) for name in _homes().CHECKED]


def kind_named(name: str) -> "Kind":
    """The kind of a saved result's transactions, which a comparison takes from other studies."""
    if name not in KINDS and name in _homes().KINDS:
        import_module(f"faceaudit.{_homes().KINDS[name]}")
    if name not in KINDS:
        raise refuse(f"This faceaudit cannot count {name!r}.", "Install a newer one.")
    return KINDS[name]


def command_of(name: str) -> str:
    """The words after ``faceaudit`` that run a study."""
    return str(_homes().COMMANDS.get(name, name))


def _homes() -> Any:
    return import_module("faceaudit.studies")
