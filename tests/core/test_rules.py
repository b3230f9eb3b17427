"""The rules for every study, each run against every kind of transactions. All data are simulated.

One table of attempts is put into each study's own form. A study that is listed needs a case here.
"""

import ast
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import faceaudit
from faceaudit import DifferenceFound, InputError, RequirementNotMet
from faceaudit.core.record import Record
from faceaudit.core.study import kind_named, study_named
from faceaudit.notes import Note
from faceaudit.simulate.head import simulate_head
from faceaudit.studies import COMMANDS, KINDS

TEAM, MATED, SCORE = pl.col("team"), pl.col("mated"), pl.col("score")
LONE = "Zyzzyva"


def attempts(seed=0, each=2, **teams):
    """Each person's mated and non-mated attempts. At 0.5, about one in ten of each goes wrong."""
    rng = np.random.default_rng(seed)
    team = [name for name, size in (teams or {"Ash": 30, "Elm": 30}).items() for _ in range(size)]
    people = pl.DataFrame({"team": team}).with_row_index("n")
    rows = people.join(pl.DataFrame({"mated": [True, False] * each}), how="cross")
    noise = pl.Series(rng.normal(0, 0.1, rows.height))
    return rows.with_columns(
        subject=pl.format("p{}", "n"),
        hand=pl.when(pl.col("n") % 2 == 0).then(pl.lit("left")).otherwise(pl.lit("right")),
        score=(0.37 + 0.26 * MATED + noise).round(4),
    )


def as_it_is(table, name):
    return table


def searches(rows, folder, form=as_it_is, **options):
    table = form(rows.drop("n"), "searches")
    return faceaudit.audit_equity(transactions=table, **at_threshold(options))


def at_threshold(options):
    return options if {"target_fpir", "target_fmr"} & set(options) else {"threshold": 0.5} | options


def pairs(rows, folder, form=as_it_is, **options):
    """Each person's partner is the next of their own group and hand, or else the very first."""
    people = rows.select("subject", "team", "hand").unique().sort("subject")
    shifted = pl.col("subject").shift(-1).fill_null(pl.col("subject").first())
    partners = people.select("subject", other=shifted.over("team", "hand")).with_columns(
        other=pl.when(pl.col("other") == pl.col("subject")).then(pl.lit("p0")).otherwise("other")
    )
    table = rows.join(partners, on="subject", maintain_order="left").select(
        "score", subject_a="subject", subject_b=pl.when(MATED).then("subject").otherwise("other")
    )
    tables = {"scores": form(table, "pairs"), "subjects": form(people, "people")}
    return faceaudit.audit_pairs(**tables, **at_threshold(options))


def unnamed_pairs(rows, folder, form=as_it_is, **options):
    table = form(rows.select("mated", "score", "team", "hand"), "pairs")
    return faceaudit.audit_pairs(scores=table, **{"attempts_each": 2} | at_threshold(options))


def totals(rows, folder, form=as_it_is, **options):
    metric = pl.when(MATED).then(pl.lit("fnmr")).otherwise(pl.lit("fmr")).alias("metric")
    wrong = (SCORE >= 0.5).fill_null(False) != MATED
    split = ["team", "hand"] if "hand" in options["by"] else ["team"]
    table = rows.group_by(metric, *split, maintain_order=True).agg(
        events=wrong.sum(), trials=pl.len()
    )
    return faceaudit.audit_counts(form(table, "totals"), **{"attempts_each": 2} | options)


def record(rows, folder, form=as_it_is, **options):
    split = ["team", "hand"] if "hand" in options["by"] else ["team"]
    table = (
        rows.filter(~MATED)
        .group_by(split, maintain_order=True)
        .agg(false=(SCORE >= 0.5).sum(), faces=pl.len())
    )
    rate = [{"metric": "fpir", "events": "false", "trials": "faces"}]
    return faceaudit.audit_counts(form(table, "record"), rate=rate, **options)


