"""Published totals: what do so many errors in so many attempts show?

``reading`` gives a table's rows, ``totals`` sorts them so that no attempt is counted twice, and
``metrics`` makes them into rates. ``audit`` is the recipe.
"""
