"""Users' text and numbers reach a note only as facts, where erasure can find them."""

import ast
from pathlib import Path
from string import Formatter

import pytest

import faceaudit

MAKERS = {"for_board", "for_referee", "for_operator"}


def spellings(node, scopes):
    """Every text that an expression can give, or a ValueError if it is not made of constants."""
    match node:
        case ast.Constant(str(text)):
            return [text]
        case ast.IfExp(_, one, other):
            return spellings(one, scopes) + spellings(other, scopes)
        case ast.BinOp(left, ast.Add(), right):
            return [a + b for a in spellings(left, scopes) for b in spellings(right, scopes)]
        case ast.Name(name):
            for scope in scopes:
                above = [
                    one
                    for one in scope
                    if isinstance(one, ast.Assign)
                    and getattr(one.targets[0], "id", None) == name
                    and (one.lineno < node.lineno or scope is scopes[-1])
                ]
                if above:
                    return spellings(max(above, key=lambda one: one.lineno).value, scopes)
    raise ValueError(f"{ast.unparse(node)} is not constant")


def faults(source):
    module = ast.parse(source)
    for top in module.body:
        nodes = list(ast.walk(top))
        for call in nodes:
            if not isinstance(call, ast.Call) or getattr(call.func, "id", None) not in MAKERS:
                continue
            try:
                texts = [t for arg in call.args for t in spellings(arg, [nodes, module.body])]
            except ValueError as error:
                yield f"{call.lineno}: {error}"
                continue
            named = {name for text in texts for _, name, _, _ in Formatter().parse(text)}
            for name in named - {None, *(keyword.arg for keyword in call.keywords)}:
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
    ],
)
def test_the_check_finds_a_fault(source):
    assert len(list(faults(source))) == 1
