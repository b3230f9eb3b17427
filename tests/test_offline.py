"""No audit touches the network. The hook sees Python's sockets, not those of compiled code."""

import json
import os
import subprocess
import sys

import nibabel
import numpy as np
import polars as pl
from footage import Walk, draw_frames, write_video

from faceaudit.inputs.images import read_image
from faceaudit.simulate.head import simulate_head

WATCHED = """
import json, os, sys
OWN_NAME = "socket.gethostname"
seen = {"sockets": [], "telemetry_off": [], "codes": []}

def watch(event, details):
    if event.startswith(("socket.connect", "socket.send", "socket.get")) and event != OWN_NAME:
        seen["sockets"].append(event)
        raise PermissionError(event)
    if event == "import" and details[0] == "onnxruntime":
        seen["telemetry_off"].append(os.environ.get("ORT_DISABLE_TELEMETRY"))

sys.addaudithook(watch)
from faceaudit.cli import main
for command in sys.argv[1:]:
    try:
        main(command.split())
    except SystemExit as ended:
        seen["codes"].append(ended.code)

import socket
try:
    socket.socketpair()[0].sendmsg([b"."])  # Shows that the hook works.
except PermissionError:
    print(json.dumps(seen))
"""
STUDY = """
passes = "passes.csv"
thresholds = [0.5]
system = "dlib"
watchlist = "manifest.csv"
[[camera]]
name = "cam"
zone = "gate"
start = 0
video = "walk.mkv"
"""
COMMANDS = [
    "equity manifest.csv --system dlib --store store -o equity",
    "inclusion manifest.csv --system dlib --store store --fillers fillers.npy -o inclusion",
    "live study.toml -o live",
    "mri deface heads/a.nii -o cut.nii",
    "mri risk heads --system dlib -o risk",
]


def test_no_audit_connects_sends_or_looks_up_a_name(data, models, tmp_path, write):
    rng, london = np.random.default_rng(0), data / "london"
    photos = pl.read_csv(london / "manifest.csv", infer_schema=False)
    photos = photos.filter(pl.col("image_type").str.ends_with("front")).sort("subject").head(4)
    photos.select(
        "role",
        subject=pl.Series(list("aabb")),
        path=f"{london}/" + pl.col("path"),
        in_training=pl.Series(["yes", "yes", "no", "no"]),
    ).write_csv(tmp_path / "manifest.csv")
    write("fillers.npy", rng.normal(0, 0.1, (20, 128)).astype(np.float32))
    write("passes.csv", "subject,zone,start,end\na,gate,0,1\n")
    write("study.toml", STUDY)
    face = {"a": read_image(london / photos["path"][0])}
    write_video(tmp_path / "walk.mkv", draw_frames(face, [Walk("a", 0, 1)], 1, (320, 180), 5), 5)
    (tmp_path / "heads").mkdir()
    for name in "ab":
        head, _ = simulate_head(rng, voxel=4.0)
        nibabel.save(nibabel.Nifti1Image(head.values, head.affine), tmp_path / f"heads/{name}.nii")

    # As a user runs it, but on one core, so that no work escapes the hook in another process.
    unset = ("ORT_DISABLE_TELEMETRY", "HF_HUB_OFFLINE")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment |= {"FACEAUDIT_MODELS": str(models), "LOKY_MAX_CPU_COUNT": "1"}
    command = [sys.executable, "-c", WATCHED, *COMMANDS]
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    seen = json.loads(printed.splitlines()[-1])
    assert seen["codes"] == [0] * len(COMMANDS)
    assert seen["sockets"] == ["socket.sendmsg"]
    assert set(seen["telemetry_off"]) == {"1"}
