"""Who among some people is on a model's training list: yes, no or unsure, and why."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from faceaudit.core.slips import Slip, warnings_of
from faceaudit.errors import Problems, choose_from, names_arguments, refuse
from faceaudit.files import StrPath, private_folder, write_private
from faceaudit.inputs.tables import ROW, about, to_csv
from faceaudit.memory import Input, TableLike, as_input
from faceaudit.notes import for_board
from faceaudit.studies.inclusion.names import NameList, are_ids, read_names
from faceaudit.studies.inclusion.spelling import NearNames, alike, fold, letters_of, same_name
from faceaudit.text import column_name, count, listing

COLUMNS = ("subject", "in_training", "reason")
WAYS = ("id", "name")
MOST_CITED = 3

Answers = dict[str, tuple[str, str]]
"""Each subject's ``in_training`` and ``reason``."""

ID, NAME = pl.col("id"), pl.col("name")
FREEBASE = r"^[mg]\.\d[0-9a-z_]*$"
FREEBASE_SPELLINGS = r"(?i)^(?:<?https?://\S+/|/)?([mg])[./]([0-9a-z_]+)>?$"
# Freebase ids are one scheme everywhere, and a few names may be stage names or translations.
FEW_NAMES = 4


@dataclass(frozen=True)
class Overlap:
    """One row of ``table`` for each person, in order. ``how`` says which way they were matched."""

    table: pl.DataFrame
    how: str
    notes: list[str]


@dataclass(frozen=True)
class Scheme:
    """Whether an id means the same person on both lists.

    ``why`` ends a sentence. ``is_freebase`` says that both lists have Freebase ids.
    """

    is_shared: bool
    why: str
    is_freebase: bool = False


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
    columns = ",".join([keep] if isinstance(keep, str) else keep).split(",")
    if output is None:
        return _find_overlap(*lists, columns, match)
    output = Path(output)
    if output.exists() and not output.is_file():
        raise refuse("This is not a file.", "Name a file such as overlap.csv.", output)
    files = [path for path in lists if isinstance(path, Path) and path.exists()]
    if output.exists() and any(map(output.samefile, files)):
        raise refuse("The output would replace an input.", "Name another file.", output)
    found = _find_overlap(*lists, columns, match)
    if not output.parent.is_dir():
        private_folder(output.parent)
    try:
        write_private(output, to_csv(found.table))
    except OSError as error:
        fix = "Name a file that you may write to."
        raise refuse(f"This cannot be written ({error.strerror}).", fix, output) from error
    return found


def _find_overlap(
    people: Input, training: Input, keep: Sequence[str], match: str | None
) -> Overlap:
    if match is not None and match not in WAYS:
        raise refuse(f"{match!r} is no way to match.", choose_from(match, WAYS))
    columns = _columns_to_keep(keep)
    problems = Problems()
    ours = problems.attempt(lambda: read_names(people, columns))
    theirs = problems.attempt(lambda: read_names(training))
    problems.raise_any()
    assert ours is not None
    assert theirs is not None
    sought, listed = _comparable(ours), _comparable(theirs)

    scheme = judge_scheme(sought, listed)
    way = match or ("id" if scheme.is_shared else "name")
    for source, frame in ((ours, sought), (theirs, listed)):
        if not frame[way].count():
            what = f"This list has no {way}s to match by" + (
                "." if match else f", and {scheme.why}."
            )
            fix = (
                "Add a column 'name' or 'subject'. If the ids are the same on both, add --match id."
            )
            raise refuse(what, fix, source.path)
    warnings = warnings_of(_slips(ours, theirs, way, scheme))
    if way == "id":
        answers = _by_id(sought, listed, scheme, trusted=scheme.is_freebase or bool(match))
    else:
        answers = _by_name(sought, listed)

    rows = [(subject, *answers[subject]) for subject in ours.kept["subject"]]
    table = pl.DataFrame(rows, dict.fromkeys(COLUMNS, pl.String), orient="row")
    notes = [*about(ours.path.name, ours.notes), *about(theirs.path.name, theirs.notes)]
    if way == "name" and (nameless := _nameless(listed)):
        notes.append(
            for_board(
                "nameless",
                "{table} has {n:person/people} with no name, who could be anyone marked no.",
                table=training.name,
                n=nameless,
            )
        )
    how = f"Matched by {way}, as asked." if match else f"Matched by {way}: {scheme.why}."
    return Overlap(
        table.hstack(ours.kept.drop("subject")), how, list(map(str, [*warnings, *notes]))
    )


def _slips(ours: NameList, theirs: NameList, way: str, scheme: Scheme) -> Iterator[Slip]:
    """Signs that the two columns could not match, whoever was on the lists."""
    if way == "name":
        coded = [one for one in (ours, theirs) if are_ids(one.frame["name"])]
        if len(coded) == 1:
            what = "The names in this list look like ids, and those in the other do not."
            fix = "Call the column of ids 'subject', and that of names 'name'."
            yield Slip(for_board("names_like_ids", what, fix), True, coded[0].path)
        return
    ids = [one.frame.select(plain_ids(ID)).to_series().drop_nulls() for one in (ours, theirs)]
    if not ids[0].is_in(ids[1].implode()).any():
        forms = [set(one.str.replace_all(r"\d+", "0").unique()) for one in ids]
        yield Slip(
            for_board(
                "no_shared_id",
                "The lists were matched by id, and share no id.",
                "Check that both write their ids in one way, or give names and --match name.",
            ),
            certain=not scheme.is_freebase and forms[0].isdisjoint(forms[1]),
        )


