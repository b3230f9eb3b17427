"""How two embeddings are compared, and which way is closer."""

from typing import Literal, get_args

Metric = Literal["cosine", "l2", "dot"]
METRICS: tuple[Metric, ...] = get_args(Metric)


def lower_is_closer(metric: Metric) -> bool:
    return metric == "l2"
