"""The command that lists the systems, or checks one."""

from pathlib import Path
from typing import Annotated

import typer

from faceaudit.cli import flags
from faceaudit.cli.console import say
from faceaudit.errors import Problems, refuse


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
    models: flags.Models = None,
    detector: flags.Detector = None,
    device: flags.Device = None,
    allow_upload: flags.AllowUpload = None,
) -> None:
    """List the systems that are ready, and what the others lack."""
    if check is None:
        if photo or detector or device or allow_upload:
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
    )
    for rule, fault in found.checks.items():
        say(f"FAIL  {rule}: {fault}" if fault else f"ok    {rule}", "red" if fault else None)
    if not found:
        raise typer.Exit(3)
    say(f"{check} conforms.", "green")


def _list(models: Path | None) -> None:
    from faceaudit.systems.plugins import installed_plugins
    from faceaudit.systems.readiness import what_detectors_lack, what_systems_lack

    _section("Systems (--system), each with its default detector", what_systems_lack(models))
    for name in installed_plugins():
        say(f"  {name:<11} plug-in; to try it: faceaudit systems --check {name}")
    _section("Detectors (--detector)", what_detectors_lack(models))
    say("Your own: --system FILE.toml for an ONNX model, or --system module:object.")


def _section(title: str, lacks: dict[str, Problems]) -> None:
    say(title, "bold")
    for name, problems in lacks.items():
        say(
            f"  {name:<11} {'not ready' if problems else 'ready'}",
            "yellow" if problems else "green",
        )
        for problem in problems:
            say(f"    {problem.fault}")
            say(f"      Fix: {problem.fix}")
