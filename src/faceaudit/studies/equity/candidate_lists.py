"""Searches that were run elsewhere: a table of transactions, or a black box's score files."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from faceaudit.core.grouping import Grouping, fit_grouping
from faceaudit.core.metrics import SEARCHES
from faceaudit.core.provenance import Origin
from faceaudit.core.record import MAIN
from faceaudit.core.sources.galleries import FILLER, among, condition_of, draw_galleries, pooled
from faceaudit.core.sources.quality import quality_of
from faceaudit.core.transactions import (
    MATCHED,
    MATE_ENROLLED,
    MATED,
    Transactions,
    in_layout,
    personal_factors,
)
from faceaudit.errors import InputError, Problems, refuse
from faceaudit.inputs.score_files import holds_pairs
from faceaudit.inputs.subjects import read_subjects
from faceaudit.inputs.tables import Table
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board, for_referee
from faceaudit.studies.equity.design import read_listing
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.studies.equity.scores import FORMATS, USE_PAIRS, read_scores
from faceaudit.studies.equity.transactions import SearchRows, read_transactions
from faceaudit.text import listing

_NOT_THE_USERS = ("reason", "candidate", "scores", MATE_ENROLLED, "crowd_passes", "merged_at")
"""Columns that mean something here, which a column of a user's table must not pass for."""


def of_gallery(name: str, note: Note) -> Note:
    """A note about a gallery other than the main one."""
    facts = {**note.facts, "of_gallery": name}
    return replace(note, wording="Gallery {of_gallery}: " + note.wording, facts=facts)


def counted(
    lists: Transactions, grouping: Grouping, candidates: pl.DataFrame, notes: list[Note]
) -> Transactions:
    """Candidate lists in the table's layout: grouped, and counted at each threshold.

    ``candidates`` gives the groups of whoever may be returned. A note is added to ``notes`` if some
    cut list passes to its very end, since more candidates may have.
    """
    searches, thresholds, lower_is_closer = lists.table, lists.thresholds, lists.lower_is_closer
    if missing := [factor for factor in grouping.factors if factor not in searches.columns]:
        raise refuse(
            f"One gallery's searches have no {listing(missing)}.",
            "Give every truth table the same columns.",
        )
    searches = grouping.apply(searches).drop("condition", "passing", strict=False)
    if "candidate" in searches.columns:
        found = searches.join(candidates, on="candidate", how="left", maintain_order="left")
        searches = found.drop(name for name in candidates.columns if not found[name].count())
    if thresholds and "scores" in searches.columns:
        score = pl.element()
        passing = [
            pl.col("scores")
            .list.eval(score <= at if lower_is_closer else score >= at)
            .list.sum()
            .fill_null(0)
            for at in thresholds
        ]
        searches = searches.with_columns(passing=pl.when(~MATED).then(pl.concat_list(passing)))
    table = in_layout(searches, grouping.factors)
    if full := (table["passing"].list.max() >= table["list_length"]).sum():
        notes.append(
            for_referee(
                "whole_list_passes",
                "In {n:non-mated search/non-mated searches} the whole candidate list passes a "
                "threshold, so selectivity counts only as far as the lists go.",
                n=int(full),
            )
        )
    return lists.with_table(table)


def _as_enrolled(
    attempts: SearchRows, pool: pl.DataFrame, drawn: pl.Series, people: int, file: Input
) -> SearchRows:
    """``attempts`` with the sizes of the gallery that they met, if its ids show it to be this one.

    The gallery is the ``drawn`` fillers of the ``pool``; mated searches met ``people`` as well.
    """
    inside = pool.filter(among(drawn))["_candidate"].unique()
    named = attempts.frame["candidate"].drop_nulls().unique().sort()
    others = named.filter(~named.is_in(inside.implode()))
    strays = others.filter(others.is_in(pool["_candidate"].implode()))
    if len(strays):
        raise refuse(
            f"The filler {strays[0]!r} was returned, and is not on this gallery's list.",
            "Give each gallery its own scores, with the seed and fillers that made the lists.",
            file,
        )
    if len(others) or named.is_empty():
        return attempts
    size = pl.col("gallery_size")
    sizes = pl.when(MATED).then(size.fill_null(len(inside) + people)).otherwise(len(inside))
    return replace(attempts, frame=attempts.frame.with_columns(gallery_size=sizes))


