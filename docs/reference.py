"""Write docs/python.md and docs/options.md from the code: python docs/reference.py"""

import inspect
import re
import textwrap
from pathlib import Path

import typer

import faceaudit
from faceaudit.cli import app

PAGE = Path(__file__).with_name("python.md")
OPENING = """# Python reference

These names of `faceaudit` are public, and every submodule is private.
[A first audit](notebook.md) shows them at work.

`python docs/reference.py` writes this page from the docstrings, so make any change there."""
OPTIONS_PAGE = Path(__file__).with_name("options.md")
OPTIONS_OPENING = """# Options

This page lists every command's arguments and flags. `--help` prints the same for one command, as in
`faceaudit equity --help`. See also the [exit codes](thresholds.md#exit-codes).

`python docs/reference.py` writes this page from the code, so make any change there."""


def public():
    """Each public object by its name, with the methods of Result after their class."""
    found = {name: getattr(faceaudit, name) for name in faceaudit.__all__}
    for name, member in vars(faceaudit.Result).items():
        if inspect.isfunction(member) and not name.startswith("_"):
            found[f"Result.{name}"] = member
    return {name: found[name] for name in sorted(found, key=str.lower)}


def sections(documented):
    """A numpydoc docstring's text by heading. What comes before the first heading is under ""."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(documented), flags=re.MULTILINE)
    return dict(zip(["", *parts[1::2]], map(str.strip, parts[::2]), strict=True))


def entries(section):
    """The name, type and description of each item that a section lists."""
    for item in re.split(r"\n+(?=\S)", section):
        heading, _, description = item.partition("\n")
        name, _, kind = heading.partition(" : ")
        yield name, kind, " ".join(description.split())


def wrapped(text, indent):
    return textwrap.fill(
        text, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def call(name, function):
    """The signature, without the types and defaults that the list of parameters gives."""
    bare = [
        parameter.replace(annotation=parameter.empty, default=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"```text\n{wrapped(f'{name}{inspect.Signature(bare)}', '    ')}\n```"


def bullet(name, kind, description):
    kind = f" ({kind})" if kind else ""
    return wrapped(f"- `{name}`{kind}{': ' if description else ''}{description}", "  ")


def describe(name, documented):
    """The paragraphs about one name."""
    yield f"## {name}"
    if inspect.isfunction(documented):
        yield call(name, documented)
    for heading, text in sections(documented).items():
        if heading:
            yield f"**{heading}**"
        if heading == "Examples":
            for part in text.split("\n\n"):
                yield f"```pycon\n{part}\n```" if part.startswith(">>>") else part
        elif heading in ("Parameters", "Attributes", "Returns", "Raises"):
            yield "\n".join(bullet(*entry) for entry in entries(text))
        else:
            yield text


def markdown():
    names = public()
    index = ", ".join(f"[`{name}`](#{name.lower().replace('.', '')})" for name in names)
    parts = [part for name, documented in names.items() for part in describe(name, documented)]
    text = "\n\n".join([OPENING, wrapped(index, ""), *parts]) + "\n"
    return re.sub(r"(?<!`)``(?!`)", "`", text)


def commands(command, name="faceaudit"):
    """Each command that can be run, with its full name."""
    if not hasattr(command, "commands"):
        yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def escaped(help_text):
    """Help as one line of Markdown, with its flags as code."""
    text = re.sub(r"[\\*<|\[]", r"\\\g<0>", " ".join(help_text.split()))
    return re.sub(r"(?<![\w-])--[a-z][\w-]*", r"`\g<0>`", text)


def option_rows(command):
    """A row of a table for each argument and flag that --help shows."""
    for parameter in command.params:
        if record := parameter.get_help_record(typer.Context(command)):
            usage = re.sub(r" <(str|list\[.*\]|[Pp]ath)>$", "", record[0]).replace("|", r"\|")
            yield f"| `{usage}` | {escaped(record[1])} |"


def options_markdown():
    found = dict(commands(typer.main.get_command(app)))
    index = ", ".join(f"[`{name.partition(' ')[2]}`](#{name.replace(' ', '-')})" for name in found)
    parts = [OPTIONS_OPENING, index]
    for name, command in found.items():
        parts += [f"## {name}", *map(escaped, command.help.split("\n\n"))]
        parts.append("\n".join(["| Option | Meaning |", "|---|---|", *option_rows(command)]))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(markdown(), encoding="utf-8")
    OPTIONS_PAGE.write_text(options_markdown(), encoding="utf-8")
