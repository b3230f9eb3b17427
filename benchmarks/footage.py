"""Video in which photographs cross the frame to a script, for video.py and for the tests."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from faceaudit.inputs.images import Pixels


@dataclass(frozen=True)
class Walk:
    """A photograph that is in view from ``start`` until ``end``, in seconds.

    It is ``size`` pixels high. ``lane`` places it between the top (0) and the bottom (1), and
    ``route`` gives its first and last place between the left (0) and the right (1).
    """

    who: str
    start: float
    end: float
    lane: float = 0.5
    size: int = 240
    route: tuple[float, float] = (0, 1)


def draw_frames(
    photographs: Mapping[str, Pixels],
    script: Sequence[Walk],
    seconds: float,
    size: tuple[int, int] = (640, 360),
    rate: int = 25,
) -> Iterator[Pixels]:
    """Frames of ``size`` (width, height). Later walks in the script pass in front of earlier."""
    scenery = np.random.default_rng(0).integers(90, 170, (9, 16, 3), dtype=np.uint8)
    background = Image.fromarray(scenery).resize(size)
    figures = {}
    for who, height in {(walk.who, walk.size) for walk in script}:
        photograph = Image.fromarray(photographs[who])
        width = round(height * photograph.width / photograph.height)
        figures[who, height] = photograph.resize((width, height))
    for index in range(round(seconds * rate)):
        frame = background.copy()
        for walk in script:
            if walk.start <= index / rate < walk.end:
                figure = figures[walk.who, walk.size]
                along = float(np.interp(index / rate, (walk.start, walk.end), walk.route))
                left, top = along * (size[0] - figure.width), walk.lane * (size[1] - figure.height)
                frame.paste(figure, (round(left), round(top)))
        yield np.asarray(frame)


def write_video(
    path: Path, frames: Iterable[Pixels], rate: int = 25, options: Mapping[str, str] | None = None
) -> Path:
    """H.264 with a key frame each second. The suffix names the container; ``options`` are its."""
    import av

    with path.open("wb") as file, av.open(file, "w", options=dict(options or {})) as container:
        settings = {"preset": "veryfast", "crf": "20", "g": str(rate), "sc_threshold": "0"}
        stream = container.add_stream("libx264", rate, settings | {"threads": "1"})
        assert isinstance(stream, av.VideoStream)
        for index, image in enumerate(frames):
            if index == 0:
                stream.height, stream.width = image.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())
    return path
