"""What the report says and shows."""

import csv
import html
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

from faceaudit import InputError, audit_equity, audit_inclusion, audit_live
from faceaudit.core import curves
from faceaudit.report import conditions, headlines, phrases, thresholds
from faceaudit.report.findings import gaps
from faceaudit.report.view import View
from faceaudit.simulate.embeddings import InclusionDesign, save_inclusion_study
from faceaudit.studies.inclusion import report as inclusion

HOSTILE = ["<script>alert(1)</script>", "=cmd|$x^{$", "_李雾岚[/red]\x1b[2J"]


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


@pytest.fixture(scope="module")
def london_report(london, tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    cover = {"lab": "A <b>lab</b>", "dates": ["1 May", "3 May"]}
    audit_equity(**london, threshold=0.6, by="ethnicity,gender,image_type", cover=cover, output=out)
    return out / "report.html"


def test_the_first_page_says_what_was_found_and_what_was_not(london_report):
    page = london_report.read_text()
    first = words(page[page.index("<main>") : page.index("<nav")])
    assert re.search(r"missed the right person in 2\d\.\d% of searches \(10\d of 408", first)
    assert "Yes, by ethnicity: “black” fares worse than “white”." in first
    assert "A gap by image type comes mainly from faces that were not found." in first
    assert "cannot tell whether there is a gap by gender" in first
    assert "“black” was falsely matched more often" in first
    assert "they are not named, and appear as “(withheld)”" in first
    assert "east_asian/white" not in page[page.index('id="rank-curves"') :].split("</figure>")[0]
    assert not re.search(r"<img|\.jpg|src=|href=\"[^\"]*[:/]", page)


def test_in_a_browser(london_report, need):
    names = "chromium-headless-shell", "chromium", "chromium-browser"
    browser_path = next(filter(None, map(shutil.which, names)), None)
    need(browser_path, "Chromium on the PATH")
    from axe_playwright_python.sync_playwright import Axe
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browser_path)
        for width in (1200, 390):
            # On the phone, scripts are off.
            size = {"width": width, "height": 720}
            page = browser.new_page(viewport=size, java_script_enabled=width == 1200)
            requests = []
            page.on("request", lambda request, seen=requests: seen.append(request.url))
            page.goto(london_report.as_uri())
            assert requests == [london_report.as_uri()]
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            misses, false_matches = (
                svg.bounding_box() for svg in page.locator("#summary svg").all()
            )
            assert (misses["y"] == false_matches["y"]) == (width == 1200)
            label = page.locator("#summary svg text", has_text="neutral_right_3quarter").first
            assert label.bounding_box()["height"] >= 10
            table = page.locator("#summary details + .scroll table")
            assert not table.is_visible()
            page.locator("#summary summary").click()
            assert "of 52" in table.inner_text()
            if width == 390:
                check_phone(page)
                continue
            check_explorer(page, london_report.with_name("thresholds.csv"))
            check_print(page)
            page.emulate_media(media="screen")
            # Axe is slow, so it gets each table's first rows, and each drawing's label alone.
            repeats = page.locator("svg, tr:nth-child(n + 4), .explorer tbody:not(.chosen)")
            repeats.evaluate_all("nodes => nodes.forEach(node => node.remove())")
            found = Axe().run(page).response["violations"]
            assert [one["id"] for one in found if one["impact"] in ("serious", "critical")] == []


def check_phone(page):
    page.evaluate("scrollTo(0, 0)")
    lines = [line.bounding_box() for line in page.locator("h1 + .lines li").all()]
    assert len(lines) == 4
    assert lines[-1]["y"] + lines[-1]["height"] <= 720
    assert not page.locator(".explorer input").is_visible()
    assert page.locator(".explorer tbody:visible").count() > 10
    # Every rate is on the screen, in the first page's table and in the explorer.
    for boxes in ("#summary details + .scroll", ".explorer .scroll"):
        assert page.locator(boxes).evaluate("box => box.scrollWidth - box.clientWidth") <= 1


