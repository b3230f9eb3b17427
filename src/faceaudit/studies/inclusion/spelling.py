"""Names folded to one spelling, and an exact search for those that nearly agree."""

import re
from collections.abc import Iterable
from itertools import accumulate

import numpy as np
import polars as pl
from numpy.typing import NDArray
from rapidfuzz.distance import OSA
from rapidfuzz.process import extractOne

# Letters that Unicode does not take apart into a plain letter and a mark.
LETTERS = {
    **dict(zip("łøđðħŧıŋəǝɛɔɓɗƙĸςё", "loddhtineeeobdkkσе", strict=True)),  # noqa: RUF001
    **{"ß": "ss", "æ": "ae", "œ": "oe", "þ": "th"},
}
APOSTROPHES = "['`\u00b4\u2018\u2019\u2032\u02b9\u02bb\u02bc\u02bd\u02be\u02bf]"
BRACKETED_SUFFIX = r"([\p{L}\p{N}].*?)(?:[\s_]*(?:\((?:[^()]|\([^()]*\))*\)|\[[^\]]*\]))+[\s_]*$"
# Invisible characters, stress accents, and the vowel points that Arabic and Hebrew mostly omit.
OPTIONAL = (
    r"[\p{Cf}\p{Variation_Selector}\u0300\u0301\u0640\u064b-\u0652\u0670[\p{Hebrew}&&\p{Mn}]]"
)
UNSPACED_SCRIPTS = r"^[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\u30fc \-]+$"
# The number of letters from which a name may be one edit away, and two.
EDITS_FROM = (5, 12)


def fold(names: pl.Series) -> pl.Series:
    """Lower-case words without accents; null for a name without a letter.

    A space parts two words. A hyphen stands for a mark that others may write as a space or leave
    out: a hyphen, an apostrophe or a full stop. Accents go from Latin and Greek letters only,
    since in other scripts a mark makes another letter.
    """
    text = (
        names.str.replace_all(APOSTROPHES, "-")
        .str.normalize("NFKD")
        .str.to_lowercase()
        .str.replace(BRACKETED_SUFFIX, "$1")
        .str.replace_all(r"([\p{Latin}\p{Greek}])\p{M}+", "$1")
        .str.normalize("NFC")
        .str.replace_many(LETTERS)
        .str.replace_all(OPTIONAL, "")
        .str.replace_all(r"[\p{Pd}.]", "-")
        .str.replace_all(r"[^\p{L}\p{M}\p{N}\-]", " ")
        .str.replace_all(r"[ \-]* [ \-]+|-+ ", " ")
        .str.replace_all("--+", "-")
        .str.strip_chars(" -")
    )
    text = text.str.replace_all(" ", "-").zip_with(text.str.contains(UNSPACED_SCRIPTS), text)
    return text.set(~text.str.contains(r"\p{L}"), None)


def letters_of(folded: pl.Expr) -> pl.Expr:
    return folded.str.replace_all("[ -]", "")


def same_name(one: str, other: str) -> bool:
    """Whether two folded names agree: a hyphen fits a space or nothing, but Li Na is not Lina."""
    if one == other:
        return True
    return (
        "".join(_parts(one)) == "".join(_parts(other))
        and _breaks(one.replace("-", "")) <= _breaks(other)
        and _breaks(other.replace("-", "")) <= _breaks(one)
    )


def alike(one: str, other: str) -> bool:
    """Whether two folded names are within the allowed edits, or have two words in common."""
    letters, words = "".join(_parts(other)), set(_parts(other))
    return (
        any(OSA.distance(turn, letters) <= _edits(turn) for turn in _rotations(one))
        or len(words & set(_parts(one))) >= 2
    )


