"""Finding and clearing names, ids and dates in headers, sidecars and other files.

``free_text`` judges any text, and ``fields`` a value under a key. They are applied by ``sidecars``,
``dicom_tags``, ``dicom_private`` and ``other_files``. ``bulk`` and ``point_clouds`` find data from
which a face could be drawn. Defacing and its check use the same rules.
"""