def live(folder, tables, *more, **options):
    for name, table in tables.items():
        table.write_csv(folder / f"{name}.csv")
    lines = [*(f'{name} = "{name}.csv"' for name in tables), *more]
    (folder / "study.toml").write_text("\n".join(lines))
    return faceaudit.audit_live(folder / "study.toml", **options)


def crowd_of(rows):
    """Each non-mated attempt is a passer-by. Gives the crowd, and its false alerts."""
    others = rows.filter(~MATED)
    crowd = others.group_by("team", "hand", maintain_order=True).agg(people=pl.len())
    return crowd, others.filter(SCORE >= 0.5)


def trial(rows, folder, **options):
    rows = rows.with_columns(start=100 * pl.int_range(pl.len()), zone=pl.lit("gate"))
    crowd, false = crowd_of(rows)
    alerts = pl.concat(
        [
            rows.filter(MATED, SCORE >= 0.5).select("start", "score", candidate="subject"),
            false.select("start", "score", "team", "hand", candidate=pl.lit("filler")),
        ],
        how="diagonal",
    )
    span = {"zone": pl.lit("gate"), "start": 0, "end": 100 * rows.height}
    tables = {
        "passes": rows.filter(MATED).select("subject", "zone", "start", end=pl.col("start") + 20),
        "subjects": rows.filter(MATED).select("subject", "team", "hand").unique(),
        "alerts": alerts.with_columns(time=pl.col("start") + 9, camera=pl.lit("c")).drop("start"),
        "crowd": crowd.with_columns(**span),
    }
    return live(folder, tables, 'camera = [{name = "c", zone = "gate"}]', threshold=0.5, **options)


def deployment(rows, folder, **options):
    crowd, false = crowd_of(rows)
    date = pl.lit("2024-03-01").alias("date")
    alerts = false.select(date, "team", "hand", outcome=pl.lit("false"))
    return live(folder, {"alerts": alerts, "crowd": crowd.with_columns(date)}, **options)


def inclusion(rows, folder, form=as_it_is, **options):
    """Each mated attempt is an image, which lies further from its person if its score is low."""
    images = rows.filter(MATED)
    faces = np.random.default_rng(0).normal(size=(500, 16))
    noise = [np.random.default_rng(int(1e4 * s)).normal(size=16) / (3 * s) for s in images["score"]]
    manifest = images.select("subject", "team", "hand", in_training=pl.col("n") % 4 < 2)
    vectors = {"embeddings": faces[images["n"].to_numpy()] + noise, "fillers": faces[200:]}
    return faceaudit.audit_inclusion(form(manifest, "m"), **vectors, metric="cosine", **options)


class Outline:
    """Knows a head by how much of each square of the picture it fills."""

    name, metric, provenance = "outline", "l2", {}

    def embed(self, images):
        squares = np.array([image[::2, ::2, 0] > 0 for image in images]).reshape(-1, 15, 10, 15, 10)
        return squares.mean(axis=(2, 4)).reshape(len(images), -1)


def scans(rows, folder, form=as_it_is, **options):
    people = rows.select("n", "subject", "team", "hand").unique(maintain_order=True)
    for n, subject in people.select("n", "subject").rows():
        head, _ = simulate_head(np.random.default_rng(n), voxel=4.0)
        nibabel.save(nibabel.Nifti1Image(head.values, head.affine), folder / f"{subject}.nii")
    path = pl.format("{}/{}.nii", pl.lit(str(folder)), "subject")
    table = people.drop("n").with_columns(path=path, role=pl.lit("scan"))
    return faceaudit.audit_mri(form(table, "scans"), system=Outline(), workers=1, **options)


def compared(audit, rows, folder, form=as_it_is, names=("old", "new"), **options):
    """Two systems, of which the second scores everything a little higher."""
    given = {name: options[name] for name in ("by", "min_group") if name in options}
    both = (audit(one, folder, form, **given) for one in (rows, rows.with_columns(SCORE + 0.01)))
    return faceaudit.compare_results(*both, names=names, **options)


