"""What users' scripts rely on. Additions pass; nothing in ``interface.json`` may go."""

import inspect
import json
import shutil
from collections import defaultdict
from pathlib import Path

import nibabel
import numpy as np
import polars as pl
import pytest
import typer
from PIL import Image

import faceaudit
from faceaudit.cli import app

HERE = Path(__file__).parent
FROZEN = json.loads((HERE / "interface.json").read_text())
NO_OPTION, NO_KEY = "is not an option", "there is no such key"
STUDY_FILES = {
    # Each has a command, a study file that tries one key, and what is said of an unknown key.
    **{
        command: (f"{command} {arguments} --study", "KEY = [[]]", NO_OPTION)
        for command, arguments in {
            "plan": "",
            "check": "",
            "galleries": "-o out",
            "equity": "",
            "pairs": "",
            "counts": "",
            "compare": "old new",
            "inclusion": "",
            "mri risk": "",
            "mri deface": "scans -o out",
            "mri check": "scans -o out",
        }.items()
    },
    "live": ("live", "KEY = [[]]", NO_OPTION),
    "[cover]": ("equity --study", "cover.KEY = 'text'", "cannot take"),
    "[galleries]": ("equity --study", "galleries.local.KEY = [[]]", NO_KEY),
    "[galleries.where]": ("equity --study", "galleries.old.where.taken.KEY = 2016", "cannot take"),
    "[[camera]]": ("live", "[[camera]]\nname = 'a'\nzone = 'b'\nKEY = [[]]", NO_KEY),
    "[watchlists]": ("live", "watchlists.local.KEY = [[]]", NO_KEY),
    "[outcomes]": ("live", "outcomes.KEY = ['word']", "It should be"),
    "a recogniser": ("systems --check", "KEY = [[]]", "is not a setting"),
}


def assert_nothing_has_gone(part, now):
    gone = {
        name: set(promised) - set(now[name]) if name in now else "all of it"
        for name, promised in FROZEN[part].items()
    }
    assert {name: lost for name, lost in gone.items() if lost} == {}


def members(kind):
    names = {
        name for base in kind.__mro__ for name in [*vars(base), *inspect.get_annotations(base)]
    }
    own = names - set(dir(Exception))
    return sorted(name for name in own if not name.startswith("_"))


def uses(place, argument):
    yield argument.name
    if argument.kind is not argument.KEYWORD_ONLY:
        yield f"{argument.name} at {place}"
    if argument.default is not argument.empty:
        yield f"{argument.name} is optional"


def api():
    """Each class's members, each function's arguments, and the members of what it returns."""
    from faceaudit.simulate.head import simulate_head

    things = {name: getattr(faceaudit, name) for name in faceaudit.__all__}
    things |= {
        f"Result.{name}": getattr(faceaudit.Result, name) for name in ("plot", "save", "table")
    }
    things["simulate.head.simulate_head"] = simulate_head
    found = {}
    for name, thing in things.items():
        if inspect.isclass(thing):
            found[name] = members(thing)
            continue
        signature = inspect.signature(thing)
        arguments = enumerate(signature.parameters.values())
        found[name] = [word for at, one in arguments for word in uses(at, one)]
        if inspect.isclass(signature.return_annotation):
            found[f"{name}()"] = members(signature.return_annotation)
    return found


def commands(command=None, words=()):
    command = command or typer.main.get_command(app)
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    flags = [flag for one in command.params if one not in arguments for flag in one.opts]
    places = [f"{one.metavar} at {at}" for at, one in enumerate(arguments)]
    found = {" ".join(["faceaudit", *words]): [*places, *flags]}
    for name, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, (*words, name))
    return found


def keys_in(value, within=""):
    """Every key of some JSON, dotted. The entries of a list share its name."""
    if isinstance(value, list):
        for entry in value:
            yield from keys_in(entry, within)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield within + key
            yield from keys_in(inner, f"{within}{key}.")


