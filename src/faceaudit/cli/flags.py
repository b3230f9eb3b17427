"""Flags, made from the options' declarations. One left out is None, so a study file can give it."""

from collections.abc import Callable, Collection
from copy import copy
from inspect import Parameter, Signature, cleandoc, signature
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from faceaudit.core.options import Options
from faceaudit.errors import Problem, Problems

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


def takes(
    model: type[Options], only: Collection[str] | None = None
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Make a command of a function whose first parameter is the gathered options.

    The command has a flag for each option, or for ``only`` these, and then one for each further
    parameter. Its help is the function's docstring, or else that of the options.
    """
    flags = {name: flag for name, flag in model.flags().items() if only is None or name in only}

    def parameter(name: str) -> Parameter:
        kind = _TYPES[flags[name].takes] if flags[name].metavar else bool
        default = Parameter.empty if model.model_fields[name].is_required() else None
        annotation = Annotated[kind, shared(model, name)]  # type: ignore[valid-type]
        return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        def command(**values: Any) -> None:
            function(model.gather({name: values.pop(name) for name in flags}), **values)

        _, *own = signature(function).parameters.values()
        every = [*map(parameter, flags), *(p.replace(kind=Parameter.KEYWORD_ONLY) for p in own)]
        vars(command)["__signature__"] = Signature(every)
        command.__annotations__ = {one.name: one.annotation for one in every}
        command.__name__ = function.__name__
        command.__doc__ = cleandoc(function.__doc__ or model.__doc__ or "")
        return command

    return decorate


class _Command(TyperCommand):
    """Refuses two values for an option that takes one. Typer would keep the last."""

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


def refuse_repeats(app: typer.Typer) -> None:
    """Make every command of ``app``, and of its groups, refuse an option that is given twice."""
    for command in app.registered_commands:
        command.cls = _Command
    for group in app.registered_groups:
        if group.typer_instance:
            refuse_repeats(group.typer_instance)
