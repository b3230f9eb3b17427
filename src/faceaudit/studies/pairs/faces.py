"""Pairs that faceaudit compares itself: all against all, or those that a protocol names.

Where all meet all, every mated pair is listed, but only the best of the others. Several images of
one person may first be pooled into a template, as in IJB-C (Maze and others 2018).
"""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from faceaudit.core.grouping import check_names
from faceaudit.core.provenance import Origin
from faceaudit.core.sources.degraded import degrade
from faceaudit.core.sources.embeddings import PROBE, read_inputs, with_measures, with_quality
from faceaudit.core.sources.faces import EMBEDDED, Faces, check_against_metric, intake
from faceaudit.core.sources.quality import worse_of
from faceaudit.core.transactions import AS_TYPED, MATCHED, QUALITY, Transactions
from faceaudit.embedding_metrics import EmbeddingMetric, lower_is_closer, sign_of
from faceaudit.errors import Problem, Problems, choose_from, refuse
from faceaudit.inputs.manifest import IS_FILLER, Manifest
from faceaudit.inputs.tables import ROW, Table
from faceaudit.notes import Note, for_board, for_referee
from faceaudit.progress import Progress
from faceaudit.search import pair_scores
from faceaudit.search.gallery import Floats
from faceaudit.search.within import Found, Side, pairs_within, sample_scores
from faceaudit.studies.pairs.ijb import TEMPLATE, Ijb, read_ijb
from faceaudit.studies.pairs.ladder import with_counted
from faceaudit.studies.pairs.listing import PairList
from faceaudit.studies.pairs.options import PairsOptions
from faceaudit.studies.pairs.protocols import read_protocol
from faceaudit.systems.quality import MEASURES
from faceaudit.text import column_name

USUAL_SHARE = 0.25
USUAL_MOST = 2_000_000
"""The share and the number of non-mated pairs that are listed, unless an option needs more.

A threshold may raise the share. Past the number, its pairs are counted on a ladder of scores.
"""
MOST = 30_000_000
MARGIN = 1.25
"""How many times the pairs that a target needs are sought, to allow for the sample's error."""
SAMPLED_PAST_FLOOR = 400
SAMPLE_SIZES = 2**15, 2**23

MEDIA = ("media", "media_id")
IMAGES_PER_BLOCK = 8192


def compared_pairs(options: PairsOptions, progress: Progress) -> PairList:
    """Embed a manifest's images and compare them. Its faults are found before the slow work."""
    assert options.manifest is not None
    ijb = read_ijb(options.manifest, options.pairs)
    inputs = read_inputs(options, progress, need_roles=False, manifest=ijb.images if ijb else None)
    metric, own = inputs.metric, inputs.cohort.attributes
    measured = [name for name in MEASURES if name not in own and inputs.embed_photos]
    check_names([*own, *measured], options, [*options.environment, *options.adjust_for])
    check_against_metric(options.threshold, metric, [])
    images, roles, pairs, notes, central = _design(inputs.cohort, options, ijb)
    inputs = replace(inputs, central=central)
    if options.degrade and not (roles or options.pairs):
        raise refuse(
            "--degrade alters the probes, and with no roles every image meets every other.",
            "Add a role column with probe or reference, or give --pairs.",
            inputs.cohort.path,
        )

    inputs, images = with_measures(inputs, images, options)
    images = with_quality(inputs.cohort, images, options)
    rated = [QUALITY] if options.quality else []
    found = inputs.embed(inputs.embedded[0] if inputs.embedded else images[ROW])
    faces = found.cohort.where(pl.col(ROW).is_in(images[ROW].implode())).described_by(images)
    check_against_metric(options.threshold, metric, [faces])
    counted = intake("image", [faces])
    if roles:
        counted = [one for r in ("reference", "probe") for one in intake(r, [faces.where(role=r)])]
    # Of a listed pair, the second picture is the probe.
    is_probe = (
        pl.col("role") == "probe" if roles else pl.col("_template").is_in(pairs["b"].implode())
    )
    worse = degrade(inputs, faces, is_probe, options.degrade, options.seed, progress)
    notes += worse.notes
    if options.template or ijb:
        faces, more = _pooled(
            faces, metric, [*options.factors, *rated], keep_lengths=not options.template
        )
        notes += more

    def frame_under(condition: str, thresholds: list[float]) -> pl.DataFrame:
        altered = worse.faces[condition]
        if options.template or ijb:
            altered, _ = _pooled(
                altered, metric, [*options.factors, *rated], keep_lengths=not options.template
            )
        fixed = options.model_copy(update={"threshold": thresholds, "target_fmr": None})
        return _compared(
            altered if roles else faces, altered, pairs, roles, metric, fixed, progress
        )

    frame = _compared(faces, faces, pairs, roles, metric, options, progress)
    origin = Origin(inputs.system, found.hashes, counted, [*found.notes, *notes])
    named = [name for name in measured if name in options.factors]
    return PairList(
        frame,
        inputs.cohort.attributes,
        lower_is_closer(metric),
        origin,
        named,
        partial(found.bystanders, images),
        worse.conditions,
        frame_under,
        partial(_with_counted, faces, roles, metric, options, progress),
    )