class RecordedSearches:
    """A ``SearchSource`` for a table of transactions, or for a black box's score files."""

    rounds = 1

    def __init__(self, options: EquityOptions) -> None:
        main = _read_main(options)
        if options.quality:
            file = options.transactions or options.truth or options.scores[0]
            quality = quality_of(Table(file, main.frame), options.quality, main.attributes)
            main = replace(main, frame=main.frame.with_columns(quality))
        recipes = {name: recipe for name, recipe in options.galleries.items() if recipe.scores}
        self.galleries = {name: condition_of(recipe) for name, recipe in recipes.items()}
        self._read = {MAIN: main} | {
            name: _read(
                options,
                recipe.scores,
                recipe.truth or options.truth,
                recipe.gallery_size,
                name if recipe.draws else None,
            )
            for name, recipe in recipes.items()
        }

        cohort, fillers = read_listing(options)
        tested = pl.concat([one.frame for one in self._read.values()], how="diagonal")
        self.grouping = fit_grouping(tested, main.attributes, options, fillers, options.environment)
        self._personal = personal_factors(main.frame, self.grouping.factors, options.environment)
        pool = pooled(fillers)
        if options.scores and cohort and not pool.is_empty():
            people = cohort.frame.filter(role="reference")["subject"].n_unique()
            draws = {name: recipe for name, recipe in recipes.items() if recipe.draws}
            drawn = {MAIN: pool[FILLER]} | draw_galleries(draws, pool, self.grouping, options)
            for name, chosen in drawn.items():
                file = recipes.get(name, options).scores[0]
                self._read[name] = _as_enrolled(self._read[name], pool, chosen, people, file)
        self._candidates = _candidates(options, pool, self.grouping, self._personal)
        self._lower_is_closer = options.lower_is_closer
        _check_operating_point(options, main)

        self._notes = [*main.notes]
        for name in recipes:
            own = [note for note in self._read[name].notes if note not in main.notes]
            self._notes += [of_gallery(name, note) for note in own]
        if waiting := [name for name in options.galleries if name not in recipes]:
            self._notes.append(
                for_board(
                    "galleries_unscored",
                    "No scores were given for {galleries}, among the study's galleries.",
                    galleries=waiting,
                )
            )

    def non_mated_scores(self) -> Transactions:
        return Transactions(self._read[MAIN].frame, SEARCHES, lower_is_closer=self._lower_is_closer)

    def search(self, gallery: str, thresholds: Sequence[float]) -> Transactions:
        lists = Transactions(
            self._read[gallery].frame,
            SEARCHES,
            lower_is_closer=self._lower_is_closer,
            thresholds=thresholds,
            ranked=self._read[gallery].ranked,
            personal=self._personal,
        )
        return counted(
            lists, self.grouping, self._candidates, self._notes if gallery == MAIN else []
        )

    def origin(self) -> Origin:
        return Origin(notes=self._notes)


def _check_operating_point(options: EquityOptions, main: SearchRows) -> None:
    """Refuse a threshold, a target or a rank that these searches cannot be decided by."""
    unscored = not main.frame["score"].count()
    if options.threshold and unscored and main.frame.filter(MATED)["rank"].count():
        raise refuse("No attempt has a score for the threshold to test.", "Drop --threshold.")
    if not options.given("threshold", "target_fpir") and not (
        main.ranked and main.frame["mated"].any()
    ):
        raise refuse(
            "These attempts have no ranks, so only a threshold can decide them.",
            "Add --threshold (an audit also takes --target-fpir), or mated attempts with ranks.",
        )
    whole = main.frame["gallery_size"].count() and not main.frame["list_length"].count()
    if options.scores and options.target_fpir and whole and main.frame["mated"].all():
        raise refuse(
            "--target-fpir needs non-mated searches, and every probe here is mated.",
            "Add --leave-one-out, which repeats each search without its own person.",
        )
    if not main.ranked and options.rank > 1:
        fix = "Add one, or drop --rank."
        raise refuse("--rank needs a rank column.", fix, options.transactions)


def _read_main(options: EquityOptions) -> SearchRows:
    """The main gallery's searches. A table of pairs is sent to the audit of pairs."""
    try:
        if options.transactions is None:
            return _read(options, options.scores, options.truth, options.gallery_size)
        main = read_transactions(options.transactions, options.subjects)
    except InputError as error:
        file = options.transactions or options.scores[0]
        if holds_pairs(file):
            raise refuse("This is a table of pairs, not of searches.", USE_PAIRS, file) from error
        raise
    if "subject_b" in main.frame.columns:
        raise refuse("This is a table of pairs, not of searches.", USE_PAIRS, options.transactions)
    return replace(main, frame=main.frame.drop(_NOT_THE_USERS, strict=False))


def _read(
    options: EquityOptions,
    scores: list[Input],
    truth: Input | None,
    gallery_size: int | None,
    recipe: str | None = None,
) -> SearchRows:
    if options.format is None:
        raise refuse(
            "The scores' layout was not named.", f"Add --format: {listing(FORMATS, 'or')}."
        )
    return read_scores(
        scores,
        options.format,
        truth=truth,
        subjects=options.subjects,
        lower_is_closer=options.lower_is_closer,
        list_length=options.list_length,
        gallery_size=gallery_size,
        probes_in_rows=options.probes_in_rows,
        leave_one_out=options.leave_one_out,
        recipe=recipe,
    )


def _candidates(
    options: EquityOptions, fillers: pl.DataFrame, grouping: Grouping, personal: list[str]
) -> pl.DataFrame:
    """The groups of everyone who might be returned, by the id that a score file would give."""
    people = [fillers.with_columns(subject="_candidate")]
    if options.scores and (table := read_subjects(options.subjects, Problems())):
        people.append(table.frame)
    known = grouping.apply(
        pl.concat(people, how="diagonal_relaxed").unique("subject", keep="first")
    )
    factors = [factor for factor in personal if factor in known.columns]
    return known.select(pl.col(factors).name.prefix(MATCHED), candidate="subject")
