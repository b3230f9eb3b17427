"""The ways in which an interval is made, as the column ``method`` of a saved table names them."""

import re
from enum import StrEnum


class Method(StrEnum):
    """One step in making an interval. ``{}`` stands for a count.

    The column holds the steps in order, with commas between them.
    """

    CLOPPER_PEARSON = "clopper-pearson"
    KORN_GRAUBARD = "korn-graubard"
    TWO_WAY = "two-way korn-graubard"
    FAY_FEUER = "fay-feuer"
    STANDARDISED_CLOPPER_PEARSON = "standardised clopper-pearson"
    STANDARDISED_KORN_GRAUBARD = "standardised korn-graubard"
    STANDARDISED_TWO_WAY = "standardised two-way korn-graubard"
    DELONG = "delong-newcombe"
    PAIRED_DELONG = "paired delong-newcombe"
    WIDER_ERROR = "wider of fnmr and fmr"
    NO_GROUP = "widened for {} with no group"
    NO_OUTCOME = "widened for {} with no outcome"
    NO_OUTCOME_OR_GROUP = "widened for {} with no outcome or group"
    CHOSEN_THRESHOLD = "widened for the threshold"
    FOLDS = "{} folds"
    MOVER_BONFERRONI = "mover-bonferroni"
    LOG_MOVER_BONFERRONI = "log-mover-bonferroni"
    MOVER_SCHEFFE = "mover-scheffe"
    FROM_RATIOS = "from the limits of worst_over_best"
    FROM_GINIS = "from the limits of gini"
    FROM_SPREADS = "from the limits of spread"

    def after(self, method: str, count: int | None = None) -> str:
        """``method`` with this step added. A step for a ``count`` of 0 was not taken."""
        return method if count == 0 else f"{method}, {self.format(count)}"

    @classmethod
    def read(cls, method: str) -> list["Method"]:
        """The steps that a cell of the column names."""
        steps = re.sub(r"\d+", "{}", method).split(", ")
        return [step for step in cls if step in steps]