def _compared(
    faces: Faces,
    second: Faces,
    pairs: pl.DataFrame,
    roles: bool,
    metric: EmbeddingMetric,
    options: PairsOptions,
    progress: Progress,
) -> pl.DataFrame:
    """The frame of a ``PairList``. Side ``b`` of the ``pairs`` is embedded as in ``second``."""
    is_pooled = "path" not in faces.frame.columns
    names = {"probe": pl.col("_name") if is_pooled else PROBE}
    names |= {AS_TYPED + "path_a": pl.col("path")} if options.cases and not is_pooled else {}
    rated = [QUALITY] if options.quality else []
    described = faces.frame.select("subject", *rated, *options.factors, **names)
    described = described.with_columns(
        pl.exclude("subject", *rated).cast(pl.String).cast(pl.Categorical)
    )
    pairs = _scored(faces, second, pairs, metric)
    if options.pairs:
        return _with_sides(pairs, described)
    others = _best_non_mated(faces, roles, metric, options, progress)
    role = pl.col("role") if roles else pl.lit("any")
    each = faces.frame.select(acquired=EMBEDDED, mated=False, role=role.cast(pl.Categorical))
    listed = _with_sides(pl.concat([pairs, others]), described)
    return pl.concat([listed, described.hstack(each)], how="diagonal")


def _design(
    manifest: Manifest, options: PairsOptions, ijb: Ijb | None
) -> tuple[pl.DataFrame, bool, pl.DataFrame, list[Note], bool]:
    """The images in use, whether probes meet references, the pairs known so far, and notes.

    A pair's ``a`` and ``b`` are places among those images, or among their templates. Last comes
    whether the protocol calls for each picture's central face.
    """
    images, notes = manifest.frame.filter(~IS_FILLER), []
    if fillers := manifest.frame.height - images.height:
        notes.append(
            for_referee(
                "fillers_unpaired",
                "The manifest has {n:filler/fillers}, left out of every pair.",
                n=fillers,
            )
        )
    roles = not options.pairs and images["role"].count() > 0
    if not options.pairs:
        notes += _check_sides(Table(manifest.path, images), roles)
    place = pl.int_range(pl.len())
    if ijb and column_name(options.template or TEMPLATE) != TEMPLATE:
        what = f"IJB's pairs are of the list's own templates, not of {options.template!r}."
        raise refuse(what, f"Drop --template, or give --template {TEMPLATE}.")
    if column := TEMPLATE if ijb else options.template:
        images = _with_templates(Table(manifest.path, images), column, roles)
        units = images.unique("_template", keep="first", maintain_order=True)
    else:
        units = images = images.with_columns(_name="path", _template=place)
    if not options.pairs:
        if units.height < 2:
            what = f"It takes two {'templates' if options.template else 'images'} to make a pair."
            raise refuse(what, "Add more.", manifest.path)
        return images, roles, _mated_pairs(units, roles), notes, False

    if ijb:
        protocol = ijb.protocol
    else:
        protocol = read_protocol(options.pairs, units["_name"], units["subject"], bool(column))
    used = pl.concat(protocol.frame[side].unique() for side in "ab").unique().sort().cast(pl.Int64)
    places = pl.int_range(units.height, eager=True).is_in(used.implode()).cum_sum() - 1
    renumbered = [places.gather(protocol.frame[side]).alias(side) for side in "ab"]
    kept = images.filter(pl.col("_template").is_in(used.implode()))
    if idle := images.height - kept.height:
        notes.append(
            for_board(
                "images_unpaired", "The manifest has {n:image/images} in no listed pair.", n=idle
            )
        )
    kept = kept.with_columns(pl.col("_template").rank("dense").cast(pl.Int64) - 1)
    return (
        kept,
        False,
        protocol.frame.with_columns(renumbered),
        [*notes, *protocol.notes],
        protocol.central,
    )


