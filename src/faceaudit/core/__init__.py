"""What every study shares: from its options and its attempts to a saved result.

``runner`` tells the whole story. A study hands it ``transactions``; ``counting`` sums them for
each person by the ``metrics``; ``tables`` makes the tables; ``result`` saves and loads them.
Nothing here names a study: see ``study``.
"""
