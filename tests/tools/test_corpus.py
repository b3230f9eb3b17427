"""A corpus holds the study's pixels and rates, and nothing that says who anyone is."""

import errno
import hashlib
import io
import os
import re
import shutil

import numpy as np
import polars as pl
import pytest
from PIL import Image
from polars.testing import assert_frame_equal

import faceaudit
from faceaudit.files import sole_writer
from faceaudit.inputs.images import read_image
from faceaudit.tools.corpus import columns_to_leave_out
from faceaudit.tools.pictures import copy_pictures

PEOPLE = [f"SECRET{n:02}" for n in range(12)]


class Corner:
    name, metric, provenance = "corner", "l2", {"revision": "1"}

    def embed(self, images):
        return np.array([image[0, 0] for image in images], float)


def table(path):
    return pl.read_csv(path, infer_schema=False)


@pytest.fixture
def study(tmp_path):
    """Sideways JPEGs full of metadata, of which one is cut short."""
    rng, folder, rows = np.random.default_rng(0), tmp_path / "SECRET-study", []
    folder.mkdir()
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x013B: "SECRET artist"})
    for person in PEOPLE:
        face = rng.integers(40, 160, (16, 24, 3))
        for day, role in enumerate(["reference", "probe", "probe"]):
            name = f"{person}-{day}.jpg"
            picture = Image.fromarray((face + rng.integers(0, 40, face.shape)).astype(np.uint8))
            picture.save(folder / name, exif=exif, comment="SECRET", xmp=b"<x>SECRET</x>")
            rows.append((person, name, role, f"{person} day {day}"))
    (folder / name).write_bytes((folder / name).read_bytes()[:200])
    columns = ["subject", "path", "role", "session"]
    pl.DataFrame(rows, columns, orient="row").write_csv(folder / "manifest.csv")
    people = {"subject": PEOPLE, "gender": ["F", "=M"] * 6, "Full name": "SECRET", "age": range(12)}
    pl.DataFrame(people).write_csv(folder / "subjects.csv")
    return folder


def export(cli, study, out, *more):
    return cli(
        "corpus", study / "manifest.csv", "--subjects", study / "subjects.csv", "-o", out, *more
    )


def test_the_corpus_gives_the_same_audit_and_names_no_one(cli, study, tmp_path):
    out = tmp_path / "out"
    code, printed = export(cli, study, out)
    assert code == 0
    assert "'full_name' was left out" in printed
    assert "SECRET11-2.jpg cannot be read" in printed
    files = {p.relative_to(out).as_posix(): p.read_bytes() for p in out.rglob("*") if p.is_file()}
    assert not [name for name, content in files.items() if b"SECRET" in name.encode() + content]
    sums = dict(line.split("  ")[::-1] for line in files.pop("SHA256SUMS").decode().splitlines())
    assert sums == {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    key = tmp_path / "out.key.csv"
    assert not any(path.stat().st_mode & 0o077 for path in (out, key, *out.rglob("*")))
    assert table(out / "subjects.csv").columns == ["subject", "gender", "age"]
    assert table(key)["corpus_path"].to_list() != table(out / "manifest.csv")["path"].to_list()

    def estimates(folder):
        tables = {"manifest": folder / "manifest.csv", "subjects": folder / "subjects.csv"}
        audit = faceaudit.audit_equity(**tables, system=Corner(), by="gender", threshold=20)
        return audit.estimates

    before = estimates(study)
    assert before.filter(metric="fta", condition="main", factor="all")["events"].item() == 1
    assert_frame_equal(estimates(out), before)

    assert export(cli, study, tmp_path / "again")[0] == 0
    assert not {*table(key)["corpus_subject"]} & {
        *table(tmp_path / "again/subjects.csv")["subject"]
    }


def test_every_kind_of_image_keeps_its_pixels_and_a_folder_its_roles(cli, data, tmp_path):
    shutil.copytree(data / "images", tmp_path / "study" / "one")
    assert cli("corpus", tmp_path / "study", "-o", tmp_path / "out")[0] == 0
    for old, new in table(tmp_path / "out.key.csv").select("path", "corpus_path").rows():
        with Image.open(tmp_path / "out" / new) as copy:
            assert np.array_equal(copy.convert("RGB"), read_image(tmp_path / "study" / old))
            assert all(re.match("jfif|progress", name) for name in copy.info)
    assert table(tmp_path / "out" / "manifest.csv")["role"].to_list().count("reference") == 1


@pytest.mark.parametrize(
    ("mode", "how", "suffix"),
    [
        ("RGB", {}, ".jpg"),
        ("RGB", {"progressive": True, "restart_marker_blocks": 1}, ".jpg"),
        ("L", {}, ".jpg"),
        ("CMYK", {}, ".png"),
    ],
)
def test_an_upright_jpeg_keeps_its_own_data_and_nothing_else(mode, how, suffix, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 48, 3), np.uint8)
    picture, source = Image.fromarray(pixels).convert(mode), tmp_path / "source.jpg"
    picture.save(plain := io.BytesIO(), "JPEG", **how)
    (exif := Image.Exif())[0x013B] = "SECRET"
    thumbnail = b"SECRET" + plain.getvalue()
    picture.save(source, exif=exif, comment=thumbnail, icc_profile=b"SECRET", dpi=(9, 9), **how)
    late = b"\xff\xfe\x00\x08SECRET\xff\xd9" + thumbnail
    source.write_bytes(source.read_bytes()[:-2] + late)

    (copy,) = copy_pictures([(source, tmp_path / "copy")])
    assert copy.suffix == suffix
    assert np.array_equal(read_image(tmp_path / f"copy{suffix}"), read_image(source))
    content = (tmp_path / f"copy{suffix}").read_bytes()
    assert b"SECRET" not in content
    assert suffix == ".png" or content == plain.getvalue()


