"""The equity audit: how often a system misses or falsely matches, and for whom.

It follows the still-image tests of the NPL equitability study (Mansfield 2022, 8.8 and 9.3).
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from faceaudit.core.curves import thresholds_for
from faceaudit.core.metrics import SEARCHES
from faceaudit.core.record import MAIN
from faceaudit.core.result import Result
from faceaudit.core.runner import run
from faceaudit.core.slips import unmatched
from faceaudit.core.study import Findings, Study
from faceaudit.core.transactions import Transactions, crossed
from faceaudit.errors import names_arguments
from faceaudit.files import StrPath
from faceaudit.memory import ArrayLike, EmbeddingMetric, TableLike
from faceaudit.notes import Progress
from faceaudit.studies.equity.design import SearchSource, nothing_to_search
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.studies.equity.projection import EquityRecord, check_deployed_size
from faceaudit.studies.equity.recorded import RecordedSearches
from faceaudit.studies.equity.report import PAGE
from faceaudit.systems.protocol import EmbedFunction, ListSystem, System, is_list_system


@names_arguments
def audit_equity(
    manifest: TableLike | None = None,
    *,
    system: StrPath | System | ListSystem | EmbedFunction | None = None,
    models: StrPath | None = None,
    detector: str | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    degrade: str | Sequence[str] | None = None,
    allow_upload: bool | None = None,
    checkpoint: StrPath | None = None,
    store: StrPath | None = None,
    embeddings: ArrayLike | None = None,
    metric: EmbeddingMetric | None = None,
    fillers: ArrayLike | TableLike | None = None,
    filler_features: StrPath | None = None,
    feature_ending: str | None = None,
    filler_attributes: TableLike | None = None,
    galleries: Mapping[str, Mapping[str, Any]] | None = None,
    no_day_swap: bool | None = None,
    transactions: TableLike | None = None,
    scores: TableLike | Sequence[TableLike] | None = None,
    format: str | None = None,
    truth: TableLike | None = None,
    probes_in_rows: bool | None = None,
    list_length: int | None = None,
    gallery_size: int | None = None,
    leave_one_out: bool | None = None,
    lower_is_closer: bool | None = None,
    allow_slips: bool | None = None,
    environment: str | Sequence[str] | None = None,
    quality: str | None = None,
    deployed_size: int | None = None,
    daily_searches: int | None = None,
    name: str | None = None,
    subjects: TableLike | None = None,
    by: str | Sequence[str] | None = None,
    groups: Mapping[str, Mapping[str, Sequence[str]]] | None = None,
    bands: Mapping[str, int | str | Sequence[float]] | None = None,
    threshold: float | Sequence[float] | None = None,
    target_fpir: float | None = None,
    rank: int | None = None,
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
    """Measure how often a system misses or falsely matches, overall and by group.

    Each argument is the option of ``faceaudit equity`` of the same name. One left as None takes the
    study file's value, or else its default. A table is a file's path, or a pandas, polars or Arrow
    table. An array is a ``.npy`` file's path, or an array.

    Parameters
    ----------
    manifest : table or path, optional
        One row an image, with ``subject``, ``path`` and ``role``; or a folder with one subfolder a
        subject. With no ``role``, each subject's first image is the reference.
    system : str, path, System, ListSystem or function, optional
        The recogniser. A function takes a list of RGB arrays, returns an array of embeddings, and
        needs ``metric``.
    models, detector, device : optional
        The folder with the system's weights; what finds the face; ``"cpu"`` or ``"cuda"``.
    batch_size : int, optional
        How many images to embed at a time. By default it is as many as hold 4 megapixels, up to
        256, or 16 for a built-in system.
    workers, scheduler : optional
        Run on Dask, with so many local workers or at this address.
    degrade : str or list of str, optional
        Any of ``dark``, ``blur``, ``jpeg``, ``small`` and ``covered``. The probes are tested again
        at three simulated levels of each, as the conditions ``dark_1`` to ``dark_3`` and so on.
    allow_upload : bool, default False
        Let a cloud system send the images to its service.
    checkpoint : path, optional
        A folder for a cloud system's progress. A stopped run then keeps its gallery in the cloud,
        and the same call carries on.
    store : path, optional
        A store of embeddings. With ``system``, what it lacks is added.
    embeddings : array, optional
        One row for each row of the manifest. A row of NaN means that no face was found.
    metric : {"cosine", "l2", "dot"}, optional
        How embeddings are compared.
    fillers : array, table or path, optional
        Other people for the gallery: embeddings, a store, a manifest or a folder of images.
    filler_features, feature_ending : optional
        For MegaFace files: the fillers' folder of features, and what ends a feature file's name.
    filler_attributes : table, optional
        One row for each row of an array of fillers.
    galleries : mapping, optional
        Further galleries by name, each a recipe as in a study file.
    no_day_swap : bool, default False
        Enrol the references of all sessions together.
    transactions : table, optional
        In place of a manifest: finished attempts, with ``subject``, ``mated`` and ``score``.
    scores, format, truth : optional
        In place of a system: its score files, their layout, and the table of right answers.
    probes_in_rows, list_length, gallery_size : optional
        For score files: a matrix's probes are its rows; where lists were cut; the gallery's size.
    leave_one_out : bool, default False
        For a full matrix with every probe mated: repeat each search without its own person, as a
        non-mated search.
    lower_is_closer : bool, default False
        The scores are distances.
    allow_slips : bool, default False
        Warn of what looks like a slip in the data, and do not refuse.
    environment : str or list of str, optional
        Columns of the occasion, such as light, that a gap may change with.
    quality : str, optional
        A column of numbers, higher being better, or a measure of the photographs. The table
        ``discard`` then gives the errors as the poorest pictures are discarded.
    deployed_size, daily_searches : int, optional
        Extrapolate false matches to a gallery this large, and to so many searches a day.
    name : str, optional
        What the report calls the system.
    subjects : table, optional
        ``subject``, then each person's attributes.
    by : str or list of str, optional
        The factors to compare, and intersections such as ``"ethnicity:gender"``.
    groups, bands : mapping, optional
        For a factor: the codes of each group; its number of bands, or where they start.
    threshold : float or list of float, optional
        In the system's own unit. The first is the operating one.
    target_fpir : float, optional
        Set the operating threshold so that this share of non-mated searches return someone.
    rank : int, default 1
        The headline rank.
    margin, fpir_margin : float, default 0.04 and 1.5
        The largest gap in ``tpir``, and the largest ratio of ``fpir``, that do not matter.
    min_group : int, default 5
        Give no rate for a group of fewer people.
    seed : int, default 0
        The seed of any random draw.
    fail_on_difference : bool, default False
        Raise `DifferenceFound` if a primary comparison differs.
    adjust_for : str or list of str, optional
        Columns such as light or age. Each group's rates are also given at everyone's mix of them,
        as the condition ``adjusted``.
    require : str or list of str, optional
        Limits such as ``"fnir<=0.05"``, to be shown for everyone and for each group.
    set_aside : dict, optional
        For a factor, the groups to show and not compare, in place of the likes of "Unknown":
        ``{"gender": ["Withheld"]}``. An empty list compares them all.
    columns : dict, optional
        For a table, the header that stands for each of our names:
        ``{"subjects": {"subject": "Volunteer No"}}``.
    encoding : str, optional
        The encoding of the tables, such as ``"cp1252"``, if it is not UTF-8.
    cases : path, optional
        Write a CSV file with a row for each error, naming its people and pictures. It is personal
        data, which `forget` cannot reach.
    cover : dict, optional
        What the report says of the test itself: any of ``lab``, ``client``, ``reference``,
        ``dates`` and ``system_version``, as text. ``dates`` may be a first and a last date.
    no_report : bool, default False
        Save the result without drawing its report.
    study : path, optional
        A TOML file with any of these options.
    output : path, optional
        The folder for the result. Without it, nothing is written.

    Returns
    -------
    Result
        The estimates and comparisons, and the attempts behind them.

    Raises
    ------
    InputError
        For bad input, with every problem that was found.
    DifferenceFound
        With ``fail_on_difference``, once the result is saved.
    RequirementNotMet
        With ``require``, once the result is saved, unless every verdict is ``met``.

    Examples
    --------
    Three people have two images each. The last probe looks more like the first person.

    >>> import faceaudit, numpy as np, polars as pl
    >>> manifest = pl.DataFrame({"subject": ["a", "a", "b", "b", "c", "c"]})
    >>> vectors = np.array([[1, 0], [1, 0.1], [0, 1], [0.1, 1], [-1, 0], [1, -0.2]])
    >>> result = faceaudit.audit_equity(manifest, embeddings=vectors, metric="cosine")
    >>> result.estimates.filter(metric="tpir", condition="main", rank=1)["events", "trials"].row(0)
    (2, 3)
    """
    return run(EQUITY, locals())


FIXED_FPIRS = [0.01, 0.003, 0.001]


def equity(options: EquityOptions, progress: Progress) -> Findings:
    # 8.8.1: the cohort's references are enrolled among the fillers, a day apart from its probes.
    source = _source(options, progress)

    # 8.8.2: the non-mated searches give the false matches at any threshold, so they can set one.
    thresholds = thresholds_for(source.main, options.threshold, options.target_fpir)

    def searched(gallery: str) -> Transactions:
        return replace(source.main, table=source.search(gallery, thresholds), thresholds=thresholds)

    # Tables 16 and 17: each probe is searched for with its mate enrolled, and without.
    main = searched(MAIN)
    if main.table.is_empty():
        raise nothing_to_search(options.manifest)
    if options.deployed_size:
        check_deployed_size(options.deployed_size, main)

    # 8.10: the same searches, in galleries of other sizes and compositions, or degraded.
    galleries = {name: searched(name) for name in source.galleries}

    # 9.3: accuracy overall, by class and by intersection, and the significance of the differences.
    # 9.4: whether those differences change with the gallery, the type of image or the threshold.
    composed = any(gallery.kind != "size" for gallery in source.galleries.values())
    changes = crossed(main, source.grouping.factors, galleries=composed)
    # Beside score files, the subjects table may describe the gallery too.
    listed = options.subjects if options.transactions else None
    return Findings(
        {MAIN: main} | galleries,
        source.grouping,
        source.origin(),
        source.galleries,
        analysis={
            "crossed": changes,
            "deployed_size": options.deployed_size,
            "fixed_rates": FIXED_FPIRS,
        },
        details={"rounds": source.rounds},
        slips=unmatched(listed, main, source.grouping.factors),
    )


EQUITY = Study(
    "equity",
    EquityOptions,
    equity,
    [SEARCHES],
    PAGE,
    EquityRecord,
    is_recorded=lambda options: options.has_recorded_searches,
)


def _source(options: EquityOptions, progress: Progress) -> SearchSource:
    if options.has_recorded_searches:
        return RecordedSearches(options)
    # These load the search and the recognisers, which would double the time of a small audit.
    from faceaudit.core.sources.inputs import Inputs
    from faceaudit.studies.equity.identification import EmbeddingSearches
    from faceaudit.studies.equity.list_systems import ListSearches, suitable_system

    inputs = Inputs(options, progress, need_roles=True, load=lambda: suitable_system(options))
    if is_list_system(inputs.source):
        return ListSearches(inputs.source, inputs, options)
    return EmbeddingSearches(inputs, options)
