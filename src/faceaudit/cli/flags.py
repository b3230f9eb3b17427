"""Flags, made from the options' declarations. One left out is None, so a study file can give it."""

from collections.abc import Callable
from copy import copy
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from faceaudit.core.options import Flag
from faceaudit.errors import Problem, Problems

Command = Callable[..., None]

_TYPES: dict[str, Any] = {
    "one": str,
    "two": tuple[str, str],
    "many": list[str],
    "commas": list[str],
}
"""Values arrive as text, and the options read them, so a flag is checked as a study file is."""


def takes(**flags: Flag) -> Callable[[Command], Command]:
    """Make a command with these flags, in this order. The function gets those that were given.

    A parameter that the function names has its type, and is required unless it has a default.
    The other values come as text, in ``**given``.
    """

    def decorate(function: Command) -> Command:
        def command(**values: Any) -> None:
            function(**{name: value for name, value in values.items() if value is not None})

        named = signature(function).parameters
        parameters = [_parameter(name, flag, named.get(name)) for name, flag in flags.items()]
        vars(command)["__signature__"] = Signature(parameters)
        command.__annotations__ = {one.name: one.annotation for one in parameters}
        command.__name__, command.__doc__ = function.__name__, function.__doc__
        return command

    return decorate


def _parameter(name: str, flag: Flag, named: Parameter | None) -> Parameter:
    """The parameter from which Typer makes the flag."""
    kind = named.annotation if named else _TYPES[flag.takes] if flag.metavar else bool
    is_required = named.default is Parameter.empty if named else flag.required
    shown: dict[str, Any] = {"help": flag.help, "metavar": flag.metavar, "show_default": False}
    if flag.positional:
        mark = typer.Argument(**shown)
    else:
        mark = typer.Option(*flag.spellings(name), **shown)
    annotation = Annotated[kind, mark]  # type: ignore[valid-type]
    default = Parameter.empty if is_required else None
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


class EachOnce(TyperCommand):
    """A command that refuses two values for an option that takes one. Typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        gathering = copy(self)
        gathering.params = [copy(one) for one in self.params]
        options = [one for one in gathering.params if isinstance(one, TyperOption)]
        single = [one for one in options if not (one.multiple or one.is_flag)]
        for one in single:
            one.multiple = True
        given, _, _ = gathering.make_parser(ctx).parse_args(list(args))
        Problems(
            Problem(f"{' or '.join(one.opts)} is given more than once.", "Give it once.")
            for one in single
            if len(set(given.get(one.name or "", ()))) > 1
        ).raise_any()
        return super().parse_args(ctx, args)
