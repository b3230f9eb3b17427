"""Audit face recognition offline: how often it is wrong, for whom, and how sure that is.

The names in ``__all__`` are the public API; every submodule is private.
"""

import ast
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from faceaudit.core.gates import DifferenceFound, RequirementNotMet
    from faceaudit.core.result import Result, load_result
    from faceaudit.errors import InputError
    from faceaudit.search.ranking import top_k
    from faceaudit.stats import compare, pair_rate, rate
    from faceaudit.studies.compare.audit import compare_results
    from faceaudit.studies.counts.audit import audit_counts
    from faceaudit.studies.equity.audit import audit_equity
    from faceaudit.studies.inclusion.audit import audit_inclusion
    from faceaudit.studies.inclusion.overlap import overlap
    from faceaudit.studies.live.audit import audit_live
    from faceaudit.studies.mri.audit import audit_mri
    from faceaudit.studies.mri.release.check import check_scans
    from faceaudit.studies.mri.release.decisions import NotDefaced
    from faceaudit.studies.mri.release.deface import deface, reface
    from faceaudit.studies.mri.render import render_scan
    from faceaudit.studies.pairs.audit import audit_pairs
    from faceaudit.systems.conformance import check_conformance
    from faceaudit.systems.protocol import ListSystem, System
    from faceaudit.tools.check import check_inputs
    from faceaudit.tools.corpus import export_corpus
    from faceaudit.tools.dossier.document import dossier
    from faceaudit.tools.embed import embed
    from faceaudit.tools.forget import forget
    from faceaudit.tools.plan import plan
    from faceaudit.tools.verify import verify

__version__ = "0.4.0"

__all__ = [
    "DifferenceFound",
    "InputError",
    "ListSystem",
    "NotDefaced",
    "RequirementNotMet",
    "Result",
    "System",
    "audit_counts",
    "audit_equity",
    "audit_inclusion",
    "audit_live",
    "audit_mri",
    "audit_pairs",
    "check_conformance",
    "check_inputs",
    "check_scans",
    "compare",
    "compare_results",
    "deface",
    "dossier",
    "embed",
    "export_corpus",
    "forget",
    "load_result",
    "overlap",
    "pair_rate",
    "plan",
    "rate",
    "reface",
    "render_scan",
    "top_k",
    "verify",
]


def __getattr__(name: str) -> Any:
    """Import each name on first use, so that ``faceaudit --help`` loads no numerical library."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_homes()[name]), name)


@cache
def _homes() -> dict[str, str]:
    """The module of each name, read from the imports above, so that they are the only list."""
    nodes = ast.walk(ast.parse(Path(__file__).read_bytes()))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    return {alias.name: str(node.module) for node in imports for alias in node.names}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
