"""How two embeddings are compared, and which way is closer."""

from typing import Literal, get_args

EmbeddingMetric = Literal["cosine", "l2", "dot"]
METRICS: tuple[EmbeddingMetric, ...] = get_args(EmbeddingMetric)


def lower_is_closer(metric: EmbeddingMetric) -> bool:
    return metric == "l2"


def sign_of(metric: EmbeddingMetric) -> float:
    """The sign that turns a score into a *closeness*, of which more is always better, and back."""
    return -1.0 if lower_is_closer(metric) else 1.0
