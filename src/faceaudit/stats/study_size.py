"""How many people a question needs."""

import math

from scipy.optimize import brentq

from faceaudit.stats.estimates import Estimate, scaled
from faceaudit.stats.mover import SignedSum

_MOST_PEOPLE = 1e9


def people_to_settle(
    a: Estimate, b: Estimate, margin: float, *, ratio: bool = False, paired: bool = False
) -> int | None:
    """Roughly how many people in each group would settle the comparison of a with b.

    An interval no wider than ``margin`` either excludes "no gap" or lies inside the margin. This is
    the size at which it is that narrow, with the same rates, attempts and clustering. If ``ratio``,
    the margin is a ratio above 1 and widths are on the log scale.

    None means that it cannot be said: a ratio involves a rate of 0, no feasible study would do, or
    the smaller group's size is enough already and only a correction for many tests is in the way.
    """
    if ratio and not (a.events and b.events):
        return None
    fewest = min(a.subjects, b.subjects)

    def excess_width(log_people: float) -> float:
        people = math.exp(log_people)
        # Paired groups grow together, which keeps the share of people that they have in common.
        pair = [scaled(side, people / (fewest if paired else side.subjects)) for side in (a, b)]
        difference = SignedSum(pair, (+1, -1), paired)
        if ratio:
            low, high = difference.ratio_interval()
            return 1 / margin - low / high  # Inverted, to stay finite where `high` is not.
        low, high = difference.interval()
        return high - low - margin

    smallest, largest = math.log(fewest), math.log(_MOST_PEOPLE)
    if excess_width(smallest) <= 0 or excess_width(largest) > 0:
        return None
    return math.ceil(math.exp(brentq(excess_width, smallest, largest, xtol=1e-6)))
