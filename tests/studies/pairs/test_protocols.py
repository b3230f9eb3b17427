"""RFW and IJB, each against a literal loop over its definition."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest

from faceaudit import InputError, audit_pairs, load_result

OPTIONS = {"metric": "cosine", "threshold": 0.3, "no_report": True}


def unit(vector):
    return vector / np.sqrt(vector @ vector)


def ten_fold_accuracy(pairs):
    def share_right(some, threshold):
        return np.mean([(score >= threshold) == mated for score, mated in some])

    shares, size = [], len(pairs) // 10
    for start in range(0, len(pairs), size):
        others = pairs[:start] + pairs[start + size :]
        best = max([*sorted(s for s, _ in others), np.inf], key=lambda t: share_right(others, t))
        shares.append(share_right(pairs[start : start + size], best))
    return np.mean(shares)


@pytest.fixture
def rfw(tmp_path):
    """Two races whose best thresholds are far apart, and each one's scores in order."""
    rng, rows, vectors, scores = np.random.default_rng(0), [], {}, {}
    for race, likeness, each in ("A", 0, 3), ("B", 2, 4):
        people, centre = [f"m.{race}{n}" for n in range(10 * each)], likeness * rng.normal(size=8)
        for who in people:
            face = centre + rng.normal(size=8)
            for n in 1, 2:
                rows.append((who, f"{race}/{who}/{who}_{n:04}.jpg", race))
                vectors[who, n] = unit(face + 0.8 * rng.normal(size=8))
        pairs = []
        for start in range(0, len(people), each):
            pairs += [(people[at], people[at]) for at in range(start, start + each)]
            pairs += [(people[at], people[at - 1]) for at in range(start, start + each)]
        lines = [f"{a}\t1\t2\n" if a == b else f"{a}\t1\t{b}\t2\n" for a, b in pairs]
        (tmp_path / f"{race}.txt").write_text("".join(lines))
        scores[race] = [(vectors[a, 1] @ vectors[b, 2], a == b) for a, b in pairs]
    manifest = pl.DataFrame(rows, ["subject", "path", "race"], orient="row")
    return {"manifest": manifest, "embeddings": list(vectors.values()), **OPTIONS}, scores


@pytest.mark.parametrize("order", ["AB", "BA"])
def test_each_of_rfws_files_keeps_its_own_ten_folds(rfw, tmp_path, order):
    options, scores = rfw
    files = [tmp_path / f"{race}.txt" for race in order]
    audit_pairs(**options, pairs=files, by="race", output=tmp_path / "out")
    found = load_result(tmp_path / "out").estimates.filter(metric="accuracy")
    expected = {race: ten_fold_accuracy(pairs) for race, pairs in scores.items()}
    expected["all"] = np.mean(list(expected.values()))
    assert dict(found["group", "value"].rows()) == pytest.approx(expected)


def test_a_list_without_folds_leaves_no_accuracy(rfw, tmp_path):
    (tmp_path / "B.txt").write_text("m.B0\t1\t2\nm.A0\t2\t1\n")
    result = audit_pairs(**rfw[0], pairs=[tmp_path / "A.txt", tmp_path / "B.txt"])
    assert result.transactions.height == 62
    assert result.estimates.filter(metric="accuracy").is_empty()
    assert "not every list of pairs has two folds" in str(result.record.remarks)
    assert "repeated_pairs" in str(result.record.remarks)


@pytest.fixture
def ijb(tmp_path):
    """Eight people of three templates. Mated pairs chain them; media recur across templates."""
    rng = np.random.default_rng(1)
    template = rng.permutation(np.append(np.arange(24), rng.integers(24, size=150)))
    media = rng.integers(3, size=len(template))
    vectors = rng.normal(size=(8, 6))[template // 3] + rng.normal(size=(len(template), 6))
    vectors *= rng.uniform(1, 30, (len(template), 1))
    pairs = [
        (a + 8, b + 8, int(a // 3 == b // 3))
        for a, b in combinations(range(24), 2)
        if a // 3 != b // 3 or b == a + 1
    ]
    images = [(f"{n}.jpg", one + 8, media[n]) for n, one in enumerate(template)]
    files = {"manifest": tmp_path / "face_tid_mid.txt", "pairs": tmp_path / "pair_label.txt"}
    for path, rows in zip(files.values(), (images, pairs), strict=True):
        path.write_text("".join(f"{x} {y} {z}\n" for x, y, z in rows))
    return {**files, "embeddings": vectors, **OPTIONS}, images, pairs


@pytest.mark.parametrize(
    "changes", [{}, {"metric": "dot"}, {"template": "template"}], ids=lambda one: str(one)
)
def test_ijb_is_pooled_as_insightface_pools_it_unless_template_is_given(ijb, changes):
    options, images, pairs = ijb
    templates = {}
    for (_, template, media), vector in zip(images, options["embeddings"], strict=True):
        used = unit(vector) if "template" in changes else vector
        templates.setdefault(template, {}).setdefault(media, []).append(used)
    pooled = {
        name: unit(sum(np.mean(frames, axis=0) for frames in media.values()))
        for name, media in templates.items()
    }
    found = audit_pairs(**options | changes).transactions
    assert found["score"].to_list() == pytest.approx([pooled[a] @ pooled[b] for a, b, _ in pairs])
    assert found["mated"].to_list() == [bool(mated) for *_, mated in pairs]
    assert pl.concat([found["subject"], found["subject_b"]]).n_unique() == 8


def test_an_ijb_person_takes_the_id_of_their_lowest_template(ijb):
    subjects = {"subject": list(range(8, 32, 3)), "group": list("AAABBBBB")}
    result = audit_pairs(**ijb[0], subjects=subjects, by="group", min_group=2)
    rates = result.estimates.filter(metric="fnmr", condition="main", factor="group")
    assert dict(rates["group", "trials"].rows()) == {"A": 6, "B": 10}


def test_ijb_templates_in_no_pair_are_left_out(ijb):
    options, _, pairs = ijb
    whole = audit_pairs(**options).transactions["score"]
    kept = [9 not in pair[:2] for pair in pairs]
    lines = options["pairs"].read_text().splitlines(keepends=True)
    options["pairs"].write_text("".join(np.array(lines)[kept]))
    assert audit_pairs(**options).transactions["score"].equals(whole.filter(kept))


@pytest.mark.parametrize(
    ("file", "line", "message"),
    [
        ("pairs", "8 10 0", "row 269.*join the templates '8' and '10'"),
        ("pairs", "8 99 0", "row 269.*no template '99'"),
        ("pairs", "8 8 1", "row 269.*with itself"),
        ("pairs", "8 20", "row 269.*lacks a value"),
        ("pairs", "8 20 2", "row 269.*holds '2'"),
        ("pairs", "8 20 NA", "row 269.*no label"),
        ("pairs", "8 20 0 1", "row 269.*past the"),
        ("manifest", "x.jpg 8", "row 175.*lacks a value"),
    ],
)
def test_a_faulty_ijb_list_is_refused(ijb, file, line, message):
    options = ijb[0]
    options[file].write_text(options[file].read_text() + line)
    with pytest.raises(InputError, match=message):
        audit_pairs(**options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"pairs": None}, "Add `pairs`"), ({"template": "media"}, "own templates")],
)
def test_ijb_needs_its_own_pairs_and_templates(ijb, changes, message):
    with pytest.raises(InputError, match=message):
        audit_pairs(**ijb[0] | changes)
