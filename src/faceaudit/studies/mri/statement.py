"""What a defaced copy holds: the figures of the statement that a board signs.

Each scan is checked, and compared with its original. Nothing is taken on a header's word, so the
copy may be any tool's.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from faceaudit.compute import map_with_progress
from faceaudit.errors import InputError
from faceaudit.files import read_json
from faceaudit.inputs.tables import read_table
from faceaudit.notes import Progress
from faceaudit.studies.mri.formats import entities
from faceaudit.studies.mri.head.examination import examine
from faceaudit.studies.mri.head.face import Placement
from faceaudit.studies.mri.head.template import load_template
from faceaudit.studies.mri.metadata.free_text import is_placeholder
from faceaudit.studies.mri.metadata.sidecars import is_sidecar, scalars
from faceaudit.studies.mri.options import RiskOptions
from faceaudit.studies.mri.people import People, Person, originals_of, owners_of
from faceaudit.studies.mri.release.check import CheckedScans, check_scans
from faceaudit.studies.mri.scans.scan import ScanFile, open_scan
from faceaudit.studies.mri.scans.volume import Affine, Field, Floats, Mask, Volume
from faceaudit.studies.mri.verdict import Clearance, Copy, Treatment

# Only these are named on the page, since any other part of a file's name may be someone's id.
_KINDS = ("T1w", "T2w", "FLAIR", "PDw", "T2starw", "UNIT1", "angio", "bold", "dwi", "pet", "ct")


@dataclass(frozen=True)
class Inventory:
    """A copy before the recogniser has met it. ``people`` have the scans that it is to try."""

    people: list[Person]
    figures: Copy

    def after_trying(self, undrawn: Collection[ScanFile]) -> Copy:
        """The figures, given the scans of which no picture could be drawn or enrolled."""
        further = [scan for own in self.people for scan in own.further if scan not in undrawn]
        update = {
            "tried_further": _by_kind(further),
            "untried": self.figures.untried + len(undrawn),
        }
        return self.figures.model_copy(update=update)


def take_inventory(found: People, options: RiskOptions, progress: Progress) -> Inventory:
    """Check the copy, compare it with the originals, and choose the scans to try.

    Those are each person's first, and any other of theirs that does not pass without a decision.
    """
    assert options.defaced is not None
    rules = {name: getattr(options, name) for name in ("template", "average", "keep", "clear")}
    check = partial(check_scans, options.defaced, **rules, progress=progress)
    checked = check(decisions=options.decisions)
    scans, failed = list(checked.rows), _failed(checked)
    doubtful = failed | _failed(check() if options.decisions else checked)
    seen = {scan: row.treatment for scan, row in checked.rows.items()}
    placed = {scan: row.to_template for scan, row in checked.rows.items()}

    original = originals_of(scans, found)
    owner = owners_of(scans, original, found, options.defaced)
    work, step = partial(compare, options.template), "Comparing with the originals"
    compared = map_with_progress(work, list(original.items()), progress, step)
    changes = dict(zip(original, compared, strict=True))
    placed |= {original[scan]: change.to_template for scan, change in changes.items()}

    theirs = defaultdict(list)
    for scan, subject in owner.items():
        theirs[subject].append(scan)
    people = [
        replace(
            own,
            further=tuple(s for s in theirs[own.subject] if s in doubtful and s != own.defaced),
            placed={s: placed.get(s) for s in (own.scan, own.rescan, *theirs[own.subject]) if s},
        )
        for own in found.people
        if own.defaced
    ]
    treated = Counter(_treatment(seen[scan], changes.get(scan)) for scan in scans)
    # With nobody to search for, a head cannot be tried. A mask or a bare brain need not be.
    heads = [scan for scan in scans if scan in doubtful or seen[scan] != "uncut"]
    figures = Copy(
        files=checked.others + sum(len(scan.files) for scan in scans),
        scans=dict(treated),
        without_original=len(scans) - len(original),
        left_out=len(set(found.originals) - set(original.values())),
        people_left_out=len(found.people) - len(people),
        scans_decided=len(doubtful - failed),
        others_decided=checked.table.height - checked.faults.height - (len(scans) - len(failed)),
        scans_failed=len(failed),
        others_failed=checked.faults.height - len(failed),
        tried_first=_by_kind([own.scan for own in people]),
        untried=sum(scan not in owner for scan in heads),
        linking_fields=linking_fields(
            checked.other_files, {scan: original.get(scan) for scan in scans}
        ),
        clearance=_clearance([one.mm for one in changes.values() if one.mm is not None]),
    )
    return Inventory(people, figures)


def _clearance(mm: list[float]) -> Clearance | None:
    if not mm:
        return None
    return Clearance(scans=len(mm), least_mm=min(mm), median_mm=median(mm), touched=mm.count(0))


def _failed(checked: CheckedScans) -> set[ScanFile]:
    return {scan for scan, row in checked.rows.items() if row.verdict != "pass"}


def _treatment(seen: Treatment, change: "Change | None") -> Treatment:
    """What the check saw in a scan, corrected by whether it differs from its original."""
    if change is None or change.differs is None:
        return "not_compared" if seen == "uncut" else seen
    if not change.differs:
        return "uncut"
    return "altered" if seen == "uncut" else seen


def _by_kind(scans: Sequence[ScanFile]) -> dict[str, int]:
    known = {kind.lower(): kind for kind in _KINDS}
    suffixes = (entities(scan.path).get("suffix", "").lower() for scan in scans)
    return dict(Counter(known.get(suffix, "other") for suffix in suffixes).most_common())


# What was done to a scan, and how near that came to the brain.

_ROUNDING = 0.05
"""Of the brain's usual value. A smaller difference may come of saving in another data type."""
_CORE_MM, _REACH_MM = -8.0, 10.0
"""Outside the reference's inner skull: what is surely brain, and how far a real one may reach."""
_BRAIN_LEVEL, _BRIDGE_MM = 0.55, 5.0


