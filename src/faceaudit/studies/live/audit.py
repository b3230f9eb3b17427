"""The live audit: how often a system misses volunteers or alerts on the crowd, and on whom.

It follows the live tests of the NPL equitability study (Mansfield 2022, 8.7 and 9.2).
"""

from collections.abc import Mapping, Sequence

from faceaudit.core.grouping import fit_grouping
from faceaudit.core.record import MAIN
from faceaudit.core.result import Result
from faceaudit.core.runner import run
from faceaudit.core.study import Findings, Study
from faceaudit.core.transactions import MATED, Transactions, crossed, personal_factors
from faceaudit.errors import names_arguments
from faceaudit.files import StrPath
from faceaudit.memory import ArrayLike, EmbeddingMetric, TableLike
from faceaudit.notes import Progress
from faceaudit.studies.live.alert_counts import alert_counter, grouped, variants_of
from faceaudit.studies.live.alert_rates import (
    ALERTS,
    PASSES,
    TABLES,
    Deployment,
    LiveRecord,
    counts_in,
)
from faceaudit.studies.live.deployment import deployment_findings
from faceaudit.studies.live.logs import read_alert_logs, read_trial, vendor_runs
from faceaudit.studies.live.options import LiveOptions
from faceaudit.studies.live.report import PAGE
from faceaudit.studies.live.review import check_folder, for_review
from faceaudit.studies.live.slips import label_notes, log_slips, trial_slips
from faceaudit.systems.protocol import EmbedFunction, System


@names_arguments
def audit_live(
    study: StrPath,
    *,
    system: StrPath | System | EmbedFunction | None = None,
    models: StrPath | None = None,
    detector: str | None = None,
    device: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    metric: EmbeddingMetric | None = None,
    store: StrPath | None = None,
    fillers: ArrayLike | TableLike | None = None,
    filler_attributes: TableLike | None = None,
    subjects: TableLike | None = None,
    environment: str | Sequence[str] | None = None,
    corrections: TableLike | None = None,
    review: StrPath | None = None,
    daily_footfall: int | None = None,
    name: str | None = None,
    by: str | Sequence[str] | None = None,
    threshold: float | Sequence[float] | None = None,
    margin: float | None = None,
    fpir_margin: float | None = None,
    min_group: int | None = None,
    seed: int | None = None,
    fail_on_difference: bool | None = None,
    adjust_for: str | Sequence[str] | None = None,
    require: str | Sequence[str] | None = None,
    set_aside: Mapping[str, str | Sequence[str]] | None = None,
    columns: Mapping[str, Mapping[str, str]] | None = None,
    encoding: str | None = None,
    cover: Mapping[str, object] | None = None,
    no_report: bool | None = None,
    output: StrPath | None = None,
) -> Result:
    """Measure a live system's misses and false alerts, from its alert log or recorded video.

    Each argument is the option of ``faceaudit live`` of the same name. It overrides the study
    file.

    Parameters
    ----------
    study : path
        The TOML file that names the trial's logs and cameras.
    corrections : table, optional
        What review changed, and why.
    review : path, optional
        A folder in which to keep the faces of false alerts, until the corrections come in.
    daily_footfall : int, default 8000
        How many people pass in a day.
    metric : {"cosine", "l2", "dot"}, optional
        How embeddings are compared, where ``system`` is a function.
    system, models, detector, device, workers, scheduler, store, fillers, filler_attributes
        For recorded video, as in `audit_equity`.
    subjects, environment, name, by, threshold, margin, fpir_margin, min_group, seed
        As in `audit_equity`.
    set_aside, columns, encoding
        As in `audit_equity`.
    fail_on_difference, adjust_for, require, cover, no_report, output
        As in `audit_equity`.

    Returns
    -------
    Result
        ``tpir`` is over the volunteers' passes, and ``fpir`` over the crowd's. A study with no
        passes gives ``fpir`` and ``false_alert_share``, from each alert's outcome.

    Examples
    --------
    Two volunteers pass once each, and the system names one of them.

    >>> import faceaudit, pathlib
    >>> files = {
    ...     "passes.csv": ["subject,zone,start,end", "a,gate,0,10", "b,gate,20,30"],
    ...     "alerts.csv": ["time,camera,candidate,score", "5,one,a,0.9"],
    ...     "study.toml": [
    ...         'passes = "passes.csv"',
    ...         'alerts = "alerts.csv"',
    ...         'camera = [{name = "one", zone = "gate"}]',
    ...     ],
    ... }
    >>> for name, lines in files.items():
    ...     _ = pathlib.Path(name).write_text("\\n".join(lines))
    >>> result = faceaudit.audit_live("study.toml", threshold=0.6)
    >>> result.estimates.filter(metric="tpir")["events", "trials"].row(0)
    (1, 2)
    """
    return run(LIVE, locals())


