"""Users' files, read and checked: tables, score files, manifests, images and embeddings.

``tables`` is the one reader of tables. It has ``grid`` split text into cells, and ``typed`` turn
workbooks, Parquet files and data frames into the same. A reader that only one study needs is in
that study's folder.
"""
