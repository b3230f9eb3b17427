import hashlib
import shutil

import pytest

from faceaudit.inputs.manifest import read_filler_images, read_manifest

EVERYTHING = {"need_images": True, "need_roles": True}


def test_table(write, pictures, tmp_path):
    pictures("study/a/1.png", "study/2.png", "3.png")
    text = "Path,Subject,Role,Session\na\\1.png,007,Reference,x\n2.png,7,PROBE,y\n"
    text += f"{tmp_path}/3.png,,filler,\n"
    manifest = read_manifest(write(text, "study/m.csv"), **EVERYTHING)
    files = [tmp_path / name for name in ("study/a/1.png", "study/2.png", "3.png")]
    assert manifest.frame.to_dict(as_series=False) == {
        "subject": ["007", "7", None],
        "role": ["reference", "probe", "filler"],
        "path": ["a\\1.png", "2.png", str(files[2])],
        "_file": [str(file) for file in files],
        "_sha256": [hashlib.sha256(file.read_bytes()).hexdigest() for file in files],
        "_row": [2, 3, 4],
        "session": ["x", "y", None],
    }
    assert manifest.sha256 == hashlib.sha256(text.encode()).hexdigest()
    [note] = manifest.notes
    assert "2 subject ids that differ" in str(note)


def test_subjects_alone_serve_where_nothing_else_is_needed(write):
    manifest = read_manifest(write("subject\na\na\n"), need_images=False, need_roles=False)
    assert manifest.frame.rows() == [("a", None, None, None, None, row) for row in (2, 3)]


def test_every_kind_of_problem_at_once(write, pictures, tmp_path, problems_of):
    pictures("front.png", "2.png", "3.png", "4.png", "5.png", "6.png")
    shutil.copy(tmp_path / "2.png", tmp_path / "copy.png")
    path = write(
        "subject,path,role\na,Front.jpg,reference\na,2.png,prob\n,3.png,probe\nb,copy.png,probe\n"
        "b,4.png,filler\nc,,probe\nc,5.png,\nd,6.png,probe,extra\n"
    )
    found = {
        problem.row: str(problem) for problem in problems_of(read_manifest, path, **EVERYTHING)
    }
    causes = ["'front.png'", "mean 'probe'", "no subject", "'a' in row 3", "filler here"]
    causes += ["no path", "no role", "past the header"]
    assert len(found) == len(causes)
    for row, cause in enumerate(causes, 2):
        assert cause in found[row]


def test_a_missing_column_hides_no_missing_image(write, problems_of):
    found = problems_of(read_manifest, write("role,path\nprobe,1.png\n"), **EVERYTHING)
    assert [problem.row for problem in found] == [1, 2]


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>"])
def test_equal_broken_files_are_no_duplicates(write, content):
    write(content, "1.jpg")
    write(content, "2.jpg")
    path = write("subject,path,role\na,1.jpg,probe\nb,2.jpg,probe\n")
    assert read_manifest(path, **EVERYTHING).frame["_sha256"].count() == 2


@pytest.mark.parametrize("second", ["b,.\\x\\..\\1.jpg,probe", ",1.jpg,filler"])
def test_one_path_under_two_subjects_without_images(write, problems_of, second):
    path = write(f"subject,path,role\na,1.jpg,probe\n{second}\n")
    [problem] = problems_of(read_manifest, path, need_images=False, need_roles=True)
    assert problem.row == 3
    assert "same image" in problem.what


def test_folder(write, pictures, tmp_path):
    pictures("s10/10.png", "s10/2.PNG", "s2/a.png", "s2/Ref_1.png", "s2/refugee.png")
    pictures("ref/a.png", "ref/reference/z.png", ".cache/1.png", "s2/._a.png")
    write("", "s2/Thumbs.db")
    write("", "s2/consent.pdf")
    (tmp_path / "s2" / "loop").symlink_to(tmp_path)
    manifest = read_manifest(tmp_path, **EVERYTHING)
    assert manifest.frame.select("subject", "path", "role").rows() == [
        ("ref", "ref/a.png", "probe"),
        ("ref", "ref/reference/z.png", "reference"),
        ("s2", "s2/a.png", "probe"),
        ("s2", "s2/Ref_1.png", "reference"),
        ("s2", "s2/refugee.png", "probe"),
        ("s10", "s10/2.PNG", "reference"),
        ("s10", "s10/10.png", "probe"),
    ]
    assert "1 file left out" in str(manifest.notes[0])
    assert "1 subject with no image named as a reference" in str(manifest.notes[1])


def test_folder_hash_follows_content_not_place(pictures, tmp_path):
    pictures("one/a/1.png")
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    original = read_manifest(tmp_path / "one", **EVERYTHING).sha256
    assert read_manifest(tmp_path / "two", **EVERYTHING).sha256 == original
    pictures("two/a/1.png")
    assert read_manifest(tmp_path / "two", **EVERYTHING).sha256 != original


def test_folder_that_is_not_by_subject(pictures, tmp_path, problems_of):
    pictures("loose.png", "probes/a.png")
    loose, by_role = problems_of(read_manifest, tmp_path, **EVERYTHING)
    assert "'loose.png'" in loose.what
    assert "named for a role" in by_role.what
    assert loose.row is None


def test_fillers(write, pictures, tmp_path):
    pictures("f/1.png", "f/x/ref.png")
    folder = read_filler_images(tmp_path / "f")
    assert folder.frame.select("subject", "role").rows() == [(None, "filler"), ("x", "filler")]
    table = read_filler_images(write("path\nf/1.png\n"))
    assert table.frame["_sha256"].to_list() == [folder.frame["_sha256"][0]]
    assert table.frame.select("subject", "role").rows() == [(None, "filler")]
