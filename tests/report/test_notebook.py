"""A result in a notebook: its figures, its tables, its display, and saving it."""

import html
import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib as mpl
import numpy as np
import polars as pl
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from faceaudit import InputError, audit_equity, load_result

SAVED = Path(__file__).parents[1] / "frozen" / "release-0.2.0"
KINDS = ["equity", "unranked", "inclusion", "live", "mri", "compare", "compare-live"]
LABELS = ["$x^{$ & 5% #1", "<b>a|b</b>", "[_é_]\\ ~*`--", "few"]


@pytest.fixture(scope="module")
def result():
    """The first three sites have ten people each, of whom 1, 2 and 3 are missed. One has two."""
    rows = [
        (f"person-{site}-{i}", True, 0.2 if i <= site else 0.9, 1 + (i <= site), label)
        for site, label in enumerate(LABELS)
        for i in range(2 if label == "few" else 10)
    ]
    table = pl.DataFrame(rows, ["subject", "mated", "score", "rank", "site"], orient="row")
    return audit_equity(transactions=table, threshold=0.5, by="site")


def cells(page):
    rows = re.findall(r"<tr>(.*?)</tr>", page, re.DOTALL)
    return [list(map(html.unescape, re.findall(r"<td[^>]*>([^<]*)</td>", row))) for row in rows][1:]


def pixels(figure):
    return np.array(Image.open(io.BytesIO(figure._repr_png_())))


def test_the_chart_shows_each_groups_rate_beside_its_label(result):
    figure = result.plot()
    assert isinstance(figure, Figure)
    (axes,) = figure.axes
    dots = {y: x for line in axes.lines if line.get_marker() == "o" for x, y in line.get_xydata()}
    row = {text.get_text(): text.get_position()[1] for text in axes.texts}
    assert [dots[row[label]] for label in ["Everyone", *LABELS[:3]]] == [8 / 32, 0.1, 0.2, 0.3]
    assert row["(withheld)"] == row["too few people"] not in dots
    for kind, start in {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}.items():
        figure.savefig(file := io.BytesIO(), format=kind)  # As mathematics, $x^{$ would raise.
        assert file.getvalue().startswith(start)


def test_a_users_style_neither_changes_a_figure_nor_is_changed(result):
    plain = pixels(result.plot("rank-curves"))
    with mpl.rc_context({"font.size": 30, "text.usetex": True, "xtick.color": "red"}):
        before = dict(mpl.rcParams)
        assert np.array_equal(pixels(result.plot("rank-curves")), plain)
        assert dict(mpl.rcParams) == before


def test_a_figure_shows_without_pyplot():
    script = (
        f"import faceaudit, sys; result = faceaudit.load_result({str(SAVED / 'mri')!r});"
        "assert result.plot()._repr_png_() and 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_figures_are_those_of_the_report(result, tmp_path):
    result.save(tmp_path)
    files = [file.stem.rpartition("-")[0] for file in (tmp_path / "figures").iterdir()]
    with pytest.raises(InputError, match="no figure 'trade-off'") as refusal:
        result.plot("trade-off")
    names = re.findall("'(.*?)'", refusal.value.problems[0].fix)
    assert set(names) == set(files) == {"errors-by-group", "rank-curves", "thresholds"}
    for name in names:
        figure = result.plot(name)
        assert len(figure.axes) == files.count(name)
        boxes = [panel.bbox for panel in figure.subfigs]
        assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)
    assert set(LABELS[:3]) < {text.get_text() for text in result.plot("rank-curves").findobj(Text)}


def test_markdown_reads_back_as_the_labels_and_counts(result):
    rows = cells(MarkdownIt().enable("table").render(result.table("markdown")))
    found = {row[2]: row[3:] for row in rows}
    # Clopper and Pearson's limits for 1, 2 and 3 of 10.
    assert [found[label] for label in [*LABELS[:3], "(withheld)"]] == [
        ["10", "1 of 10", "10.0% (0.25% to 44.5%)"],
        ["10", "2 of 10", "20.0% (2.5% to 55.6%)"],
        ["10", "3 of 10", "30.0% (6.7% to 65.2%)"],
        ["2", "—", "—"],
    ]


def test_latex_escapes_labels_and_withholds_small_groups(result):
    lines = result.table("latex").splitlines()
    label = r"\$x\textasciicircum{}\{\$ \& 5\% \#1"
    assert label + r" & 10 & 1 of 10 & 10.0\% (0.25\% to 44.5\%) \\" in lines
    assert r"(withheld) & 2 & --- & --- \\" in lines
    assert r"\multicolumn{4}{l}{\textbf{Misses, Site}} \\" in lines


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_no_package_and_fits_the_page(result, tmp_path):
    tables = [one.table("latex") for one in (result, *(load_result(SAVED / k) for k in KINDS))]
    page = [r"\documentclass{article}\parindent0pt\begin{document}", *tables, r"\end{document}"]
    (tmp_path / "paper.tex").write_text("\n\n".join(page), encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout
    assert rb"Overfull \hbox" not in done.stdout


def test_the_display_has_the_findings_and_nothing_private_or_global(result):
    page = result._repr_html_()
    assert "(8 of 32" in page
    assert [LABELS[1], "10", "2 of 10"] in [row[-4:-1] for row in cells(page)]
    assert not re.search(r"<style|<script|<link|<b>| id=|person-\d", page)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_result_has_a_chart_a_table_and_a_display(kind):
    saved = load_result(SAVED / kind)
    assert saved.plot().axes
    rows = cells(MarkdownIt().enable("table").render(saved.table()))
    first = saved.estimates.filter(metric="tpir").row(0, named=True)
    assert any(cell.endswith(f" of {first['trials']}") for cell in rows[0])
    assert [row[1:] for row in rows] == cells(saved._repr_html_())
    assert saved.table("latex").isascii()


def test_a_table_says_where_its_rates_were_measured(result):
    assert result.table().endswith("at rank 1 and threshold 0.5.")
    assert "at rank 1 and threshold 0.5." in result.table("latex").splitlines()[-2]


def test_a_folder_that_is_none_is_refused_by_its_argument(result, tmp_path):
    (tmp_path / "file").touch()
    for wrong in (lambda: result.save(tmp_path / "file"), lambda: load_result(result)):
        with pytest.raises(InputError, match="`folder`"):
            wrong()


def test_what_cannot_be_given_is_refused(result):
    with pytest.raises(InputError, match="'latex' or 'markdown'"):
        result.table("html")
    strangers = pl.DataFrame({"subject": ["a"], "mated": False, "acquired": False, "score": None})
    unmeasured = audit_equity(transactions=strangers, threshold=0.5)
    for method in (unmeasured.plot, unmeasured.table):
        with pytest.raises(InputError, match="This result has no"):
            method()
    assert "Not measured" in unmeasured._repr_html_()


@pytest.mark.parametrize("kind", [None, "live", "inclusion"])
def test_a_saved_result_loads_equal_and_verifies(kind, result, tmp_path, cli):
    original = load_result(SAVED / kind) if kind else result
    original.save(folder := tmp_path / "new" / "out", no_report=True)
    again = load_result(str(folder))
    for name in ("transactions", "variants", "estimates", "comparisons", "summaries"):
        assert getattr(again, name).equals(getattr(original, name)), name
    assert again.logs.keys() == original.logs.keys()
    assert again.record == original.record.model_copy(update={"checksums": True})
    assert not (folder / "report.html").exists()
    assert not (folder / "figures").exists()
    code, printed = cli("verify", folder)
    assert code == 0, printed
