"""Reading head scans, and writing copies of them in the same format.

``scan`` finds and opens them, through ``nifti_mgz`` or ``dicom``. What is read is a ``volume``.
"""
