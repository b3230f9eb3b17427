"""Scan files: finding them, opening them, and writing copies without the face or the names."""

from faceaudit.extras import require_extra
from faceaudit.studies.mri.scans.files.clearing import USUAL, Clearing
from faceaudit.studies.mri.scans.files.find import ScanListing, find_scans, only_scan
from faceaudit.studies.mri.scans.files.kinds import holds_images
from faceaudit.studies.mri.scans.files.scan import Scan, ScanFile, reading

__all__ = [
    "Scan",
    "ScanFile",
    "ScanListing",
    "find_scans",
    "holds_images",
    "only_scan",
    "open_scan",
]


def open_scan(file: ScanFile, clearing: Clearing = USUAL) -> Scan:
    """Read and check the headers. Values are decoded only when they are asked for."""
    require_extra("mri", "Reading a head scan", file.path)
    from faceaudit.studies.mri.scans.files.mgz import MgzScan
    from faceaudit.studies.mri.scans.files.nifti import NiftiScan

    scan: Scan
    with reading(file.path):
        if file.format == "dicom":
            from faceaudit.studies.mri.scans.files.dicom import DicomScan

            scan = DicomScan(file)
        else:
            scan = NiftiScan(file) if file.format == "nifti" else MgzScan(file)
    scan.clearing = clearing
    return scan
