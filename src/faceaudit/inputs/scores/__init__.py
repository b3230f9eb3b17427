"""Score files that other tools wrote, read as one attempt for each search.

``formats`` and ``matrix`` turn a file into batches, ``comparisons`` holds them compactly, ``truth``
says who each probe is, ``ranking`` finds the mates, and ``outcomes`` says what each list shows.
"""

from faceaudit.inputs.scores.read import FORMATS, read_scores

__all__ = ["FORMATS", "read_scores"]
