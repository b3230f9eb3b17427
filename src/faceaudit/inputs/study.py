"""The study file: a command's options, kept in TOML so that a study can be filed and rerun."""

import re
import tomllib
from pathlib import Path
from typing import Any

from faceaudit.errors import Problem, Problems, refuse, unreadable
from faceaudit.files import MAX_DEPTH, check_depth, too_deep
from faceaudit.text import column_name

MAX_BYTES = 2**20
# tomllib needs memory by the square of a dotted key's parts, so they are counted before it runs.
_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(f"(?:{_KEY_PART}){{{MAX_DEPTH}}}")


def read_study(path: Path) -> dict[str, Any]:
    """The file's settings, with top-level keys in plain form: target-fpir is ``target_fpir``."""
    settings = _parse(path)
    check_depth(settings, path)
    problems = Problems()
    typed: dict[str, str] = {}
    for key in settings:
        first = typed.setdefault(column_name(key), key)
        if first != key:
            problems.append(Problem(f"{first!r} and {key!r} are one setting.", "Keep one.", path))
    problems.raise_any()
    return {name: settings[key] for name, key in typed.items()}


def _parse(path: Path) -> dict[str, Any]:
    """The file's TOML. One that is too large or too deeply nested is refused unparsed."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise refuse(
                f"This file is past the limit of {MAX_BYTES:,} bytes for a study file.",
                "Name the TOML file that holds the study's options.",
                path,
            )
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise unreadable(path, error) from error
    except UnicodeError as error:
        raise refuse("This file is not UTF-8 text.", "Save it as UTF-8.", path) from error
    if _DEEP_KEY.search(text):
        raise too_deep(path)
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise too_deep(path) from error
    except ValueError as error:
        # tomllib gives the line only in its message, and none for a fault at the very end.
        line = re.search(r"at line (\d+)", str(error))
        raise refuse(
            f"This is not valid TOML: {error}.",
            'Write each setting once, as name = 0.6 or name = "text", with straight quotes, '
            "plain spaces, a decimal point, and / in paths.",
            path,
            int(line[1]) if line else text.rstrip().count("\n") + 1,
        ) from error