def _check_sides(images: Table, roles: bool) -> list[Note]:
    """Refuse roles that leave images out, and an image that would meet itself. Gives notes."""
    problems, role = Problems(), pl.col("role")
    if roles:
        fix = "Use probe or reference; with no role column, every image meets every other."
        problems += images.problems(role.is_null(), "This row has no role.", fix)
        for absent in sorted({"probe", "reference"} - set(images.frame["role"].unique())):
            problems.append(Problem(f"No row has the role {absent}.", fix, images.path))

    def meets_itself(key: str) -> pl.Expr:
        again = role != role.first().over(key) if roles else ~pl.col(key).is_first_distinct()
        return pl.col(key).is_not_null() & again

    problems += images.problems(
        meets_itself("path"),
        lambda row: f"{row['path']!r} is listed before, so it would be paired with itself.",
        "Keep one row for each image.",
    )
    problems.raise_any()
    copies = images.frame.filter(meets_itself("_sha256")).height if roles else 0
    note = for_board(
        "probe_is_reference",
        "The manifest has {n:image/images} as both a probe and a reference, which flatters the "
        "system.",
        n=copies,
    )
    return [note] if copies else []


def _scored(
    faces: Faces, second: Faces, pairs: pl.DataFrame, metric: EmbeddingMetric
) -> pl.DataFrame:
    """The pairs with their ``score``, which is null where either side has no embedding."""
    rows = pl.DataFrame(
        {
            side: one.frame["_vector"].gather(pairs[side])
            for side, one in (("a", faces), ("b", second))
        }
    )
    rows = rows.with_row_index().drop_nulls()
    scores = pl.repeat(None, pairs.height, dtype=pl.Float64, eager=True)
    if rows.height:
        a, b = rows["a"].to_numpy(), rows["b"].to_numpy()
        scores.scatter(rows["index"], pair_scores(faces.vectors, second.vectors, a, b, metric))
    return pairs.with_columns(score=scores)


def _with_sides(pairs: pl.DataFrame, described: pl.DataFrame) -> pl.DataFrame:
    """The pairs with the subject and attributes of each side, in place of ``a`` and ``b``."""
    own = {"subject": "subject_b", "probe": "probe_b", AS_TYPED + "path_a": AS_TYPED + "path_b"}
    second = described.rename(lambda name: own.get(name, MATCHED + name))
    frame = described[pairs["a"]].hstack(second[pairs["b"]]).hstack(pairs.drop("a", "b"))
    if QUALITY in described.columns:
        both = frame[QUALITY], frame[MATCHED + QUALITY]
        frame = frame.with_columns(worse_of(*both)).drop(MATCHED + QUALITY)
    return frame.with_columns(
        mated=pl.col("subject") == pl.col("subject_b"), acquired=pl.col("score").is_not_null()
    )


