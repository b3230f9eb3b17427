"""How the tables of a comparison differ from those of one audit.

Each group is set against itself under another system, and not against other groups. Where the
thresholds were matched, every gap allows for the doubt in them. A list of cases holds the attempts
that a later system broke or mended.
"""

import math
from bisect import bisect_left
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from faceaudit.core import cases, comparisons
from faceaudit.core.chosen import FAR, Ends, GroupErrors, changes_to, group_errors
from faceaudit.core.comparisons import Pair, aligned, as_factor, threshold_doubt
from faceaudit.core.counting import Cell, estimates_of, people_of
from faceaudit.core.groups import ALL
from faceaudit.core.metrics import errors_of
from faceaudit.core.record import SYSTEM, Analysis, Uncovered, Unsettled
from faceaudit.core.tables import STANDARD, Workings
from faceaudit.core.transactions import Transactions
from faceaudit.errors import refuse
from faceaudit.stats.intervals import ALPHA
from faceaudit.stats.mover import NO_FURTHER, SignedSum

ESTIMATES_BY_SYSTEM = replace(
    STANDARD["estimates"],
    make=lambda work: estimates_of(as_factor(cell, SYSTEM) for cell in work.cells),
)

_FEWEST_FALSE_MATCHES = 20
"""From so many, a matched threshold is sure enough to show a system that is clearly worse."""

_ATTEMPT = ["_mated", "_first", "_second", "_repeat"]
"""What is the same for one attempt in every result."""


class SideBySide(Workings):
    """The steps in which each condition is a system, and none is the main one."""

    def count(self) -> list[Cell]:
        """At matched thresholds, misses say how far they could shift against earlier systems."""
        cells, analysis, miss = super().count(), self.analysis, errors_of(self.analysis)[0]
        systems = {name: self.conditions[name] for name in analysis.primary_conditions}
        if analysis.matched_fpir is None or not all(map(miss.is_known, systems.values())):
            return cells
        people, earlier, against = people_of(systems), list[GroupErrors](), {}
        for name, system in systems.items():
            own = next(group_errors(system, people, analysis.under(name)))
            ends = (_alike(first, own) for first in earlier)
            against[name] = [changes_to(each, system, people, own.analysis) for each in ends]
            earlier.append(own)
        point = miss.at_operating_point(analysis)
        return [
            replace(cell, shifts=[one[cell.factor, cell.group] for one in against[cell.condition]])
            if cell.common == point and cell.condition in systems and not cell.status
            else cell
            for cell in cells
        ]

    @cached_property
    def pairs(self) -> list[Pair]:
        """Everyone, and each group, under every two systems."""
        analysis, both = self.analysis, comparisons.of_conditions(self.cells, self.analysis)
        terms = [SYSTEM, *(f"{term}:{SYSTEM}" for term in analysis.primary)]
        matched = analysis.matched_fpir is not None
        return [
            pair._replace(equal_by_design=matched and _of_all_false_matches(pair.a))
            for pair in comparisons.paired_up(both, terms, analysis)
        ]

    def uncovered(self) -> list[Uncovered]:
        return comparisons.uncovered(self.cells, [ALL, *self.analysis.primary], 1, self.analysis)

    def unsettled(self) -> list[Unsettled]:
        """A gap that only a matched threshold leaves open needs false matches, and not people."""
        planned = [pair for pair in self.pairs if pair.primary]
        by_key = {(a.metric.name, a.factor, a.group, b.group): (a, b) for a, b, *_ in planned}
        overall = (pair.a for pair in self.pairs if _of_all_false_matches(pair.a))
        seen = max((cell.estimate.events for cell in overall if cell.metric.error), default=0)

        def needs(one: Unsettled) -> Unsettled:
            a, b = by_key[one.metric, one.factor, one.group, one.versus]
            more = _false_matches_needed(a, b, seen, len(planned), self.analysis)
            no_people = dict.fromkeys(("people", "to_confirm", "to_rule_out"))
            return one.model_copy(update={**no_people, "false_matches": more}) if more else one

        return list(map(needs, super().unsettled()))

    def cases(self) -> pl.DataFrame:
        """Each error that only one of the first result and a later one made."""
        first, *later = self.analysis.primary_conditions
        keyed = {
            name: _keyed(cases.named(self.conditions[name], self.analysis.under(name)), name)
            for name in (first, *later)
        }
        for name in later:
            if keyed[name].join(keyed[first], _ATTEMPT, "semi").is_empty():
                what = f"{first!r} and {name!r} name no attempt alike, so --cases cannot pair them."
                raise refuse(what, "Run both audits with the same relative paths.")
        changes = [
            _only_in(keyed[wrong], keyed[right], self.conditions[right])
            .select(*cases.COLUMNS, change=pl.lit(change), result=pl.lit(name))
            .sort(cases.COLUMNS)
            for name in later
            for change, wrong, right in (("broken", name, first), ("mended", first, name))
        ]
        return pl.concat(changes).drop(["result"] * (len(later) == 1))


