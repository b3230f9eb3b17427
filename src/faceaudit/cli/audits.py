"""The commands that run an audit."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from faceaudit.cli import flags
from faceaudit.cli.console import progress_bar, say
from faceaudit.cli.results import show
from faceaudit.errors import refuse

if TYPE_CHECKING:
    from faceaudit.audits.options import Options
    from faceaudit.audits.run import Progress
    from faceaudit.results.result import Result

OptionsT = TypeVar("OptionsT", bound="Options")


def demo(
    output: Annotated[
        Path, flags.option("The folder to write. [default: demo]", "-o", "--output", metavar="DIR")
    ] = Path("demo"),
    seed: Annotated[int, typer.Option(min=0, help="The seed of the simulation.", metavar="N")] = 0,
) -> None:
    """Audit a simulated study. Needs no model or network."""
    from faceaudit.simulate.demo import run_demo

    with progress_bar() as progress:
        results = list(run_demo(output, seed, progress))
    for folder, result in results:
        show(result, folder)


def equity(
    manifest: flags.Manifest = None,
    system: flags.System = None,
    models: flags.Models = None,
    store: flags.Store = None,
    embeddings: flags.Embeddings = None,
    metric: flags.Metric = None,
    fillers: flags.Fillers = None,
    transactions: Annotated[
        Path | None,
        flags.option("In place of a manifest: a table of finished attempts.", metavar="TABLE"),
    ] = None,
    lower_is_closer: Annotated[
        bool | None, flags.option("Its scores are distances.", "--lower-is-closer")
    ] = None,
    name: flags.Name = None,
    subjects: flags.Subjects = None,
    by: flags.By = None,
    threshold: flags.Threshold = None,
    target_fpir: flags.TargetFpir = None,
    rank: flags.Rank = None,
    margin: flags.Margin = None,
    fpir_margin: flags.FpirMargin = None,
    min_group: flags.MinGroup = None,
    seed: flags.Seed = None,
    fail_on_difference: flags.FailOnDifference = None,
    study: flags.Study = None,
    output: flags.Output = None,
) -> None:
    """Measure how often a system is wrong, and for whom.

    Give a MANIFEST with --system, --store or --embeddings, or give --transactions.
    """
    given = dict(locals())
    from faceaudit.audits.equity import EquityOptions, equity

    _run(EquityOptions.gather(given), equity)


def _run(options: OptionsT, audit: "Callable[[OptionsT, Progress], Result]") -> None:
    from faceaudit.audits.run import DifferenceFound, conduct

    if options.output is None:
        raise refuse("No folder was named for the result.", "Add -o DIR.")
    try:
        with progress_bar() as progress:
            result = conduct(options, lambda: audit(options, progress))
    except DifferenceFound as gate:
        show(gate.result, options.output)
        say(f"{gate} (--fail-on-difference)", "red", stderr=True)
        raise typer.Exit(3) from None
    show(result, options.output)