def _columns_to_keep(keep: Sequence[str]) -> list[str]:
    columns = list(dict.fromkeys(filter(None, map(column_name, keep))))
    for name in columns:
        # A header that starts with a sign would be a formula in a spreadsheet.
        if name in COLUMNS or not name[0].isalnum():
            raise refuse(
                f"The output cannot take a column named {name!r} from the list.",
                "Rename that column, or leave it out of --keep.",
            )
    return columns


def _comparable(names: NameList) -> pl.DataFrame:
    """Plain ids, folded names, and ``cite``: how a reason points to a person without a name."""
    subject = pl.col("subject")
    is_name = pl.col("id").is_null() | subject.eq_missing(pl.col("name"))
    row = pl.format("row {}", pl.col(ROW).first().over("subject"))
    return names.frame.select(
        subject,
        id=plain_ids(pl.col("id")),
        name=fold(names.frame["name"]),
        cite=pl.when(is_name).then(row).otherwise(plain_ids(subject)),
    )


def _nameless(frame: pl.DataFrame) -> int:
    return frame["subject"].n_unique() - frame.drop_nulls("name")["subject"].n_unique()


def _by_id(people: pl.DataFrame, training: pl.DataFrame, scheme: Scheme, trusted: bool) -> Answers:
    """Ids decide. Names decide only between two people of whom one has no id of the scheme."""
    if scheme.is_freebase:
        of_scheme = pl.when(pl.col("id").str.contains(FREEBASE)).then("id")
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
    agree = names_agree(people, training)
    for subject, key in people.join(training, on="id", how="semi").select("subject", "id").rows():
        if agree.get(key, True):
            answers[subject] = ("yes", "same id")
        elif answers[subject][0] != "yes":
            answers[subject] = ("yes" if trusted else "unsure", "same id, under another name")
    return answers


def _by_name(people: pl.DataFrame, training: pl.DataFrame) -> Answers:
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
            answers[subject] = (
                "unsure",
                f"shared name: {sharing} of these people match {cites[0]}",
            )
        else:
            answers[subject] = ("yes", f"same name as {cites[0]}")
    rest = people.filter(~pl.col("subject").is_in(list(same_names)))
    if rest.height and training.height:
        near = NearNames(training["name"]).find(rest["name"])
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


def plain_ids(ids: pl.Expr) -> pl.Expr:
    """A Freebase id in one spelling: ``/m/0abc`` and its RDF address are ``m.0abc``."""
    plain = ids.str.to_lowercase().str.replace(FREEBASE_SPELLINGS, "$1.$2")
    return pl.when(ids.str.contains(FREEBASE_SPELLINGS)).then(plain).otherwise(ids)


def names_agree(people: pl.DataFrame, training: pl.DataFrame) -> dict[str, bool]:
    """For each id that has a name on both lists, whether any two of its names are alike."""
    ours, theirs = (frame.select("id", "name").drop_nulls() for frame in (people, training))
    agree: dict[str, bool] = {}
    for key, one, other in ours.join(theirs, on="id").iter_rows():
        agree[key] = agree.get(key) or alike(one, other)
    return agree


def judge_scheme(people: pl.DataFrame, training: pl.DataFrame) -> Scheme:
    """Decide from two frames of plain ``id`` and folded ``name``, as docs/inclusion.md sets out."""
    ours, theirs = people["id"].drop_nulls(), training["id"].drop_nulls()
    if ours.is_empty() or theirs.is_empty():
        return Scheme(False, "the lists do not both have ids")
    agree = names_agree(people, training)
    same, different = sum(agree.values()), len(agree) - sum(agree.values())
    of_common = f"of the {count(len(agree), 'id')} on both lists"
    clash = Scheme(False, f"the names differ for {different:,} {of_common}")
    if all(ids.str.contains(FREEBASE).any() for ids in (ours, theirs)):
        doubted = different > max(same, FEW_NAMES)
        return clash if doubted else Scheme(True, "both lists have Freebase ids", True)
    if different and different >= same:
        return clash
    if all(ids.str.contains(r"^\d+$").all() for ids in (ours, theirs)) and (
        same <= different + _renumbered(people, training)
    ):
        return Scheme(False, "the ids are plain numbers, which unrelated lists would share too")
    if same:
        return Scheme(True, f"the names agree for {same:,} {of_common}")
    have_names = people["name"].count() and training["name"].count()
    if not have_names and ours.is_in(theirs.implode()).any():
        return Scheme(True, "some ids are on both lists, though no names confirm them")
    return Scheme(False, "nothing shows that the lists share an id scheme")


def _renumbered(people: pl.DataFrame, training: pl.DataFrame) -> int:
    """How many people's names are on the training list, but only under other ids."""
    ours, theirs = (frame.select(ID, letters_of(NAME)) for frame in (people, training))
    pairs = ours.join(theirs, on="name").with_columns(moved=pl.col("id_right") != ID)
    return int(pairs.group_by("id").agg(pl.col("moved").all())["moved"].sum())