def _of_all_false_matches(cell: Cell) -> bool:
    return cell.factor == SYSTEM and not cell.metric.mated


def _alike(first: GroupErrors, second: GroupErrors) -> Ends:
    """The second system's thresholds at which its false matches cannot be told from the first's.

    The test is the paired comparison of people, at 5%.
    """
    reference, scores = first.false_matches(), second.errors.others.scores

    def differs(threshold: float) -> bool:
        estimates, paired = aligned([reference, second.false_matches(threshold)])
        return SignedSum(estimates, (+1, -1), paired).overshoot(ALPHA) < 0

    thresholds = np.append(np.unique(scores), math.inf)
    matched = int(np.searchsorted(thresholds, second.sign * second.analysis.thresholds[0]))
    # Each threshold stands for all those down to the next score, which give the same count.
    stricter, more_lenient = thresholds[matched:], thresholds[:matched][::-1]
    strict = stricter[max(bisect_left(stricter, True, key=differs) - 1, 0)]
    beyond = more_lenient[bisect_left(more_lenient, True, key=differs) :]
    return float(np.nextafter(beyond[0], math.inf)) if len(beyond) else -FAR, float(strict)


def _false_matches_needed(
    a: Cell, b: Cell, seen: int, family: int, analysis: Analysis
) -> int | None:
    """About how many would settle a gap that only the doubt in a matched threshold leaves open.

    That doubt shrinks with the root of their number, of which so many were ``seen``.
    """
    if (further := threshold_doubt([a, b], (+1, -1))) == NO_FURTHER:
        return None
    estimates, paired = aligned([a, b])
    plain = SignedSum(estimates, (+1, -1), paired)
    (low, high), gap, level = plain.interval(), abs(plain.value), ALPHA / family
    if (overshoot := plain.overshoot(level)) < 0:
        reach, room = gap + overshoot, gap
        move = further.reach(-1 if plain.value > 0 else +1, level)
    elif max(-low, high) < analysis.margin:
        reach, room = max(plain.value - low, high - plain.value), analysis.margin - gap
        move = max(further.down, further.up)
    else:
        return None
    if seen < _FEWEST_FALSE_MATCHES / 2:  # The move may be to no threshold at all.
        return _FEWEST_FALSE_MATCHES
    return math.ceil(seen * max(move**2 / max(room**2 - reach**2, (room / 10) ** 2), 2))


def _keyed(attempts: pl.DataFrame, result: str) -> pl.DataFrame:
    """With the columns of ``_ATTEMPT``. Which side of a pair comes first does not matter."""
    sides = [
        pl.concat_str(pl.col(f"subject_{side}", f"path_{side}").fill_null(""), separator="\n")
        for side in "ab"
    ]
    keyed = attempts.with_columns(_first=pl.max_horizontal(sides), _second=pl.min_horizontal(sides))
    keyed = keyed.with_columns(_repeat=pl.int_range(pl.len()).over(_ATTEMPT[:3]))
    if keyed.filter(pl.col("_repeat") > 0, pl.col("path_a").is_null()).height:
        raise refuse(
            f"The result {result!r} does not name its pictures, so --cases cannot tell which of "
            "its attempts is which.",
            "Run that audit again from a manifest, or from a table with probe, or with path_a and "
            "path_b.",
        )
    # A pair that is listed twice has one score, so it does not matter which is which.
    if keyed.filter("_mated").filter(pl.col("score").n_unique().over(_ATTEMPT[:3]) > 1).height:
        raise refuse(
            f"The result {result!r} has different pictures of one person under one name, so "
            "--cases cannot tell which is which. A result keeps no folder of an absolute path.",
            "Run both audits with relative paths.",
        )
    return keyed


def _only_in(wrong: pl.DataFrame, right: pl.DataFrame, of_right: Transactions) -> pl.DataFrame:
    """The errors of one result, in the attempts that another made too, and got right."""
    errors = wrong.drop_nulls("error")
    found = errors.join(right.filter(pl.col("error").is_null()), _ATTEMPT, "semi")
    if of_right.scored_from is None:
        return found
    # Where all met all, a pair that is not listed was far from matching.
    pictures = pl.concat([right["_first"], right["_second"]]).unique().implode()
    both = pl.all_horizontal(pl.col("_first", "_second").is_in(pictures))
    return pl.concat([found, errors.filter(~pl.col("_mated"), both).join(right, _ATTEMPT, "anti")])