def check_explorer(page, table):
    with table.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    slider, shown = page.get_by_role("slider"), page.locator(".explorer tbody:visible")
    lenient_first = sorted({float(row["threshold"]) for row in rows}, reverse=True)
    assert slider.get_attribute("aria-valuetext") == "Threshold 0.6, the one audited"
    for key, place in (("Home", 0), ("End", -1), ("ArrowLeft", -2)):
        slider.press(key)
        said = slider.get_attribute("aria-valuetext")
        assert float(re.search(r"[\d.]+", said)[0]) == lenient_first[place]
        lines = [line.split("\t") for line in shown.inner_text().splitlines()]
        cells = {group: rest for group, *rest in lines}
        for row in (row for row in rows if float(row["threshold"]) == lenient_first[place]):
            missed = row["metric"] == "tpir"
            group = cells["Everyone" if row["factor"] == "all" else row["group"]]
            rate, count = group[:2] if missed else group[2:]
            if not row["value"]:
                assert (count, rate) == (phrases.NONE, phrases.NONE)
                continue
            events, trials = int(row["events"]), int(row["trials"])
            assert count == f"{trials - events if missed else events:,} of {trials:,}"
            value, low, high = (100 * float(row[name]) for name in ("value", "low", "high"))
            expected = [100 - value, 100 - high, 100 - low] if missed else [value, low, high]
            printed = [float(one) for one in re.findall(r"([\d.]+)%", rate)]
            assert printed == pytest.approx(expected, abs=0.51)


def check_print(page):
    page.set_viewport_size({"width": 688, "height": 1016})  # A4, less the margins.
    page.emulate_media(media="print")
    assert page.locator(".explorer tbody:visible").count() == 1
    page.locator("#summary summary").click()  # Closed, it still prints.
    assert page.locator("#summary details + .scroll table").evaluate(
        "table => table.checkVisibility()"
    )
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    spilled = """boxes => boxes
        .filter(box => box.scrollHeight > box.clientHeight + 1 || box.scrollWidth > 688)
        .map(box => box.ariaLabel)"""
    assert page.locator(".scroll").evaluate_all(spilled) == []


def test_the_page_names_the_lab_and_links_to_files_that_exist(london_report):
    page = london_report.read_text()
    assert "Tested by A <b>lab</b> Dates 1 May to 3 May" in words(page)
    links = re.findall(r'<a href="([^#"]+)"', page)
    assert "thresholds.csv" in links
    assert all(london_report.with_name(name).is_file() for name in links)


@pytest.mark.parametrize(
    ("line", "said"),
    [("system_version = 2.10", "in quotes"), ('clent = "A"', "Did you mean 'client'")],
)
def test_a_slip_in_the_cover_is_named(write, line, said):
    with pytest.raises(InputError, match=said):
        audit_equity(study=write("study.toml", f"[cover]\n{line}"))