class Case(NamedTuple):
    study: str
    kind: str
    run: Callable
    miss: str | None
    false_match: str | None = None


CASES = {
    "searches": Case("equity", "searches", searches, "tpir", "fpir"),
    "pairs": Case("pairs", "pairs", pairs, "fnmr", "fmr"),
    "unnamed": Case("pairs", "unnamed_pairs", unnamed_pairs, "fnmr", "fmr"),
    "totals": Case("counts", "counts", totals, "fnmr", "fmr"),
    "record": Case("counts", "deployments", record, None, "fpir"),
    "trial": Case("live", "passes", trial, "tpir", "fpir"),
    "deployment": Case("live", "alerts", deployment, None, "fpir"),
    "inclusion": Case("inclusion", "searches", inclusion, "tpir"),
    "scans": Case("mri", "searches", scans, "tpir"),
    "two_searches": Case("compare", "searches", partial(compared, searches), "tpir", "fpir"),
    "two_pairs": Case("compare", "pairs", partial(compared, pairs), "fnmr", "fmr"),
}
GATED = [name for name in CASES if name != "scans"]
WITH_FALSE_MATCHES = [name for name in GATED if CASES[name].false_match]


@pytest.fixture
def run(case, tmp_path):
    return partial(CASES[case].run, folder=tmp_path, by="team")


def people_for(case, **more):
    """Scans are slow to draw, so there are few, and a group of two is large enough."""
    if case == "scans":
        return attempts(Ash=3, **more or {"Elm": 1}), {"min_group": 2}
    return attempts(Ash=30, Elm=30, **more), {}


def limit_on(metric):
    return {"tpir": "fnir"}.get(metric, metric) + "<=0.9"


def test_every_study_and_kind_has_a_case():
    assert {case.study for case in CASES.values()} == set(COMMANDS)
    assert {case.kind for case in CASES.values()} == set(KINDS)
    for name, home in KINDS.items():
        assert any(
            one is kind_named(name) for one in vars(import_module(f"faceaudit.{home}")).values()
        )


# Rule 1: everything is accounted for.


