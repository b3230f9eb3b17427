"""The annex points only at evidence that the results hold. Each case is read off their commands."""

from functools import cache
from pathlib import Path

import pytest

from faceaudit import load_result
from faceaudit.core.result import page_of
from faceaudit.report.parts import TextTable
from faceaudit.tools.dossier.annex import NONE, annex

SAVED = Path(__file__).parents[1] / "frozen" / "release-0.3.0"


@cache
def view(name):
    result = load_result(SAVED / name)
    return page_of(result).read(result)[1]


def evidence(point, *names):
    section = annex({name: view(name) for name in names})
    tables = [block for block in section.blocks if isinstance(block, TextTable)]
    (found,) = [where for table in tables for asked, where in table.rows if asked.startswith(point)]
    return found


@pytest.mark.parametrize(
    ("point", "name", "words"),
    [
        ("(a)", "equity", "rates by rank"),
        ("(a)", "live", "rates by threshold"),
        ("(a)", "compare", "TPIR"),
        ("(b)", "compare", "rates by ethnicity and age"),
        ("(b)", "counts", "rates by ethnicity and gender"),
        ("(b)", "inclusion", ": rates by gender."),
        ("(c)", "equity", "tests by ethnicity and age"),
        ("(d)", "compare", "“Embeddings” and “Distances”"),
        ("(e)", "live", "gaps by light"),
        ("(f)", "equity", "gaps by threshold and gallery"),
        ("(f)", "live", "gaps by threshold."),
        ("(f)", "equity-l2", "gaps by threshold."),
        ("8.", "pairs", "FNMR"),
        ("8.", "compare-pairs", "FMR"),
        ("9.", "equity", "FPIR"),
        ("10.", "equity", "a gallery of"),
        ("12.", "pairs", ": rates by ethnicity."),
    ],
)
def test_evidence_is_found_where_it_is(point, name, words):
    found = evidence(point, name, "mri")
    assert found.startswith(f"“{name}”:")
    assert words in found
    assert "“mri”" not in found


@pytest.mark.parametrize(
    ("point", "names"),
    [
        ("(a)", ["mri"]),
        ("(d)", ["equity", "live"]),
        ("(e)", ["equity-l2", "counts", "inclusion", "deployment"]),
        ("(f)", ["counts", "compare"]),
        ("8.", ["equity", "live", "counts"]),
        ("9.", ["pairs", "compare-pairs", "pairs-unnamed"]),
        ("12.", ["equity", "live"]),
    ],
)
def test_where_there_is_none_it_says_so(point, names):
    assert evidence(point, *names) == NONE


def test_results_that_hold_the_same_are_named_together():
    assert evidence("(e)", "equity", "pairs", "live").startswith("“equity” and “live”: gaps by")
