"""Input that could pass for something else: each is read rightly, warned of or refused."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image

import faceaudit
from faceaudit.systems.pipeline import Box, Face, Pipeline
from faceaudit.systems.store import open_store


def counts(result, metric):
    """The misses, and the attempts."""
    rows = result.estimates.filter(metric=metric, condition="main").drop_nulls("threshold")
    events, trials = rows["events", "trials"].row(0)
    return trials - events if metric == "tpir" else events, trials


def notes(result, kind):
    return [note for note in result.record.remarks if note.kind == kind]


def test_attacks_are_set_aside_and_added_up_over_files(write):
    def file(name, people):
        rows = ["probe_subject_id,probe_key,probe_attack_type,bio_ref_subject_id,score"]
        for p in people:
            rows += [f"{p},k{p},,{r},{0.9 if p == r else 0.1 + r / 99}" for r in range(10)]
            rows += [f"{p},a{p},print,{p},0.2"]
        return write("\n".join(rows), name)

    files = [file("a.csv", range(5)), file("b.csv", range(5, 10))]
    for audit, metric in ((faceaudit.audit_pairs, "fnmr"), (faceaudit.audit_equity, "tpir")):
        result = audit(scores=files, format="bob", threshold=0.5)
        assert counts(result, metric) == (0, 10)
        assert [note.facts["n"] for note in notes(result, "presentation_attacks")] == [10]
    truth = {"probe": [f"k{p}" for p in range(10)] + ["a0"], "subject": [*range(10), 0]}
    truth["mate"] = truth["subject"]
    with pytest.raises(faceaudit.InputError, match="only those of attacks"):
        faceaudit.audit_equity(scores=files, format="bob", threshold=0.5, truth=truth)


@pytest.mark.parametrize("typed", ["{} ", "{}\u00a0", '="{}"'])
def test_the_ids_atop_a_matrix_are_tidied_though_its_rows_need_none(write, typed):
    top = ",".join(["id", *(typed.format(f"00{p}") for p in range(4))])
    rows = [f"00{r}," + ",".join("0.9" if p == r else "0.1" for p in range(4)) for r in range(4)]
    file = write("\n".join([top, *rows]))
    for audit, metric in ((faceaudit.audit_pairs, "fnmr"), (faceaudit.audit_equity, "tpir")):
        assert counts(audit(scores=file, format="matrix", threshold=0.5), metric) == (0, 4)


@pytest.mark.parametrize(
    "text", ["score,\n0.9,\n0.4,\n", "score;\n0,9;\n0,4;\n", "Scores of run 7\n0.9\n0.4\n"]
)
def test_a_list_of_scores_may_have_a_title_or_trailing_separators(write, text):
    result = faceaudit.audit_pairs(genuine=write(text), impostor=[0.1, 0.2], threshold=0.5)
    assert counts(result, "fnmr") == (1, 2)


NAMED_SCORES = "a a a1 0.9\nb b b1 0.4\nc c c1 0.8\nd d d1 0.7\n"


@pytest.mark.parametrize("option", ["genuine", "scores"])
def test_a_title_that_could_be_a_row_of_scores_is_refused(write, option):
    def audit(first):
        file = write(f"{first}\n{NAMED_SCORES}")
        given = {"genuine": file, "impostor": [0.1]}
        given = {"scores": file, "format": "bob"} if option == "scores" else given
        return faceaudit.audit_pairs(**given, threshold=0.5)

    with pytest.raises(faceaudit.InputError, match="row 1: This line may be a title"):
        audit("Scores of run 7")
    for row, missed in ("e e e1 1.0", 1), ("a a a2 1", 1), ("e e e1 0", 2):
        assert counts(audit(row), "fnmr") == (missed, 5)


@pytest.mark.parametrize(
    "words", ["pairs --genuine a --genuine=b", "mri deface x -o a --output b", "embed m -o a -o b"]
)
def test_an_option_given_twice_is_refused(cli, words):
    code, said = cli(*words.split())
    assert code == 2
    assert said.count("is given more than once") == 1


SCORES = np.array([0.7, 0.9, 0.1], np.float32)


@pytest.mark.parametrize("threshold", [0.7, np.float32(0.7), 0.1, np.float32(0.1)])
def test_a_float32_score_ties_with_its_threshold(threshold):
    result = faceaudit.audit_pairs(genuine=SCORES, impostor=[0.01, 0.02], threshold=threshold)
    assert counts(result, "fnmr") == (int(threshold > 0.5), 3)


@pytest.mark.parametrize(
    "scores",
    [
        np.ma.array(SCORES, mask=[0, 0, 1]),
        [*SCORES[:2], pd.NA],
        [0.7, 0.9, np.ma.masked],
        pd.Series([0.7, 0.9, None], dtype="Float32"),
    ],
)
def test_scores_are_the_same_in_every_form(scores):
    from faceaudit.studies.pairs.options import PairsOptions
    from faceaudit.studies.pairs.pair_lists import scored_pairs

    lists = {"genuine": scores, "impostor": [0.2]}
    table = {"scores": {"mated": [True] * 3, "score": scores}, "threshold": 0.5}
    for given in (lists, table):
        rows = scored_pairs(PairsOptions.gather(given))
        assert rows.frame["score"].to_list()[:3] == [0.7, 0.9, None]


@pytest.mark.parametrize("protocol", [0, 2, 4])
@pytest.mark.parametrize(
    "words",
    ["pairs --scores {b}", "pairs {b} --store {b}", "pairs {m} --embeddings {b} --metric l2"],
)
def test_a_pickle_is_refused_as_one(cli, write, tmp_path, words, protocol):
    b = write(pickle.dumps(([b"jpeg"], [True]), protocol), "lfw.bin")
    m = write("subject\na\na\nb\n", "m.csv")
    code, said = cli(*(w.format(b=b, m=m) for w in words.split()), "-o", tmp_path / "out")
    assert code == 2
    assert "InsightFace" in said


@pytest.mark.parametrize("header", ["left,right,score", "subject_a,subject_b,sim"])
def test_a_strange_header_names_the_columns_table(write, header):
    with pytest.raises(faceaudit.InputError, match=r"\[columns.scores\]"):
        faceaudit.audit_pairs(scores=write(f"{header}\na,b,0.5\n", "s.csv"), threshold=0.5)


@pytest.mark.parametrize(("sharing", "noise"), [(0, 0), (6, 0), (6, 1e-6), (40, 1e-6)])
def test_people_who_share_an_embedding_are_warned_of(sharing, noise):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(20, 32)).repeat(2, axis=0) + rng.normal(0, 0.1, (40, 32))
    vectors[:sharing] = 1 + rng.normal(0, noise, (sharing, 32))
    manifest = {"subject": np.arange(40) // 2}
    result = faceaudit.audit_pairs(manifest, embeddings=vectors, metric="cosine", threshold=0.5)
    found = [(note.source, note.facts["n"]) for note in notes(result, "shared_embedding")]
    assert found == ([("slip", sharing)] if sharing else [])


def test_a_collapsed_model_does_not_conform():
    def collapsed(images):
        return [1 + 1e-7 * np.arange(8) * image.mean() for image in images]

    assert (
        "tells different faces apart"
        in faceaudit.check_conformance(collapsed, metric="l2").failures
    )


def detect(image):
    return [Face(Box(18, 18, 21, 21)), *[Face(Box(0, 0, 9, 9))] * int(image[0, 0].any())]


def crop(image, face):
    return image[face.box.top, face.box.left]


def describe(pixels):
    return np.array(pixels, np.float32)


COLOURS = Pipeline("colours", "l2", {"revision": "1"}, 3, detect, crop, describe)


@pytest.fixture
def pictures(tmp_path):
    """Eleven people's two pictures. In the second, five have a larger bystander; one is alone."""
    rows = []
    for person in range(11):
        (tmp_path / f"p{person}").mkdir()
        for number in (1, 2):
            image = np.zeros((40, 40, 3), np.uint8)
            image[18, 18] = 20 * person, number, 9
            image[0, 0] = (20 * person, 200, 200) if number == 2 and person > 4 else 0
            path = tmp_path / f"p{person}/p{person}_000{number}.png"
            Image.fromarray(image).save(path)
            site = "north" if person < 5 else "south" if person < 10 else "lone"
            rows.append((f"p{person}", str(path), site, ["reference", "probe"][number - 1]))
    return pd.DataFrame(rows, columns=["subject", "path", "site", "role"])