def _mated_pairs(frame: pl.DataFrame, roles: bool) -> pl.DataFrame:
    """``a`` and ``b``: the places in ``frame`` of each pair of one subject."""
    if (total := _count(frame, roles)[0]) > MOST:
        raise refuse(
            f"There are {total:,} mated pairs, and at most {MOST:,} can be listed.",
            "Keep fewer images of each person, pool them with --template, or give --pairs.",
        )
    first, second = _sides(frame.select("subject", "role").with_row_index("a"), roles)
    pairs = first.join(second.select("subject", b="a"), on="subject", maintain_order="left_right")
    return pairs.filter(pl.lit(roles) | (pl.col("a") < pl.col("b"))).select("a", "b")


def _best_non_mated(
    faces: Faces, roles: bool, metric: EmbeddingMetric, options: PairsOptions, progress: Progress
) -> pl.DataFrame:
    """``a``, ``b`` and ``score`` of exactly the non-mated pairs at or past one floor."""
    usable = _usable(faces)
    ours, theirs = _sides(usable, roles)
    i, j, scores = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
    if scored := _count(usable, roles)[1]:
        first, second = _side(faces, ours), _side(faces, theirs) if roles else None
        needed = (options.target_fmr or 0) * _count(faces.frame, roles)[1]
        i, j, scores = _search(first, second, metric, scored, needed, options, progress)
    return pl.DataFrame(
        {"a": ours["place"].gather(i), "b": theirs["place"].gather(j), "score": scores}
    )


def _usable(faces: Faces) -> pl.DataFrame:
    """The faces that have an embedding, each with its ``place`` and its ``owner``'s number."""
    owner = pl.col("subject").rank("dense").cast(pl.Int64)
    usable = faces.frame.select("subject", "role", "_vector", owner=owner)
    return usable.with_row_index("place").filter(EMBEDDED)


def _sample(
    first: Side, second: Side | None, metric: EmbeddingMetric, total: int, seed: int
) -> Floats:
    """Enough non-mated scores to place the floor by. They rise, and higher is closer."""
    size = int(np.clip(SAMPLED_PAST_FLOOR / min(USUAL_SHARE, USUAL_MOST / total), *SAMPLE_SIZES))
    return np.sort(sign_of(metric) * sample_scores(first, second, metric, size, seed))


def _is_counted(threshold: float, sample: Floats, total: int, options: PairsOptions) -> bool:
    """Whether so many pairs pass that they are counted. Some options need each one listed."""
    passing = total * float(np.mean(sample >= threshold)) if len(sample) else total
    return passing > USUAL_MOST and not (options.cases or options.quality or options.degrade)


def _with_counted(
    faces: Faces,
    roles: bool,
    metric: EmbeddingMetric,
    options: PairsOptions,
    progress: Progress,
    pairs: Transactions,
) -> Transactions:
    """The pairs, with counts of those that pass a threshold and were left off the list."""
    if (last := pairs.scored_from) is None:
        return pairs
    beyond = [pairs.sign * at for at in options.threshold if pairs.sign * at < pairs.sign * last]
    usable = _usable(faces)
    if not beyond or (total := _count(usable, roles)[1]) <= USUAL_MOST:
        return pairs
    ours, theirs = _sides(usable, roles)
    sides = _side(faces, ours), _side(faces, theirs) if roles else None
    sample = _sample(*sides, metric, total, options.seed)
    if not _is_counted(min(beyond), sample, total, options):
        return pairs
    return with_counted(pairs, sides, metric, sample, beyond, progress)


