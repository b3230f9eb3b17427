"""Plug-ins, the conformance suite, and the list of systems."""

import doctest
import sys
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from faceaudit import InputError, ListSystem, System, check_conformance
from faceaudit.systems import load_system

MODULE = """
    class Acme:
        name, metric, provenance = "acme", "l2", {}

        def embed(self, images):
            return [image.mean(axis=(0, 1)) for image in images]

    class Constant(Acme):
        def embed(self, images):
            return [[1, 2]] * len(images)

    instance = Acme()
    number = 3

    def factory():
        return Acme()

    def means(images):
        return Acme().embed(images)

    class Network:
        def __call__(self, *args, **kwargs):
            return means(*args)

    network = Network()

    def broken():
        raise RuntimeError("no licence key")

    def leaving():
        raise SystemExit(0)

    class Moody(Acme):
        provenance = property(lambda self: 1 / 0)
"""


@pytest.fixture
def folder(write, tmp_path, monkeypatch):
    write("acme_faces.py", MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    yield tmp_path
    sys.modules.pop("acme_faces", None)


@pytest.mark.parametrize("target", ["Acme", "instance", "factory"])
def test_a_class_an_instance_or_a_factory_in_the_current_folder(folder, target):
    assert load_system(f"acme_faces:{target}").embed([np.ones((2, 2, 3))])[0].tolist() == [1] * 3


@pytest.mark.parametrize(
    ("name", "code", "said"),
    [
        ("acme_faces:Acme", 0, "conforms"),
        ("acme_faces:Constant", 3, "FAIL tells different faces apart"),
        ("acme_faces:means", 2, "'means' does not say how its embeddings are compared"),
        ("acme_faces:means --metric l2", 0, "conforms"),
        ("acme_faces:broken", 2, "RuntimeError: no licence key"),
        ("acme_faces:number", 2, "plug-in 'acme_faces:number': The system has no name"),
        ("acme_faces:leaving", 2, "plug-in 'acme_faces:leaving' cannot be loaded (SystemExit"),
        ("acme_faces:Moody", 2, "plug-in 'acme_faces:Moody' cannot be loaded (ZeroDivision"),
        ("acme_faces:absent", 2, "no attribute 'absent'"),
        ("no_such_module:Acme", 2, "No module named"),
    ],
)
def test_the_command_says_how_a_plugin_fares(folder, cli, name, code, said):
    ended, printed = cli("systems", "--check", *name.split())
    assert (ended, said in printed) == (code, True)


def test_the_list_has_entry_points_and_what_is_lacking(folder, write, cli, models, monkeypatch):
    (folder / "acme-1.dist-info").mkdir()
    write("acme-1.dist-info/METADATA", "Name: acme\nVersion: 1\n")
    write("acme-1.dist-info/entry_points.txt", "[faceaudit.systems]\nacme = acme_faces:factory\n")
    monkeypatch.syspath_prepend(folder)
    asked = []
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder))
    for call in ("get_hf_file_metadata", "hf_hub_download"):
        monkeypatch.setattr(f"huggingface_hub.{call}", lambda *what, **_: asked.append(what))
    code, printed = cli("systems", "--models", models)
    assert (code, asked) == (0, [])
    for part in ("dlib ready", "arcface not ready", "w600k_r50.onnx", "acme plug-in", "hog ready"):
        assert part in printed
    for once in ("insightface/releases (licence", "FACEAUDIT_MODELS", "--allow-upload"):
        assert printed.count(once) == 1
    assert load_system("acme").name == "acme"


def colours(images):
    return np.array([image.mean(axis=(0, 1)) for image in images])


def scribble(images):
    vectors = colours(images)
    images[0][:] = 0
    return vectors


@pytest.mark.parametrize(
    ("embed", "rule"),
    [
        (lambda images: colours(images) * 0, "one usable row"),
        (lambda images: colours(images) * np.nan, "one usable row"),
        (lambda images: colours(images)[::-1], "any batch and order"),
        (lambda images: colours(images) + len(images), "any batch and order"),
        (lambda images: colours([i for i in images if np.ptp(i)]), "keeps a row"),
        (scribble, "leaves its images"),
    ],
)
def test_each_fault_of_an_embedding_system_is_caught(embed, rule):
    members = {"name": "x", "metric": "l2", "provenance": {}, "embed": staticmethod(embed)}
    found = check_conformance(type("Faulty", (), members)())
    assert not found
    assert rule in next(iter(found.failures))


