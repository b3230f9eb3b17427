"""The scores of 1:1 comparisons that were made elsewhere: one row for each pair, checked."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import polars as pl

from faceaudit.core.sources.quality import quality_of, worse_of
from faceaudit.errors import Problems, choose_from, refuse
from faceaudit.inputs.score_files import (
    IDS,
    IMAGES,
    TABLE,
    each_once,
    format_of,
    score_files,
    scores_of,
)
from faceaudit.inputs.subjects import check_listed, id_notes, join_attributes, read_subjects
from faceaudit.inputs.tables import ROW, Table, about, rounded_ids
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board
from faceaudit.studies.pairs.score_formats import (
    LABEL,
    read_bfw,
    read_bob_pairs,
    read_list,
    read_matrix_pairs,
    read_pair_table,
)
from faceaudit.text import column_name

FORMATS = ("table", "bob", "matrix", "bfw")
SIDES = ("_a", "_b")
_PAIR, _WHOLE = "_pair", "_whole"
_RUN = 5
"""So many rows that come again in the same order were pasted twice."""

A, B, MATED = pl.col("subject_a"), pl.col("subject_b"), pl.col("mated")


@dataclass(frozen=True)
class PairRows:
    """``frame`` has ``subject_a``, ``subject_b``, ``mated``, ``score`` and perhaps ``fold``.

    The score of a failure is null. A factor ``x`` that is among the ``attributes`` has the columns
    ``x_a`` and ``x_b``. Text is categorical.
    """

    frame: pl.DataFrame
    attributes: list[str]
    notes: list[Note]


def read_pair_scores(
    paths: Sequence[Input],
    format: str | None,
    *,
    subjects: Input | None,
    factors: Sequence[str],
    quality: str | None = None,
    score_column: str | None = None,
    probes_in_rows: bool = False,
) -> PairRows:
    """The pairs of all the files. With no ``format``, each file's header shows its own."""
    if format is not None and format not in FORMATS:
        raise refuse(f"There is no format {format!r} for pairs.", choose_from(format, FORMATS))
    if probes_in_rows and format != "matrix":
        raise refuse("Only a matrix can have its probes in rows.", "Drop --probes-in-rows.")
    if score_column and format in ("bob", "matrix"):
        raise refuse(f"The {format} format has one score a pair.", "Drop --score-column.")
    score = column_name(score_column or "score")
    readers: dict[str, Callable[[Input], Iterator[Table]]] = {
        "table": partial(read_pair_table, score=score),
        "bfw": partial(read_bfw, score=score),
        "bob": read_bob_pairs,
        "matrix": partial(read_matrix_pairs, probes_in_rows=probes_in_rows),
    }
    problems = Problems()
    people = read_subjects(subjects, problems)
    problems.raise_any()
    files = score_files(paths)
    read = [
        _one_file(path, readers[format or format_of(path)](path), people, factors, quality)
        for path in files
    ]
    for what, has in (("subject ids", "subject_a"), ("folds", "fold")):
        given = [has in one.frame.columns and one.frame[has].count() > 0 for one in read]
        if any(given) and not all(given):
            raise refuse(
                f"This file has no {what}, and {files[given.index(True)].name} has.",
                "Give every file the same columns.",
                files[given.index(False)],
            )
    return _together(read)


def read_pair_lists(genuine: Input, impostor: Input, subjects: Input | None) -> PairRows:
    """The pairs of two lists of scores: those of the mated pairs, and those of the others."""
    if subjects is not None:
        raise refuse(
            "Lists of genuine and impostor scores name nobody, so --subjects would go unused.",
            "Give --scores a table with subject_a, subject_b and score.",
        )

    def marked(path: Input, mated: bool) -> Iterator[Table]:
        for table in read_list(path):
            yield replace(table, frame=table.frame.with_columns(mated=mated))

    read = [
        _one_file(path, marked(path, mated), None, [])
        for path, mated in ((genuine, True), (impostor, False))
    ]
    if read[0].frame["score"].equals(read[1].frame["score"]):
        raise refuse("--genuine and --impostor hold the same scores.", "Name two files.", impostor)
    return _together(read)


def _one_file(
    path: Input,
    batches: Iterable[Table],
    people: Table | None,
    factors: Sequence[str],
    quality: str | None = None,
) -> PairRows:
    """One file's pairs, checked, with both sides' values of the ``factors``."""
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
        frames.append(_typed(table).hstack(table.frame.select(**sides)))
        if quality:
            columns = own.get(quality, (quality, quality))
            known = [*own, *columns] if quality in own else list(own)
            frames[-1] = frames[-1].with_columns(
                worse_of(*(quality_of(table, c, known) for c in columns))
            )
        notes += about("The score file", table.notes)
    if not sum(map(len, frames)):
        raise refuse("There are no pairs here.", "Name a file that holds scores.", path)
    pairs = Table(path, pl.concat(frames, how="diagonal"))
    _check_whole_file(pairs, people)
    theirs = people.other_columns(("subject", *TABLE)) if people else []
    attributes = list(dict.fromkeys([*own, *theirs]))
    frame, remarks = _with_attributes(pairs, people, [f for f in factors if f in attributes])
    notes += [
        for_board(
            "one_side_described",
            "The score file gives {factor} for one side of each pair, which was taken for both.",
            factor=name,
        )
        for name in factors
        if name in own and own[name][0] == own[name][1] != name
    ]
    return PairRows(frame, attributes, [*notes, *remarks])


