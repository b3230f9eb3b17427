import numpy as np
import polars as pl
import pytest
from rapidfuzz.distance import OSA

from faceaudit.studies.inclusion.spelling import fold, near_names, same_name


def same(one, other):
    return same_name(*fold(pl.Series([one, other])))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Łukasz_Brzęk", "LUKASZ  BRZEK"),
        ("Søren Groß", "Soren GROSS"),
        ("Đặng Þórǿ Ærø", "Dang Thoro Aero"),
        ("İpek Iş\u0131k", "Ipek Isik"),
        ("Zoe\u0308 O\u2019Hara", "Zoë_OHara"),
        ("Ann O\u00b4Hara", "Ann O Hara"),
        ("Ji-sung J. R. Ko", "Jisung J.R. Ko"),
        ("Tam_Ray_(cricketer,_born_(about)_1970)", "Tam Ray [2]"),
        ("Νίκος Λάμπρος", "ΝΙΚΟΣ ΛΑΜΠΡΟΣ"),
        ("Пётр Ильи\u0301ч", "петр ильич"),
        ("مُحَمَّد", "محمد"),
        ("李 雾岚\uff08演员\uff09", "李雾岚"),
        ("(Ann)", "Ann"),
    ],
)
def test_spellings_of_one_name(one, other):
    assert same(one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("李雾岚", "王溪砚"),
        ("Андрей", "Андреи"),
        ("かとう", "がとう"),
        ("कमल", "कमला"),
        ("कुल", "कल"),
        ("มาลี", "มาล"),
        ("김민", "기민"),
        ("Li Na", "Lina"),
        ("Tam (Ace) Ray", "Tam"),
    ],
)
def test_different_names_stay_apart(one, other):
    assert not same(one, other)


def test_a_name_needs_a_letter():
    assert fold(pl.Series(["?", " - ", "424", None])).count() == 0


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("jhon lee", 0),
        ("lee jon", 0),
        ("john a lee", 0),
        ("steven halloway", 1),
        ("kay eva may", 2),
        ("eva kay", 2),
        ("eva jo kay", None),
        ("john", None),
        ("jane lee", None),
        ("bo la", None),
    ],
)
def test_near_names_by_hand(name, found):
    listed = pl.Series(["john lee", "stephen halloway", "eva kay may", "bo li"])
    assert near_names(pl.Series([name]), listed) == [found]


@pytest.mark.parametrize("alphabet", ["abc", "abcdef", "abš李丮"])  # a, š and 李, 丮 share bits
def test_the_search_finds_what_comparing_every_pair_finds(alphabet):
    rng = np.random.default_rng(0)

    def word():
        return "".join(rng.choice(list(alphabet), rng.integers(2, 8)))

    def mistyped(name):
        letters = list(name)
        for at in rng.integers(0, len(name), rng.integers(1, 4)):
            letters[at] = rng.choice(["", word()[0], letters[at] + word()[0]])
        return name if len("".join(letters).split()) != 2 else " ".join("".join(letters).split())

    def near(one, other):
        first, last = one.split()
        edits = (len(first + last) >= 5) + (len(first + last) >= 12)
        turns = (first + last, last + first)
        return min(OSA.distance(turn, other.replace(" ", "")) for turn in turns) <= edits

    listed = [f"{word()} {word()}" for _ in range(150)]
    asked = [mistyped(name) for name in listed * 3]
    found = near_names(pl.Series(asked), pl.Series(listed))
    assert 0 < found.count(None) < len(found)
    for name, at in zip(asked, found, strict=True):
        assert not any(near(name, o) for o in listed) if at is None else near(name, listed[at])