class Lists:
    name, provenance, uploads, list_length, lower_is_closer = "lists", {}, False, 5, True

    @contextmanager
    def gallery(self):
        self.people = {}
        yield self

    def enrol(self, name, image):
        self.people[name] = image.mean()
        return True

    def search(self, images):
        lists = ([(n, abs(v - image.mean())) for n, v in self.people.items()] for image in images)
        return [sorted(found, key=lambda pair: pair[1]) for found in lists]


@contextmanager
def never_erased(self):
    vars(self).setdefault("people", {})
    yield self


@contextmanager
def swallowing(self):
    self.people = {}
    with suppress(Exception):
        yield self


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"lower_is_closer": False}, "going by its lower_is_closer"),
        ({"list_length": 2}, "more candidates than its list_length"),
        ({"enrol": lambda *given: int(Lists.enrol(*given))}, "1 from enrol(), not True or False"),
        ({"gallery": never_erased}, "left from an earlier gallery"),
        ({"gallery": swallowing}, "swallowed"),
        ({"provenance": {"weights": sys.executable}}, "Reports would show"),
    ],
)
def test_each_fault_of_a_list_system_is_caught(change, said):
    assert check_conformance(Lists())
    assert said in str(check_conformance(type("Faulty", (Lists,), change)()).failures)


def test_a_system_that_uploads_is_checked_only_with_leave():
    cloud = type("Cloud", (Lists,), {"uploads": True})()
    with pytest.raises(InputError, match="`allow_upload`"):
        check_conformance(cloud)
    assert not hasattr(cloud, "people")
    assert check_conformance(cloud, allow_upload=True)


def test_dlib_conforms_on_the_drawn_faces(models):
    assert check_conformance("dlib", models=models).failures == {}


class Network:
    """Called as a torch module is, and with a layer that happens to be named embed."""

    embed = "a layer"

    def __call__(self, *args, **kwargs):
        return colours(*args)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (colours, "colours"),
        (lambda images: colours(images), "lambda"),
        (partial(colours), "colours"),
        (Network(), "Network"),
    ],
)
def test_a_function_with_a_metric_is_a_system(function, name):
    system = load_system(function, metric="l2")
    assert (system.name, system.metric) == (name, "l2")
    assert system.embed([np.ones((2, 2, 3))]).tolist() == [[1, 1, 1]]
    assert load_system(function, metric="l2", name="mine").name == "mine"
    with pytest.raises(InputError, match=f"'{name}' does not say how its embeddings are compared"):
        load_system(function)


@pytest.mark.parametrize(
    ("target", "name"),
    [("means", "means"), ("network", "Network"), ("Network", "Network"), ("factory", "acme")],
)
def test_a_metric_makes_a_system_of_a_plugins_function_and_spoils_no_factory(folder, target, name):
    system = load_system(f"acme_faces:{target}", metric="l2")
    assert (system.name, system.embed([np.ones((2, 2, 3))])[0].tolist()) == (name, [1] * 3)


@pytest.mark.parametrize(
    ("system", "said"),
    [
        (SimpleNamespace(name="x", metric="l2", embed=colours), ["has no provenance"]),
        (
            SimpleNamespace(name="x", metric="L2", provenance={"epoch": 3}, embed=None),
            ["provenance cannot be {'epoch': 3}", "metric cannot be 'L2'", "embed cannot be None"],
        ),
        (type("Half", (Lists,), {"uploads": "no"})(), ["uploads cannot be 'no'"]),
        (Lists, ["Give Lists()"]),
        ("models/mine.onnx", ["mine.toml"]),
    ],
)
def test_a_system_that_is_nearly_right_is_told_what_it_lacks(system, said):
    with pytest.raises(InputError) as caught:
        check_conformance(system)
    assert all(part in str(one) for part, one in zip(said, caught.value.problems, strict=True))


@pytest.mark.parametrize("documented", [check_conformance, System, ListSystem])
def test_the_docstrings_examples_run(documented):
    (examples, *_) = doctest.DocTestFinder().find(documented)
    failed, tried = doctest.DocTestRunner().run(examples)
    assert (failed, tried > 2) == (0, True)


def test_the_conformance_check_names_its_argument_and_not_a_flag():
    with pytest.raises(InputError, match="Add `metric`"):
        check_conformance(lambda images: images)