def test_bystanders_are_counted_and_a_store_keeps_the_two_rules_apart(pictures, write, tmp_path):
    store = faceaudit.embed(pictures, system=COLOURS, output=tmp_path / "store").store
    lines = [f"p{n}\t1\t2" for n in range(11)] + [f"p{n}\t1\tp{n + 1}\t1" for n in range(10)]
    protocol = write("\n".join(lines), "pairs.txt")
    for source in ({"system": COLOURS}, {"store": store}):
        central = faceaudit.audit_pairs(pictures, pairs=protocol, threshold=5, **source)
        assert counts(central, "fnmr") == (0, 11)
        # Cut in order, most folds would hold one kind of pair.
        assert notes(central, "folds_of_one_kind")
        assert "accuracy" not in central.estimates["metric"]
        for audit, metric in ((faceaudit.audit_pairs, "fnmr"), (faceaudit.audit_equity, "tpir")):
            result = audit(pictures, threshold=5, by="site", **source)
            assert counts(result, metric) == (6, 11)
            assert [(n.source, n.facts["n"]) for n in notes(result, "several_faces")] == [
                ("slip", 6)
            ]
            groups = notes(result, "several_faces_in_group")
            assert [(n.facts["group"], n.facts["n"]) for n in groups] == [("south", 5)]
    before = open_store(store)
    assert (before.count, len(before.images)) == (28, 22)
    assert "erased 2 images; 20 left." in " ".join(faceaudit.forget("p10", [store]).lines)
    assert open_store(store).count == 25


