"""Recorded video in place of a vendor's alert logs, all in memory.

``reading`` gives a file's frames, ``tracking`` follows and embeds the faces in them, and ``alerts``
searches the watchlists for each.
"""