@pytest.mark.parametrize("case", CASES)
def test_counts_add_up_and_each_group_has_its_rows(case, run):
    rows, options = people_for(case)
    rows = rows.with_columns(team=pl.when(pl.col("n") < 50).then(TEAM))
    result = run(rows, **options | {"min_group": 1})
    assert (result.record.audit, result.record.analysis.kind) == CASES[case][:2]
    table = result.estimates.filter(condition="main")
    if CASES[case].study == "compare":
        table = table.filter(pl.col("group").str.ends_with("old")).with_columns(
            pl.col("factor").replace({"system": "all", "team:system": "team"}),
            pl.col("group").str.strip_suffix(":old"),
        )
    for metric, mated in zip(CASES[case][3:], (True, False), strict=True):
        own = table.filter(pl.col("metric") == (metric or ""))
        assert bool(own.height) == bool(metric)
        for part in own.partition_by("rank", "threshold"):
            everyone, groups = part.filter(factor="all"), part.filter(factor="team")
            assert {"Ash", "Elm"} <= set(groups["group"])
            assert groups["events"].sum() == everyone["events"].item()
            assert groups["trials"].sum() == everyone["trials"].item()
            given = rows.filter(mated=mated).height
            assert everyone["trials"].item() == (given // 2 if case == "scans" else given)


@pytest.mark.parametrize("case", ["searches", "pairs", "unnamed", "totals", "trial"])
@pytest.mark.parametrize("mated", [True, False])
def test_a_group_that_lacks_a_rate_has_a_row_in_every_table_and_closes_the_gate(case, run, mated):
    rows = attempts(Ash=30, Elm=30, Oak=30).filter((TEAM != "Oak") | (mated != MATED))
    metric = CASES[case].miss if mated else CASES[case].false_match
    with pytest.raises(RequirementNotMet, match="Oak") as closed:
        run(rows, require=limit_on(metric))
    result = closed.value.result
    assert result.requirements.filter(group="Oak")["verdict"].to_list() == ["not_shown"]
    for table in (result.estimates, result.thresholds):
        parts = table.filter(factor="team", condition="main").partition_by("metric")
        assert all(part["group"].value_counts()["count"].n_unique() == 1 for part in parts)
        assert all(set(part["group"]) == {"Ash", "Elm", "Oak"} for part in parts)


# Rule 2: a gate opens only on evidence.


@pytest.mark.parametrize("case", GATED)
def test_sound_evidence_passes(case, run):
    limits = [limit_on(metric) for metric in CASES[case][3:] if metric]
    result = run(attempts(), fail_on_difference=True, require=limits)
    assert set(result.requirements["verdict"]) == {"met"}


@pytest.mark.parametrize("case", GATED)
def test_a_withheld_group_closes_both_gates(case, run):
    rows = attempts(each=1, Ash=30, Elm=30, Oak=3, Yew=3)
    with pytest.raises(DifferenceFound, match="Oak"):
        run(rows if case != "inclusion" else pl.concat([rows, rows]), fail_on_difference=True)
    if case != "inclusion":
        with pytest.raises(RequirementNotMet, match="Oak"):
            run(rows, require=limit_on(CASES[case].miss or "fpir"))


@pytest.mark.parametrize("case", [name for name in GATED if all(CASES[name][3:])])
@pytest.mark.parametrize("mated", [True, False])
def test_a_group_with_one_kind_of_attempt_is_not_passed_as_no_different(case, run, mated):
    rows = attempts(Ash=30, Elm=30, Oak=30).filter((TEAM != "Oak") | (mated != MATED))
    with pytest.raises(DifferenceFound, match="Oak"):
        run(rows, fail_on_difference=True)


@pytest.mark.parametrize("case", ["searches", "pairs", "unnamed"])
def test_attempts_with_no_score_do_not_flatter_a_limit(case, run):
    rows = attempts(each=10, Ash=60, Elm=60)
    rows = rows.with_columns(score=pl.when(MATED | (pl.int_range(pl.len()) % 20 == 1)).then(SCORE))
    if case == "searches":  # There, an empty score alone says that no candidate came back.
        rows = rows.with_columns(acquired=SCORE.is_not_null())
    with pytest.raises(RequirementNotMet, match="everyone") as closed:
        run(rows, require=f"{CASES[case].false_match}<=0.04")
    rates = closed.value.result.estimates.filter(metric=CASES[case].false_match, factor="all")
    assert rates.filter(condition="main")["high"].item() < 0.04


@pytest.mark.parametrize("case", GATED)
@pytest.mark.parametrize("label", [None, "Unknown"])
def test_a_factor_with_no_labels_closes_the_gate(case, run, label):
    rows = attempts().with_columns(team=pl.lit(label, pl.String))
    gate = {"require": limit_on(CASES[case].miss or "fpir")}
    with pytest.raises((RequirementNotMet, DifferenceFound, InputError), match="team"):
        run(rows, **gate)


@pytest.mark.parametrize("case", ["searches", "pairs", "unnamed", "totals", "trial"])
@pytest.mark.parametrize("label", [None, "Unknown"])
def test_a_label_that_names_no_group_closes_the_gate_only_when_not_met(case, run, label):
    rows = attempts(Ash=60, Elm=60, Oak=12).with_columns(TEAM.replace("Oak", label))
    nameless, limit = pl.col("n") >= 120, limit_on(CASES[case].miss).replace("0.9", "0.3")
    some = pl.when(nameless & MATED & (pl.col("n") % 4 == 0)).then(0.3).otherwise(SCORE)
    assert "not_shown" in run(rows.with_columns(score=some), require=limit).requirements["verdict"]
    every = pl.when(nameless & MATED).then(0.3).otherwise(SCORE)
    with pytest.raises(RequirementNotMet, match="Not met"):
        run(rows.with_columns(score=every), require=limit)


def test_pairs_with_ids_are_judged_against_pairs_without():
    rows = attempts(each=10)
    worse = unnamed_pairs(with_gap(rows, 0.3), None, attempts_each=10)
    with pytest.raises(DifferenceFound, match="found a difference"):
        faceaudit.compare_results(*[pairs(rows, None)] * 2, worse, fail_on_difference=True)


# Rule 3: a verdict allows for what was chosen or is unknown.


def with_gap(rows, by=0.12):
    return rows.with_columns(score=SCORE - by * (MATED & (TEAM == "Elm")))


@pytest.mark.parametrize("case", ["searches", "pairs", "unnamed"])
def test_a_limit_at_a_target_allows_for_the_threshold(case, run):
    rows, (miss, false_match) = attempts(Ash=150, Elm=150), CASES[case][3:]
    options = {f"target_{false_match}": 0.01, "by": None}
    found = run(rows, **options).estimates.filter(metric=miss).drop_nulls("threshold")
    plain, wide = (found.filter(condition=c).row(0, named=True) for c in ("main", "at_target"))
    assert wide["low"] < plain["low"] < wide["value"] == plain["value"] < plain["high"]
    end, sign = ("low", ">=") if miss == "tpir" else ("high", "<=")
    limit = f"{miss}{sign}{(plain[end] + 3 * wide[end]) / 4:.4f}"
    run(rows, by=None, threshold=plain["threshold"], require=limit)
    with pytest.raises(RequirementNotMet, match="Not shown"):
        run(rows, **options, require=limit)


@pytest.mark.parametrize("audit", [searches, pairs])
def test_one_stray_false_match_does_not_make_a_system_worse(audit):
    """It sets the matched threshold, and so the misses, but could well be chance."""
    rows = attempts(each=1, Ash=300).with_columns(score=pl.when(MATED).then(SCORE).otherwise(0.3))
    stray = rows.with_columns(score=pl.when(~MATED & (pl.col("n") == 7)).then(0.7).otherwise(SCORE))
    both = faceaudit.compare_results(audit(rows, None), audit(stray, None))
    gap = both.comparisons.filter("primary", pl.col("metric").is_in(["tpir", "fnmr"]))
    assert abs(gap["difference"].item()) > 0.5
    assert gap["verdict"].item() == "inconclusive"


def two_unnamed(rows, folder, attempts_each, by):
    sides = (attempts(1, each=60, Ash=30, Elm=30), rows)
    results = [unnamed_pairs(one, folder, attempts_each=attempts_each, by=by) for one in sides]
    return faceaudit.compare_results(*results)


@pytest.mark.parametrize("audit", [unnamed_pairs, totals, two_unnamed])
def test_a_finding_stands_up_to_so_many_attempts_and_no_more(audit):
    rows = with_gap(attempts(each=60), 0.08)
    limits = {} if audit is two_unnamed else {"require": "fnmr<=0.2"}

    def tables(each):
        try:
            result = audit(rows, None, attempts_each=each, by="team", **limits)
        except RequirementNotMet as closed:
            result = closed.result
        both = result.comparisons.filter("primary"), result.requirements
        return pl.concat(
            one.select("verdict", "independent_verdict", "stands_up_to") for one in both
        )

    unknown = tables(None)
    assert set(unknown["verdict"]) <= {"inconclusive", "not_shown"}
    assert "differs" in unknown["independent_verdict"]
    for row, (_, verdict, most) in enumerate(unknown.rows()):
        assert (most is None) == (verdict in ("inconclusive", "not_shown"))
        if most:
            assert tables(most)["verdict"][row] == verdict != tables(most + 1)["verdict"][row]


@pytest.mark.parametrize("case", ["trial", "deployment"])
def test_unknown_is_as_an_empty_cell(case, run, monkeypatch):
    def ranges(label, crowd_of=crowd_of):
        def unlabelled(rows):
            crowd, false = crowd_of(rows)
            return crowd, false.with_columns(TEAM.replace("Elm", label))

        monkeypatch.setitem(globals(), "crowd_of", unlabelled)
        result = run(attempts(each=10))
        assert not result.differs
        rates = result.estimates.filter(pl.col("group").is_in(["Ash", "Elm"]), metric="fpir")
        return rates.select("group", "low", "high").rows()

    assert ranges("Unknown") == ranges(None)


# Rule 4: the form of the input changes nothing.


def assert_same_tables(one, other, **renamed):
    assert one.tables.keys() == other.tables.keys()
    for name, table in one.tables.items():
        theirs = other.tables[name].with_columns(pl.col(pl.String).str.replace_many(renamed))
        assert_frame_equal(table, theirs, check_row_order=False)


@pytest.mark.parametrize("case", [name for name in CASES if CASES[name].study != "live"])
def test_a_file_a_frame_and_arrays_give_the_same_tables(case, run, tmp_path):
    def as_file(table, name):
        table.write_csv(tmp_path / f"{name}.csv")
        return tmp_path / f"{name}.csv"

    def as_arrays(table, name):
        return {column.name: column.to_numpy() for column in table}

    rows, options = people_for(case)
    first = run(rows, **options)
    for form in (as_file, as_arrays)[: 1 if case == "scans" else 2]:
        assert_same_tables(first, run(rows, form=form, **options))


@pytest.mark.parametrize("case", CASES)
def test_the_order_of_rows_and_the_names_of_groups_change_nothing(case, run):
    rows, options = people_for(case)
    first = run(with_gap(rows), **options)
    other = with_gap(rows).sample(fraction=1, shuffle=True, seed=1)
    other = other.with_columns(TEAM.replace({"Ash": "Birch", "Elm": "Fir"}))
    assert_same_tables(first, run(other, **options), Birch="Ash", Fir="Elm")


@pytest.mark.parametrize("name", ["role", "probe_b", "fold_set"])
def test_a_factor_that_is_named_as_a_column_of_pairs_is_refused(name):
    def renamed(table, _):
        return table.rename({"team": name}, strict=False)

    with pytest.raises(InputError, match=f"'{name}' cannot be a factor"):
        pairs(attempts(), None, renamed, by=name)


@pytest.mark.parametrize("case", GATED)
def test_names_that_sort_the_other_way_change_no_verdict(case, run):
    rows = with_gap(attempts(each=3), 0.2)
    names = {"names": ["a", "b"]} if CASES[case].study == "compare" else {}
    one, other = run(rows), run(rows.with_columns(TEAM.replace("Ash", "Yew")), **names)
    for name in ("comparisons", "interactions"):
        ours, theirs = (r.tables[name].select("verdict", "p_adjusted") for r in (one, other))
        assert_frame_equal(ours.sort(pl.all()), theirs.sort(pl.all()), abs_tol=1e-6)


# Rule 5: words come last.


@pytest.mark.parametrize("study", COMMANDS)
def test_a_record_holds_its_notes_as_records(study):
    record = study_named(study).record
    assert issubclass(record, Record)
    assert record.model_fields["remarks"].annotation == list[Note]


def test_nothing_searches_or_edits_a_notes_sentence():
    """Only earlier.py may, since results of earlier releases hold nothing but sentences."""
    sentence = re.compile(r"\.(statement|wording)$")
    found = []
    for file in Path(faceaudit.__file__).parent.rglob("*.py"):
        if file.name in ("earlier.py", "notes.py"):
            continue
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            read = []
            if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
                read = node.comparators
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                ways = ("startswith", "endswith", "replace", "split", "search", "match", "sub")
                read = [node.func.value, *node.args] if node.func.attr in ways else []
            found += [file.name for one in read if sentence.search(ast.unparse(one))]
    assert not found


# Rule 6: nothing shareable singles a person out.


def naming(folder, pattern):
    """The shareable files that hold it. The attempts and the logs are not for sharing."""
    files = [file for file in folder.rglob("*.*") if "logs" not in file.relative_to(folder).parts]
    assert {"report.html", "result.json", "estimates.csv"} <= {file.name for file in files}
    shareable = [file for file in files if file.suffix != ".parquet"]
    return [f.name for f in shareable if re.search(pattern.encode(), f.read_bytes(), re.IGNORECASE)]


@pytest.mark.parametrize("case", CASES)
def test_a_lone_group_is_not_named_before_forget_or_after(case, run, tmp_path):
    rows, options = people_for(case, **{LONE: 1})
    out = tmp_path / "out"
    if case in GATED:
        options["require"] = limit_on(CASES[case].miss or "fpir")
    with suppress(RequirementNotMet):
        run(rows, output=out, **options)
    assert not naming(out, LONE)
    assert faceaudit.verify(out).passed
    if case not in ("unnamed", "totals", "record", "deployment"):
        faceaudit.forget("p2", out)
        assert not naming(out, LONE)
        assert faceaudit.verify(out).passed


@pytest.mark.parametrize("case", ["searches", "pairs", "totals", "trial", "two_searches"])
@pytest.mark.parametrize("options", [{"by": "team:hand"}, {"by": "hand", "adjust_for": "team"}])
def test_nor_is_one_of_a_factor_that_has_no_rates_of_its_own(case, run, options, tmp_path):
    options = {"by": options["by"]} if case == "two_searches" else options
    run(attempts(Ash=30, Elm=30, **{LONE: 1}), **options, output=tmp_path / "out")
    assert not naming(tmp_path / "out", LONE)
    assert faceaudit.verify(tmp_path / "out").passed


def test_someone_can_be_erased_from_non_mated_pairs_alone(tmp_path):
    pairs(attempts().filter(~MATED), None, output=tmp_path / "out", no_report=True)
    faceaudit.forget("p2", tmp_path / "out")
    assert "p2" not in faceaudit.load_result(tmp_path / "out").transactions["subject"]


@pytest.mark.parametrize("case", ["searches", "pairs", "trial", "inclusion", "two_searches"])
def test_a_group_that_forget_leaves_too_small_loses_its_name(case, run, tmp_path):
    out = tmp_path / "out"
    rows = attempts(Ash=30, Elm=30, **{LONE: 2}).filter(MATED | (TEAM != LONE))
    run(rows, min_group=2, output=out)
    assert naming(out, LONE)
    faceaudit.forget("p61", out)
    assert not naming(out, LONE)


@pytest.mark.parametrize("case", GATED)
def test_a_lone_cell_of_an_intersection_is_not_named(case, run, tmp_path):
    rows = attempts().filter((TEAM == "Ash") | (pl.col("hand") == "left") | (pl.col("n") == 59))
    run(rows, by="team,hand,team:hand", output=tmp_path / "out")
    assert naming(tmp_path / "out", r"Ash\W{1,8}right")
    assert not naming(tmp_path / "out", r"Elm(:|, | and | \W{1,2} )right")


@pytest.mark.parametrize("audit", [searches, unnamed_pairs, inclusion])
def test_default_bands_start_at_round_numbers(audit):
    rows = attempts(Ash=90).with_columns(team=18.137 + 0.713 * pl.col("n"))
    groups = audit(rows, None, by="team").record.analysis.groups["team"]
    edges = {float(edge) for group in groups for edge in re.findall(r"[\d.]+", group)}
    assert edges
    assert all(edge % 5 in (0, 4) for edge in edges)
