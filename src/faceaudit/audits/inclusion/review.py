"""Telling the user of suspect labels before the search starts. Only ``--review`` names them."""

import logging
from pathlib import Path

import polars as pl

from faceaudit.audits.inclusion.needles import Haystack
from faceaudit.audits.inclusion.suspects import Suspects
from faceaudit.errors import refuse
from faceaudit.files import write_private
from faceaudit.report.pages.inclusion import suspicions
from faceaudit.results.record import Flagged
from faceaudit.results.spreadsheet import from_csv, to_csv

FILLER_SUSPECT = "filler is this subject"

_COLUMNS = ("suspicion", "subject", "image", "score")


def check_review_file(path: Path | None) -> None:
    if path is None:
        return
    if path.is_dir():
        raise refuse("--review needs a file's name, and this is a folder.", "Change it.", path)
    if path.exists() and not _is_review_file(path):
        raise refuse("--review would replace this file.", "Name another.", path)


def _is_review_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline().strip() == ",".join(_COLUMNS).encode()


def read_review(path: Path) -> pl.DataFrame | None:
    """With any columns that its reader added. None if it is no longer the CSV that was written."""
    try:
        cases = from_csv(path.read_bytes())
    except pl.exceptions.PolarsError:
        return None
    return cases if {*_COLUMNS} <= {*cases.columns} else None


def report_suspects(suspects: Suspects, haystack: Haystack, review: Path | None) -> Flagged:
    flagged = Flagged(
        fillers=suspects.fillers.n_unique(["set", "entry"]),
        people=suspects.fillers["subject"].n_unique(),
        images=suspects.images.height,
        share_of_trials=suspects.share_touched(haystack),
        checked=suspects.checked,
    )
    if review:
        review.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(review, to_csv(_cases(suspects, haystack)))
    if suspects:
        where = f"They are listed in {review}." if review else "--review FILE lists them."
        logging.getLogger("faceaudit").warning(
            "Before the search: %s %s", suspicions(flagged), where
        )
    return flagged


def _cases(suspects: Suspects, haystack: Haystack) -> pl.DataFrame:
    named = haystack.images.frame.select("subject", "probe")
    cases = [
        ("image is not this subject", *named.row(image), score)
        for image, score in suspects.images.iter_rows()
    ]
    for subject, number, entry, score in suspects.fillers.iter_rows():
        row = haystack.usable[number].frame.row(entry, named=True)
        name = (
            row.get("probe")
            or row.get("path")
            or row.get("_sha256")
            or f"filler index {row['_vector']}"
        )
        cases.append((FILLER_SUSPECT, subject, name, score))
    schema = dict.fromkeys(_COLUMNS, pl.String) | {"score": pl.Float64}
    return pl.DataFrame(cases, schema, orient="row")
