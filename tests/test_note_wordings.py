"""Users' text and numbers reach a note only as facts, where erasure can find them."""

import ast
from pathlib import Path
from string import Formatter

import pytest

import faceaudit

MAKERS = {"for_board", "for_referee", "for_operator", "Slip.of"}
FLAGS = {"certain", "closes_gates"}
"""Keywords of ``Slip.of`` that are not facts."""


def assigned(name, scope):
    """Each statement that gives the name a value or adds to it, with that value."""
    for one in scope:
        match one:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs = zip(targets, values, strict=False)
            case ast.Assign([target], value) | ast.AugAssign(target, _, value):
                pairs = [(target, value)]
            case _:
                continue

        yield from ((one, value) for target, value in pairs if getattr(target, "id", None) == name)


def values_of(node, scopes):
    """What a name was last set to, and all that was added to it since."""
    for scope in scopes:
        found = sorted(assigned(node.id, scope), key=lambda pair: pair[0].lineno)
        above = [pair for pair in found if pair[0].lineno < node.lineno or scope is scopes[-1]]
        if starts := [at for at, (one, _) in enumerate(above) if isinstance(one, ast.Assign)]:
            return [value for _, value in above[starts[-1] :]]
    raise ValueError(f"{node.id} is not constant")


def spellings(node, scopes):
    """Every text that an expression can give, or a ValueError if it is not made of constants."""
    match node:
        case ast.Constant(str(text)):
            return [text]
        case ast.IfExp(_, one, other):
            return spellings(one, scopes) + spellings(other, scopes)
        case ast.BinOp(left, ast.Add(), right):
            return [a + b for a in spellings(left, scopes) for b in spellings(right, scopes)]
        case ast.Name():
            return [text for value in values_of(node, scopes) for text in spellings(value, scopes)]
    raise ValueError(f"{ast.unparse(node)} is not constant")


def facts(call, scopes):
    """The names that a call passes: its keywords, and the keys of a dict that it unpacks."""
    for keyword in call.keywords:
        if keyword.arg:
            yield keyword.arg
        elif isinstance(keyword.value, ast.Name):
            first = values_of(keyword.value, scopes)[0]
            yield from (getattr(key, "value", None) for key in getattr(first, "keys", []))


def faults(source):
    module = ast.parse(source)
    for top in module.body:
        if isinstance(top, ast.ClassDef) and top.name == "Slip":
            continue  # It only hands on the words of its callers, who are checked.
        scopes = [list(ast.walk(top)), module.body]
        for call in scopes[0]:
            if not isinstance(call, ast.Call) or ast.unparse(call.func) not in MAKERS:
                continue
            try:
                texts = [text for arg in call.args for text in spellings(arg, scopes)]
                passed = set(facts(call, scopes)) - FLAGS
            except ValueError as error:
                yield f"{call.lineno}: {error}"
                continue
            named = {name for text in texts for _, name, _, _ in Formatter().parse(text)}
            for name in named - {None, *passed}:
                yield f"{call.lineno}: the fact {name!r} is not passed"


def test_every_wording_is_constant_and_has_its_facts():
    files = Path(faceaudit.__file__).parent.rglob("*.py")
    found = [f"{file}:{fault}" for file in files for fault in faults(file.read_text("utf-8"))]
    assert found == []


@pytest.mark.parametrize(
    "source",
    [
        'for_board("kind", f"{who} is absent.")',
        'for_board("kind", "Someone is absent.", "Add " + f"{who}.")',
        'def f(who):\n what = f"{who} is absent."\n for_referee("kind", what)',
        'for_operator("kind", "{n} absent.", "Add {who}.", n=1)',
        'Slip.of("kind", f"{who} is absent.", "Add them.", certain=True)',
        'def f(what):\n Slip.of("kind", what, "Add them.")',
        'def f(who):\n what = "Absent: "\n what += who\n for_board("kind", what)',
        'def f(who):\n facts = {"n": 1}\n for_board("kind", "{n} of {who}.", **facts)',
    ],
)
def test_the_check_finds_a_fault(source):
    assert len(list(faults(source))) == 1
