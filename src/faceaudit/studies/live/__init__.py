"""The live study: how often a system misses volunteers, or alerts on the crowd.

``logs`` reads a trial's tables, with their places and times as ``site`` gives them. The alerts come
from a vendor or from ``video``. ``alert_counts`` turns them into hits, misses and false alerts, and
``alert_rates`` turns those into rates. ``slips`` and ``coverage`` check the tables against each
other, and ``review`` lists the doubtful alerts. ``audit`` is the recipe that calls all this;
``deployment`` is the one for a study with no volunteers, where each alert has an outcome.
"""
