"""Damaged, oversized and pickled files: each reader gives its result or an ``InputError``."""

import io
import pickle
import random
import re
import struct
import subprocess
import sys
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import nibabel
import numpy as np
import polars as pl
import pytest

from faceaudit.errors import InputError
from faceaudit.inputs.embeddings import read_embeddings, read_features
from faceaudit.inputs.images import UnreadableImage, read_image
from faceaudit.inputs.manifest import read_list
from faceaudit.inputs.tables import read_table
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.studies.equity.recorded import read_scores
from faceaudit.studies.live import logs
from faceaudit.studies.live.options import Camera, LiveOptions
from faceaudit.studies.live.site import Clock, Site, site_of
from faceaudit.studies.mri.metadata.sidecars import scrub
from faceaudit.systems import load_system
from faceaudit.systems.dlib import LANDMARKS, NETWORK
from faceaudit.systems.onnx import read_description

PIECES = [
    *(bytes([code]) for code in b",;\t\n\r\"'[]{}=.:- \\\0\xff"),
    *(b"nan", b"inf", b"1e999", b"9" * 30, b"-1", b"0", b"null", b"true", b"\\ud800", b"\\u0000"),
    *("\u0663".encode(), "\u2028".encode(), b"0001-01-01", b"99:59", b"_row", b"*"),
]


def mutated(content, rng):
    for _ in range(rng.randint(1, 2)):
        words = re.split(rb"([^\w.])", content)
        at = rng.randrange(len(words))
        words[at] = rng.choice([*PIECES, b"", words[at] * 2, words[at][1:], rng.choice(words)])
        content = b"".join(words[: at + 1] if rng.random() < 0.1 else words)
    return content


def log(read):
    cameras = {"n1": Camera(name="n1", zone="north")}
    return lambda path: read(path, Site(cameras, Clock("Europe/London")))


def scores(format, truth=None):
    def read(path):
        given = truth and path.with_name("truth.csv")
        if given:
            given.write_text(truth)
        read_scores(EquityOptions(scores=[path], format=format, truth=given))

    return read


def saved(save, *values):
    file = io.BytesIO()
    save(file, *values)
    return file.getvalue()


READERS = {
    "table.csv": (lambda path: read_table(path, ["subject"]), b'subject,x\n"a,b",1\nc,2\n'),
    "alerts.csv": (
        log(logs.read_alerts),
        b"time,camera,candidate,score\n2022-07-14T10:00:05.5+01:00,n1,a,0.5\n"
        b"14/07/2022 1:02:03 pm,n1,b,0.7\n1657789215.25,n1,c,0.9\n",
    ),
    "crowd.csv": (log(logs.read_crowd), b"zone,start,end,people\nnorth,10:00,11:00,9\nnorth,1,2,3"),
    "bob.txt": (scores("bob"), b"a a a1 0.9\nb a a1 0.2\na b b1 0.3\nb b b1 0.8\n"),
    "candidates.csv": (
        scores("candidates", "probe,subject,mate\np,a,a\nq,b,\n"),
        b"probe,candidate,score,rank\np,a,0.9,1\np,c,0.2,2\nq,a,0.3,1\nq,c,0.1,2\n",
    ),
    "1.bin": (
        lambda path: read_features(path.parent, ["1"], ".bin"),
        struct.pack("<4i2f", 2, 1, 4, 5, 1, 2),
    ),
    "vectors.npy": (read_embeddings, saved(np.save, np.ones((2, 2), np.float32))),
    "list.json": (read_list, b'{"path": ["a/1.jpg", "b/2.jpg"], "id": ["a", 2]}'),
    "scan.json": (scrub, b'{"PatientName": "A^B", "x": [{"StudyDate": "20200314"}], "y": "z"}'),
    "participants.tsv": (scrub, b'participant_id\tdob\tname\nsub-1\t1990-03-14\t"A B"\n'),
    "study.toml": (
        lambda path: site_of(LiveOptions.gather({"study": path})),
        b'passes="p.csv"\nthresholds=[0.6]\nby=["a:b"]\nstart=2022-07-14T10:00:00\n'
        b'timezone="UTC"\nbands={age=3}\n[[camera]]\nname="n"\nzone="z"\nclock_offset=2.5\n',
    ),
    "model.toml": (
        read_description,
        b'file="m.onnx"\nsize=[112,96]\nchannels="rgb"\nmean=127.5\nstd=128\nalignment="box"\n'
        b'metric="cosine"\n',
    ),
}
TRIALS = {"bob.txt": 5, "candidates.csv": 5, "alerts.csv": 8, "crowd.csv": 8}


@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_is_read_or_refused(write, name):
    (read, content), rng = READERS[name], random.Random(0)
    read(write(content, name))
    for _ in range(TRIALS.get(name, 40)):
        with suppress(InputError):
            read(write(mutated(content, rng), name))


