"""Who among some people is on a model's training list: yes, no or unsure, and why.

Both lists are read as face data sets publish them, by id, name or both. People are matched by id
where the lists share an id scheme, and otherwise by name, as ``spelling`` compares names.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import polars as pl

from faceaudit.errors import InputError, Problem, Problems, choose_from, names_arguments, refuse
from faceaudit.files import StrPath, first_bytes, make_parent, write_private, writing
from faceaudit.inputs.grid import TRIMMED, Grid, Layout, names_in
from faceaudit.inputs.subjects import check_one_value
from faceaudit.inputs.tables import ROW, Table, about, read_grid, table_of, to_csv, without_missing
from faceaudit.memory import Input, TableLike, as_input, column_name, or_map_columns
from faceaudit.notes import count, listing
from faceaudit.studies.inclusion.spelling import alike, fold, letters_of, near_names, same_name

COLUMNS = ("subject", "in_training", "reason")
WAYS = ("id", "name")
MOST_CITED = 3
FEW_NAMES = 4
"""So many names may be stage names or translations, and cast no doubt on Freebase ids."""

# Each in order of preference. An id that a data set gave is worth more than the user's own.
PUBLISHED_IDS = ("mid", "freebase_mid", "freebase_id", "class_id")
IDS = ("subject", "subject_id", *PUBLISHED_IDS, "person_id", "identity", "id")
NAMES = ("full_name", "name", "person_name", "names")
GIVEN_NAMES = ("first_name", "given_name", "forename")
FAMILY_NAMES = ("last_name", "family_name", "surname")
HEADERS = {*IDS, *NAMES, *GIVEN_NAMES, *FAMILY_NAMES}

MAX_NAME = 1000
# What tells an id from a name: one word with a digit in it, or the look of a Freebase id.
ID = r"(?:[^\s\d(]*\d\S*|/?[mg][./][0-9a-z_]+)"
FREEBASE_ID = r"^/?[mg][./]\d[0-9a-z_]*$"
FREEBASE_SPELLINGS = r"(?i)^(?:<?https?://\S+/|/)?([mg])[./]([0-9a-z_]+)>?$"
LANGUAGE = r"@[A-Za-z]{2,3}(?:-[A-Za-z0-9]+)*"
# MS-Celeb-1M's quotes are no CSV's: they end before the cell does, and a backslash escapes one.
MS_CELEB_ROW = rf'(?m)^[^\t\n"]+\t"[^\t\n]*"{LANGUAGE}\s*$'.encode()
ADD_HEADER = "Add a header that calls the ids 'subject' and the names 'name'."

Scheme = Literal["freebase", "other"] | None
"""The kind of ids that mean the same person on both lists, if any do."""

Answers = dict[str, tuple[str, str]]
"""Each subject's ``in_training`` and ``reason``."""


@dataclass(frozen=True)
class Overlap:
    """One row of ``table`` for each person, in order. ``how`` says which way they were matched."""

    table: pl.DataFrame
    how: str
    notes: list[str]


@dataclass(frozen=True)
class NameList:
    """One row of ``frame`` per row of the file; a person may have several.

    ``subject`` is the person: the id as typed or, where there are no ids, the name. ``id`` is what
    may be matched with another list. It and ``name`` may be null. ``kept`` has one row for each
    person, in order: ``subject`` and the columns asked for.
    """

    path: Input
    frame: pl.DataFrame
    kept: pl.DataFrame
    notes: list[str]


