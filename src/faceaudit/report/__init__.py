"""A result as a page, figures, tables and a terminal summary.

``page`` builds every study's report from the plain parts that ``parts`` defines. ``charts``,
``markup`` and ``terminal`` only lay those parts out.
"""