def test_users_text_stays_text(write, tmp_path, cli):
    rows = [f"s{i},yes,0.{i % 9 + 1},{i % 3 * 4 + 1},{HOSTILE[i % 3]}" for i in range(30)]
    path = write("t.csv", "\n".join(["subject,mated,score,rank,site", *rows]))
    code, printed = cli("equity", "--transactions", path, "--by", "site", "-o", tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text()
    assert code == 0
    assert "<script>" not in page
    assert HOSTILE[0] in words(page)
    assert "[/red]" in printed
    assert "\x1b" not in printed
    chart = ElementTree.parse(tmp_path / "out" / "figures" / "errors-by-group-1.svg")
    assert HOSTILE[1] in [node.text for node in chart.iter()]


@pytest.mark.parametrize(
    ("rows", "options", "said"),
    [
        (["a,yes,yes,0.9,1"], {}, "missed nobody in 1 search"),
        (["a,yes,no,,"], {"threshold": 0.5}, "it had no result"),
        (["a,yes,yes,1,1", "a,no,no,,"], {"threshold": 0.5}, "Not measured: in 1 such search"),
        (["a,yes,yes,1,1", "b,no,yes,0.9999999999999999,"], {"threshold": 1}, "missed nobody"),
        (["a,yes,yes,1.7e308,1", "b,no,yes,-1.7e308,"], {"threshold": 1}, "missed nobody"),
        (["a,no,yes,0.12345678,", "b,no,yes,0.1,"], {"target_fpir": 0.5}, "0.12345678 or higher"),
        (["a,no,yes,0.9,"], {"threshold": 0.5}, "there were no searches for someone on its list"),
        (["a,yes,yes,0.9,1", "b,no,yes,0.1,"], {"threshold": 0.5}, "made no false match"),
    ],
)
def test_thin_data_still_gives_a_report(write, tmp_path, rows, options, said):
    path = write(
        "t.csv", "\n".join(["subject,mated,acquired,score,rank,x", *(f"{r},g" for r in rows)])
    )
    audit_equity(transactions=path, by="x", **options, output=tmp_path / "out")
    assert said in words((tmp_path / "out" / "report.html").read_text())


def test_a_gap_is_not_blamed_on_a_group_whose_rival_merely_had_no_faces(write, tmp_path, cli):
    rows = [
        f"{g}{i},no,{'no' if g == 'A' and i % 5 < 3 else 'yes'},{0.9 if i % 2 else 0.1},{g}"
        for g in "AB"
        for i in range(200)
    ]
    path = write("t.csv", "\n".join(["subject,mated,acquired,score,g", *rows]))
    _, printed = cli(
        "equity", "--transactions", path, "--by", "g", "--threshold", 0.5, "-o", tmp_path / "o"
    )
    assert "comes mainly from faces that were not found" in printed
    assert "“B” had 50.0% and “A” had 50.0%" in printed


def test_a_small_gap_is_claimed_only_for_the_groups_compared(write, tmp_path, cli):
    rows = [
        f"{g}{i},yes,1,{1 + (g == 'C')},{g}"
        for g, n in (("A", 300), ("B", 300), ("C", 4))
        for i in range(n)
    ]
    path = write("t.csv", "\n".join(["subject,mated,score,rank,g", *rows]))
    _, printed = cli("equity", "--transactions", path, "--by", "g", "-o", tmp_path / "o")
    assert "under 4 percentage points, among the groups compared" in printed
    assert "Not compared: “(withheld)”" in printed


@pytest.mark.parametrize(
    ("missed", "people", "said"),
    [
        (0, 5, ["“B” fares worst."]),
        (1, 5, ["“B” fares worse than “A”."]),
        (0, 4, ["“B” fares worse than “A”.", "Not compared: “(withheld)”"]),
    ],
)
def test_a_group_is_called_worst_only_if_no_other_may_be_worse(write, missed, people, said):
    groups = {"A": (18, 900), "B": (90, 900), "C": (missed, people)}
    rows = [f"{g}{i},yes,1,{1 + (i < k)},{g}" for g, (k, n) in groups.items() for i in range(n)]
    path = write("t.csv", "\n".join(["subject,mated,score,rank,g", *rows]))
    view = View(audit_equity(transactions=path, by="g"))
    found = str(gaps(view, view.miss, "?"))
    assert all(sentence in found for sentence in said), found


def test_a_ratio_too_large_to_mean_anything_gives_way_to_points(write):
    rows = [
        f"{g}{i // 4},no,{0.9 if i in matched else 0.1},{g}"
        for g, matched in (("A", [0]), ("B", range(0, 24, 3)))
        for i in range(80)
    ]
    path = write("t.csv", "\n".join(["subject,mated,score,g", *rows]))
    view = View(audit_equity(transactions=path, by="g", threshold=0.5))
    (pair,) = view.comparisons(view.false_match.measure, "g")
    assert 0 < pair["ratio_low"] < 0.01
    assert "percentage points" in str(gaps(view, view.false_match, "?"))


def test_curves_pass_through_the_estimates(small_study, pick):
    result = audit_equity(**small_study)
    analysis, table, at = result.record.analysis, result.estimates, small_study["threshold"]
    (errors,) = curves.trade_offs(result.conditions["main"], 1, "all", ["all"]).values()
    assert 1 - errors.misses(at) == pytest.approx(
        pick(table, "tpir", rank=1, threshold=at)["value"]
    )
    assert errors.false_matches(at) == pick(table, "fpir", threshold=at)["value"] > 0
    ranks = curves.rank_curve(result.transactions.filter("mated"), 10)
    assert ranks[[0, 9]].tolist() == [pick(table, "tpir", rank=r)["value"] for r in (1, 10)]
    _, matches = curves.false_matches(result.transactions, "ethnicity", analysis)["A"]
    of_a = pick(table, "fpir", threshold=at, factor="ethnicity", group="A")
    assert sum(matches.values()) == of_a["events"]


@pytest.mark.parametrize(
    ("fraction", "one_in", "percent"),
    [
        (107 / 408, "26.2%", "26.2%"),
        (225 / 2000, "11.3%", "11.3%"),
        (1 - 1775 / 2000, "11.3%", "11.3%"),
        (0.00081, "1 in 1,200", "0.081%"),
        (2.8e-11, "1 in 36,000,000,000", "under 0.00001%"),
        (0.9998, "99.98%", "99.98%"),
        (0.99999999991, "over 99.999%", "over 99.999%"),
        (1, "100%", "100%"),
    ],
)
def test_numbers_in_words(fraction, one_in, percent):
    assert (phrases.one_in(fraction), phrases.percent(fraction)) == (one_in, percent)


def test_a_range_runs_upward_and_an_intersection_is_in_words():
    assert phrases.between(0.103, 0.131) == "10.3% to 13.1%"
    assert phrases.between(2.8e-11, 0.4) == "nearly 0% to 40.0%"
    assert phrases.between(1.5e-6, 5.8e-6) == "0.00015% to 0.00058%"


def test_an_upper_bound_is_never_rounded_down():
    assert [phrases.upward(bound) for bound in (0.0401, 0.04, 1101)] == [0.041, 0.04, 1200]


def test_an_inclusion_report_gives_the_share_found_throughout(tmp_path):
    design = InclusionDesign(people=80, images=3, fillers=100, dimensions=16)
    files = save_inclusion_study(design, tmp_path, np.random.default_rng(0))
    result = audit_inclusion(**files, metric="l2", threshold=0.9)
    _, view = inclusion.PAGE.read(result)
    assert view.group("in_training:gender", "no:female") == "not trained on, female"
    assert view.group("site:glasses", "A:no") == "site A, glasses: no"
    page = inclusion.PAGE.first(view)
    sections = [*thresholds.explorer(view), *inclusion.PAGE.evidence(view)[:4]]
    said = str([page.lines, page.findings, sections])
    assert not re.search("[Mm]iss(es|ed)|no:female", said)
    at_threshold = result.estimates.filter(metric="tpir", condition="main", threshold=0.9)
    found = at_threshold.filter(factor="all").row(0, named=True)
    explored = sections[0].blocks[1]
    assert explored.tables[explored.start].rows[0][3] == f"{found['events']} of 480"
    female = dict(at_threshold.filter(factor="in_training:gender")["group", "value"].rows())
    inside, outside = (phrases.percent(female[f"{status}:female"]) for status in ("yes", "no"))
    assert f"found in {inside} of trials if trained on, and {outside} if not" in said
    low, high = result.plot().axes[0].get_xlim()
    assert low < at_threshold["low"].min() < at_threshold["high"].max() < 1 < high


def test_an_inclusion_report_gives_the_share_found_within_each_condition(tmp_path):
    design = InclusionDesign(people=80, images=4, fillers=100, dimensions=16)
    files = save_inclusion_study(design, tmp_path, np.random.default_rng(0))
    images = pl.read_csv(files["manifest"]).with_columns(light=pl.Series(["dim", "lit"] * 160))
    result = audit_inclusion(**files | {"manifest": images}, metric="l2", by="light")
    (within,) = conditions.sections(inclusion.PAGE.read(result)[1])
    saved = result.tables["within"].filter(metric="tpir")["events", "trials"].rows()
    assert any(2 * events != trials for events, trials in saved)
    shown = [row[4] for row in within.blocks[0].rows if row[0] == "Correct matches"]
    assert shown == [f"{events} of {trials}" for events, trials in saved]


def test_a_deployments_explorer_gives_false_alerts_a_day(write):
    alerts = [f"2024-03-01,{score},false" for score in (0.61, 0.62, 0.7, 0.8)]
    write("alerts.csv", "\n".join(["date,score,outcome", *alerts]))
    write("crowd.csv", "date,people\n2024-03-01,10000")
    keys = 'alerts = "alerts.csv"\ncrowd = "crowd.csv"\nthresholds = [0.6]\ndaily_footfall = 5000'
    (section,) = thresholds.explorer(View(audit_live(write("study.toml", keys))))
    text, explored = section.blocks
    assert "assume that 5,000 people pass" in text
    a_day = {table.caption: table.rows[0][-1].split()[0] for table in explored.tables}
    assert (a_day["Threshold 0.6, the one audited"], a_day["Threshold 0.7"]) == ("2", "1")


def test_many_groups_fold_the_long_tables_and_keep_their_whole_labels(write, tmp_path):
    labels = [f"Asian or Asian British: background number {n} of any other kind" for n in range(30)]
    rows = [f"{n}-{i},yes,1,{1 + i % 2},{g}" for n, g in enumerate(labels) for i in range(6)]
    path = write("t.csv", "\n".join(["subject,mated,score,rank,g", *rows]))
    audit_equity(transactions=path, by="g", output=tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text()
    assert '<details class="long"><summary>Primary comparisons (435)' in page
    panels = (tmp_path / "out" / "figures").glob("errors-by-group-*.svg")
    first, second = (words(panel.read_text()) for panel in panels)
    assert all((label in first) != (label in second) for label in labels)


def test_who_fares_worst_is_the_group_flagged_most_often_not_the_largest(write):
    groups = {"White": (110, 40_000), "Black": (80, 5000), "Asian": (10, 55_000)}
    alerts = [f"2024-03-01,false,{group}" for group, (n, _) in groups.items() for _ in range(n)]
    write("alerts.csv", "\n".join(["date,outcome,group", *alerts]))
    crowd = [f"2024-03-01,{group},{people}" for group, (_, people) in groups.items()]
    write("crowd.csv", "\n".join(["date,group,people", *crowd]))
    study = write("study.toml", 'alerts = "alerts.csv"\ncrowd = "crowd.csv"\nby = ["group"]')
    said = headlines.worst_line(View(audit_live(study))).text
    assert said == "Group “Black” was wrongly flagged most: 1.6%, against 0.018% for “Asian”."