@names_arguments
def overlap(
    people: TableLike,
    training_list: TableLike,
    *,
    output: StrPath | None = None,
    keep: str | Sequence[str] = (),
    match: str | None = None,
) -> Overlap:
    """Say who among some people is on a model's training list: yes, no or unsure, and why.

    People are matched by id where the two lists share an id scheme, and otherwise by name.

    Parameters
    ----------
    people : str, path-like or data frame
        The people to look for: a table of ids, names or both.
    training_list : str, path-like or data frame
        Those whom the model was trained on, in the same form.
    output : str or path-like, optional
        A CSV file for the table, readable by its owner only. Without it, nothing is written.
    keep : str or list of str, optional
        Columns of ``people`` to carry over, such as ``"gender,age"``.
    match : {"id", "name"}, optional
        Match this way, whatever the ids suggest.

    Returns
    -------
    Overlap
        ``table`` is a polars data frame with ``subject``, ``in_training`` and ``reason`` for each
        person, which can serve as the inclusion audit's ``subjects``. ``how`` says which way they
        were matched, and ``notes`` what was odd in the lists.

    Raises
    ------
    InputError
        If a list cannot be read or has nothing to match by, or ``output`` is one of the lists.

    Examples
    --------
    >>> import faceaudit
    >>> people = {"name": ["Ann Example", "Robert Sample", "Cy Nobody"]}
    >>> trained_on = {"name": ["Ann Example", "Robert Sampel"]}
    >>> faceaudit.overlap(people, trained_on).table["in_training"].to_list()
    ['yes', 'unsure', 'no']
    """
    lists = as_input("people", people), as_input("training_list", training_list)
    file = None if output is None else Path(output)
    if file and file.exists():
        if not file.is_file():
            raise refuse("This is not a file.", "Name a file such as overlap.csv.", file)
        if any(isinstance(one, Path) and one.exists() and file.samefile(one) for one in lists):
            raise refuse("The output would replace an input.", "Name another file.", file)
    if match is not None and match not in WAYS:
        raise refuse(f"{match!r} is no way to match.", choose_from(match, WAYS))
    columns, problems = _columns_to_keep(keep), Problems()
    ours = problems.attempt(lambda: read_names(lists[0], columns))
    theirs = problems.attempt(lambda: read_names(lists[1]))
    if ours is None or theirs is None:
        raise InputError(*problems)
    found = _match(ours, theirs, match)
    if file:
        make_parent(file)
        with writing(file):
            write_private(file, to_csv(found.table))
    return found


def _columns_to_keep(keep: str | Sequence[str]) -> list[str]:
    typed = ",".join([keep] if isinstance(keep, str) else keep).split(",")
    columns = list(dict.fromkeys(filter(None, map(column_name, typed))))
    for name in columns:
        # A header that starts with a sign would be a formula in a spreadsheet.
        if name in COLUMNS or not name[0].isalnum():
            raise refuse(
                f"The output cannot take a column named {name!r} from the list.",
                "Rename that column, or leave it out of --keep.",
            )
    return columns


# Reading a list.


def read_names(path: Input, keep: Sequence[str] = ()) -> NameList:
    """Read a table of ids and names, with or without a header, or a bare list of either."""
    table, notes = _read(path)
    subject, ids, names = _first(table, IDS), _first(table, (*PUBLISHED_IDS, *IDS)), _names(table)
    if subject is None and names is None:
        raise refuse("There is no column of ids, and none of whole names.", ADD_HEADER, path)
    if names is None and subject is not None and not _are_ids(subject):
        names = _untagged(subject)
        notes.append(f"has no column 'name', so its {subject.name!r} was read as names too.")
    if names is not None and _mostly(names, FREEBASE_ID):
        subject, ids, names = names if subject is None else subject, names, None
        notes.append("has Freebase ids where names were expected; they were read as ids.")
    nothing = pl.lit(None, pl.String)
    frame = table.frame.select(
        ROW,
        subject=names if subject is None else subject,
        id=nothing if ids is None else ids,
        name=nothing if names is None else without_missing(pl.lit(names)),
    ).with_columns(pl.col("subject", "id").str.normalize("NFC"))
    if subject is None and (repeats := frame.height - frame["subject"].n_unique()):
        rows = count(repeats, "row")
        notes.append(f"has no ids, and repeats a name on {rows}; each name is one person.")
    people = frame["subject"].alias("name" if subject is None else subject.name)
    problems = table.empty(people, fix="Fill it in, or remove the row.")
    problems += table.problems(
        frame["name"].str.len_chars() > MAX_NAME,
        f"This name is past the limit of {MAX_NAME:,} characters.",
        "Give one name on each row.",
    )
    kept = _kept(table, frame["subject"], keep, problems)
    problems.raise_any()
    notes = [*map(str, about(path.name, table.notes)), *(f"{path.name} {note}" for note in notes)]
    return NameList(path, frame, kept, notes)


def _read(path: Input) -> tuple[Table, list[str]]:
    """The table, and what to say of it if its columns had to be told by how their cells look."""
    is_ms_celeb = isinstance(path, Path) and bool(re.search(MS_CELEB_ROW, first_bytes(path, 2**14)))
    grid = read_grid(path, Layout(HEADERS, needs_header=False, plain_tabs=is_ms_celeb))
    if HEADERS & names_in(grid.header):
        return table_of(path, grid), []
    header, cells = _without_header(path, grid)
    note = f"has no known header, and was read as: {', '.join(header)}."
    # Columns that most rows have are left unread. One that few have is a name cut at its comma.
    unread = [c for c in cells.drop(ROW).get_columns()[2:] if 2 * c.count() > cells.height]
    header += [f"column_{at}" for at in range(3, 3 + len(unread))]
    grid = replace(grid, header=header, cells=cells, is_text=False, is_trimmed=False)
    return table_of(path, grid), [note]


