"""What a small audit loads, and the process that paints its figures meanwhile."""

import pickle
import subprocess
import sys

import numpy as np

from faceaudit import load_result
from faceaudit.core.result import page_of
from faceaudit.report import background, drawing, painting

SCRIPT = """
import os, sys
from faceaudit.cli import main
os.cpu_count = lambda: 2
try:
    main(sys.argv[1:])
finally:
    print({"matplotlib", "numba", "loky", "scipy.optimize", "onnxruntime"} & {*sys.modules})
"""


def test_an_audit_of_scores_loads_no_search_and_leaves_the_same_figures_to_a_painter(write):
    rows = [f"s{i},yes,0.{i + 1},{i % 7 + 1}" for i in range(9)]
    table = write("t.csv", "\n".join(["subject,mated,score,rank", *rows]))
    write("pickle.py", "raise SystemExit")  # The painter must not import from the user's folder.
    command = [sys.executable, "-P", "-c", SCRIPT, "equity", "--transactions", table, "-o", "out"]
    run = subprocess.run(command, cwd=table.parent, capture_output=True, text=True, check=True)
    assert run.stdout.endswith("set()\n")
    out = table.parent / "out"
    drawn_here = page_of(saved := load_result(out)).files(saved)
    assert len(drawn_here) > 1
    assert {name: (out / name).read_bytes() for name in drawn_here} == drawn_here


def test_panels_come_back_in_order_when_shared_out_and_when_the_painter_dies(monkeypatch):
    axis, points = drawing.Scale("x"), np.arange(2)
    panels = [drawing.Lines(str(n), axis, axis, {"a": (points, points)}) for n in range(12)]
    monkeypatch.setattr(painting, "svgs", lambda some: [f"here {one.title}" for one in some])
    answer = b"Loading site settings\nproxy: " + background._ANSWER
    answer += pickle.dumps([f"there {n}" for n in range(10)])
    for said, place in (answer, "there"), (answer[:-9], "here"), (b"", "here"):
        code = f"import sys; sys.stdout.buffer.write({said!r})"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen([sys.executable, "-S", "-c", code], **pipes)
        process.wait()
        with background._painting_with(process):
            svgs = background.start_svgs(panels)()
        assert svgs == [*(f"{place} {n}" for n in range(10)), "here 10", "here 11"]