def test_a_damaged_jpeg_is_copied_as_an_audit_reads_it(tmp_path):
    rng, source = np.random.default_rng(0), tmp_path / "source.jpg"
    Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(source, comment="x")
    whole = np.frombuffer(source.read_bytes(), np.uint8)
    for _ in range(150):
        damaged = whole.copy()
        damaged[rng.integers(len(whole), size=2)] = 0xFF, rng.integers(256)
        source.write_bytes(damaged)
        (copy,) = copy_pictures([(source, tmp_path / "copy")])
        if not copy.fault:
            assert np.array_equal(read_image(tmp_path / f"copy{copy.suffix}"), read_image(source))


def test_which_columns_are_left_out():
    telling = {
        "surname": ["Same"] * 4,
        "reach": ["x@example.org", "no", "no", "no"],
        "source": ["C:\\scans\\a", "no", "no", "no"],
        "badge": ["81", "82", "83", "84"],
        "twin": ["no", "no", "no", "of p-001"],
    }
    harmless = {"age": ["1", "2", "3", "4"], "site": ["in/out", "in/out", "2", "2"]}
    frame = pl.DataFrame({"subject": ["P_001", "2", "3", "4"], "path": "a"} | telling | harmless)
    names = [*telling, *harmless]
    assert list(columns_to_leave_out(frame, names, [], [])) == list(telling)
    assert {*columns_to_leave_out(frame, names, ["Badge"], ["age"])} ^ {*telling} == {
        "badge",
        "age",
    }
    with pytest.raises(faceaudit.InputError, match="Did you mean 'badge'"):
        columns_to_leave_out(frame, names, ["bagde"], [])


@pytest.mark.parametrize("ids", [["a", "b", "c1", "d2"], ["1", "20", "300", "4000"]])
def test_ids_that_are_all_short_or_plain_numbers(ids):
    columns = {"site": ["in", "in", "out", "out"], "code": [f"no. {one}" for one in ids]}
    frame = pl.DataFrame({"subject": ids, "path": "a"} | columns)
    assert columns_to_leave_out(frame, [*columns], [], []) == {"code": "it holds the old ids"}


def test_nothing_is_replaced_and_the_key_stays_outside(cli, study, tmp_path):
    out, key = tmp_path / "out", tmp_path / "out.key.csv"
    assert "handed over" in export(cli, study, out, "--key", out / "key.csv")[1]
    assert "in use" in export(cli, study, study)[1]
    key.write_text("earlier")
    assert (export(cli, study, out)[0], key.read_text()) == (2, "earlier")
    key.unlink()
    (tmp_path / ".out.unfinished").mkdir()
    with sole_writer(tmp_path / ".out.unfinished"):
        assert "Another run" in export(cli, study, out)[1]
    (study / "SECRET01-0.jpg").write_bytes((study / "SECRET00-0.jpg").read_bytes() + b"more")
    assert "row 5: 'SECRET01-0.jpg' has the pixels" in export(cli, study, out)[1]
    assert list(tmp_path.iterdir()) == [study]


@pytest.mark.parametrize("writes", [0, 38, 40])
def test_a_full_disk_leaves_neither_corpus_nor_key(cli, study, tmp_path, monkeypatch, writes):
    left = iter(range(writes))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    assert export(cli, study, tmp_path / "out")[0] == 1
    assert list(tmp_path.iterdir()) == [study]


@pytest.mark.usefixtures("windows")
def test_under_windows_rules_an_empty_folder_is_filled_and_nothing_is_left_beside_it(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "ann.png")
    (tmp_path / "list.csv").write_text("subject,path\nann,ann.png\n")
    (tmp_path / "out").mkdir()
    faceaudit.export_corpus(tmp_path / "list.csv", tmp_path / "out")
    assert faceaudit.verify(tmp_path / "out").passed
    assert not list(tmp_path.glob(".*"))


def test_a_session_is_dropped_however_its_heading_is_typed(cli, study, tmp_path):
    assert export(cli, study, tmp_path / "out", "--drop", "Session")[0] == 0
    assert table(tmp_path / "out" / "manifest.csv").columns == ["subject", "path", "role"]
