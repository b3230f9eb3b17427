"""Flags, made from the options' declarations. One left out is None, so a study file can give it."""

from collections.abc import Callable, Collection, Iterable
from copy import copy
from inspect import Parameter, Signature, cleandoc, signature
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from faceaudit.core.options import Options
from faceaudit.errors import Problem, Problems

Command = Callable[..., None]

_TYPES: dict[str, Any] = {
    "one": str,
    "two": tuple[str, str],
    "many": list[str],
    "commas": list[str],
}
"""Values arrive as text, and the options read them, so a flag is checked as a study file is."""


def option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


def argument(help: str, metavar: str) -> Any:
    return typer.Argument(help=help, metavar=metavar, show_default=False)


def shared(group: type[Options], name: str) -> Any:
    """The flag of one option, for a command that takes it without the rest of its group."""
    flag, default = group.flags()[name], group.model_fields[name].default
    help = flag.help
    if isinstance(default, int | float | str) and not isinstance(default, bool):
        help += f" [default: {default}]"
    if flag.positional:
        return argument(help, flag.metavar or name)
    return option(help, *(flag.names or [group.spelling(name)]), metavar=flag.metavar)


def hands_on(names: Iterable[str], *models: type[Options]) -> Callable[[Command], Command]:
    """Give a command these flags of the ``models``, whose text it takes as a last ``**given``."""

    def decorate(command: Command) -> Command:
        *own, _ = signature(command).parameters.values()
        homes = {name: next(one for one in models if name in one.flags()) for name in names}
        return _signed(command, [*own, *(_parameter(homes[name], name) for name in homes)])

    return decorate


def takes(model: type[Options], only: Collection[str] = ()) -> Callable[[Command], Command]:
    """Make a command of a function whose first parameter is the gathered options.

    The command has a flag for each option, or for ``only`` these, and then one for each further
    parameter. Its help is the function's docstring, or else that of the options.
    """
    names = [name for name in model.flags() if not only or name in only]

    def decorate(function: Command) -> Command:
        def command(**values: Any) -> None:
            function(model.gather({name: values.pop(name) for name in names}), **values)

        _, *own = signature(function).parameters.values()
        command.__name__ = function.__name__
        command.__doc__ = cleandoc(function.__doc__ or model.__doc__ or "")
        return _signed(command, [*(_parameter(model, name) for name in names), *own])

    return decorate


def _parameter(model: type[Options], name: str) -> Parameter:
    flag = model.flags()[name]
    kind = _TYPES[flag.takes] if flag.metavar else bool
    default = Parameter.empty if model.model_fields[name].is_required() else None
    annotation = Annotated[kind, shared(model, name)]  # type: ignore[valid-type]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _signed(command: Command, parameters: list[Parameter]) -> Command:
    """The command with the signature from which Typer will make its flags."""
    vars(command)["__signature__"] = Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
    command.__annotations__ = {one.name: one.annotation for one in parameters}
    return command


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
