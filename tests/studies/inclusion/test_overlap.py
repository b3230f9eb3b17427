import csv
import stat

import pytest

import faceaudit
from faceaudit.errors import InputError
from faceaudit.inputs.tables import read_table


@pytest.fixture
def overlap(write):
    """How two lists, with | between their rows, were matched, and the answers."""

    def find(people, training, **options):
        files = (
            write("p.csv", people.replace("|", "\n")),
            write("t.csv", training.replace("|", "\n")),
        )
        found = faceaudit.overlap(*files, **options)
        return found.how.split()[2].strip(":,"), " ".join(found.table["in_training"])

    return find


def test_the_known_answers(cli, data, tmp_path):
    files = data / "names" / "identity_meta.csv", data / "names" / "training_names.tsv"
    code, printed = cli("overlap", *files, "-o", tmp_path / "o.csv")
    assert code == 0
    assert "Matched by name" in printed
    assert "6 yes, 2 no, 2 unsure" in printed
    header, *rows = csv.reader((tmp_path / "o.csv").read_text().splitlines())
    assert header == ["subject", "in_training", "reason"]
    assert [row[0] for row in rows] == [f"n{number:06}" for number in range(1, 11)]
    assert " ".join(row[1] for row in rows) == "yes yes yes yes yes no unsure yes unsure no"
    assert "shared name" in rows[6][2]
    assert "near spelling" in rows[8][2]


@pytest.mark.parametrize(
    ("people", "training", "way", "answers"),
    [
        # Freebase ids outweigh a stage name and a namesake.
        ("MID,Name|/m/0a,Ann Lee|/m/0b,Bo Ray", "m.0a,Starlet|m.0c,Bo Ray", "id", "yes no"),
        ("m.0a|m.0b", "/m/0c", "id", "no no"),
        ("M.0A|m.0b", "<http://rdf.freebase.com/ns/m.0a>", "id", "yes no"),
        ("subject,mid,name|1,m.0a,Ann|2,,Bo Ray|3,,Cy", "m.0a,Ann|m.0c,Bo Ray", "id", "yes yes no"),
        ("m.0a,Ann|m.0b,Bo Ray", "m.0a,Ann|x1,Bo Ray", "id", "yes unsure"),
        # Other ids need the names' support.
        ("1,Ann Lee|2,Bo Ray", "1,Cy Day|2,Ann Lee", "name", "yes no"),
        ("1,Ann Lee|5,Bo Ray", "1,Ann Lee|2,Bo Ray", "name", "yes yes"),
        ("n1,Ann Lee|n2,Bo Ray", "n1,Cy Day|n2,Ann Lee", "name", "yes no"),
        ("n1,Ann|n2,Bo|n3,Cy|n4,Di", "n1,Ann|n2,Bo|n3,Eve|n5,Di", "id", "yes yes unsure no"),
        ("n1,Ann|n2,Bo", "n2|n3", "id", "no yes"),
        # Names.
        ("a1,Ann Lee|a2,ANN LEE|a3,Bo|a4,Bo", "Ann Lee", "name", "unsure unsure no no"),
        ("a1,Ann Lee|a2,|a1,Анна Ли", "b1,Анна Ли|b1,Ann Lee|b2,?", "name", "yes unsure"),
        ("Ann Lee|Bo Ray|Li Na", "Ann Lee|Ann Lee|Ray Bo|Lina", "name", "yes unsure unsure"),
        ("Ann Lee", "m.0a,Ann Lee|/m/0a,Ann Lee", "name", "yes"),
    ],
)
def test_cases_by_hand(overlap, people, training, way, answers):
    assert overlap(people, training) == (way, answers)


def test_a_way_can_be_forced(overlap):
    assert overlap("1,Ann|2,Bo", "1,Cy|3,Bo", match="id") == ("id", "yes no")
    assert overlap("m.0a,Ann|m.0b,Bo", "m.0a,Cy|m.0c,Bo", match="name") == ("name", "no yes")


@pytest.mark.parametrize(
    ("people", "training", "options", "words"),
    [
        ("1|2", "2|3", {}, "plain numbers.*`match` id"),
        ("n1,Ann", "m.0a|m.0b", {}, "no names"),
        ("Ann", "n1,Ann", {"match": "id"}, "no ids"),
        ("Ann", "Ann", {"match": "face"}, "no way"),
        ("id,name,gender|1,Ann,f", "Ann", {"keep": ["gendre"]}, "Did you mean 'gender'"),
        ("id,name,gender|1,Ann,f|1,An,m", "Ann", {"keep": ["gender"]}, "listed twice"),
        ("id,name,reason|1,Ann,x", "Ann", {"keep": ["reason"]}, "cannot take"),
        ("id,name,=a|1,Ann,x", "Ann", {"keep": ["=a"]}, "cannot take"),
    ],
)
def test_refusals(overlap, people, training, options, words):
    with pytest.raises(InputError, match=words):
        overlap(people, training, **options)


def test_the_output_is_private_safe_and_reads_back(write, tmp_path):
    ids = ["007", "=1+1", "-x", "@a", "'t Hooft", "-5", "NA"]
    people = write("p.csv", "subject,name,Gender\n" + "".join(f"{key},Ann,+f\n" for key in ids))
    output = tmp_path / "new" / "o.csv"
    faceaudit.overlap(people, write("t.csv", "Bo"), output=output, keep="gender")
    assert stat.S_IMODE(output.stat().st_mode) == 0o600
    assert "\n'=1+1,no,name not on the list,'+f\n" in output.read_text()
    assert read_table(output).frame.select("subject", "gender").rows() == [(k, "+f") for k in ids]


def test_an_input_is_never_replaced(write, tmp_path):
    people, training = write("p.csv", "Ann"), write("t.csv", "Bo")
    (tmp_path / "link").symlink_to(tmp_path)
    for output in (people, tmp_path / "link" / "t.csv", tmp_path):
        with pytest.raises(InputError):
            faceaudit.overlap(people, training, output=output)
    assert (people.read_text(), training.read_text()) == ("Ann", "Bo")
