"""Making head scans ready to share: ``deface`` writes the copy, and ``check`` is its gate."""
