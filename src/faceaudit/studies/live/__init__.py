"""The live study: how often a system misses volunteers, or alerts on the crowd.

``logs`` reads the tables onto one ``clock``, ``trial`` joins them, and the alerts come from a
vendor's logs (``vendor``) or from recorded video (``footage``). ``alerts`` turns them into hits,
misses and false alerts, with the corrections of ``review``, and ``metrics`` makes those into rates.
``slips`` and ``coverage`` check the tables against each other. ``audit`` is the recipe that calls
all this; ``deployment`` is the one for a study with no volunteers, where each alert has an outcome.
"""
