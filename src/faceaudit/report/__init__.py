"""A result as a page, figures, tables and a terminal summary.

``page`` builds every study's report, from ``defaults`` and whatever the study gives in their place.
Those read a result through ``view``, and return plain ``parts``, which are then set as HTML or
printed by ``terminal``. A chart is laid out by ``drawing``, and painted by ``painting``.
"""
