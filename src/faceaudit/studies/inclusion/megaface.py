"""An inclusion result in the layout of the MegaFace development kit's result file."""

import json
from collections.abc import Mapping

from faceaudit.core import curves
from faceaudit.core.folder import MEGAFACE
from faceaudit.core.metrics import ranks_reported
from faceaudit.core.record import IN_TRAINING, MAIN, Record
from faceaudit.core.transactions import MATED, Transactions


def megaface_files(record: Record, conditions: Mapping[str, Transactions]) -> dict[str, bytes]:
    """``cmc`` and ``roc`` for everyone, and a ``cmc`` for each probe set. Its ranks start at 0."""
    if record.inclusion is None:
        return {}
    main = conditions[MAIN]
    mated = main.table.filter(MATED)
    deepest = ranks_reported(main, record.analysis.rank)[-1]
    sets = curves.split(mated, IN_TRAINING, record.analysis, "rank", "acquired")
    cmc = {
        name: [list(range(deepest)), curves.rank_curve(trials, deepest).tolist()]
        for name, trials in {"all": mated, **sets}.items()
    }
    content = {
        "cmc": cmc.pop("all"),
        "roc": [[point[axis] for point in record.inclusion.roc] for axis in (0, 1)],
        IN_TRAINING: {name: {"cmc": curve} for name, curve in cmc.items()},
    }
    return {MEGAFACE: json.dumps(content).encode()}
