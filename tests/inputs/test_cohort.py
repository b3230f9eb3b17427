from functools import partial

from faceaudit.inputs.manifest import read_cohort

read = partial(read_cohort, need_images=False, need_roles=True)


def test_london(data):
    london = data / "london"
    cohort = read(london / "manifest.csv", london / "subjects.csv", need_images=True)
    people = cohort.frame.filter(role="reference")["ethnicity"].to_list()
    assert [people.count(group) for group in ("black", "west_asian", "white")] == [13, 10, 69]
    assert cohort.frame.height == 510
    assert cohort.attributes == ["image_type", "age", "gender", "ethnicity"]


def test_attributes_are_joined_in_order_and_cleaned(write):
    manifest = write("subject,role,group\nNA,probe,\nb,probe,EAST  ASIAN\n,filler,x\nc,probe,\n")
    subjects = write(
        "subject,group,hair\nc,East Asian,none\nb,East Asian,\nb,east asian,red\nNA,#N/A,n/a\n",
        "subjects.csv",
    )
    cohort = read(manifest, subjects)
    assert cohort.frame.select("subject", "group", "hair").rows() == [
        ("NA", None, None),
        ("b", "East Asian", "red"),
        (None, "x", None),
        ("c", "East Asian", "none"),
    ]
    assert "In 'group', 2 spellings" in str(cohort.notes[0])


def test_numbers_and_spaces_in_attributes_are_written_one_way(write):
    text = "subject;role;height;type;code;group\na;probe;1,75;3.0;1,2;x\u00a0y\nb;probe;2;3;b;\n"
    assert read(write(text), None).frame.select("height", "type", "code", "group").rows() == [
        ("1.75", "3", "1,2", "x y"),
        ("2", "3", "b", None),
    ]


def test_usual_spelling_does_not_depend_on_row_order(write):
    for rows in ("a,probe,Male\nb,probe,male\n", "b,probe,male\na,probe,Male\n"):
        assert set(read(write("subject,role,gender\n" + rows), None).frame["gender"]) == {"Male"}


def test_every_problem_of_both_files(write, problems_of):
    manifest = write("subject,role,age\n007,reference,\na,gallery,30\nz,filler,\n", "m.csv")
    subjects = write("subject,age\n7,20\na,31\n7,21\n,5\n", "s.csv")
    found = {(p.file.name, p.row): str(p) for p in problems_of(read, manifest, subjects)}
    assert set(found) == {("m.csv", None), ("m.csv", 2), ("m.csv", 3), ("s.csv", 4), ("s.csv", 5)}
    assert "no probe" in found["m.csv", None]
    assert "leading zeros" in found["m.csv", 2]
    assert "'30' here and '31'" in found["m.csv", 3]
    assert "'21' here and '20' in row 2" in found["s.csv", 4]


def test_an_unreadable_file_hides_nothing_in_the_other(write, tmp_path, problems_of):
    subjects = write("subject,age\na,1\na,2\n")
    found = problems_of(read, tmp_path / "absent.csv", subjects)
    assert [problem.file.name for problem in found] == ["absent.csv", "table.csv"]


def test_notes_count_what_flatters(write):
    manifest = write(
        "subject,role,path,session\nann,reference,1.jpg,mon\nann,probe,./1.jpg,tue\n"
        "ann,probe,2.jpg,Mon\nann,probe,2.jpg,mon\nbob,probe,3.jpg,mon\n"
    )
    notes = " ".join(map(str, read(manifest, write("subject\nann\nbob\ncy\n", "s.csv")).notes))
    for part in (
        "1 row repeating an image",
        "1 probe whose subject has no reference",
        "1 probe with the same image",
        "1 subject with no image",
    ):
        assert part in notes
    assert not any(private in notes for private in ("ann", "bob", ".jpg", ".csv"))
