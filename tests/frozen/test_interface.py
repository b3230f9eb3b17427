"""What users' scripts rely on. Additions pass; nothing in ``interface.json`` may go."""

import inspect
import json
from pathlib import Path

import typer

import faceaudit
from faceaudit.cli import app
from faceaudit.core.comparisons import COMPARISONS
from faceaudit.core.counting import ESTIMATES
from faceaudit.core.interactions import INTERACTIONS
from faceaudit.core.record import Record
from faceaudit.core.summaries import SUMMARIES
from faceaudit.core.transactions import CROWD, SCHEMA


def api():
    """A function's arguments, or a class's own members, by public name."""
    found = {}
    for name in faceaudit.__all__:
        thing = getattr(faceaudit, name)
        if inspect.isclass(thing):
            members = {*vars(thing), *inspect.get_annotations(thing)}
            found[name] = sorted(member for member in members if not member.startswith("_"))
        else:
            arguments = inspect.signature(thing).parameters.values()
            found[name] = [word for at, one in enumerate(arguments) for word in uses(at, one)]
    return found


def uses(place, argument):
    yield argument.name
    if argument.kind is not argument.KEYWORD_ONLY:
        yield f"{argument.name} at {place}"
    if argument.default is not argument.empty:
        yield f"{argument.name} is optional"


def commands(command=None, words=()):
    command = command or typer.main.get_command(app)
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    flags = [flag for one in command.params if one not in arguments for flag in one.opts]
    places = [f"{one.metavar} at {at}" for at, one in enumerate(arguments)]
    found = {" ".join(["faceaudit", *words]): [*places, *flags]}
    for name, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, (*words, name))
    return found


def columns():
    tables = {
        "estimates.csv": ESTIMATES,
        "comparisons.csv": COMPARISONS,
        "interactions.csv": INTERACTIONS,
        "summaries.csv": SUMMARIES,
        "transactions.parquet": SCHEMA | CROWD,
        "result.json": Record.model_fields,
    }
    return {name: list(table) for name, table in tables.items()}


def test_no_name_argument_flag_or_column_has_gone():
    frozen = json.loads((Path(__file__).parent / "interface.json").read_text())
    now = api() | commands() | columns()
    assert frozen.keys() - now.keys() == set()
    gone = {name: set(promised) - set(now[name]) for name, promised in frozen.items()}
    assert {name: lost for name, lost in gone.items() if lost} == {}
