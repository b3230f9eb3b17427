"""The manual against the product: its commands parse, its how-tos run and its links resolve."""

import re
import runpy
import shlex
import tomllib
from itertools import product
from pathlib import Path

import nibabel
import numpy as np
import polars as pl
import pytest
import typer
from PIL import Image

import faceaudit
from faceaudit.cli import app
from faceaudit.simulate.head import simulate_head

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
TOP = typer.main.get_command(app)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose(page):
    return FENCE.sub("", read(page))


def commands_in(block):
    """The arguments of each line that runs faceaudit."""
    lines = re.findall(r"^[ $]*faceaudit (.*)", block.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def find(words):
    """The command that the first words name, and the words that are left."""
    command = TOP
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def names(command=TOP, name="faceaudit"):
    if not hasattr(command, "commands"):
        return {name}
    return set().union(*(names(sub, f"{name} {word}") for word, sub in command.commands.items()))


def flags(command):
    return {"--help", "-h"}.union(*(option.opts for option in command.params))


@each_page
def test_commands_are_those_of_the_command_line(page):
    for _, block in FENCE.findall(read(page)):
        for words in commands_in(block):
            command, rest = find(words)
            command.make_context("faceaudit", rest)
    # In a sentence, a command may lack its arguments.
    for mention in re.findall(r"(?:`|^    )faceaudit\s([^`\n]*)", prose(page), re.MULTILINE):
        command, rest = find(mention.split())
        assert set(re.findall(r"(?<!\w)--?[a-z][\w-]*", " ".join(rest))) <= flags(command), mention


def test_flags_named_alone_exist():
    known = set().union(*(flags(find(name.split()[1:])[0]) for name in names()))
    scripts = "".join(read(script) for script in (ROOT / "benchmarks").glob("*.py"))
    dasks = "".join(block for _, block in FENCE.findall(read("docs/speed.md")))
    known |= set(re.findall(r"--[\w-]+", scripts + dasks))
    named = {flag for page in PAGES for flag in re.findall(r"`(--[\w-]+)", prose(page))}
    assert named - known == set()


@each_page
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.is_file(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], link


def test_pages_that_the_code_names_exist():
    sources = [*(ROOT / "src").rglob("*.py"), *(ROOT / "benchmarks").glob("*.py")]
    text = "".join(map(read, [*sources, "gpu/pyproject.toml"]))
    named = set(re.findall(r"docs/[\w-]+\.md", text))
    assert named
    assert [page for page in named if not (ROOT / page).is_file()] == []


def test_the_indexes_leave_nothing_out():
    def missing(wanted, page):
        return [item for item in wanted if item not in read(page)]

    extras = tomllib.loads(read("pyproject.toml"))["project"]["optional-dependencies"]
    scripts = [f"benchmarks/{script.name}" for script in (ROOT / "benchmarks").glob("*.py")]
    assert not missing([f"\n## {name}\n" for name in faceaudit.__all__], "docs/python.md")
    others = [page for page in PAGES[1:] if page.name != "index.md"]
    assert not missing([f"]({page.name})" for page in others], "docs/index.md")
    assert not missing(["(docs/index.md)", "(CHANGELOG.md)"], "README.md")
    assert not missing(["(../CHANGELOG.md)"], "docs/index.md")
    assert not missing([f"`{extra}`" for extra in extras], "README.md")
    assert not missing(scripts, "docs/validation.md")
    assert not missing([f"\nversion: {faceaudit.__version__}\n"], "CITATION.cff")


def test_the_reference_of_options_is_current_and_whole():
    written = read("docs/options.md")
    reference = runpy.run_path(str(ROOT / "docs/reference.py"))
    assert written == reference["options_markdown"](), "Run python docs/reference.py."

    sections = dict(section.split("\n", 1) for section in written.split("\n## ")[1:])
    assert set(sections) == names()
    for name, section in sections.items():
        shown = [option for option in find(name.split()[1:])[0].params if not option.hidden]
        wanted = {flag for option in shown for flag in option.opts if flag.startswith("--")}
        listed = " ".join(re.findall(r"^\| `(.*?)`", section, re.MULTILINE))
        assert wanted <= set(re.findall(r"--[\w-]+", listed)), name


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """Do as a page says, in the test's folder. ``after`` holds the steps that are the reader's."""
    monkeypatch.chdir(tmp_path)

    def steps(page, **after):
        study = ""
        for language, block in FENCE.findall(read(f"docs/{page}")):
            if language == "toml":  # A later block replaces the table that it starts with.
                study = study.partition(block.splitlines()[0])[0] + block
                Path("study.toml").write_text(study)
            for words in commands_in(block):
                no_report = flags(find(words)[0]) & {"--no-report"}
                code, printed = cli(*words, *no_report)
                assert code == 0, (words, printed)
                after.get(words[0], lambda: None)()

    return steps


def test_an_audit_in_a_notebook(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blocks, cells = FENCE.findall(read("docs/notebook.md")), {}
    for language, block in blocks:
        if language == "python":
            exec(block, cells)

    assert capsys.readouterr().out.strip() == dict(blocks)["latex"].strip()
    assert Path("errors.pdf").read_bytes().startswith(b"%PDF")
    assert cells["gaps"].filter(metric="tpir")["verdict"].to_list() == ["differs"]
    assert cells["again"].estimates.equals(cells["result"].estimates)
    assert {file.name for file in tmp_path.iterdir()} == {"errors.pdf", "out"}
    (shown,) = [
        block for language, block in FENCE.findall(read("README.md")) if language == "python"
    ]
    assert ("python", shown) in blocks


def test_auditing_a_black_box(follow, pick):
    groups = list(product("ABC", ["female", "male"])) * 6
    people = [(f"S{number}", *group) for number, group in enumerate(groups)]
    images = [(subject, role) for subject, *_ in people[:18] for role in ("reference", "probe")]
    images += [(subject, "filler") for subject, *_ in people[18:]]
    for shade, (subject, role) in enumerate(images):
        Image.new("L", (8, 8), shade).save(f"{subject}-{role}.png")
    manifest = pl.DataFrame(images, ["subject", "role"], orient="row")
    manifest.with_columns(path=pl.format("{}-{}.png", "subject", "role")).write_csv("manifest.csv")
    pl.DataFrame(people, ["subject", "ethnicity", "gender"], orient="row").write_csv("subjects.csv")

    def vendor():
        """Scores every filler 0.3, and every mate 0.9 but S0, who is under the threshold."""

        def shades(name):
            rows = pl.read_csv(f"trial/vendor/{name}.csv")
            found = [
                int(np.array(Image.open(f"trial/vendor/{path}")).max()) for path in rows["path"]
            ]
            return rows.with_columns(shade=pl.Series(found))

        names = ("gallery-a", "gallery-b")
        enrolled = pl.concat(shades(name).with_columns(gallery=pl.lit(name)) for name in names)
        mate = pl.col("shade") == pl.col("shade_right") + 1
        score = pl.when(~mate).then(0.3).when(shade=1).then(0.5).otherwise(0.9)
        pairs = shades("searches").join(enrolled, "gallery")
        pairs.select("probe", "candidate", score=score).write_csv("scores.csv")

    follow("black-box.md", galleries=vendor)

    estimates = faceaudit.load_result("out").estimates
    for condition in ("main", "balanced"):
        hits = pick(estimates, "tpir", condition=condition, threshold=0.6)
        assert (hits["events"], hits["trials"]) == (17, 18)


def test_auditing_training_data(follow, pick):
    rng = np.random.default_rng(0)
    people = pl.DataFrame(
        {
            "subject": [f"n{number:03}" for number in range(12)],
            "name": ["".join(rng.choice(list("abcdefghijklmnop"), 14)) for _ in range(12)],
            "gender": ["f", "m"] * 6,
        }
    )
    people.write_csv("identity_meta.csv")
    people[:5].select("name").write_csv("training_names.tsv", separator="\t")
    person = np.arange(12).repeat(3)
    people[person].select("subject").write_csv("manifest.csv")
    for probes, fillers in (("probes", "distractors"), ("control", "control-distractors")):
        np.save(probes, rng.normal(size=(12, 16))[person] + rng.normal(0, 0.1, (36, 16)))
        np.save(fillers, rng.normal(size=(20, 16)))

    follow("inclusion.md")

    estimates = faceaudit.load_result("out").estimates
    for condition in ("main", "control"):
        known = pick(
            estimates, "tpir", condition=condition, factor="in_training", group="yes", rank=1
        )
        assert (known["subjects"], known["trials"]) == (5, 5 * 3 * 2)


def test_sharing_head_scans(follow, models, pick):
    for seed in (1, 2):
        volume, _ = simulate_head(np.random.default_rng(seed), voxel=3.0)
        scan = Path(f"sub-0{seed}/anat/sub-0{seed}_T1w.nii")
        ("study" / scan).parent.mkdir(parents=True)
        nibabel.save(nibabel.Nifti1Image(volume.values, volume.affine), "study" / scan)
    Path("study/participants.tsv").write_text("participant_id\tsex\nsub-01\tF\nsub-02\tF\n")
    Path("models").symlink_to(models)

    follow("mri.md")

    assert nibabel.load("release" / scan).get_fdata().sum() < 0.99 * volume.values.sum()
    assert len(list(Path("views").glob("*.png"))) == 81
    assert set(pl.read_csv("checked/check.csv")["verdict"]) == {"pass"}
    assert pick(faceaudit.load_result("risk").estimates, "tpir", rank=1)["trials"] == 2
