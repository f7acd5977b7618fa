"""The single options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

# The panels of --help.
COLUMNS = "Columns"
LIMITS = "Limits"
METHOD = "Published methods"
TRAINING = "Training"
IMAGES = "Images"
FILES = "Reading files"
REPORT = "The report"

# The largest that scikit-learn takes.
MAX_SEED = 2**32 - 1

Data = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A table: CSV, TSV, Parquet, Excel, JSON Lines, .npy, "
        "or a folder of Parquet.",
    ),
]
Model = Annotated[Path, Argument(metavar="MODEL", help="A model.fairneck file.")]
Folder = Annotated[Path, Option("--out", metavar="DIR", help="The folder to write to.")]
File = Annotated[
    Path,
    Option(
        "--out",
        metavar="FILE",
        help="The table to write: .csv, .tsv, .parquet or .npy. "
        "A folder, if DATA is one.",
    ),
]
Test = Annotated[
    Path | None, Option(metavar="DATA", help="Other people's rows, to evaluate on.")
]

Id = Annotated[
    str | None,
    Option(
        "--id", metavar="COL", help="Who each row is about.", rich_help_panel=COLUMNS
    ),
]
DistinctPeople = Annotated[
    bool,
    Option(
        "--distinct-people",
        help="Every row is another person, however alike.",
        rich_help_panel=COLUMNS,
    ),
]
Drop = Annotated[
    list[str] | None,
    Option(metavar="COL...", help="Columns not to use.", rich_help_panel=COLUMNS),
]
Keep = Annotated[
    list[str] | None,
    Option(
        metavar="COL...",
        help="Columns to copy to the output, outside the certificate.",
        rich_help_panel=COLUMNS,
    ),
]
Scores = Annotated[
    list[str] | None,
    Option(
        metavar="COL...",
        help="For a model fitted around your own estimator: the column of its scores.",
        rich_help_panel=COLUMNS,
    ),
]
PosLabel = Annotated[
    str | None,
    Option(metavar="CLASS", help="The favourable class.", rich_help_panel=COLUMNS),
]
Images = Annotated[
    str | None,
    Option(
        metavar="COL",
        help="Paths of images, relative to DATA. No other column is a feature.",
        rich_help_panel=IMAGES,
    ),
]
Shuffle = Annotated[
    bool,
    Option(
        "--shuffle",
        help="Write the rows in random order, if theirs gives an attribute away.",
    ),
]
Confidence = Annotated[
    float,
    Option(
        metavar="P", help="The probability that a bound holds.", rich_help_panel=LIMITS
    ),
]
NeuralEstimates = Annotated[
    bool,
    Option(
        "--neural-estimates",
        help="Let networks estimate the method's information terms: by "
        "Donsker-Varadhan at alpha 1, and otherwise in the Rényi form.",
        rich_help_panel=METHOD,
    ),
]
Method = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="rfib, rfpib, vfib, vib, cfb, cpf, vfae, vae, beta-vae, "
        "nonlinear-ib, ceb, plain, ad or ia.",
        rich_help_panel=METHOD,
    ),
]
Seed = Annotated[
    int,
    Option(
        min=0,
        max=MAX_SEED,
        metavar="N",
        help="For training and evaluation; never for release noise.",
        rich_help_panel=TRAINING,
    ),
]
Cluster = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="A Dask scheduler, such as tcp://10.0.0.5:8786."),
]
