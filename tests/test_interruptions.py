"""Runs that are killed, fill the disk, or meet another run on their output.

A run halts itself just before its n-th step on disk, so a seed gives the same moments each time.
"""

import json
import os
import shutil
import signal
import subprocess
import sys

import nibabel
import numpy as np
import pytest
from PIL import Image

from faceaudit import InputError, load_result
from faceaudit.simulate.embeddings import StudyDesign, simulate_study
from faceaudit.simulate.scores import TrialDesign, save_trial
from faceaudit.studies.mri.release.destination import UNFINISHED
from faceaudit.systems.store import open_store

PLUGIN = """
import numpy

class Corner:
    name, metric, provenance = "corner", "l2", {"revision": "1"}

    def embed(self, images):
        return numpy.array([image[0, 0] for image in images], float)
"""
SYSTEM = ("--system", "interrupted_plugin:Corner")

# Imports once, then forks for each order. It says when the child halts, and how it ended.
LAUNCHER = """
import json, numpy, os, resource, signal, sys, traceback
import faceaudit.studies.inclusion.audit, faceaudit.studies.mri.release.deface
import faceaudit.tools.embed
import faceaudit.studies.mri.scans.nifti_mgz, faceaudit.studies.mri.head.examination, pydicom
from faceaudit.cli import main
import faceaudit.tools.forget, faceaudit.studies.equity.audit, faceaudit.studies.live.audit
faceaudit.studies.mri.head.template.load_template(None)
faceaudit.top_k(*[numpy.eye(3, dtype="f4")] * 2, 1, metric="l2")  # Loads the compiled search.

def run(arguments, watched, halt_at, limit):
    steps = 0
    def step(event, details):
        nonlocal steps
        changes = ("open", "os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.truncate")
        if event in changes and watched in str(details[:2]):
            steps += 1
            if steps == halt_at:
                os.kill(os.getpid(), signal.SIGSTOP)
    sys.addaudithook(step)
    sys.stdout = sys.stderr = open(os.devnull, "w")
    if limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    try:
        main(arguments)
    except SystemExit as ended:
        return {"code": ended.code, "steps": steps}
    except BaseException:
        return {"code": traceback.format_exc()}

def tell(**news):
    os.write(1, json.dumps(news).encode() + b"\\n")

for order in sys.stdin:
    if not (pid := os.fork()):
        tell(**run(*json.loads(order)))
        os._exit(0)
    while os.WIFSTOPPED(status := os.waitpid(pid, os.WUNTRACED)[1]):
        tell(halted=pid)
    if status:
        tell(code=os.waitstatus_to_exitcode(status))
"""


class Runs:
    def __init__(self, launcher):
        self.launcher = launcher
        self.halted = None

    def start(self, arguments, watched="", halt_at=0, limit=0):
        order = [[str(argument) for argument in arguments], str(watched), halt_at, limit]
        print(json.dumps(order), file=self.launcher.stdin, flush=True)
        return self._news()

    def send(self, number):
        os.kill(self.halted, number)
        return self._news()

    def kill(self, arguments, watched, at):
        assert "halted" in self.start(arguments, watched, at)
        assert self.send(signal.SIGKILL)["code"] == -signal.SIGKILL

    def _news(self):
        news = json.loads(self.launcher.stdout.readline())
        self.halted = news.get("halted")
        return news


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Twelve people's photographs, fillers, a plug-in, and three scans that are quick to copy."""
    folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    rows = ["subject,path,in_training"]
    for person, face in enumerate(rng.integers(0, 200, (12, 3))):
        for path in (f"{person}-{n}.png" for n in range(3)):
            Image.new("RGB", (4, 4), tuple(face + rng.integers(0, 50, 3))).save(folder / path)
            rows.append(f"p{person},{path},{'yes' if person % 2 else 'no'}")
    (folder / "manifest.csv").write_text("\n".join(rows))
    np.save(folder / "fillers.npy", rng.uniform(0, 255, (50, 3)).astype(np.float32))
    (folder / "interrupted_plugin.py").write_text(PLUGIN)
    for n in range(1, 4):
        scan = folder / "scans" / f"sub-0{n}" / f"sub-0{n}_mask.nii"
        scan.parent.mkdir(parents=True)
        nibabel.save(nibabel.Nifti1Image(np.pad(np.full((3, 3, 3), n, "u1"), 5), np.eye(4)), scan)
        scan.with_suffix(".json").write_text('{"Type": "Brain"}')
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder


@pytest.fixture(scope="module")
def launcher(study):
    unlike = {"PYTHONHASHSEED": "1", "POLARS_MAX_THREADS": "3"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", LAUNCHER], cwd=study, env=os.environ | unlike, **pipes
    ) as process:
        yield process


@pytest.fixture
def runs(launcher):
    yield (runs := Runs(launcher))
    if runs.halted:
        runs.send(signal.SIGKILL)


def moments(steps, number):
    """One seeded moment in each of ``number`` equal stretches of a run."""
    rng = np.random.default_rng(0)
    return [int(rng.choice(part)) for part in np.array_split(np.arange(1, steps + 1), number)]