class Change(NamedTuple):
    """``mm`` is from the brain to the nearest changed voxel. The placement is the original's."""

    differs: bool | None
    """None if the two could not be compared."""
    mm: float | None = None
    to_template: Affine | None = None


def compare(template: Path | None, pair: tuple[ScanFile, ScanFile]) -> Change:
    """How a copy differs from its original, which is the second of the pair."""
    copy, original = pair
    try:
        scan = open_scan(original)
        before = scan.volume()
        after = open_scan(copy).volume()
    except InputError:
        return Change(None)
    values = _on_grid_of(before, after)
    if values is not None and np.array_equal(before.values, values):
        return Change(False)
    placement = examine(before, load_template(template), scan.modality).placement
    to_template = placement.to_template if placement else None
    if values is None:
        return Change(None, None, to_template)
    brain = estimate_brain(before, placement) if placement else None
    kept = (before.values > 0) & (values > 0) & (True if brain is None else brain)
    slack = _ROUNDING * np.median(before.values[kept]) if kept.any() else 0
    values = values * (np.median(before.values[kept] / values[kept]) if kept.any() else 1)
    changed = np.abs(values - before.values) > slack
    if not changed.any():
        return Change(False, None, to_template)
    mm = None
    if brain is not None and brain.any():
        mm = round(gap_between(brain, changed, before.voxel_size), 1)
    return Change(True, mm, to_template)


def gap_between(first: Mask, second: Mask, voxel_size: Floats) -> float:
    """The least distance between the voxels of two masks, neither of which is empty."""
    if (first & second).any():
        return 0.0
    ours, theirs = (np.argwhere(_rim(mask)) * voxel_size for mask in (first, second))
    tree = KDTree(ours, balanced_tree=False)
    # A sample gives a bound, which spares the search for every voxel that is further off.
    bound = np.min(tree.query(theirs[::200])[0])
    return float(np.min(tree.query(theirs, distance_upper_bound=bound)[0], initial=bound))


def _rim(mask: Mask) -> Mask:
    """The voxels of a mask that have a neighbour outside it. Only they can be the nearest."""
    beside = np.zeros_like(mask)
    for axis in range(3):
        marks, outside = beside.swapaxes(0, axis), ~mask.swapaxes(0, axis)
        marks[1:] |= outside[:-1]
        marks[:-1] |= outside[1:]
    return mask & beside


def _on_grid_of(original: Volume, copy: Volume) -> Field | None:
    """The copy's values on the original's grid, if it was at most turned or cropped. Else None."""
    onto = np.linalg.inv(copy.affine) @ original.affine
    whole = np.rint(onto)
    if not np.allclose(onto, whole, atol=0.01) or np.abs(whole[:3, :3]).sum() != 3:
        return None
    if copy.values.shape == original.values.shape and np.array_equal(whole, np.eye(4)):
        return copy.values
    return np.asarray(
        ndimage.affine_transform(copy.values, whole, 0, original.values.shape, order=0)
    )


