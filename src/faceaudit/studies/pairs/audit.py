"""The audit of 1:1 verification: are these two pictures of one person?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from faceaudit.core.curves import TradeOff, thresholds_for
from faceaudit.core.groups import factors_of
from faceaudit.core.record import MAIN
from faceaudit.core.result import Result
from faceaudit.core.runner import run
from faceaudit.core.slips import unmatched
from faceaudit.core.study import Findings, Study
from faceaudit.core.transactions import Transactions
from faceaudit.errors import names_arguments, refuse
from faceaudit.files import StrPath
from faceaudit.inputs.score_files import holds_pairs
from faceaudit.memory import ArrayLike, EmbeddingMetric, TableLike
from faceaudit.notes import Progress, for_board, for_operator
from faceaudit.studies.pairs import metrics
from faceaudit.studies.pairs.options import PairsOptions
from faceaudit.studies.pairs.pair_lists import scored_pairs
from faceaudit.studies.pairs.report import PAGE
from faceaudit.systems.protocol import EmbedFunction, System


@names_arguments
def audit_pairs(
    manifest: TableLike | None = None,
    *,
    system: StrPath | System | EmbedFunction | None = None,
    models: StrPath | None = None,
    detector: str | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    degrade: str | Sequence[str] | None = None,
    store: StrPath | None = None,
    embeddings: ArrayLike | None = None,
    metric: EmbeddingMetric | None = None,
    feature_ending: str | None = None,
    pairs: TableLike | Sequence[TableLike] | None = None,
    template: str | None = None,
    scores: TableLike | Sequence[TableLike] | None = None,
    format: str | None = None,
    score_column: str | None = None,
    probes_in_rows: bool | None = None,
    genuine: ArrayLike | None = None,
    impostor: ArrayLike | None = None,
    lower_is_closer: bool | None = None,
    allow_slips: bool | None = None,
    attempts_each: int | None = None,
    environment: str | Sequence[str] | None = None,
    quality: str | None = None,
    name: str | None = None,
    subjects: TableLike | None = None,
    by: str | Sequence[str] | None = None,
    groups: Mapping[str, Mapping[str, Sequence[str]]] | None = None,
    bands: Mapping[str, int | str | Sequence[float]] | None = None,
    threshold: float | Sequence[float] | None = None,
    target_fmr: float | None = None,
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
    cases: StrPath | None = None,
    cover: Mapping[str, object] | None = None,
    no_report: bool | None = None,
    study: StrPath | None = None,
    output: StrPath | None = None,
) -> Result:
    """Measure how often 1:1 verification is wrong, overall and by group.

    Each argument is the option of ``faceaudit pairs`` of the same name.

    Parameters
    ----------
    manifest : table or path, optional
        One row an image. With ``role``, every probe meets every reference. Without, every image
        meets every other once.
    system, models, detector, device, workers, scheduler, store, embeddings, metric, feature_ending
        Where the embeddings come from, as in `audit_equity`.
    batch_size : int, optional
        How many images to embed at a time, as in `audit_equity`.
    degrade : str or list of str, optional
        Any of ``dark``, ``blur``, ``jpeg``, ``small`` and ``covered``. The probes are tested again
        at three simulated levels of each, as the conditions ``dark_1`` to ``dark_3`` and so on.
    pairs : table, path or a list of them, optional
        Compare only these pairs: an LFW or RFW ``pairs.txt``, or a table of two paths. Each keeps
        its own folds. IJB's ``template_pair_label.txt`` goes with its ``face_tid_mid.txt`` as the
        manifest.
    template : str, optional
        A column of the manifest. The images that share a value of it are pooled into one.
    scores : table, path or a list of them, optional
        In place of a manifest: ``score``, with ``subject_a`` and ``subject_b``, or ``mated``, or
        all three; and perhaps ``fold``. Other columns are attributes of the pair.
    format : {"table", "bob", "matrix", "bfw"}, optional
        The layout of ``scores``.
    score_column : str, optional
        The column that holds the scores.
    probes_in_rows : bool, default False
        A matrix's probes are its rows.
    genuine, impostor : path or array, optional
        In place of ``scores``: those of the mated pairs, and those of the others.
    lower_is_closer : bool, default False
        The scores are distances.
    allow_slips : bool, default False
        Warn of what looks like a slip in the data, and do not refuse.
    threshold : float or list of float, optional
        The first is the operating one. With none, and no ``target_fmr``, it is the threshold of
        the equal error rate.
    target_fmr : float, optional
        Set the operating threshold so that at most this share of non-mated pairs match.
    attempts_each : int, optional
        For pairs without ids: nobody is in more than this many. Without it they get no verdict.
    margin, fpir_margin : float, optional
        The largest gap in ``fnmr``, and the largest ratio of ``fmr``, that do not matter.
    name, subjects, by, groups, bands, min_group, seed, fail_on_difference, adjust_for, require
        As in `audit_equity`.
    environment, quality, set_aside, columns, encoding
        As in `audit_equity`.
    cases, cover, no_report, study, output
        As in `audit_equity`.

    Returns
    -------
    Result
        Its ``fmr_matrix`` has the false matches between groups.

    Raises
    ------
    InputError
        For bad input, or a ``target_fmr`` that the pairs cannot reach.

    Examples
    --------
    >>> import faceaudit
    >>> pairs = {"subject_a": list("aabbc"), "subject_b": list("abbcc"), "score": [9, 6, 8, 2, 4]}
    >>> result = faceaudit.audit_pairs(scores=pairs, threshold=5)
    >>> result.estimates.filter(metric="fmr", condition="main")["events", "trials"].row(0)
    (1, 2)
    """
    return run(PAIRS, locals())


def verification(options: PairsOptions, progress: Progress) -> Findings:
    if options.has_scores:
        listed = scored_pairs(options)
    else:
        from faceaudit.studies.pairs.faces import ComparedPairs  # It loads the search.

        listed = ComparedPairs(options, progress)
    pairs, grouping, notes = listed.main()
    has_ids = pairs.kind is metrics.PAIRS
    thresholds = thresholds_for(pairs, options.threshold, options.target_fmr)
    if not thresholds:
        thresholds = [_equal_error_threshold(pairs)]
        wording = "No threshold was given, so the one at which the two errors are equal was used."
        advice = "A system in use is usually stricter: give --threshold or --target-fmr."
        notes.append(for_board("equal_error_threshold", wording, advice))
    if options.attempts_each and has_ids:
        wording = "The pairs have ids, which say how often each person recurs."
        notes.append(for_operator("ids_known", wording, "So --attempts-each was not used."))
    every = {MAIN: pairs} | listed.under_conditions(thresholds)

    # Whether each factor's gaps change with the environment. Without ids, those of --by are tried.
    occasion = factors_of(options.environment)
    personal = pairs.personal if has_ids else factors_of(options.by)
    changes = [(one, across) for one in personal if one not in occasion for across in occasion]
    changes += [(factor, "condition") for factor in pairs.personal if listed.conditions]
    return Findings(
        {name: replace(one, thresholds=thresholds) for name, one in every.items()},
        grouping,
        listed.origin,
        listed.conditions,
        notes=notes,
        analysis={"matched_fpir": options.target_fmr, "crossed": changes},
        slips=unmatched(options.subjects if options.has_scores else None, pairs, grouping.factors),
    )


def _names_pairs(options: PairsOptions) -> bool:
    """Whether the scores are of pairs, by their format or else by their header."""
    as_table = options.format in (None, "table", "bfw")
    return bool(options.scores) and (as_table or holds_pairs(options.scores[0]))


PAIRS = Study(
    "pairs",
    PairsOptions,
    verification,
    [metrics.PAIRS, metrics.UNNAMED_PAIRS],
    PAGE,
    is_recorded=lambda options: options.has_scores,
    recognises=_names_pairs,
)


def _equal_error_threshold(pairs: Transactions) -> float:
    if (found := TradeOff.of(pairs, pairs.by_person.table.filter("acquired")).crossing) is None:
        what = "No threshold was given, and the errors do not cross among the pairs that are kept."
        raise refuse(what, "Add --threshold or --target-fmr.")
    return pairs.sign * found + 0.0
