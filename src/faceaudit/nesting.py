"""Limits on JSON and TOML, so that no file can exhaust the stack or the memory."""

import json
from pathlib import Path
from typing import Any

from faceaudit.errors import InputError, refuse

MAX_DEPTH = 200
MAX_JSON_BYTES = 256 * 2**20


def too_deep(path: Path) -> InputError:
    what = f"Values here are nested too deeply: the limit is {MAX_DEPTH} levels."
    return refuse(what, "Flatten them, or restore the file.", path)


def check_depth(value: object, path: Path) -> None:
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH + 1):
        held = [v.values() if isinstance(v, dict) else v for v in level if type(v) in (dict, list)]
        if not held:
            return
        level = [item for items in held for item in items]
    raise too_deep(path)


def parse_json(content: str | bytes, path: Path, *, strict: bool = True) -> Any:
    """As ``json.loads``, and with its errors, within the limit on nesting."""
    try:
        value = json.loads(content, strict=strict)
    except RecursionError:
        raise too_deep(path) from None
    check_depth(value, path)
    return value


def read_json(path: Path) -> Any:
    if path.stat().st_size > MAX_JSON_BYTES:
        what = f"This file is past the limit of {MAX_JSON_BYTES >> 20} MiB for JSON."
        raise refuse(what, "Restore the file.", path)
    return parse_json(path.read_bytes(), path)
