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
    """Audit simulated studies. Needs no model or network."""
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
    filler_features: flags.FillerFeatures = None,
    feature_ending: flags.FeatureEnding = None,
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


def inclusion(
    manifest: flags.Manifest = None,
    system: flags.System = None,
    models: flags.Models = None,
    store: flags.Store = None,
    embeddings: flags.Embeddings = None,
    metric: flags.Metric = None,
    fillers: flags.Fillers = None,
    filler_features: flags.FillerFeatures = None,
    feature_ending: flags.FeatureEnding = None,
    people: Annotated[
        int | None, flags.option("Draw so many people from each of yes and no.", metavar="N")
    ] = None,
    images: Annotated[
        int | None, flags.option("Draw so many images of each person.", metavar="N")
    ] = None,
    balance: Annotated[
        str | None,
        flags.option("What --people is balanced by, or none. [default: gender]", metavar="COLUMN"),
    ] = None,
    also_metric: Annotated[
        str | None, flags.option("Repeat the search under a second metric.", metavar="NAME")
    ] = None,
    control: Annotated[
        Path | None,
        flags.option("A store or .npy file from a model trained on neither group.", metavar="PATH"),
    ] = None,
    control_fillers: Annotated[
        Path | None, flags.option("Its fillers, unless its store holds them too.", metavar="PATH")
    ] = None,
    control_metric: Annotated[
        str | None, flags.option("Its metric, for a .npy file.", metavar="NAME")
    ] = None,
    review: Annotated[
        Path | None,
        flags.option("List the suspect fillers and images in this CSV file.", metavar="FILE"),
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
    """Test whether a model knows its training subjects better.

    Give a MANIFEST with --system, --store or --embeddings; --fillers; and --subjects with a column
    in_training.
    """
    given = dict(locals())
    from faceaudit.audits.inclusion import InclusionOptions, inclusion

    _run(InclusionOptions.gather(given), inclusion)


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
