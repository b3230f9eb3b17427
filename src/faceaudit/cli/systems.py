"""The command that lists the systems, or checks one."""

from pathlib import Path
from typing import Annotated

import typer

from faceaudit.cli import flags
from faceaudit.cli.console import say
from faceaudit.core.option_groups import SystemOptions
from faceaudit.errors import Problem, Problems, refuse
from faceaudit.studies.equity.options import EquityOptions


def systems(
    check: Annotated[
        str | None,
        flags.option(
            "Run the conformance suite on this system; exit 3 if it fails.", metavar="NAME"
        ),
    ] = None,
    photo: Annotated[
        list[Path] | None,
        flags.option("Check on this and other people's, not on drawn faces.", metavar="FILE"),
    ] = None,
    models: Annotated[Path | None, flags.shared(SystemOptions, "models")] = None,
    detector: Annotated[str | None, flags.shared(SystemOptions, "detector")] = None,
    device: Annotated[str | None, flags.shared(SystemOptions, "device")] = None,
    allow_upload: Annotated[bool | None, flags.shared(EquityOptions, "allow_upload")] = None,
    metric: Annotated[str | None, flags.shared(EquityOptions, "metric")] = None,
) -> None:
    """List the systems that are ready, and what the others lack."""
    if check is None:
        if photo or detector or device or allow_upload or metric:
            raise refuse("Only --models goes with the list.", "Add --check NAME to check a system.")
        _list(models)
        return
    from faceaudit.systems.conformance import check_conformance

    found = check_conformance(
        check,
        photo or (),
        models=models,
        detector=detector,
        device=device or "cpu",
        allow_upload=bool(allow_upload),
        metric=EquityOptions.gather({"metric": metric}).metric,
    )
    for rule, fault in found.checks.items():
        say(f"FAIL  {rule}: {fault}" if fault else f"ok    {rule}", "red" if fault else None)
    if not found:
        raise typer.Exit(3)
    say(f"{check} conforms.", "green")


def _list(models: Path | None) -> None:
    """Each fix is given once, and so is the step that ends the fix for all missing weights."""
    from faceaudit.systems.catalogue import installed_plugins
    from faceaudit.systems.readiness import what_detectors_lack, what_systems_lack
    from faceaudit.systems.weights import WHERE_TO_PUT

    explained: dict[Problem, str] = {}

    def show(name: str, problems: Problems) -> None:
        state, colour = ("not ready", "yellow") if problems else ("ready", "green")
        say(f"  {name:<11} {state}", colour)
        for problem in problems:
            say(f"    {problem.fault}")
            first = explained.setdefault(problem, name)
            fix = problem.fix.removesuffix(WHERE_TO_PUT) if first == name else f"See {first}."
            say(f"      Fix: {fix.strip()}")

    say("Systems (--system), each with its default detector", "bold")
    for name, problems in what_systems_lack(models).items():
        show(name, problems)
    for name in installed_plugins():
        say(f"  {name:<11} plug-in; to try it: faceaudit systems --check {name}")
    say("Detectors (--detector)", "bold")
    for name, problems in what_detectors_lack(models).items():
        show(name, problems)
    if any(problem.fix.endswith(WHERE_TO_PUT) for problem in explained):
        say(WHERE_TO_PUT)
    say("A service such as azure runs only with --allow-upload.")
    say("Your own: --system FILE.toml for an ONNX model, or --system module:object.")
