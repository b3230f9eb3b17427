"""What a Dask worker does round each task, so that the task runs as it would in the client."""

import os
import pickle
import sys
import threading
from contextlib import ExitStack, chdir
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from distributed import get_worker

from faceaudit.compute.place import Place, working_at
from faceaudit.errors import refuse

VERSION = version("faceaudit")

# A process has one working folder and one copy of each detector, so its tasks take turns.
_TURN = threading.Lock()
_last_run = ""


@dataclass(frozen=True)
class Run:
    """What a worker must know of its client."""

    token: str
    folder: Path
    device: str
    version: str


def serve(run: Run, work: bytes, task: bytes) -> Any:
    """``work(task)``. They come pickled, or Dask would look inside them for keys and tasks."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    worker = get_worker()
    if run.version != VERSION:
        raise refuse(
            f"The worker {worker.address} has faceaudit {VERSION}, not {run.version}.",
            "Install the same version on every machine.",
        )
    with _TURN, ExitStack() as stack:
        try:
            stack.enter_context(chdir(run.folder))
        except OSError as error:
            raise refuse(
                f"The worker {worker.address} cannot enter this folder ({error.strerror}).",
                "Run from a folder that every worker sees under the same path.",
                run.folder,
            ) from error
        _forget_other_runs(run.token)
        stack.enter_context(working_at(Place(run.device, threads=worker.state.nthreads)))
        return pickle.loads(work)(pickle.loads(task))


def _forget_other_runs(token: str) -> None:
    """Weights and templates are cached by path, and a later run may mean another file by it."""
    global _last_run
    if token == _last_run:
        return
    _last_run = token
    for name, module in list(sys.modules.items()):
        if name.startswith(("faceaudit.systems.", "faceaudit.scans.", "faceaudit.video.")):
            for value in list(vars(module).values()):
                if hasattr(value, "cache_clear"):
                    value.cache_clear()