def contents(root):
    files = (path for path in root.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


def embed(study, out):
    return ["embed", study / "manifest.csv", *SYSTEM, "-o", out]


def deface(study, out):
    return ["mri", "deface", study / "scans", "-o", out]


def store_is_a_true_beginning(out, whole):
    if (out / "store.json").exists():
        held = open_store(out).everything()[0].vectors
        assert np.array_equal(held.ravel(), np.frombuffer(whole["vectors.f32"], "f4")[: held.size])


def tree_is_whole_or_marked(out, whole):
    found = {name: content for name, content in contents(out).items() if name in whole}
    assert found.items() <= whole.items()
    assert not found or found == whole or (out / UNFINISHED).exists()


@pytest.mark.parametrize(
    ("command", "check"), [(embed, store_is_a_true_beginning), (deface, tree_is_whole_or_marked)]
)
def test_a_run_cut_short_resumes_to_the_same_bytes(runs, cli, study, tmp_path, command, check):
    steps = runs.start(command(study, tmp_path / "whole"), tmp_path)["steps"]
    whole = contents(tmp_path / "whole")

    def resumes(out):
        check(out, whole)
        assert cli(*command(study, out))[0] == 0
        assert contents(out) == whole

    for at in moments(steps, 5):
        runs.kill(command(study, tmp_path / f"killed-{at}"), tmp_path, at)
        resumes(tmp_path / f"killed-{at}")

    assert runs.start(command(study, tmp_path / "full"), limit=2000)["code"] in (1, 2)
    resumes(tmp_path / "full")

    twice = command(study, tmp_path / "twice")
    runs.start(twice, tmp_path, steps // 2)
    code, printed = cli(*twice)
    assert (code, "Another run" in printed) == (2, True)
    assert runs.send(signal.SIGCONT)["code"] == 0
    assert contents(tmp_path / "twice") == whole


def test_an_audit_cut_short_leaves_the_old_result_or_the_new(runs, cli, study, tmp_path):
    out, store = tmp_path / "result", tmp_path / "store"
    audit = ["inclusion", study / "manifest.csv", *SYSTEM, "--store", store, "-o", out]
    audit += ["--fillers", study / "fillers.npy", "--people", 4, "--seed", 7, "--no-report"]

    def tables():
        assert cli("verify", out)[0] == 0
        return {name: held for name, held in contents(out).items() if name[0] != "."} | {
            name: None for name in ("result.json", "result.sha256") if (out / name).exists()
        }

    runs.kill(audit, store, 15)
    with pytest.raises(InputError):
        load_result(out)
    assert cli(*audit)[0] == 0
    new = tables()
    assert cli(*audit, "--rank", 2)[0] == 0
    old = tables()
    assert old != new

    assert runs.start(audit, limit=2000)["code"] in (1, 2)
    assert tables() == old

    # Once while the files are drafted, and once while they are moved into place.
    for watched, left in ((out / ".draft", old), (out / ".ready", new)):
        runs.start(audit, watched, moments(10, 2)[1])
        if (out / "result.json").exists():
            assert (out / "estimates.csv").read_bytes() == old["estimates.csv"]
        if left is old:
            assert "Another run" in cli(*audit)[1]
        runs.send(signal.SIGKILL)
        assert tables() == left

    shutil.rmtree(store)
    assert cli(*audit)[0] == 0
    assert tables() == new
    assert not [name for name in contents(out) if name[0] == "."]


@pytest.mark.parametrize("audit", ["equity", "live"])
def test_another_process_gives_the_same_tables_byte_for_byte(audit, runs, cli, tmp_path):
    """For the inclusion audit, the test above shows it."""
    rng = np.random.default_rng(0)
    if audit == "live":
        inputs = [save_trial(TrialDesign(12, 3, 2000, 2), tmp_path, rng)]
    else:
        files = simulate_study(StudyDesign(12, 3, 30, 16), rng).save(tmp_path)
        inputs = [files.pop("manifest"), "--metric=cosine"]
        inputs += [f"--{option}={file}" for option, file in files.items()]
    command = [audit, *inputs, "--threshold=0.6", "--by=gender", "--min-group=2", "--seed=7"]
    command += ["--no-report", "-o"]
    assert runs.start([*command, tmp_path / "there"])["code"] == 0
    assert cli(*command, tmp_path / "here")[0] == 0
    here, there = (contents(tmp_path / side) for side in ("here", "there"))
    assert {name for name in here if here[name] != there[name]} == {"result.json", "result.sha256"}
    assert len(here) >= 8


def test_an_erasure_cut_short_is_finished_by_running_it_again(runs, cli, study, tmp_path):
    first = tmp_path / "first"
    assert cli("corpus", study / "manifest.csv", "-o", first / "corpus")[0] == 0
    audit = ["inclusion", first / "corpus/manifest.csv", *SYSTEM, "--store", first / "store"]
    audit += ["--fillers", study / "fillers.npy", "--no-report"]
    assert cli(*audit, "-o", first / "result")[0] == 0

    def forget(name, *parts):
        copy = shutil.copytree(first, tmp_path / name)
        return ["forget", "p3", *(copy / part for part in ("corpus", "store", *parts))]

    def resumes(name, parts, watched, at, whole):
        again, copy = forget(name, *parts), tmp_path / name
        runs.kill(again, copy / watched, at)
        assert len(open_store(copy / "store").outcomes) in (33, 36)
        assert load_result(copy / "result").transactions.height in (66, 72)
        assert cli(*again)[0] == 0
        assert contents(copy) == contents(tmp_path / whole)

    # A result takes longest to make again, so most runs leave it out.
    steps = runs.start(forget("quick"), tmp_path)["steps"]
    assert len(contents(first)) - len(contents(tmp_path / "quick")) == 3
    for at in moments(steps, 6):
        resumes(f"killed-{at}", [], "", at, "quick")
    resumes("images", [], "corpus/images", 2, "quick")
    resumes("key", [], ".corpus.key.csv.", 2, "quick")

    assert cli(*forget("whole", "result"))[0] == 0
    resumes("moving", ["result"], "result/.ready", moments(10, 2)[1], "whole")
