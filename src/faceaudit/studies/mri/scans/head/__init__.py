"""Placing a reference head on a scan, the cut that follows from it, and whether a face is there."""

from faceaudit.studies.mri.scans.head.alignment import lines_up
from faceaudit.studies.mri.scans.head.examination import Examination, examine
from faceaudit.studies.mri.scans.head.placement import Placement
from faceaudit.studies.mri.scans.head.template import Template, load_template

__all__ = ["Examination", "Placement", "Template", "examine", "lines_up", "load_template"]
