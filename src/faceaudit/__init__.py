"""Audit face recognition offline: how often it is wrong, for whom, and how sure that is.

The names in ``__all__`` are the public API; every submodule is private.
"""

from typing import TYPE_CHECKING

from faceaudit.extras import on_first_use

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

# Each name is imported on first use, so that `faceaudit --help` loads no numerical library.
__getattr__ = on_first_use(__name__)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