def _search(
    first: Side,
    second: Side | None,
    metric: EmbeddingMetric,
    total: int,
    needed: float,
    options: PairsOptions,
    progress: Progress,
) -> Found:
    """The non-mated pairs past a floor, which a sample of scores sets.

    A target's threshold is known once more pairs are listed than it lets pass, or all are. Until
    then the floor is lowered and the search is run again.
    """
    sign, usual = sign_of(metric), min(USUAL_SHARE, USUAL_MOST / total)
    sample = _sample(first, second, metric, total, options.seed)

    def floor_keeping(share: float) -> float:
        kept = int(np.ceil(share * len(sample)))
        return float(sample[-kept]) if 0 < kept < len(sample) else -np.inf

    def listed(floor: float) -> float:
        return total * float(np.mean(sample >= floor)) if len(sample) else total

    floor = floor_keeping(usual)
    if listed(floor) > MOST:  # A great many pairs tie there.
        floor = float(np.nextafter(floor, np.inf))
    for threshold in options.threshold:
        if not _is_counted(sign * threshold, sample, total, options):
            _check_listable(listed(sign * threshold), total, f"--threshold {threshold:g}")
            floor = min(floor, sign * threshold)
    if options.target_fmr is None:
        return pairs_within(first, second, metric, sign * floor, progress)

    target, sought = f"--target-fmr {options.target_fmr:g}", needed + 1
    _check_listable(min(needed, total), total, target)
    sought = max(min(MARGIN * sought, 0.95 * MOST), sought)
    tried = np.inf
    while True:
        floor = min(floor, floor_keeping(sought / total))
        if floor < tried:
            _check_listable(listed(floor), total, target)
            found = pairs_within(first, second, metric, sign * floor, progress)
            # The one spare pair covers the rounding of ``needed``.
            if len(found[2]) > needed + 1 or len(found[2]) == total:
                return found
            tried = floor
            sought = max(sought, listed(floor) * needed / max(len(found[2]), needed / 4, 1))
            del found
        sought *= MARGIN


def _check_listable(pairs: float, total: int, option: str) -> None:
    """Refuse an option that would list more than ``MOST`` pairs."""
    if pairs > MOST:
        raise refuse(
            f"{option} needs about {pairs:,.0f} of the {total:,} non-mated pairs to be listed, "
            f"and the most is {MOST:,}.",
            "Choose a stricter one, compare fewer images, or give --pairs. A --threshold has no "
            "such limit without --cases, --quality and --degrade.",
        )


