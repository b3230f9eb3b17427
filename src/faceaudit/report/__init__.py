"""A result as a page, figures, tables and a terminal summary.

``page`` builds every study's report, from ``defaults`` and whatever the study gives in their place.
Those read a result through ``view``, and return the plain ``parts`` that ``charts``, ``markup`` and
``terminal`` lay out.
"""