def live(options: LiveOptions, progress: Progress) -> Findings:
    """The recipe of a trial with volunteers. Its comments cite sections of the NPL study."""
    if options.passes is None:
        return deployment_findings(options)

    # 8.7: who passed when, and the alerts of each run, as a vendor logged them or from video.
    if options.review and not options.corrections:
        check_folder(options.review)
    trial = read_trial(options)
    fit_grouping(trial.passes, trial.attributes, options, (), trial.environment)  # Refuse early.
    if options.alerts:
        tables = read_alert_logs(options, trial.site)
        slips = log_slips(options, trial, tables)  # First, since later checks would misname them.
        runs = vendor_runs(options, trial, tables)
    else:
        from faceaudit.studies.live.video.alerts import video_runs  # Slow: it loads the search.

        runs, slips = video_runs(options, trial, progress), []

    # 8.4 and 8.5: review corrects some alerts. 9.1: each pass and false alert is a transaction.
    as_logged = alert_counter(options, trial, runs)
    counter = as_logged.after_review()
    attempts, variants = counter.attempts(), variants_of(options, counter, as_logged)
    strangers = [table.filter(~MATED) for table in (attempts, *(t for _, t in variants.values()))]
    grouping = fit_grouping(trial.passes, trial.attributes, options, strangers, trial.environment)
    main = Transactions(
        grouped(attempts, grouping),
        PASSES,
        runs.lower_is_closer,
        runs.thresholds,
        ranked=False,
        personal=personal_factors(trial.passes, grouping.factors, trial.occasion),
    )
    slips = trial_slips(options, counter, main, grouping.factors, slips)
    logs, review_notes = for_review(options, counter, main)
    deployment = Deployment(
        **counts_in(logs | {"alerts": runs.logs[MAIN, "alerts"]}),
        cameras=len(trial.site.cameras),
        zones=len(trial.site.zones),
        logged_from=runs.logged_from,
        crowd="counted" if trial.crowd else "tracks" if runs.tracks else None,
        tracks=runs.tracks,
        conditions=[factor for factor in grouping.factors if factor in trial.occasion],
    )

    # 9.2 and 9.4: accuracy by class, and whether its gaps change with the watchlist or occasion.
    others = {name: main.with_table(grouped(t, grouping)) for name, (_, t) in variants.items()}
    return Findings(
        {MAIN: main} | others,
        grouping,
        runs.origin,
        {name: condition for name, (condition, _) in variants.items()},
        [*label_notes(main, grouping.factors), *trial.notes, *review_notes],
        analysis={
            "crossed": crossed(main, grouping.factors, galleries=bool(options.watchlists)),
            "scored_from": runs.logged_from,
        },
        details={"deployment": deployment},
        logs=logs,
        slips=slips,
    )


LIVE = Study(
    "live",
    LiveOptions,
    live,
    [PASSES, ALERTS],
    PAGE,
    LiveRecord,
    TABLES,
    is_recorded=lambda options: not options.system,
)