def _without_header(path: Input, grid: Grid) -> tuple[list[str], pl.DataFrame]:
    """The header and cells of ids and then names, or of one of the two alone."""
    text = pl.exclude(ROW)
    cells = grid.cells.with_columns(TRIMMED)
    columns = [column for column in cells.iter_columns() if column.name != ROW and column.count()]
    if not columns:
        raise refuse("This list is empty.", "Give one person on each row.", path)
    cells = cells.select(*columns, ROW).filter(pl.any_horizontal(text.is_not_null()))
    if _are_ids(cells.to_series(0)):
        header = ["id", "name"][: len(columns)]
    elif len(columns) > 1 and not (grid.is_text and 2 * columns[1].count() <= cells.height):
        raise refuse("The columns of this table are not known.", ADD_HEADER, path, cells[ROW][0])
    else:
        # In a bare list, a comma is part of a name; or a space parts an id from one.
        line = cells.select(pl.concat_str(text, separator=", ", ignore_nulls=True)).to_series()
        header = ["id", "name"] if _mostly(line, rf"^{ID}\s") else ["name"]
        parts = line.str.extract_groups(r"^(\S+)\s*(.*)").struct.unnest()
        cells = (parts if "id" in header else line.to_frame()).with_columns(cells[ROW])
    if header != ["id", "name"]:
        return header, cells
    # A title above the first id is passed over. A header of unknown words is not taken for one.
    start = cells.to_series(0).str.contains(f"^{ID}$").arg_true()[0]
    if start and cells.to_series(1)[start - 1]:
        what = "This row is neither a known header nor an id and name."
        raise refuse(what, ADD_HEADER + or_map_columns(path), path, cells[ROW][start - 1])
    return header, cells.slice(start)


def _are_ids(names: pl.Series) -> bool:
    """Whether most of a column looks like ids, and not like people's names."""
    return _mostly(names, f"^{ID}$")


def _mostly(column: pl.Series, pattern: str) -> bool:
    return 2 * column.str.contains(pattern).sum() > column.count()


def _first(table: Table, names: Sequence[str]) -> pl.Series | None:
    """The first of these columns that the table has."""
    return next((table.frame[name] for name in names if name in table.frame.columns), None)


def _names(table: Table) -> pl.Series | None:
    """Whole names: from one column, or joined from the given and the family name."""
    whole, given, family = (_first(table, names) for names in (NAMES, GIVEN_NAMES, FAMILY_NAMES))
    if whole is not None and whole.name == "name" and given is None and family is not None:
        raise refuse(
            f"Beside {family.name!r}, 'name' could be the first name or the whole.",
            "Rename it to 'first_name' or 'full_name'.",
            table.path,
        )
    if whole is not None:
        return _untagged(whole)
    if given is None or family is None:
        return None
    joined = pl.concat_str(pl.lit(given), pl.lit(family), separator=" ", ignore_nulls=True)
    return pl.select(joined.replace("", None)).to_series()


def _untagged(names: pl.Series) -> pl.Series:
    """MS-Celeb-1M's ``"Name"@en`` as ``Name``."""
    return names.str.replace(f'^"?(.*?)"?{LANGUAGE}$', "$1")


def _kept(
    table: Table, subjects: pl.Series, keep: Sequence[str], problems: Problems
) -> pl.DataFrame:
    """One row for each person, with the columns to ``keep``, in which their rows must agree."""
    columns = table.other_columns(["subject"])
    problems += [
        Problem(f"There is no column {name!r} to keep.", choose_from(name, columns), table.path)
        for name in keep
        if name not in columns
    ]
    frame = table.frame.select(subjects, ROW, *(name for name in keep if name in columns))
    for name in frame.columns[2:]:
        check_one_value(table.path, frame, name, problems)
    people = frame.drop(ROW).group_by("subject", maintain_order=True)
    return people.agg(pl.all().first(ignore_nulls=True))


# Matching two lists.


