"""Exact search: arrays in, arrays out.

Scores and ranks are those of float64 arithmetic on the stored values. ``gallery`` says what is
searched and ``score`` defines the score. ``screen`` rules pairs out cheaply. ``quantised`` does so
in 8 bits, with the machine code of ``kernels``, and ``card`` on a GPU. ``sweep`` takes these over a
gallery, and ``ranking`` and ``within`` keep what is wanted of the result. ``shards`` shares the
work among a cluster's workers.
"""

from typing import TYPE_CHECKING

from faceaudit.extras import on_first_use
from faceaudit.search.gallery import Gallery

__all__ = ["Gallery", "Shortlist", "pair_scores", "shortlist", "top_k"]

# These need numba, which an audit of scores has no use for.
if TYPE_CHECKING:
    from faceaudit.search.ranking import Shortlist, shortlist, top_k
    from faceaudit.search.score import pair_scores
else:
    __getattr__ = on_first_use(__name__)
