"""Telling a pickle by its first bytes. Loading one can run any code, so none is ever loaded."""

import re
from contextlib import suppress
from pathlib import Path

from faceaudit.errors import refuse

# Protocols 2 to 5 start with their number; 0 and 1 with the opening of a tuple, list or dict.
_NUMBERED = rb"\x80[\x02-\x05][^\0]"
PICKLE = _NUMBERED + rb"|\(+[\](ldc]|[\]}]q"
IS_PICKLE = "This file is a pickle, as InsightFace's verification sets are; it is never unpickled."


def refuse_pickle(path: Path) -> None:
    """Refuse a pickle. Text may start as the oldest ones do, so those are told by name as well."""
    start = b""
    with suppress(OSError):  # The file's own reader says why it cannot be read.
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(16)
    if re.match(PICKLE if path.suffix.lower() in (".bin", ".pkl") else _NUMBERED, start):
        raise refuse(
            IS_PICKLE,
            "Give the data set's images and its list of pairs, a table of scores, or a .npy array.",
            path,
        )
