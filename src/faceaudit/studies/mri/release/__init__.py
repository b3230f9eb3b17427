"""Making head scans ready to share: ``deface`` writes the copy, and ``check`` is its gate.

Both examine the scans by ``subjects``, and follow a person's ``decisions``. Defacing also plans a
``destination``, may fill cuts from ``averages``, keeps the copy valid ``bids`` and can draw a
``review`` sheet.
"""
