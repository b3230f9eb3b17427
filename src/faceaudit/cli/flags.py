"""The flags that commands share. One left out is None, so that a study file can supply it."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


def argument(help: str, metavar: str) -> Any:
    return typer.Argument(help=help, metavar=metavar, show_default=False)


MANIFEST = argument(
    "A table with subject, path and role, or a folder with one subfolder a subject.", "MANIFEST"
)
SYSTEM = option(
    "The recogniser: a name from `faceaudit systems`, FILE.toml or module:object.", metavar="NAME"
)

Manifest = Annotated[Path | None, MANIFEST]
System = Annotated[str | None, SYSTEM]
Models = Annotated[
    Path | None, option("The folder with its weights (or set FACEAUDIT_MODELS).", metavar="DIR")
]
Detector = Annotated[
    str | None,
    option(
        "hog, yunet, mtcnn, scrfd or none. A second, after a comma, takes what the first misses.",
        metavar="NAME",
    ),
]
Device = Annotated[
    str | None, option("Where networks and the search run. [default: cpu]", metavar="cpu|cuda")
]
Workers = Annotated[int | None, option("Run on Dask, with this many local workers.", metavar="N")]
Scheduler = Annotated[str | None, option("Run on this Dask scheduler.", metavar="ADDRESS")]
AllowUpload = Annotated[
    bool | None, option("Let a cloud system send the images to its service.", "--allow-upload")
]
Store = Annotated[
    Path | None,
    option("Take embeddings from this store. With --system, add what it lacks.", metavar="DIR"),
]
Embeddings = Annotated[
    Path | None,
    option(
        "A .npy file, one row a manifest row, or a folder of MegaFace features.", metavar="PATH"
    ),
]
Metric = Annotated[
    str | None, option("How embeddings are compared.", "--metric", metavar="cosine|l2|dot")
]
Fillers = Annotated[
    Path | None,
    option(
        "Other people for the gallery: a .npy, a store, a manifest or a folder.", metavar="PATH"
    ),
]
FillerFeatures = Annotated[
    Path | None, option("The feature files of fillers given as a MegaFace list.", metavar="DIR")
]
FeatureEnding = Annotated[
    str | None, option("What follows an image's path in a feature file's name.", metavar="TEXT")
]
FillerAttributes = Annotated[
    Path | None, option("A table with one row for each row of a fillers array.", metavar="TABLE")
]
NoDaySwap = Annotated[
    bool | None, option("Enrol the references of all sessions together.", "--no-day-swap")
]
Template = Annotated[Path | None, option("A reference head in MNI space.", metavar="PATH")]
Name = Annotated[str | None, option("What the report calls the system.", "--name", metavar="TEXT")]
Subjects = Annotated[
    Path | None, option("A table with subject, then each person's attributes.", metavar="TABLE")
]
By = Annotated[
    list[str] | None,
    option("Factors to compare, such as ethnicity,gender,ethnicity:gender.", metavar="TERMS"),
]
Threshold = Annotated[
    list[float] | None,
    option("In the system's own unit. Repeatable; the first is the operating one.", metavar="T"),
]
TargetFpir = Annotated[
    float | None,
    option("Set the operating threshold to meet this false match rate.", metavar="FRACTION"),
]
Rank = Annotated[int | None, option("The headline rank. [default: 1]", metavar="R")]
Margin = Annotated[
    float | None,
    option("The largest gap in tpir that does not matter. [default: 0.04]", metavar="FRACTION"),
]
FpirMargin = Annotated[
    float | None,
    option("The largest ratio of fpir that does not matter. [default: 1.5]", metavar="RATIO"),
]
MinGroup = Annotated[
    int | None, option("Give no rate for a group of fewer people. [default: 5]", metavar="N")
]
Seed = Annotated[int | None, option("The seed of any random draw. [default: 0]", metavar="N")]
FailOnDifference = Annotated[
    bool | None, option("Exit with 3 if a primary comparison differs.", "--fail-on-difference")
]
Study = Annotated[
    Path | None, option("A TOML file with any of these options. Flags win.", metavar="FILE")
]
Output = Annotated[
    Path | None, option("The folder for the result.", "-o", "--output", "--out", metavar="DIR")
]
