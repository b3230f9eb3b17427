"""Seeded score files, sound and damaged, against a plain count of what their rows say."""

import csv
import io
import random
from collections import defaultdict
from contextlib import suppress

import pytest

from faceaudit.errors import InputError
from faceaudit.inputs.grid import Layout
from faceaudit.inputs.tables import read_grid
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.studies.equity.recorded import read_scores

DEPTH = 1  # Raise it for a longer search.
IDS = ["ann", "007", "7x", "Zoë", "a.b", "1-2", "b#2", "x_1", "李"]
FRVT = ["searchId", "candidateRank", "searchRetCode", "isAssigned", "templateId", "score"]
LAYOUTS = {
    "bob 4": (None, "{c} {p} {p} {s}"),
    "bob 5": (None, "{c} m {p} {p} {s}"),
    "bob csv": (
        ["probe_key", "probe_subject_id", "bio_ref_subject_id", "score"],
        "{p} {p} {c} {s}",
    ),
    "pyeer": (None, "{p} {c} {s}"),
    "candidates": (["probe", "candidate", "score"], "{p} {c} {s}"),
    "frvt": (FRVT, "{p} {at} 0 1 {c} {s}"),
    "matrix": (None, None),
}
CELLS = [
    "",
    "nan",
    "NA",
    "-1",
    "0",
    "1e999",
    "9" * 30,
    "1,000",
    "x",
    "#",
    '"',
    "a b",
    "\u0663",
    "score",
]


def drawn(layout, rng):
    """Each comparison's score, some of them tied, and the rows of a file that holds them."""
    gallery, probes = rng.sample(IDS, 5), rng.sample(IDS, 4)
    scores = {
        (p, c): rng.randint(-6, 6) * rng.choice([0.25, 1e-7]) for p in probes for c in gallery
    }
    header, template = LAYOUTS[layout]
    if template is None:
        rows = [["id", *probes], *([c, *(repr(scores[p, c]) for p in probes)] for c in gallery)]
        return scores, rows
    rows = [
        template.format(p=p, c=c, s=score, at=gallery.index(c)).split()
        for (p, c), score in rng.sample(sorted(scores.items()), len(scores))
    ]
    return scores, [list(header), *rows] if header else rows


def saved(rows, rng):
    separator = rng.choice(",;\t| ")
    if separator not in ", " and rng.random() < 0.5:
        rows = [[c.replace(".", ",") if c[-1:].isdigit() else c for c in row] for row in rows]
    text = io.StringIO()
    ending, quoting = rng.choice(["\n", "\r\n", "\r", "\n\n"]), rng.choice([0, 0, csv.QUOTE_ALL])
    csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting).writerows(rows)
    return rng.choice(["", "\ufeff", "Results\n"]) + text.getvalue()


def read(write, layout, text, scores, lower_is_closer=False):
    format, gallery = layout.split()[0], {c for _, c in scores}
    mates = {p: p if p in gallery else "" for p, _ in scores}
    truth = "probe,subject,mate\n" + "".join(f"{p},{p},{mate}\n" for p, mate in mates.items())
    given = None if format in ("bob", "matrix") else write(truth, "truth.csv")
    options = {"truth": given, "lower_is_closer": lower_is_closer}
    return read_scores(EquityOptions(scores=[write(text)], format=format, **options)).frame


def counted(scores, sign):
    """Each probe's rank and score: its mate's, or else no rank and its best candidate's."""
    lists = defaultdict(dict)
    for (probe, candidate), score in scores.items():
        lists[probe][candidate] = sign * score
    return {
        probe: (sum(score >= row[probe] for score in row.values()), sign * row[probe])
        if probe in row
        else (None, sign * max(row.values()))
        for probe, row in lists.items()
    }


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_saved_in_any_way_gives_the_ranks_of_its_scores(write, layout):
    for seed in range(2 * DEPTH):
        rng = random.Random(f"{layout}{seed}")
        (scores, rows), sign = drawn(layout, rng), rng.choice([1, -1])
        found = read(write, layout, saved(rows, rng), scores, sign < 0)
        outcomes = {probe: rest for probe, *rest in found.select("probe", "rank", "score").rows()}
        assert {p: tuple(o) for p, o in outcomes.items()} == counted(scores, sign), seed


def damage(rows, rng):
    """Change one row, and give its cells before and after."""
    row = rows[at := rng.choice([0, -1, rng.randrange(len(rows))])]
    cell, before = rng.randrange(len(row)), list(row)
    match rng.randrange(6):
        case 0:
            del row[cell]
        case 1:
            row.insert(cell, rng.choice(CELLS))
        case 2:
            rows.insert(at, list(row))
        case 3:
            row[cell] = rng.choice(rng.choice(rows))
        case _:
            row[cell] = rng.choice(CELLS)
    return {*before, *row}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_damaged_row_is_refused_or_spares_the_other_searches(write, layout):
    for seed in range(8 * DEPTH):
        rng = random.Random(f"{layout}{seed}")
        scores, rows = drawn(layout, rng)
        touched = damage(rows, rng)
        with suppress(InputError):
            found = read(write, layout, saved(rows, rng), scores)
            assert (found["rank"] <= found["list_length"].fill_null(found["gallery_size"])).all(), (
                seed
            )
            if layout != "matrix":
                spared = {p: o for p, o in counted(scores, 1).items() if p not in touched}
                rows = found.select("probe", "rank", "score").rows()
                assert {p: (rank, s) for p, rank, s in rows if p in spared} == spared, seed


def test_lines_split_by_polars_are_those_of_the_csv_module(write):
    for seed in range(100 * DEPTH):
        rng = random.Random(seed)
        pieces = rng.choices(["a", " ", ",", '"b"', '""', '"', "\n", "\r\n", "\r", "é"], k=8)
        text = "subject,x\n" + "".join(pieces)
        with suppress(InputError):
            found = read_grid(write(text), Layout({"subject"})).cells.drop("_row").rows()
            _, *rows = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True)
            assert list(map(trimmed, found)) == list(map(trimmed, rows)), text


def trimmed(row):
    return "|".join((cell or "").strip() for cell in row).rstrip("|")
