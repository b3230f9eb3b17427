"""Audit face recognition offline: how often it is wrong, for whom, and how sure that is.

The names in ``__all__`` are the public API; every submodule is private.
"""

from typing import TYPE_CHECKING

from faceaudit.lazy import on_first_use

if TYPE_CHECKING:
    from faceaudit.audits.check import check_inputs
    from faceaudit.audits.compare import compare_results
    from faceaudit.audits.counts import audit_counts
    from faceaudit.audits.equity import audit_equity
    from faceaudit.audits.inclusion import audit_inclusion
    from faceaudit.audits.live import audit_live
    from faceaudit.audits.mri import audit_mri
    from faceaudit.audits.pairs import audit_pairs
    from faceaudit.audits.runner import DifferenceFound, RequirementNotMet
    from faceaudit.errors import InputError
    from faceaudit.results.result import Result
    from faceaudit.results.saved import load_result
    from faceaudit.search import top_k
    from faceaudit.stats import compare, pair_rate, rate
    from faceaudit.systems.conformance import check_conformance
    from faceaudit.systems.protocol import ListSystem, System
    from faceaudit.tools.corpus.export import export_corpus
    from faceaudit.tools.custody.forget import forget
    from faceaudit.tools.custody.verify import verify
    from faceaudit.tools.embed import embed
    from faceaudit.tools.overlap.matching import overlap
    from faceaudit.tools.plan import plan
    from faceaudit.tools.release.check import check_scans
    from faceaudit.tools.release.deface import NotDefaced, deface
    from faceaudit.tools.render import render_scan

__version__ = "0.3.0"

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
    "embed",
    "export_corpus",
    "forget",
    "load_result",
    "overlap",
    "pair_rate",
    "plan",
    "rate",
    "render_scan",
    "top_k",
    "verify",
]

# Each name is imported on first use, so that `faceaudit --help` loads no numerical library.
_HOMES = {
    "DifferenceFound": "audits.runner",
    "InputError": "errors",
    "ListSystem": "systems.protocol",
    "NotDefaced": "tools.release.deface",
    "RequirementNotMet": "audits.runner",
    "Result": "results.result",
    "System": "systems.protocol",
    "audit_counts": "audits.counts",
    "audit_equity": "audits.equity",
    "audit_pairs": "audits.pairs",
    "pair_rate": "stats",
    "audit_inclusion": "audits.inclusion",
    "audit_live": "audits.live",
    "audit_mri": "audits.mri",
    "check_conformance": "systems.conformance",
    "check_inputs": "audits.check",
    "check_scans": "tools.release.check",
    "compare": "stats",
    "compare_results": "audits.compare",
    "deface": "tools.release.deface",
    "embed": "tools.embed",
    "export_corpus": "tools.corpus.export",
    "forget": "tools.custody.forget",
    "load_result": "results.saved",
    "overlap": "tools.overlap.matching",
    "plan": "tools.plan",
    "rate": "stats",
    "render_scan": "tools.render",
    "top_k": "search",
    "verify": "tools.custody.verify",
}


__getattr__ = on_first_use(__name__, _HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
