"""Painting in a second process, which imports matplotlib while this one runs the audit.

The process is sent one pickled list of panels at a time, and answers with their SVG. It ends when
its input closes, and so with this one, however that ends.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from faceaudit.report.drawing import Panel

_PANELS_FOR_AN_IMPORT = 8
"""About as many as are painted in the time that matplotlib takes to import."""

_ANSWER = b"faceaudit's panels follow\n"
"""Marks an answer, since a site's start-up script or a library may print too."""

_painter: ContextVar["subprocess.Popen[bytes] | None"] = ContextVar("painter", default=None)


def painter_at_hand() -> AbstractContextManager[None]:
    """Within this, ``start_svgs`` has a second process, where that would save time."""
    if "matplotlib" in sys.modules or (os.cpu_count() or 1) < 2:
        return nullcontext()
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],  # -P: import nothing from the user's folder.
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    return _painting_with(process)


@contextmanager
def _painting_with(process: "subprocess.Popen[bytes]") -> Iterator[None]:
    token = _painter.set(process)
    try:
        yield
    finally:
        _painter.reset(token)
        process.kill()
        process.communicate()  # Closes its pipes, broken or not.


def start_svgs(panels: Sequence["Panel"]) -> Callable[[], list[str]]:
    """Start painting. The function that this gives will finish, and give each panel as SVG."""
    if (process := _painter.get()) is None:
        return lambda: _paint(panels)
    requests, answers = process.stdin, process.stdout
    assert requests is not None
    assert answers is not None
    sent = (len(panels) + _PANELS_FOR_AN_IMPORT) // 2
    with suppress(OSError):
        pickle.dump(panels[:sent], requests)
        requests.flush()

    def finish() -> list[str]:
        rest = _paint(panels[sent:])
        while (line := answers.readline()) and not line.endswith(_ANSWER):
            pass
        try:
            return [*pickle.load(answers), *rest]
        except (EOFError, pickle.UnpicklingError):  # It died. Any fault will now show here.
            return [*_paint(panels[:sent]), *rest]

    return finish


def _paint(panels: Sequence["Panel"]) -> list[str]:
    if not panels:
        return []
    from faceaudit.report.painting import svgs

    return svgs(panels)


def _serve() -> None:
    gc.disable()  # It would only walk the libraries as they load.
    from faceaudit.report.painting import svgs

    gc.freeze()
    gc.enable()
    while True:
        answer = pickle.dumps(svgs(pickle.load(sys.stdin.buffer)))
        sys.stdout.buffer.write(_ANSWER + answer)
        sys.stdout.flush()


if __name__ == "__main__":
    _serve()
