"""The ways to tell tissue from air and bone in a scan, the usual one first."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from faceaudit.studies.mri.scans.head.registration import Fit, register
from faceaudit.studies.mri.scans.head.template import Template
from faceaudit.studies.mri.scans.head.tissue import (
    Tissue,
    tissue_of,
    tissue_of_ct,
    tissue_under_shading,
    without_noise,
)
from faceaudit.studies.mri.scans.tissue import has_noisy_air
from faceaudit.studies.mri.scans.volume import Volume

ADULT_LITRES, SMALL_LITRES, LEAST_LITRES = 3.5, 2.0, 0.1
_CHANCE_SCORE = 0.4


@dataclass(frozen=True, eq=False)
class Reading:
    """``tissue`` is what a face is made of, and ``soft`` the same with dark bone.

    ``soft`` is ``zoom`` times life size, so that an infant's head is fitted as an adult's is.
    """

    volume: Volume
    tissue: Tissue
    soft: Tissue
    zoom: float = 1.0
    is_retry: bool = False
    can_wrap: bool = True

    def fits(self, template: Template) -> Iterator[list[Fit]]:
        """For each reference that is tried, its best fit and then the rivals."""
        back = np.diag([1 / self.zoom] * 3 + [1])
        detail = self.soft.gaps() if self.is_retry else self.soft.without_open_air()
        least = 0.0
        for model in [template.head, template.thin_skulled] if self.is_retry else [template.head]:
            fits = register(self.soft, model, detail)
            # A thinner skull holds a larger brain. A smaller fit has taken sulci for the skull.
            if fits[0].size >= least:
                yield [replace(fit, to_world=back @ fit.to_world) for fit in fits]
            least = 0.99 * fits[0].size if fits[0].score > _CHANCE_SCORE else 0.0


def readings(volume: Volume, modality: str) -> Iterator[Reading]:
    """Each is worked out only when it is asked for."""
    is_ct = modality == "CT"
    if not is_ct and has_noisy_air(volume.values):
        volume = without_noise(volume)
    soft = tissue_of_ct(volume) if is_ct else tissue_of(volume)
    tissue = tissue_of_ct(volume, with_bone=True) if is_ct else soft
    first = Reading(volume, tissue, soft, can_wrap=not is_ct)
    yield first
    if not tissue.litres:
        return
    if not is_ct:
        tissue = soft = tissue_under_shading(volume)
    yield replace(first, tissue=tissue, soft=soft, is_retry=True)
    if LEAST_LITRES < tissue.litres < SMALL_LITRES:
        zoom = float(np.cbrt(ADULT_LITRES / tissue.litres))
        enlarged = Volume(volume.values, np.diag([zoom] * 3 + [1]) @ volume.affine)
        soft = tissue_of_ct(enlarged) if is_ct else tissue_under_shading(enlarged)
        yield replace(first, tissue=tissue, soft=soft, zoom=zoom, is_retry=True)
