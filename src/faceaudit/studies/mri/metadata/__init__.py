"""Finding and clearing names, ids and dates in headers, sidecars and other files.

``free_text`` judges any text, ``fields`` a value under a key, and ``bulk`` finds data from which a
face could be drawn. ``sidecars``, ``dicom_tags`` and ``other_files`` apply them, alike for defacing
and for its check.
"""
