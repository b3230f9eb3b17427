"""The MRI risk audit as users call it. Its recipe needs the extra ``mri``; this does not."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from faceaudit.audits.options import SystemOptions
from faceaudit.audits.run import conduct
from faceaudit.extras import require_extra
from faceaudit.files import StrPath
from faceaudit.progress import Progress, quietly
from faceaudit.results.result import Result
from faceaudit.systems import System
from faceaudit.systems.protocol import ListSystem


class RiskOptions(SystemOptions):
    unused = frozenset(
        {"threshold", "target_fpir", "rank", "margin", "fpir_margin", "fail_on_difference"}
    )

    input: Path | None = None
    defaced: Path | None = None
    template: Path | None = None


def audit_mri(
    input: StrPath | None = None,
    *,
    system: StrPath | System | ListSystem | None = None,
    models: StrPath | None = None,
    detector: str | None = None,
    device: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    allow_upload: bool | None = None,
    defaced: StrPath | None = None,
    template: StrPath | None = None,
    name: str | None = None,
    subjects: StrPath | None = None,
    by: str | Sequence[str] | None = None,
    groups: Mapping[str, Mapping[str, Sequence[str]]] | None = None,
    bands: Mapping[str, int | str | Sequence[float]] | None = None,
    min_group: int | None = None,
    seed: int | None = None,
    study: StrPath | None = None,
    output: StrPath | None = None,
) -> Result:
    """Measure how often a system matches people to their head scans, before and after defacing.

    Each argument is the option of ``faceaudit mri risk`` of the same name. Nothing is written
    unless ``output`` names a folder. Raises ``InputError`` for bad input.
    """
    options = RiskOptions.gather(locals())
    return conduct(options, lambda: risk(options))


def risk(options: RiskOptions, progress: Progress = quietly) -> Result:
    require_extra("mri", "Reading head scans")
    from faceaudit.audits.mri.protocol import run_protocol

    return run_protocol(options, progress)
