"""Users' files, read and checked: tables, score files, manifests, images and embeddings.

``tables`` is the one reader of tables, and ``score_files`` reads scores through it. A reader that
only one study needs is in that study's folder.
"""