def names_in(file):
    if file.suffix == ".json":
        return list(keys_in(json.loads(file.read_bytes())))
    if file.suffix == ".csv":
        return pl.read_csv(file, infer_schema=False).columns
    return pl.read_parquet(file).columns if file.suffix == ".parquet" else []


def files_in(*folders):
    """The columns or keys that a file has in any of these folders."""
    found = defaultdict(list)
    for folder in folders:
        for file in folder.rglob("*"):
            found[file.relative_to(folder).as_posix()] += names_in(file)
    return found


def test_no_function_argument_or_attribute_has_gone():
    assert_nothing_has_gone("python", api())


def test_no_command_or_flag_has_gone():
    assert_nothing_has_gone("commands", commands())


@pytest.mark.parametrize("where", FROZEN["study keys"])
def test_no_key_of_a_study_file_has_gone(where, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command, study, unknown = STUDY_FILES[where]

    def is_unknown(key):
        lines = [line for line in study.splitlines() if not line.startswith(f"{key} =")]
        Path("study.toml").write_text("\n".join(lines).replace("KEY", key))
        code, said = cli(*command.split(), "study.toml")
        assert code == 2
        return unknown in said

    assert is_unknown("made_up")
    assert list(filter(is_unknown, FROZEN["study keys"][where])) == []


def test_no_file_column_or_key_of_a_result_has_gone(run_again, tmp_path):
    # Drawing heads is slow, so their result is only saved again. It brings the report.
    faceaudit.load_result(shutil.copytree(HERE / "release-0.3.0/mri", tmp_path / "old")).save(
        tmp_path / "mri"
    )
    names = ("equity", "pairs", "pairs-all", "counts", "live", "deployment", "inclusion")
    assert_nothing_has_gone("results", files_in(tmp_path / "mri", *map(run_again, names)))


def test_no_attribute_of_a_record_has_gone(tmp_path):
    folder = shutil.copytree(HERE / "release-0.3.0/mri", tmp_path / "mri")
    record = faceaudit.load_result(folder).record
    now = {"record": members(type(record)), "record.scans": members(type(record.scans))}
    assert_nothing_has_gone("record", now)


class MeanColour:
    name, metric, provenance = "mean colour", "l2", {"revision": "1"}

    def embed(self, images):
        return np.array([image.mean(axis=(0, 1)) for image in images])


def test_no_file_or_column_of_a_tool_has_gone(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = ["subject,path,role"]
    for at in range(14):
        Image.new("RGB", (32, 32), (18 * at, 90, 90)).save(f"{at}.png")
        role = "filler" if at >= 12 else ("reference", "probe")[at % 2]
        rows.append(f"v000{at // 2},{at}.png,{role}")
    Path("manifest.csv").write_text("\n".join(rows))
    Path("subjects.csv").write_text(
        "subject,site\n" + "".join(f"v000{n},north\n" for n in range(7))
    )
    Path("names.csv").write_text("subject,name\nv0000,Ann Example")
    mask = np.pad(np.ones((3, 3, 3), np.uint8), 5)
    nibabel.save(nibabel.Nifti1Image(mask, np.eye(4)), "mask.nii")
    for command in (
        "galleries manifest.csv -o lists",
        "galleries manifest.csv --blind -o blind",
        "corpus manifest.csv --subjects subjects.csv -o corpus",
        "overlap names.csv names.csv --match name -o overlap.csv",
        "mri check mask.nii -o checked",
    ):
        code, said = cli(*command.split())
        assert code == 0, said
    faceaudit.embed("manifest.csv", system=MeanColour(), output="store")
    Path("plan.json").write_text(cli("plan", "--rates", 0.3, 0.05, "--json")[1])
    assert_nothing_has_gone("tools", files_in(tmp_path))


def test_a_plug_in_is_found_under_its_entry_point_group(cli, tmp_path, monkeypatch):
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text(
        f"[{FROZEN['entry point group']}]\nacme = pixels:Pixels\n"
    )
    shutil.copy(HERE / "release-0.3.0/inputs/mri/pixels.py", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    code, said = cli("systems", "--check", "acme")
    assert code == 0, said