def _attributes(table: Table) -> dict[str, tuple[str, str]]:
    """Each attribute's column for the first side and for the second."""
    names = table.other_columns((*TABLE, "subject"))
    found = {name: (name, name) for name in names}
    for name in names:
        stem = name[:-2]
        if name.endswith(SIDES) and stem:
            if {f"{stem}_a", f"{stem}_b"} <= set(names):
                del found[name]
                found[stem] = (f"{stem}_a", f"{stem}_b")
            elif LABEL in table.frame.columns:  # bob may describe only the probe.
                del found[name]
                found[stem] = (name, name)
    return found


def _yes_no(table: Table, column: str, problems: Problems) -> pl.Series:
    """A column as booleans, which those of a list of genuine or impostor scores are already."""
    if column not in table.frame.columns:
        return pl.repeat(None, table.frame.height, dtype=pl.Boolean, eager=True)
    if table.frame[column].dtype == pl.Boolean:
        return table.frame[column]
    return table.by_value(column, Table.yes_no, problems)


def _typed(table: Table) -> pl.DataFrame:
    """A batch, checked and compact. The first faulty batch ends the reading."""
    problems, frame = Problems(), table.frame
    stated, acquired = (_yes_no(table, name, problems) for name in ("mated", "acquired"))
    # Vendors put all manner of placeholders where a score has no meaning.
    meant = frame.with_columns(score=pl.when(acquired.fill_null(True)).then("score"))
    score = scores_of(replace(table, frame=meant), problems)
    problems.raise_any()
    absent = pl.lit(None, pl.Categorical)
    frame = frame.with_columns(
        *(absent.alias(name) for name in (*IDS, *IMAGES) if name not in frame.columns),
        mated=stated,
        score=score,
    ).cast({pl.String: pl.Categorical})
    for name in IDS:
        if frame[name].unique().cast(pl.String).str.contains(r"[^\x00-\x7f]").any():
            alike = pl.col(name).cast(pl.String).str.normalize("NFC")
            frame = frame.with_columns(alike.cast(pl.Categorical))
    rows = Table(table.path, frame)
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
    keys = [who.hash().hash() + image.hash() for who, image in ((A, first), (B, second))]
    named = frame["image_a"].count() and frame["image_b"].count()
    either_way = pl.when(first.is_not_null() & second.is_not_null()).then(
        keys[0].hash() + keys[1].hash()
    )
    given = sorted(set(table.frame.columns) - {ROW})
    whole = reduce(
        lambda so_far, name: so_far.hash() + pl.col(name).to_physical().hash(),
        given,
        pl.lit(0, pl.UInt64),
    )
    return frame.select(
        *IDS,
        MATED.fill_null(A == B),
        "score",
        "^fold$",
        ROW,
        *([either_way.alias(_PAIR), first, second] if named else []),
        whole.alias(_WHOLE),
    )


def _check_whole_file(pairs: Table, people: Table | None) -> None:
    """Ids and folds are in every row or in none, and a subjects table needs ids."""
    problems, frame = Problems(), pairs.frame
    for name, what in (("subject_a", "subject ids"), ("fold", "fold")):
        if name in frame.columns and frame[name].count():
            problems += pairs.problems(
                pl.col(name).is_null(),
                f"This pair has no {what}, and others have.",
                f"Give the {what} in every row or in none.",
            )
    problems.raise_any()
    if people is not None and not frame["subject_a"].count():
        raise refuse(
            "These pairs name nobody, so --subjects would go unused.",
            "Add the columns subject_a and subject_b, or drop --subjects.",
            pairs.path,
        )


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
        check_listed(once, people, problems)
        needed = [name for name in factors if name in people.frame.columns]
        people = replace(people, frame=people.frame.select("subject", ROW, *needed))
    joined = join_attributes(once, people, ["subject"], problems)
    problems.raise_any()
    clean = joined.frame.select(pl.col(factors).cast(pl.Categorical))
    for side in SIDES if factors else ():
        on = [key + side for key in keys]
        places = sides.select(pl.col(keys).name.suffix(side)).with_row_index("_at")
        at = frame.select(on).join(places, on, "left", nulls_equal=True, maintain_order="left")
        frame = frame.with_columns(c.gather(at["_at"]).alias(c.name + side) for c in clean)
    notes = about("The score file", id_notes(once.frame["subject"]))
    return frame, [*notes, *joined.notes]


def _together(files: list[PairRows]) -> PairRows:
    """The pairs of several files as one table, with a note if some come again."""
    frame = pl.concat([one.frame.drop(ROW) for one in files], how="diagonal")
    notes = [note for one in files for note in one.notes]
    if repeats := _repeats(frame):
        notes.append(
            for_board(
                "repeated_pairs",
                "Among the scores, {n:pair repeats/pairs repeat} an earlier one. Each was counted "
                "as an attempt.",
                n=repeats,
            )
        )
    idle = ["fold"] if "fold" in frame.columns and not frame["fold"].count() else []
    return PairRows(
        frame.drop(_PAIR, _WHOLE, *idle, strict=False),
        list(dict.fromkeys(name for one in files for name in one.attributes)),
        each_once(notes),
    )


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
    whole = scored[_WHOLE]
    runs = whole
    for at in range(1, _RUN):
        runs = runs * 31 + whole.shift(-at, fill_value=0)
    if _distinct(runs) == len(runs):
        return 0
    starts = ~runs.is_first_distinct() & (whole != whole.shift(-1)) & (whole != whole.shift(-2))
    return int(pl.select(pl.any_horizontal(map(starts.shift, range(_RUN))).sum()).item())
