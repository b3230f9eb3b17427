"""Pairs with their scores: a list of them as transactions, and its reading from score files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from faceaudit.core.grouping import Grouping, check_names, fit_grouping
from faceaudit.core.groups import EITHER
from faceaudit.core.provenance import Origin
from faceaudit.core.record import Condition
from faceaudit.core.sources.quality import quality_of, worse_of
from faceaudit.core.transactions import (
    AS_TYPED,
    MATCHED,
    MATED,
    QUALITY,
    Transactions,
    in_layout,
    personal_factors,
    saved_name,
)
from faceaudit.errors import Problems, refuse
from faceaudit.inputs.score_files import (
    IDS,
    IMAGES,
    LABEL,
    PAIR_FORMATS,
    PAIR_TABLE,
    each_once,
    pair_format_of,
    read_score_list,
    reader_of,
    score_files,
    with_outcomes,
    with_same_accents,
)
from faceaudit.inputs.subjects import id_notes, join_attributes, read_subjects
from faceaudit.inputs.tables import ROW, Table, about, rounded_ids
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board, if_any
from faceaudit.studies.pairs.metrics import PAIRS, UNNAMED_PAIRS
from faceaudit.studies.pairs.options import PairsOptions

SIDES = ("_a", "_b")
_PAIR, _WHOLE = "_pair", "_whole"
"""Hashes: of a pair's two images, either way round; and of its whole row."""
_RUN = 5
"""So many rows that come again in the same order were pasted twice."""
_SAMPLE = 100_000
"""So many pairs without ids are enough to cut bands by."""

_ALL_OR_NONE = {"subject_a": "subject ids", "fold": "fold"}
"""The columns that every pair must have if any has, and what each is called."""

A, B = map(pl.col, IDS)