def test_central_faces_are_measured_though_they_were_stored_without(pictures, tmp_path):
    store = faceaudit.embed(pictures, system=COLOURS, output=tmp_path / "s", as_fillers=True).store
    faceaudit.embed(pictures, system=COLOURS, output=store)
    held = open_store(store)
    central = held.embeddings(held.images, central=True)
    assert all("face_size=4 " in central.measures[image] for image in held.images)


def test_a_store_with_no_counts_gains_them_from_its_system(pictures, write, tmp_path):
    class Earlier:
        name, metric, provenance, embed = "colours", "l2", {"revision": "1"}, COLOURS.embed

    store = faceaudit.embed(pictures, system=Earlier(), output=tmp_path / "store").store
    given = {"pairs": write("p5 1 2\np6 1 2\np5 1 p6 1", "pairs.txt"), "threshold": 5}
    alone = faceaudit.audit_pairs(pictures, store=store, min_group=1, **given)
    assert counts(alone, "fnmr") == (2, 2)
    assert notes(alone, "no_central_face")
    both = faceaudit.audit_pairs(pictures, store=store, system=COLOURS, min_group=1, **given)
    assert counts(both, "fnmr") == (0, 2)


LONG_IDS = np.array([2**60, 2**60 + 1, 2**60 + 1000, 2**60 + 1001])


@pytest.mark.parametrize(
    ("ids", "form"),
    [
        (LONG_IDS * 1.0, "frame"),
        (LONG_IDS * 1.0, "write_excel"),
        (2.0**53 + np.arange(4), "write_parquet"),
        (np.float32(2**24 + np.arange(4)), "frame"),
    ],
)
def test_ids_that_a_float_has_merged_are_refused(tmp_path, ids, form):
    table = pl.DataFrame({"who": ids, "other": ids, "mated": True, "score": 0.9})
    given = table
    if form != "frame":
        getattr(table, form)(given := tmp_path / "t.xlsx")
    columns = {"transactions": {"subject": "who"}}
    with pytest.raises(faceaudit.InputError, match="has rounded"):
        faceaudit.audit_equity(transactions=given, columns=columns, threshold=0.5)
    columns = {"scores": {"subject_a": "who", "subject_b": "other"}}
    with pytest.raises(faceaudit.InputError, match="has rounded"):
        faceaudit.audit_pairs(scores=given, columns=columns, threshold=0.5)


def test_long_ids_are_kept_as_text_and_refused_as_pandas_writes_a_float(tmp_path):
    table = pl.DataFrame({"subject": LONG_IDS.astype(str), "mated": True, "score": 0.9})
    table.write_excel(book := tmp_path / "t.xlsx")
    result = faceaudit.audit_equity(transactions=book, threshold=0.5)
    assert result.transactions["subject"].to_list() == table["subject"].to_list()
    pd.DataFrame({"subject": LONG_IDS * 1.0, "mated": True, "score": 0.9}).to_csv(
        text := tmp_path / "t.csv", index=False
    )
    with pytest.raises(faceaudit.InputError, match="has rounded"):
        faceaudit.audit_equity(transactions=text, threshold=0.5)