def _sides(frame: pl.DataFrame, roles: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    return (frame.filter(role="probe"), frame.filter(role="reference")) if roles else (frame, frame)


def _side(faces: Faces, frame: pl.DataFrame) -> Side:
    rows = frame["_vector"].to_numpy()
    in_a_run = (np.diff(rows) == 1).all()  # Then a mapped file need not be copied.
    vectors = faces.vectors[rows[0] : rows[-1] + 1] if in_a_run else faces.vectors[rows]
    return Side(vectors, frame["owner"].to_numpy())


def _count(frame: pl.DataFrame, roles: bool) -> tuple[int, int]:
    """The numbers of mated pairs and of the others."""
    first, second = _sides(frame, roles)
    each = [side.group_by("subject").agg(pl.len().cast(pl.Int64)) for side in (first, second)]
    both = each[0].join(each[1], on="subject")
    same, every = int((both["len"] * both["len_right"]).sum()), first.height * second.height
    return (same, every - same) if roles else ((same - frame.height) // 2, (every - same) // 2)


def _with_templates(images: Table, column: str, by_role: bool) -> pl.DataFrame:
    """The images with ``_name``, their template's id, and ``_template``, its number from 0.

    With ``by_role``, the probes and the references that share an id make two templates.
    """
    known = images.other_columns(["role", "path"])
    if (name := column_name(column)) not in known:
        what = f"There is no column {column!r} to make templates by."
        raise refuse(what, choose_from(name, known), images.path)
    first = pl.struct("subject", ROW).first().over(name)
    table = Table(images.path, images.frame.with_columns(_name=name, _first=first))
    given = pl.col("_name").is_not_null()
    problems = Problems(table.problems(~given, f"This row has no {name}.", "Fill it in."))
    problems += table.problems(
        given & (pl.col("subject") != pl.col("_first").struct["subject"]),
        lambda row: (
            f"The template {row['_name']!r} has subject {row['subject']!r} here and "
            f"{row['_first']['subject']!r} in row {row['_first'][ROW]}."
        ),
        "A template is of one person: give each their own ids.",
    )
    problems.raise_any()
    start = pl.col(ROW).min().over("_name", *["role"] * by_role)
    return table.frame.drop("_first").with_columns(_template=start.rank("dense").cast(pl.Int64) - 1)


def _pooled(
    images: Faces, metric: EmbeddingMetric, factors: list[str], *, keep_lengths: bool
) -> tuple[Faces, list[Note]]:
    """One row a template, in order of number, and notes. It is the mean of its media's means.

    Under cosine, each embedding is first scaled to length 1. With ``keep_lengths``, as InsightFace
    pools, a longer embedding counts for more, and it is the template that is scaled.
    """
    scale_each = metric == "cosine" and not keep_lengths
    usable = images.frame.filter(EMBEDDED)
    media = next((name for name in MEDIA if name in usable.columns), None)
    alone = pl.format("row {}", ROW)
    usable = usable.with_columns(
        _media=pl.coalesce("in " + pl.col(media), alone) if media else alone
    )
    shares = pl.len().over("_template", "_media") * pl.col("_media").n_unique().over("_template")
    means = np.zeros((images.frame["_template"].n_unique(), images.vectors.shape[1]))
    weighted = usable.select("_template", "_vector", weight=1 / shares)
    for block in weighted.iter_slices(IMAGES_PER_BLOCK):
        vectors = images.vectors[block["_vector"].to_numpy()].astype(np.float64)
        if scale_each:
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        templates, places = np.unique(block["_template"].to_numpy(), return_inverse=True)
        weights = csr_array((block["weight"].to_numpy(), (places, np.arange(block.height))))
        means[templates] += weights @ vectors
    if keep_lengths:
        lengths = np.linalg.norm(means, axis=1, keepdims=True)
        np.divide(means, lengths, out=means, where=lengths > 0)

    labels = [name for name in factors if images.frame[name].dtype == pl.String]
    values = {name: pl.col(name).drop_nulls() for name in labels}
    frame = images.frame.group_by("_template").agg(
        pl.col("subject", "role", "_name").first(),
        *(pl.when(one.n_unique() == 1).then(one.first()).alias(n) for n, one in values.items()),
        *(pl.col(name).mean() for name in factors if name not in labels),
        *((one.n_unique() > 1).alias(f"_mixed_{name}") for name, one in values.items()),
        _usable=EMBEDDED.sum(),
        _images=pl.len(),
    )
    has_score = pl.col("_usable") > 0
    if metric == "cosine" or keep_lengths:
        has_score &= pl.Series(np.count_nonzero(means, axis=1)) > 0
    frame = frame.sort("_template").with_columns(_vector=pl.when(has_score).then("_template"))
    notes = [
        for_referee(
            "templates",
            "{images:image/images} made {n:template/templates}, each the mean of its {embeddings}"
            + (", by media first" if media else "")
            + (", then scaled to length 1, as InsightFace pools them." if keep_lengths else "."),
            images=len(images),
            n=frame.height,
            embeddings="unit embeddings" if scale_each else "embeddings",
        )
    ]
    if partly := frame.filter(EMBEDDED, pl.col("_usable") < pl.col("_images")).height:
        notes.append(
            for_board(
                "partial_templates",
                "In {n:template/templates}, images with no usable face were left out.",
                n=partly,
            )
        )
    for name in labels:
        if mixed := frame[f"_mixed_{name}"].sum():
            notes.append(
                for_board(
                    "mixed_templates",
                    "In {n:template/templates} the images differ in {factor}, which is then taken "
                    "as not given.",
                    n=int(mixed),
                    factor=name,
                )
            )
    return Faces(frame, means), notes
