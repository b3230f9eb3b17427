"""Pairs that faceaudit compares itself: all against all, or those that a protocol names.

Several images of one person may first be pooled into a template, as in IJB-C (Maze and others
2018).
"""

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from faceaudit.core.grouping import Grouping, check_names
from faceaudit.core.sources.faces import EMBEDDED, Faces, scores_between
from faceaudit.core.sources.inputs import Inputs
from faceaudit.core.sources.quality import worse_of
from faceaudit.core.transactions import AS_TYPED, MATCHED, QUALITY, Transactions
from faceaudit.errors import Problem, Problems, choose_from, refuse
from faceaudit.inputs.manifest import IS_FILLER, Manifest
from faceaudit.inputs.tables import ROW, Table
from faceaudit.memory import EmbeddingMetric, column_name
from faceaudit.notes import Note, Progress, for_board, for_referee, if_any
from faceaudit.search import lower_is_closer
from faceaudit.studies.pairs.all_pairs import NonMatedPairs, mated_pairs
from faceaudit.studies.pairs.options import PairsOptions
from faceaudit.studies.pairs.pair_lists import PairList
from faceaudit.studies.pairs.protocols import TEMPLATE, Protocol, read_ijb, read_protocol
from faceaudit.systems.quality import MEASURES

MEDIA = ("media", "media_id")
IMAGES_PER_BLOCK = 8192


class ComparedPairs(PairList):
    """A manifest's images, embedded and compared. Its faults are found before the slow work."""

    def __init__(self, options: PairsOptions, progress: Progress) -> None:
        assert options.manifest is not None
        listed, ijb = read_ijb(options.manifest, options.pairs)
        inputs = Inputs(options, progress, manifest=listed or options.manifest)
        metric, own = inputs.metric, inputs.cohort.attributes
        measured = [name for name in MEASURES if name not in own and inputs.source is not None]
        check_names([*own, *measured], options, [*options.environment, *options.adjust_for])
        roles = not options.pairs and inputs.people["role"].count() > 0
        images, protocol = _design(inputs.cohort, roles, options, ijb)
        if options.degrade and not (roles or options.pairs):
            raise refuse(
                "--degrade alters the probes, and with no roles every image meets every other.",
                "Add a role column with probe or reference, or give --pairs.",
                inputs.cohort.path,
            )

        inputs.central = protocol.central
        inputs.keep(images, fillers=False)
        inputs.measure()
        faces, _ = inputs.embed(None if roles else "image")
        inputs.notes += protocol.notes
        # Of a listed pair, the second picture is the probe.
        is_second = pl.col("_template").is_in(protocol.frame["b"].implode())
        self._degraded = inputs.degrade(faces, pl.col("role") == "probe" if roles else is_second)

        self.options, self._inputs, self._metric = options, inputs, metric
        self._roles, self._pairs, self._is_pooled = roles, protocol.frame, options.template or ijb
        self._faces, notes = self._units(faces)
        inputs.notes += notes
        self.frame, self._others = self._compared(self._faces, self._faces, options)
        self.attributes, self.lower_is_closer = inputs.cohort.attributes, lower_is_closer(metric)
        self.measured = [name for name in measured if name in options.factors]
        self.conditions, self.origin = inputs.conditions, inputs.origin

    def main(self) -> tuple[Transactions, Grouping, list[Note]]:
        pairs, grouping, notes = super().main()
        pairs = self._others.with_counted(pairs) if self._others else pairs
        return pairs, grouping, [*self._inputs.bystanders(grouping), *notes]

    def under_conditions(self, thresholds: list[float]) -> dict[str, Transactions]:
        fixed = self.options.model_copy(update={"threshold": thresholds, "target_fmr": None})
        conditions = {}
        for name, faces in self._degraded.items():
            altered, _ = self._units(faces)
            frame, _ = self._compared(altered if self._roles else self._faces, altered, fixed)
            conditions[name], _ = self.grouped(frame)
        return conditions

    def _units(self, images: Faces) -> tuple[Faces, list[Note]]:
        """What is paired, with notes: the images, or their templates."""
        return _pooled(images, self._metric, self.options) if self._is_pooled else (images, [])

    def _compared(
        self, faces: Faces, second: Faces, options: PairsOptions
    ) -> tuple[pl.DataFrame, NonMatedPairs | None]:
        """The ``frame``, with side ``b`` embedded as in ``second``; and what lists the rest."""
        names = {"probe": pl.col("_name" if self._is_pooled else "probe")}
        if options.cases and not self._is_pooled:
            names[AS_TYPED + "path_a"] = pl.col("path")
        described = faces.frame.select("subject", f"^{QUALITY}$", *options.factors, **names)
        described = described.with_columns(
            pl.exclude("subject", QUALITY).cast(pl.String).cast(pl.Categorical)
        )
        scores = scores_between(faces, self._pairs["a"], second, self._pairs["b"], self._metric)
        pairs = self._pairs.with_columns(score=scores)
        if options.pairs:
            return _with_sides(pairs, described), None
        others = NonMatedPairs(faces, self._roles, self._metric, options, self._inputs.progress)
        listed = _with_sides(pl.concat([pairs, others.best()]), described)
        role = pl.col("role") if self._roles else pl.lit("any")
        each = faces.frame.select(acquired=EMBEDDED, mated=False, role=role.cast(pl.Categorical))
        return pl.concat([listed, described.hstack(each)], how="diagonal"), others