def estimate_brain(volume: Volume, placement: Placement) -> Mask:
    """The tissue that is joined to the middle of the skull by more than a thin bridge.

    The reference's own skull would not do: ``deface`` keeps its margin from that by design, so the
    distance would be the same for every head.
    """
    core, reach = (
        placement.brain(volume.values.shape, volume.affine, mm) for mm in (_CORE_MM, _REACH_MM)
    )
    if not core.any():
        return core
    (box,) = ndimage.find_objects(reach.view(np.uint8))
    level = _BRAIN_LEVEL * np.median(volume.values[core])
    tissue = np.pad((core | reach & (volume.values > level))[box], 1)
    depth = partial(ndimage.distance_transform_edt, sampling=volume.voxel_size)
    parts, _ = ndimage.label(np.asarray(depth(tissue)) > _BRIDGE_MM)
    inner = (parts > 0) & np.isin(parts, np.unique(parts[np.pad(core[box], 1)]))
    regrown = tissue & (np.asarray(depth(~inner)) <= _BRIDGE_MM + volume.voxel_size.min())
    core[box] |= regrown[1:-1, 1:-1, 1:-1] & inner.any()
    return core


# The fields that name nobody, but could link a person to another record.

_LINKING = {
    "age": r"(patients?)?age(at(scan|visit|baseline)|years|months)?|birthyear|yearofbirth",
    "sex": r"(patients?)?(sex|gender)",
    "body": r"(patients?)?(weight|height|size)|bmi|handedness|hand",
    "ethnicity": r"ethnicity|ethnicgroups?|race",
    "health": r"diagnosis|dx|group|pathology",
    "site": r"site(id|name)?|cent(re|er)|institution(name|address|aldepartmentname)?",
    "device": r"(device)?serialnumber|stationname|deviceuid",
    "time": r"acqtime|acquisition(date)?time|(acquisition|study|series|scan)date|studytime",
    "uid": r"(study|series|sop)instanceuid|frameofreferenceuid",
}


def linking_fields(
    others: Sequence[Path], scans: Mapping[ScanFile, ScanFile | None]
) -> dict[str, list[str]]:
    """The names of such fields that have a value, by kind. ``scans`` maps each to its original."""
    names: set[str] = set()
    for path in filter(is_sidecar, others):
        with suppress(OSError, ValueError):  # The check has failed such a file.
            if path.suffix.lower() == ".json":
                content = read_json(path)
            else:
                content = read_table(path, ()).frame.to_dict(as_series=False)
            names.update(key for key, value in scalars(content) if value not in (None, "", "n/a"))
    for scan, original in scans.items():
        if scan.format == "dicom":
            with suppress(InputError):
                names.update(_dicom_fields(scan, original))
    kinds = {kind: sorted(n for n in names if _kind_of(n) == kind) for kind in _LINKING}
    return {kind: own for kind, own in kinds.items() if own}


@cache
def _kind_of(name: str) -> str | None:
    plain = re.sub(r"[ _()'-]", "", name.lower())
    return next((kind for kind, keys in _LINKING.items() if re.fullmatch(keys, plain)), None)


def _dicom_fields(scan: ScanFile, original: ScanFile | None) -> list[str]:
    """A series' linking fields, less the UIDs that were replaced by new ones."""
    from pydicom.datadict import keyword_dict  # pydicom is slow to import.

    from faceaudit.studies.mri.scans.dicom import header_values

    own = header_values(scan.path, list(filter(_kind_of, keyword_dict)))
    uids = [key for key in own if _kind_of(key) == "uid"]
    old = header_values(original.path, uids) if original and original.format == "dicom" else own
    return [
        key
        for key, value in own.items()
        if (old.get(key) == value if key in uids else not _is_dummy(key, value))
    ]


def _is_dummy(key: str, value: str) -> bool:
    """Whether a value is one that tools write in place of a real one."""
    if _kind_of(key) == "time":
        return bool(re.fullmatch(r"((0001|1800|1900)0101)?[0.]*", value))
    return _kind_of(key) in ("site", "device") and value.isalpha() and is_placeholder(value)
