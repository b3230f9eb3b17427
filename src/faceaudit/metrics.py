"""How two embeddings are compared, and which way is closer."""

from typing import Literal, get_args

Metric = Literal["cosine", "l2", "dot"]
METRICS: tuple[Metric, ...] = get_args(Metric)


def lower_is_closer(metric: Metric) -> bool:
    return metric == "l2"


def sign_of(metric: Metric) -> float:
    """What to multiply a score by, so that higher is closer."""
    return -1.0 if lower_is_closer(metric) else 1.0