@dataclass(eq=False)
class PairList:
    """Pairs before they are grouped.

    ``frame`` has ``subject`` and ``subject_b`` (both null throughout if the pairs have no ids),
    ``mated``, ``acquired`` and ``score`` (null where not acquired), and perhaps ``fold``, and the
    images' names in ``probe`` and ``probe_b``. Each attribute that the options name has a column of
    text for the first side, and one after ``matched_`` for the second. An attribute of the pair
    itself is the same in both.

    A source that compares all with all lists every mated pair, but only the best of the others. It
    adds a row for each image, from which the rest are counted: ``mated`` is false, ``subject_b``
    and ``score`` are null, and ``role`` is ``probe``, ``reference``, or ``any`` if there are none.
    """

    options: PairsOptions
    frame: pl.DataFrame
    attributes: list[str]
    """Every attribute that could have been named."""
    lower_is_closer: bool
    origin: Origin
    measured: list[str] = field(default_factory=list)
    """The attributes that are known to belong to an image, and not to its person."""
    conditions: dict[str, Condition] = field(default_factory=dict)

    def main(self) -> tuple[Transactions, Grouping, list[Note]]:
        """The pairs as transactions with no threshold yet, the groups they fall in, and notes."""
        pairs, grouping = self.grouped(self.frame)
        wording = (
            "In {n:mated pair/mated pairs}, the two images differ in {factor}. These count "
            "overall, and in no group."
        )
        notes = []
        for factor in grouping.factors:
            differ = MATED & (pl.col(factor) != pl.col(MATCHED + factor))
            across = pairs.table.select(differ.sum()).item()
            notes += if_any(for_board("mates_across_groups", wording, n=across, factor=factor))
        return pairs, grouping, notes

    def under_conditions(self, thresholds: list[float]) -> dict[str, Transactions]:
        """The same under each of the ``conditions``, with every pair that passes a threshold."""
        return {}

    def grouped(self, frame: pl.DataFrame) -> tuple[Transactions, Grouping]:
        """This list's ``frame``, or that of a condition, as transactions; and its groups."""
        options, has_ids = self.options, frame["subject"].count() > 0
        named = [factor for factor in options.factors if factor in frame.columns]
        first = frame.lazy().select("subject", *named)
        second = frame.lazy().select(subject="subject_b", **{f: MATCHED + f for f in named})
        if has_ids:
            sides = pl.concat([first.unique(), second.drop_nulls("subject").unique()]).unique()
        else:  # Every value is wanted, and enough pairs to cut bands by.
            some = first.gather_every(frame.height // _SAMPLE + 1)
            sides = pl.concat([some, first.unique(), second.unique()])
            sides = sides.with_columns(subject=pl.int_range(pl.len()))
        tested = sides.collect().cast({pl.Categorical: pl.String}).cast({"subject": pl.String})
        tested = tested.sort(pl.all())
        offered = [name for name in self.attributes if name != "image_type" or name in named]
        grouping = fit_grouping(tested, offered, options, (), options.environment)
        factors, occasion = grouping.factors, [*self.measured, *options.environment]
        personal = personal_factors(grouping.apply(tested), factors, occasion) if has_ids else []

        frame = frame.with_columns(
            pl.col(side + factor)
            .cast(pl.Categorical)
            .replace_strict(labels, default=None, return_dtype=pl.Categorical)
            for factor, labels in grouping.labels.items()
            for side in ("", MATCHED)
        )
        if "role" in frame.columns and (frame["role"] == "reference").any():
            # As in a search, an attribute of an image is that of the probe.
            is_reference, either = pl.col("role") == "reference", pl.lit(EITHER, pl.Categorical)
            for factor in set(factors) - set(personal):
                own = pl.when(is_reference).then(either).otherwise(factor)
                frame = frame.with_columns(own.alias(factor), own.alias(MATCHED + factor))
        kind = PAIRS if has_ids else UNNAMED_PAIRS
        table = in_layout(frame, factors, kind)
        pairs = Transactions(table, kind, self.lower_is_closer, ranked=False, personal=personal)
        return pairs, grouping


def scored_pairs(options: PairsOptions) -> PairList:
    """The pairs of ``--scores``, or of ``--genuine`` and ``--impostor``."""
    files = _read_files(options) if options.scores else _read_lists(options)
    frame = pl.concat([table.frame.drop(ROW) for table, _ in files], how="diagonal")
    notes = [note for table, _ in files for note in table.notes]
    attributes = list(dict.fromkeys(name for _, theirs in files for name in theirs))
    del files
    wording = (
        "Among the scores, {n:pair repeats/pairs repeat} an earlier one. Each was counted as an "
        "attempt."
    )
    notes += if_any(for_board("repeated_pairs", wording, n=_repeats(frame)))
    check_names(attributes, options, [*options.environment, *options.adjust_for])

    columns = {"subject": A, "subject_b": B, "acquired": pl.col("score").is_not_null()}
    if "fold" in frame.columns and frame["fold"].count():
        columns["fold"] = pl.col("fold").cast(pl.String)
    for name in options.factors:
        columns |= {name: pl.col(f"{name}_a"), MATCHED + name: pl.col(f"{name}_b")}
    if "image_a" in frame.columns:
        first, second = map(pl.col, IMAGES)
        columns["probe"] = saved_name(first).cast(pl.Categorical)
        columns["probe_b"] = saved_name(second).cast(pl.Categorical)
        if options.cases:
            columns |= {AS_TYPED + "path_a": first, AS_TYPED + "path_b": second}
    frame = frame.select("mated", "score", f"^{QUALITY}$", **columns)
    _check_measurable(frame, options)
    origin = Origin(notes=each_once(notes))
    return PairList(options, frame, attributes, options.lower_is_closer, origin)


def _read_files(options: PairsOptions) -> list[tuple[Table, list[str]]]:
    """The files of ``--scores``. With no ``--format``, each file's header shows its own."""
    problems = Problems()
    people = read_subjects(options.subjects, problems)
    problems.raise_any()
    files = []
    for path in score_files(options.scores):
        format = options.format or pair_format_of(path)
        read = reader_of(PAIR_FORMATS, format, options.probes_in_rows, options.score_column)
        files.append(_one_file(path, read(path), people, options.factors, options.quality))
    for column, what in _ALL_OR_NONE.items():
        having = {table.has(column): table.path for table, _ in reversed(files)}
        if len(having) > 1:
            fault = f"This file has no {what}, and {having[True].name} has."
            raise refuse(fault, "Give every file the same columns.", having[False])
    return files


def _read_lists(options: PairsOptions) -> list[tuple[Table, list[str]]]:
    """Two lists of scores: those of the mated pairs, and those of the others."""
    if options.subjects is not None:
        raise refuse(
            "Lists of genuine and impostor scores name nobody, so --subjects would go unused.",
            "Give --scores a table with subject_a, subject_b and score.",
        )
    paths = {True: options.genuine, False: options.impostor}
    files = [_one_file(path, read_score_list(path, mated)) for mated, path in paths.items() if path]
    (genuine, _), (impostor, _) = files
    if genuine.frame["score"].equals(impostor.frame["score"]):
        what = "--genuine and --impostor hold the same scores."
        raise refuse(what, "Name two files.", impostor.path)
    return files


def _one_file(
    path: Input,
    batches: Iterable[Table],
    people: Table | None = None,
    factors: Sequence[str] = (),
    quality: str | None = None,
) -> tuple[Table, list[str]]:
    """One file's pairs, checked; and every attribute that it or the ``people`` have.

    A factor ``x`` that is among them has the columns ``x_a`` and ``x_b``. Text is categorical.
    """
    frames, notes = [], []
    own: dict[str, tuple[str, str]] = {}
    for table in batches:
        own |= _attributes(table)
        sides = {
            name + side: table.text(column).cast(pl.Categorical)
            for name in factors
            if name in own
            for side, column in zip(SIDES, own[name], strict=True)
        }
        frame = _typed(table).hstack(table.frame.select(**sides))
        if quality:
            columns = own.get(quality, (quality, quality))
            known = [*own, *columns] if quality in own else list(own)
            frame = frame.with_columns(worse_of(*(quality_of(table, c, known) for c in columns)))
        frames.append(frame)
        notes += about("The score file", table.notes)
    if not sum(map(len, frames)):
        raise refuse("There are no pairs here.", "Name a file that holds scores.", path)
    pairs = Table(path, pl.concat(frames, how="diagonal"))
    for column, what in _ALL_OR_NONE.items():
        if pairs.has(column):
            fix = f"Give the {what} in every row or in none."
            pairs.check(pl.col(column).is_null(), f"This pair has no {what}, and others have.", fix)
    if people is not None and not pairs.has("subject_a"):
        fix = "Add the columns subject_a and subject_b, or drop --subjects."
        raise refuse("These pairs name nobody, so --subjects would go unused.", fix, path)

    theirs = people.other_columns(("subject", *PAIR_TABLE)) if people else []
    attributes = list(dict.fromkeys([*own, *theirs]))
    frame, remarks = _with_attributes(pairs, people, [f for f in factors if f in attributes])
    wording = "The score file gives {factor} for one side of each pair, which was taken for both."
    one_sided = [name for name in factors if name in own and own[name][0] == own[name][1] != name]
    notes += [for_board("one_side_described", wording, factor=name) for name in one_sided]
    return Table(path, frame, [*notes, *remarks]), attributes


def _attributes(table: Table) -> dict[str, tuple[str, str]]:
    """Each attribute's column for the first side and for the second."""
    names = table.other_columns((*PAIR_TABLE, "subject"))
    found = {name: (name, name) for name in names}
    for name in names:
        if name.endswith(SIDES) and (stem := name[:-2]):
            has_both = {f"{stem}_a", f"{stem}_b"} <= set(names)
            if has_both or LABEL in table.frame.columns:  # bob may describe only the probe.
                del found[name]
                found[stem] = (f"{stem}_a", f"{stem}_b") if has_both else (name, name)
    return found


def _typed(table: Table) -> pl.DataFrame:
    """A batch, checked and compact. The first faulty batch ends the reading."""
    problems, given = Problems(), sorted(set(table.frame.columns) - {ROW})
    frame = with_same_accents(with_outcomes(table, problems).frame, IDS)
    problems.raise_any()
    absent = {name: pl.lit(None, pl.Categorical) for name in (*IDS, *IMAGES) if name not in given}
    rows = table.with_frame(frame.cast({pl.String: pl.Categorical})).with_columns(**absent)
    problems += rows.problems(
        A.is_null() != B.is_null(),
        "This pair has only one subject id.",
        "Give both, or remove the row if it holds totals.",
    )
    problems += rows.problems(
        A.is_null() & B.is_null() & MATED.is_null(),
        "This row does not say whether the pair is mated.",
        "Give its two subject ids, or write yes or no under mated.",
    )
    problems += rows.problems(
        (A == B) != MATED,
        lambda row: (
            f"This pair is marked as {'mated' if row['mated'] else 'not mated'}, but its subjects "
            f"are {row['subject_a']!r} and {row['subject_b']!r}."
        ),
        "Correct one of them: a pair is mated when both ids are the same.",
    )
    first, second = map(pl.col, IMAGES)
    problems += rows.problems(
        (first == second) & A.eq_missing(B),  # Two people may each have a 1.jpg.
        lambda row: f"The image {row['image_a']!r} is paired with itself.",
        "Remove the row: such a pair always matches.",
    )
    problems.raise_any()

    whole = pl.lit(0, pl.UInt64)
    for name in given:
        whole = whole.hash() + pl.col(name).to_physical().hash()
    kept = [A, B, MATED.fill_null(A == B), pl.col("score", ROW, "^fold$"), whole.alias(_WHOLE)]
    if rows.has("image_a") and rows.has("image_b"):
        one, other = (who.hash().hash() + image.hash() for who, image in ((A, first), (B, second)))
        named = first.is_not_null() & second.is_not_null()
        kept += [pl.when(named).then(one.hash() + other.hash()).alias(_PAIR), first, second]
    return rows.frame.select(kept)


def _with_attributes(
    pairs: Table, people: Table | None, factors: list[str]
) -> tuple[pl.DataFrame, list[Note]]:
    """Each different side of a pair is checked and described once, however many pairs have it."""
    frame, problems = pairs.frame, Problems()
    keys = ["subject", *(name for name in factors if f"{name}_a" in frame.columns)]
    sides = (
        pl.concat(
            frame.group_by(pl.col(key + side).alias(key) for key in keys).agg(pl.col(ROW).min())
            for side in SIDES
        )
        .sort(ROW, *keys)
        .unique(keys, keep="first", maintain_order=True)
    )
    once = Table(pairs.path, sides.with_columns(pl.col(keys).cast(pl.String)))
    problems += rounded_ids(once, "subject")
    if people is not None:
        needed = [name for name in factors if name in people.frame.columns]
        people = people.with_frame(people.frame.select("subject", ROW, *needed))
    joined = join_attributes(once, people, ["subject"], problems)
    clean = joined.frame.select(pl.col(factors).cast(pl.Categorical))
    for side in SIDES if factors else ():
        on = [key + side for key in keys]
        places = sides.select(pl.col(keys).name.suffix(side)).with_row_index("_at")
        at = frame.select(on).join(places, on, "left", nulls_equal=True, maintain_order="left")
        frame = frame.with_columns(c.gather(at["_at"]).alias(c.name + side) for c in clean)
    notes = about("The score file", id_notes(once.frame["subject"]))
    return frame, [*notes, *joined.notes]


def _distinct(values: pl.Series) -> int:
    """The number of different values."""
    ordered = np.sort(values.to_numpy())  # Several times as fast as hashing them.
    return int((ordered[1:] != ordered[:-1]).sum()) + 1 if len(ordered) else 0


def _repeats(frame: pl.DataFrame) -> int:
    """Pairs that come again. Where no image is named, equal rows may be different pairs."""
    if _PAIR in frame.columns and not frame[_PAIR].null_count():
        return frame.height - _distinct(frame[_PAIR])
    scored = frame.select("score", _WHOLE).drop_nulls()
    rows = _distinct(scored[_WHOLE])
    if rows == scored.height or (scores := _distinct(scored["score"])) < scored.height / 4:
        return 0
    if frame["subject_a"].count() and rows - scores <= frame["subject_a"].n_unique() / 10:
        return scored.height - rows  # Scores so seldom tie that the same two people's would not.
    whole = runs = scored[_WHOLE]
    for at in range(1, _RUN):
        runs = runs * 31 + whole.shift(-at, fill_value=0)
    if _distinct(runs) == len(runs):
        return 0
    starts = ~runs.is_first_distinct() & (whole != whole.shift(-1)) & (whole != whole.shift(-2))
    return int(pl.select(pl.any_horizontal(map(starts.shift, range(_RUN))).sum()).item())


def _check_measurable(frame: pl.DataFrame, options: PairsOptions) -> None:
    """Refuse scores from which no threshold can be set in the way that was asked."""
    file = options.scores[0] if len(options.scores) == 1 else None
    if not frame["score"].count():
        raise refuse("No pair has a score.", "Fill in the scores.", file)
    if frame["mated"].all() and (options.target_fmr or not options.threshold):
        what = "Every pair is mated, so no threshold can be set from false matches."
        raise refuse(what, "Add non-mated pairs, or give --threshold alone.", file)
    if not frame["mated"].any() and not options.given("threshold", "target_fmr"):
        what = "No pair is mated, so there is no equal error rate to set a threshold."
        fix = "Add mated pairs, whose two ids are the same; or give --threshold or --target-fmr."
        raise refuse(what, fix, file)
