"""What is installed differs between machines: a GPU build, another dlib, or none."""

import re
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

import faceaudit
from faceaudit.compute import devices
from faceaudit.core.provenance import installed_versions

ROOT = Path(__file__).parents[1]
CPU, GPU, STAND_IN = "onnxruntime-1.32.0", "onnxruntime_gpu-1.32.1", "onnxruntime-1.32.0+gpu"


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]


def required(system, machine):
    on = {"sys_platform": system, "platform_machine": machine}
    every = map(Requirement, project(ROOT)["dependencies"])
    return [one for one in every if not one.marker or one.marker.evaluate(on)]


@pytest.fixture(autouse=True)
def _nothing_cached():
    for cached in (caches := (installed_versions, devices._onnxruntime, devices.open_card)):
        cached.cache_clear()
    yield
    for cached in caches:
        cached.cache_clear()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay out ``module`` as pip would from each of ``builds``, in place of the real one."""

    def lay_out(module, *builds):
        for build in builds:
            name, version = build.split("-")
            (info := tmp_path / f"{build}.dist-info").mkdir()
            (info / "METADATA").write_text(f"Name: {name.replace('_', '-')}\nVersion: {version}\n")
            (info / "RECORD").write_text("" if build == STAND_IN else f"{module}/__init__.py,,\n")
        (file := tmp_path / module / "__init__.py").parent.mkdir()
        file.touch()
        calls = []
        stand_in = SimpleNamespace(
            __spec__=SimpleNamespace(origin=str(file)),
            get_device=lambda: "GPU",
            preload_dlls=lambda: calls.append("preload"),
            get_available_providers=lambda: calls.append("providers") or [],
        )
        monkeypatch.setitem(sys.modules, module, stand_in)
        return calls

    return lay_out


def recorded():
    searches = {"subject": ["ann", "bob"], "mated": ["yes", "yes"], "rank": [1, 2], "score": [1, 0]}
    versions = faceaudit.audit_equity(transactions=searches).record.versions
    return {name: v for name, v in versions.items() if name.startswith(("onnxruntime", "dlib"))}


def test_the_record_names_the_builds_that_are_installed(install):
    install("onnxruntime", STAND_IN, GPU)
    install("dlib", "dlib-20.0.0")
    assert recorded() == {"onnxruntime-gpu": "1.32.1", "dlib": "20.0.0"}


def test_the_usual_builds_keep_their_names_in_the_record():
    assert list(installed_versions())[-2:] == ["onnxruntime", "dlib-bin"]


def test_scores_are_audited_with_neither_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "dlib", None)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert recorded() == {}
    with pytest.raises(faceaudit.InputError, match="onnxruntime is not installed"):
        devices.start_session(b"")


def test_builds_over_each_other_are_reported_and_cuda_is_preloaded(
    install, cli, write, monkeypatch
):
    calls = install("onnxruntime", CPU, GPU)
    monkeypatch.setattr(devices, "_require_driver", lambda: None)
    table = write("searches.csv", "subject,mated,rank,score\nann,yes,1,0.9")
    devices.check_device("cpu")
    assert not calls
    code, said = cli(
        "embed", table, "--system", "dlib", "--device", "cuda", "-o", table.parent / "o"
    )
    assert code == 2
    with pytest.raises(faceaudit.InputError, match="this build of onnxruntime lacks"):
        devices.start_session(b"", "cuda")
    assert calls == ["preload", "providers"]
    assert "onnxruntime 1.32.0 and onnxruntime-gpu 1.32.1 are installed over each other" in said
    assert "pip install ./gpu" in said


def test_a_missing_driver_is_named_before_onnxruntime_can_blame_cuda(install, monkeypatch):
    install("onnxruntime", STAND_IN, GPU)
    monkeypatch.setattr(devices, "_DRIVER", "no-such-driver")
    with pytest.raises(faceaudit.InputError, match="needs NVIDIA's driver"):
        devices.start_session(b"", "cuda")


def test_the_gpu_install_meets_the_requirement_that_would_undo_it():
    stand_in = project(ROOT / "gpu")
    (ours,) = (one for one in required("linux", "x86_64") if one.name == stand_in["name"])
    real, cupy = map(Requirement, stand_in["dependencies"])
    assert [cupy] == list(map(Requirement, project(ROOT)["optional-dependencies"]["cuda"]))
    assert stand_in["version"] in ours.specifier
    assert stand_in["version"] in real.specifier


@pytest.mark.parametrize(
    ("system", "machine", "dlib"),
    [
        ("linux", "x86_64", "20.0.1"),
        ("linux", "aarch64", "20.0.1"),
        ("darwin", "arm64", "20.0.1"),
        ("darwin", "x86_64", "19.24.6"),
        ("win32", "AMD64", "20.0.1"),
        ("win32", "ARM64", None),
    ],
)
def test_each_platform_asks_for_every_package_once_and_a_dlib_that_has_a_wheel(
    system, machine, dlib
):
    wanted = required(system, machine)
    others = sorted(one.name for one in wanted if one.name != "dlib-bin")
    assert others == sorted({one.name for one in required("linux", "x86_64")} - {"dlib-bin"})
    admits = [dlib in one.specifier for one in wanted if one.name == "dlib-bin"]
    assert admits == ([True] if dlib else [])


def test_without_dlib_what_needs_it_says_so(cli, models, monkeypatch):
    monkeypatch.setitem(sys.modules, "dlib", None)
    code, said = cli("systems", "--models", models)
    assert code == 0
    assert "dlib not ready The system 'dlib' needs the package dlib" in said
    assert "hog not ready The detector 'hog' needs the package dlib" in said
    code, said = cli("systems", "--check", "dlib", "--models", models)
    assert (code, "pip install dlib-bin" in said) == (2, True)


def test_no_system_imports_dlib_before_it_is_used():
    files = (ROOT / "src" / "faceaudit" / "systems").rglob("*.py")
    assert not [
        file for file in files if re.search(r"(?m)^(import|from) dlib", file.read_text("utf-8"))
    ]