def _design(
    manifest: Manifest, roles: bool, options: PairsOptions, ijb: Protocol | None
) -> tuple[pl.DataFrame, Protocol]:
    """The images in use, and the pairs known so far: those listed, or else the mated ones.

    A pair's ``a`` and ``b`` are places among those images, or among their templates.
    """
    images, notes = manifest.frame.filter(~IS_FILLER), []
    if fillers := manifest.frame.height - images.height:
        wording = "The manifest has {n:filler/fillers}, left out of every pair."
        notes.append(for_referee("fillers_unpaired", wording, n=fillers))
    if not options.pairs:
        notes += _check_sides(Table(manifest.path, images), roles)
    if ijb and column_name(options.template or TEMPLATE) != TEMPLATE:
        what = f"IJB's pairs are of the list's own templates, not of {options.template!r}."
        raise refuse(what, f"Drop --template, or give --template {TEMPLATE}.")
    if column := TEMPLATE if ijb else options.template:
        images = _with_templates(Table(manifest.path, images), column, roles)
        units = images.unique("_template", keep="first", maintain_order=True)
    else:
        units = images = images.with_columns(_name="path", _template=pl.int_range(pl.len()))
    if not options.pairs:
        if units.height < 2:
            what = f"It takes two {'templates' if options.template else 'images'} to make a pair."
            raise refuse(what, "Add more.", manifest.path)
        return images, Protocol(mated_pairs(units, roles), notes)

    protocol = ijb or read_protocol(options.pairs, units["_name"], units["subject"], bool(column))
    used = pl.concat(protocol.frame[side].unique() for side in "ab").cast(pl.Int64).implode()
    places = pl.int_range(units.height, eager=True).is_in(used).cum_sum() - 1
    pairs = protocol.frame.with_columns(places.gather(protocol.frame[s]).alias(s) for s in "ab")
    kept = images.filter(pl.col("_template").is_in(used))
    if idle := images.height - kept.height:
        wording = "The manifest has {n:image/images} in no listed pair."
        notes.append(for_board("images_unpaired", wording, n=idle))
    kept = kept.with_columns(pl.col("_template").rank("dense").cast(pl.Int64) - 1)
    return kept, Protocol(pairs, [*notes, *protocol.notes], protocol.central)


def _check_sides(images: Table, roles: bool) -> list[Note]:
    """Refuse roles that leave images out, and an image that would meet itself. Gives notes."""
    problems, role = Problems(), pl.col("role")
    if roles:
        fix = "Use probe or reference; with no role column, every image meets every other."
        problems += images.empty("role", fix=fix)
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
    wording = (
        "The manifest has {n:image/images} as both a probe and a reference, which flatters the "
        "system."
    )
    return if_any(for_board("probe_is_reference", wording, n=copies))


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


def _with_templates(images: Table, column: str, by_role: bool) -> pl.DataFrame:
    """The images with ``_name``, their template's id, and ``_template``, its number from 0.

    With ``by_role``, the probes and the references that share an id make two templates.
    """
    known = images.other_columns(["role", "path"])
    if (name := column_name(column)) not in known:
        what = f"There is no column {column!r} to make templates by."
        raise refuse(what, choose_from(name, known), images.path)
    problems = images.empty(name)
    fix = "A template is of one person: give each their own ids."
    problems += images.with_columns(template=name).conflicts("template", "subject", fix)
    problems.raise_any()
    start = pl.col(ROW).min().over(name, *["role"] * by_role)
    return images.frame.with_columns(_name=name, _template=start.rank("dense").cast(pl.Int64) - 1)


def _pooled(
    images: Faces, metric: EmbeddingMetric, options: PairsOptions
) -> tuple[Faces, list[Note]]:
    """One row a template, in order of number, and notes. It is the mean of its media's means.

    Under cosine, ``--template`` first scales each embedding to length 1. Without it, IJB's are
    pooled as InsightFace does: a longer embedding counts for more, and the template is scaled.
    """
    keep_lengths = not options.template
    factors = [*options.factors, *([QUALITY] if options.quality else [])]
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
        wording = "In {n:template/templates}, images with no usable face were left out."
        notes.append(for_board("partial_templates", wording, n=partly))
    wording = (
        "In {n:template/templates} the images differ in {factor}, which is then taken as not given."
    )
    for name in labels:
        if mixed := frame[f"_mixed_{name}"].sum():
            notes.append(for_board("mixed_templates", wording, n=int(mixed), factor=name))
    return Faces(frame, means), notes
