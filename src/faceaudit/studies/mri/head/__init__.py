"""Placing a reference head on a scan, and finding the face.

A scan is reduced to ``tissue``, to which ``registration`` fits the ``template``. The fit gives the
region of the ``face``. ``examination`` runs these steps and judges the result, and ``average``
makes the face that fills a cut.
"""