def _match(ours: NameList, theirs: NameList, match: str | None) -> Overlap:
    people, training = _comparable(ours), _comparable(theirs)
    scheme, why = _shared_scheme(people, training)
    way = match or ("id" if scheme else "name")
    for source, frame in ((ours, people), (theirs, training)):
        if not frame[way].count():
            raise refuse(
                f"This list has no {way}s to match by{'' if match else f', and {why}'}.",
                "Add a column 'name' or 'subject'. If both have the same ids, add --match id.",
                source.path,
            )
    notes = [*ours.notes, *theirs.notes]
    if way == "id":
        notes = [*_check_ids(people, training, scheme), *notes]
        answers = _by_id(people, training, scheme, asked=bool(match))
    else:
        if len(coded := [one for one in (ours, theirs) if _are_ids(one.frame["name"])]) == 1:
            what = "The names in this list look like ids, and those in the other do not."
            fix = "Call the column of ids 'subject', and that of names 'name'."
            raise refuse(what, fix, coded[0].path)
        answers = _by_name(people, training)
        if nameless := theirs.kept.height - training.drop_nulls("name")["subject"].n_unique():
            some = count(nameless, "person", "people")
            notes += [f"{theirs.path.name} has {some} with no name, who could be anyone marked no."]
    rows = [(subject, *answers[subject]) for subject in ours.kept["subject"]]
    table = pl.DataFrame(rows, dict.fromkeys(COLUMNS, pl.String), orient="row")
    how = f"Matched by {way}, as asked." if match else f"Matched by {way}: {why}."
    return Overlap(table.hstack(ours.kept.drop("subject")), how, notes)


def _comparable(names: NameList) -> pl.DataFrame:
    """Plain ids, folded names, and ``cite``: how a reason points to a person without a name."""
    subject = pl.col("subject")
    is_name = pl.col("id").is_null() | subject.eq_missing(pl.col("name"))
    row = pl.format("row {}", pl.col(ROW).first().over("subject"))
    return names.frame.select(
        subject,
        id=_plain_ids(pl.col("id")),
        name=fold(names.frame["name"]),
        cite=pl.when(is_name).then(row).otherwise(_plain_ids(subject)),
    )


def _plain_ids(ids: pl.Expr) -> pl.Expr:
    """A Freebase id in one spelling: ``/m/0abc`` and its RDF address are ``m.0abc``."""
    plain = ids.str.to_lowercase().str.replace(FREEBASE_SPELLINGS, "$1.$2")
    return pl.when(ids.str.contains(FREEBASE_SPELLINGS)).then(plain).otherwise(ids)


def _names_agree(people: pl.DataFrame, training: pl.DataFrame) -> dict[str, bool]:
    """For each id that has a name on both lists, whether any two of its names are alike."""
    ours, theirs = (frame.select("id", "name").drop_nulls() for frame in (people, training))
    agree: dict[str, bool] = {}
    for key, one, other in ours.join(theirs, on="id").iter_rows():
        agree[key] = agree.get(key) or alike(one, other)
    return agree


def _shared_scheme(people: pl.DataFrame, training: pl.DataFrame) -> tuple[Scheme, str]:
    """The scheme of ids that both lists use, as docs/inclusion.md sets out, and the reason."""
    ours, theirs = people["id"].drop_nulls(), training["id"].drop_nulls()
    if ours.is_empty() or theirs.is_empty():
        return None, "the lists do not both have ids"
    agree = _names_agree(people, training)
    same, different = sum(agree.values()), len(agree) - sum(agree.values())
    of_common = f"of the {count(len(agree), 'id')} on both lists"
    is_freebase = all(ids.str.contains(FREEBASE_ID).any() for ids in (ours, theirs))
    if is_freebase and different <= max(same, FEW_NAMES):
        return "freebase", "both lists have Freebase ids"
    if different and different >= same:
        return None, f"the names differ for {different:,} {of_common}"
    are_numbers = all(ids.str.contains(r"^\d+$").all() for ids in (ours, theirs))
    if are_numbers and same <= different + _renumbered(people, training):
        return None, "the ids are plain numbers, which unrelated lists would share too"
    if same:
        return "other", f"the names agree for {same:,} {of_common}"
    have_names = people["name"].count() and training["name"].count()
    if not have_names and ours.is_in(theirs.implode()).any():
        return "other", "some ids are on both lists, though no names confirm them"
    return None, "nothing shows that the lists share an id scheme"