def near_names(sought: pl.Series, listed: pl.Series) -> list[int | None]:
    """For each folded name ``sought``, the position of a ``listed`` one near it, if there is any.

    Near means: within ``EDITS_FROM`` edits (a letter added, dropped or changed, or two neighbours
    swapped), spaces and hyphens aside, once any leading words are moved to the end; or the same
    words in any order, with at most one word added to two or more.

    Few names need their distance worked out. A name's signature has a bit for "has this letter"
    and one for "has it twice". Moving letters changes no bit, adding or dropping one changes at
    most one bit, and changing one at most two. So k edits between names whose lengths differ by d
    change at most 2k - d bits, and a name whose signature differs by more cannot be near.
    """

    ours, theirs = (one.to_frame("name").with_row_index().drop_nulls() for one in (sought, listed))
    spellings = theirs.select("index", letters=letters_of(pl.col("name")))
    spellings = spellings.unique("letters", keep="first", maintain_order=True)
    by_length = {}
    for (length,), group in spellings.group_by(pl.col("letters").str.len_chars().alias("n")):
        letters = np.array(group["letters"].to_list(), dtype=object)
        by_length[length] = (_signatures(letters, length), letters, group["index"])

    def within_edits(name: str) -> int | None:
        turns = _rotations(name)
        length, edits = len(turns[0]), _edits(turns[0])
        (signature,) = _signatures(turns[:1], length)
        for gap in sorted(range(-edits, edits + 1), key=abs):
            if length + gap not in by_length:
                continue
            signatures, letters, positions = by_length[length + gap]
            changed = pl.Series(signatures ^ signature).bitwise_count_ones().to_numpy()
            passed = np.flatnonzero(changed <= 2 * edits - abs(gap))
            candidates = letters[passed].tolist()
            for turn in turns:
                if found := extractOne(turn, candidates, scorer=OSA.distance, score_cutoff=edits):
                    return int(positions[int(passed[found[2]])])
        return None

    words = _word_sets(theirs).group_by("words", "whole").agg(pl.min("index"))
    pairs = _word_sets(ours).join(words, on="words").filter(pl.col("whole") | pl.col("whole_right"))
    by_words = dict(pairs.group_by("index").agg(pl.min("index_right")).iter_rows())
    by_edits = map(within_edits, sought)
    return [by_words.get(at) if near is None else near for at, near in enumerate(by_edits)]


def _parts(folded: str) -> list[str]:
    return re.split("[ -]", folded)


def _breaks(folded: str) -> set[int]:
    return set(accumulate(map(len, _parts(folded))))


def _rotations(folded: str) -> list[str]:
    words = folded.replace("-", "").split()
    return ["".join(words[at:] + words[:at]) for at in range(len(words))]


def _edits(letters: str) -> int:
    return sum(len(letters) >= least for least in EDITS_FROM)


def _signatures(names: Iterable[str], length: int) -> NDArray[np.uint64]:
    """Of names of one length. Letters whose codes are equal modulo 32 count as one letter."""
    codes = np.frombuffer("".join(names).encode("utf-32-le"), "<u4").reshape(-1, length)
    bits = np.uint32(1) << (codes % 32)
    so_far = np.bitwise_or.accumulate(bits, axis=1)
    twice = np.bitwise_or.reduce(so_far[:, :-1] & bits[:, 1:], axis=1)
    return np.asarray(twice.astype(np.uint64) << 32 | so_far[:, -1], np.uint64)


def _word_sets(names: pl.DataFrame) -> pl.DataFrame:
    """Each name's ``words`` sorted: ``whole``, and without each in turn while two are left."""
    name, words, at = pl.col("name"), pl.col("words"), pl.col("at")
    parted = names.filter(name.str.contains("-")).with_columns(name.str.replace_all("-", " "))
    readings = pl.concat([names.with_columns(name.str.replace_all("-", "")), parted])
    whole = readings.select("index", words=name.str.split(" ").list.sort(), whole=True)
    long = whole.filter(words.list.len() > 2).with_columns(at=pl.int_ranges(words.list.len()))
    rest = words.list.head(at).list.concat(words.list.slice(at + 1))
    shortened = long.explode("at").select("index", words=rest, whole=False)
    return pl.concat([whole, shortened]).with_columns(words.list.join(" "))
