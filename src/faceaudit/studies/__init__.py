"""The studies, each in one home. None imports another.

Every home has ``options``; ``audit``, with the public function and the recipe that turns inputs
into transactions; and ``report``. A study whose rows are not searches also has ``metrics`` (in
``live``, ``alert_rates``), which says how they become rates. ``record`` is what only its
``result.json`` holds.
"""

COMMANDS = {
    "equity": "equity",
    "pairs": "pairs",
    "counts": "counts",
    "compare": "compare",
    "live": "live",
    "inclusion": "inclusion",
    "mri": "mri risk",
}
"""Each study, with the command that runs it."""

CHECKED = ("equity", "pairs", "live")
"""Those whose inputs ``check`` takes. Where the inputs fit several, it takes the first."""

KINDS = {
    "searches": "core.metrics",
    "passes": "studies.live.alert_rates",
    "alerts": "studies.live.alert_rates",
    "pairs": "studies.pairs.metrics",
    "unnamed_pairs": "studies.pairs.metrics",
    "counts": "studies.counts.metrics",
    "deployments": "studies.counts.metrics",
}
"""Each kind of transactions, with the module that defines it."""