def _renumbered(people: pl.DataFrame, training: pl.DataFrame) -> int:
    """How many people's names are on the training list, but only under other ids."""
    ours, theirs = (frame.select("id", letters_of(pl.col("name"))) for frame in (people, training))
    moved = (pl.col("id_right") != pl.col("id")).all().alias("moved")
    return int(ours.join(theirs, on="name").group_by("id").agg(moved)["moved"].sum())


def _check_ids(people: pl.DataFrame, training: pl.DataFrame, scheme: Scheme) -> list[str]:
    """A warning if the lists share no id. They are refused if their ids could never be alike."""
    ours, theirs = people["id"].drop_nulls(), training["id"].drop_nulls()
    if ours.is_in(theirs.implode()).any():
        return []
    what = "The lists were matched by id, and share no id."
    fix = "Check that both write their ids in one way, or give names and --match name."
    forms = [set(ids.str.replace_all(r"\d+", "0").unique()) for ids in (ours, theirs)]
    if scheme != "freebase" and forms[0].isdisjoint(forms[1]):
        raise refuse(what, fix)
    return [f"{what} {fix}"]


def _by_id(people: pl.DataFrame, training: pl.DataFrame, scheme: Scheme, asked: bool) -> Answers:
    """Ids decide. Names decide only between two people of whom one has no id of the scheme."""
    if scheme == "freebase":
        of_scheme = pl.when(pl.col("id").str.contains(FREEBASE_ID)).then("id")
        people, training = people.with_columns(of_scheme), training.with_columns(of_scheme)
    has_id = pl.col("id").is_not_null().any().over("subject")
    answers = _by_name(people.filter(~has_id), training)
    answers = {subject: (answer, f"no id; {why}") for subject, (answer, why) in answers.items()}
    people = people.filter(has_id)
    without_id = _by_name(people.drop_nulls("name"), training.filter(~has_id))
    for subject in people["subject"]:
        answer, why = without_id.get(subject, ("no", ""))
        answers[subject] = (
            ("no", "id not on the list") if answer == "no" else ("unsure", f"{why}, with no id")
        )
    agree = _names_agree(people, training)
    if_renamed = "yes" if asked or scheme == "freebase" else "unsure"
    for subject, key in people.join(training, on="id", how="semi").select("subject", "id").rows():
        if agree.get(key, True):
            answers[subject] = ("yes", "same id")
        elif answers[subject][0] != "yes":
            answers[subject] = (if_renamed, "same id, under another name")
    return answers


def _by_name(people: pl.DataFrame, training: pl.DataFrame) -> Answers:
    """Only a name that one person on each list bears is a yes. A shared or near one is unsure."""
    answers = dict.fromkeys(people["subject"], ("unsure", "no name to match"))
    people, training = people.drop_nulls("name"), training.drop_nulls("name")
    answers |= dict.fromkeys(people["subject"], ("no", "name not on the list"))
    same_names = _same_names(people, training)
    claims = Counter(cite for cites in same_names.values() for cite in cites)
    for subject, cites in same_names.items():
        if len(cites) > 1:
            cited = listing(cites) if len(cites) <= MOST_CITED else f"{cites[0]} and others"
            answers[subject] = ("unsure", f"shared name: {len(cites)} on the list ({cited})")
        elif (sharing := claims[cites[0]]) > 1:
            why = f"shared name: {sharing} of these people match {cites[0]}"
            answers[subject] = ("unsure", why)
        else:
            answers[subject] = ("yes", f"same name as {cites[0]}")
    rest = people.filter(~pl.col("subject").is_in(list(same_names)))
    if rest.height and training.height:
        near = near_names(rest["name"], training["name"])
        for subject, at in zip(rest["subject"], near, strict=True):
            if at is not None:
                answers[subject] = ("unsure", f"near spelling of {training['cite'][at]}")
    return answers


def _same_names(people: pl.DataFrame, training: pl.DataFrame) -> dict[str, list[str]]:
    """Those on the training list who bear any of a person's names, for each person with some."""
    ours, theirs = (
        frame.with_columns(letters=letters_of(pl.col("name"))) for frame in (people, training)
    )
    bearers = theirs.join(ours, on="letters", how="semi").group_by("letters", "name").agg("cite")
    pairs = ours.join(bearers, on="letters").select("subject", "name", "name_right", "cite_right")
    found: dict[str, set[str]] = defaultdict(set)
    for subject, one, other, cites in pairs.iter_rows():
        if same_name(one, other):
            found[subject].update(cites)
    return {subject: sorted(cites) for subject, cites in found.items()}