def test_damaged_weights_never_reach_their_parser(models, write, tmp_path):
    (tmp_path / LANDMARKS.name).symlink_to(models / LANDMARKS.name)
    content, rng = (models / NETWORK.name).read_bytes(), random.Random(0)
    for at in rng.sample(range(400), 3):
        write(content[:at] + bytes([content[at] ^ 0x80]) + content[at + 1 :], NETWORK.name)
        with pytest.raises(InputError, match="damaged"):
            load_system("dlib", tmp_path)


@pytest.mark.parametrize("above", ["Study list\n\n", "Who\t\tBirth\n", "Exported: today, noon\r\n"])
def test_a_title_does_not_hide_a_birth_date(write, above):
    path = write(f"{above}participant_id\tsex\tdob\nsub-1\tF\t1990-03-14\n", "participants.tsv")
    assert sorted(scrub(path).changes) == ["dob"]
    assert scrub(path).content == path.read_bytes().replace(b"1990-03-14", b"n/a")


class Touch:
    """Makes a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(write, tmp_path):
    trap = Touch(tmp_path / "unpickled")
    objects = np.array([[trap]], dtype=object)
    others = {
        "face.jpg": read_image,
        NETWORK.name: lambda path: load_system("dlib", path.parent),
        "matrix.npy": scores("matrix"),
    }
    readers = {name: read for name, (read, _) in READERS.items()} | others
    pickles = [pickle.dumps(trap, 0), pickle.dumps(trap)]
    for content in [*pickles, saved(np.save, objects), saved(np.savez, objects)]:
        for name, read in readers.items():
            with suppress(InputError, UnreadableImage):
                read(write(content, name))
    assert not trap.path.exists()
    pickle.loads(pickles[0])
    assert trap.path.exists()


UNDER_CAPS = """
import resource
from pathlib import Path

resource.setrlimit(resource.RLIMIT_DATA, (1500 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

from faceaudit.errors import InputError
from faceaudit.inputs import images, manifest, tables
from faceaudit.files import read_study
from faceaudit.core.result import load_result
from faceaudit.studies.mri.metadata import sidecars
from faceaudit.studies.mri.scans.scan import find_scans, open_scan
from faceaudit.systems.store import open_store

READERS = {
    "result.json": load_result,
    "store.json": lambda path: open_store(path.parent),
    "list.json": manifest.read_list,
    ".json": sidecars.scrub,
    ".toml": read_study,
    ".png": images.read_image,
    ".nii": lambda path: open_scan(find_scans(path).scans[0]).volume(),
}
for path in Path().glob("*/*"):
    try:
        READERS.get(path.name, READERS.get(path.suffix, tables.read_table))(path)
    except InputError as error:
        print(path, error.problems[0].what, sep=":")
"""


def png(side):
    chunks = [b"IHDR" + struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0), b"IDAT", b"IEND"]
    packed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(packed)


def sheet_with_a_far_cell(file):
    """It claims to be two cells, and the second is in the last row and column."""
    near = saved(lambda book: pl.DataFrame({"subject": ["a"]}).write_excel(book))
    with zipfile.ZipFile(io.BytesIO(near)) as source, zipfile.ZipFile(file, "w") as far:
        for name in source.namelist():
            far.writestr(name, source.read(name).replace(b'<c r="A2"', b'<c r="XFD1048576"'))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")
def test_files_past_a_limit_are_refused_under_caps_on_memory_and_time(write, tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((3000, 3000, 3000))
    header.set_sform(np.eye(4), 1)
    rows = pl.select(subject=pl.repeat(True, 20_000_001))
    deep = {depth: "[" * depth + "]" * depth for depth in (201, 200_000)}
    files = {
        "a/face.png": (png(50_000), "150 megapixels"),
        "a/head.nii": (header.binaryblock + bytes(1000), "voxels"),
        "a/rows.parquet": (saved(rows.write_parquet), "20,000,000 rows"),
        "a/columns.csv": ("x," * 20_000 + "\n1", "16,384 columns"),
        "a/far.xlsx": (saved(sheet_with_a_far_cell), "200,000,000 cells"),
        "a/keys.toml": ("a." * 400_000 + "a = 1", "200 levels"),
        "a/tables.toml": ("[" + '"a" . ' * 100_000 + "a]", "200 levels"),
    }
    for depth, nested in deep.items():
        files[f"{depth}/study.toml"] = (f"a = {nested}", "200 levels")
        files[f"{depth}/list.json"] = (f'{{"path": {nested}}}', "recursion limit")
        for name in ("result", "store", "scan"):
            files[f"{depth}/{name}.json"] = (nested, "200 levels")
    for name, (content, _) in files.items():
        write(content, name)
    for name in ("result.json", "store.json", "scan.json", "list.json", "study.toml", "t.csv"):
        with write("", f"huge/{name}").open("wb") as file:
            file.truncate(3 * 2**30)  # A hole, which takes no room.
        files[f"huge/{name}"] = (None, "limit|at most")

    command = [sys.executable, "-c", UNDER_CAPS]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stderr
    said = dict(line.split(":", 1) for line in ran.stdout.splitlines())
    assert {
        n: said.get(n) for n, (_, w) in files.items() if not re.search(w, said.get(n, ""))
    } == {}
