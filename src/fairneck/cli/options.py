"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_IMAGES = "Images"
_COLUMNS, _LIMITS, _METHOD, _TRAINING, _FILES = (
    "Columns",
    "Limits",
    "Published methods",
    "Training",
    "Reading files",
)

Data = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A table: CSV, TSV, Parquet, Excel, JSON Lines, .npy, or a folder of Parquet.",
    ),
]
Model = Annotated[Path, Argument(metavar="MODEL", help="A model.fairneck file.")]
Folder = Annotated[Path, Option("--out", metavar="DIR", help="The folder to write to.")]
File = Annotated[
    Path,
    Option(
        "--out",
        metavar="FILE",
        help="The table to write: .csv, .tsv, .parquet or .npy. A folder, if DATA is one.",
    ),
]
Test = Annotated[
    Path | None, Option(metavar="DATA", help="Other people's rows, to evaluate on.")
]

Target = Annotated[
    str | None, Option(metavar="COL", help="What to predict.", rich_help_panel=_COLUMNS)
]
Sensitive = Annotated[
    list[str] | None,
    Option(
        metavar="COL...", help="The groups to be fair to.", rich_help_panel=_COLUMNS
    ),
]
Private = Annotated[
    list[str] | None,
    Option(metavar="COL...", help="What to hide.", rich_help_panel=_COLUMNS),
]
Id = Annotated[
    str | None,
    Option(
        "--id", metavar="COL", help="Who each row is about.", rich_help_panel=_COLUMNS
    ),
]
Drop = Annotated[
    list[str] | None,
    Option(metavar="COL...", help="Columns not to use.", rich_help_panel=_COLUMNS),
]
Keep = Annotated[
    list[str] | None,
    Option(
        metavar="COL...",
        help="Columns to copy to the output, outside the certificate.",
        rich_help_panel=_COLUMNS,
    ),
]
Types = Annotated[
    list[str] | None,
    Option(
        "--type",
        metavar="COL=TYPE...",
        help="number, category, date or a date format; for an attribute, also cut points such as age=25,40,65.",
        rich_help_panel=_COLUMNS,
    ),
]
DistinctPeople = Annotated[
    bool,
    Option(
        "--distinct-people",
        help="Every row is another person, however alike.",
        rich_help_panel=_COLUMNS,
    ),
]
PosLabel = Annotated[
    str | None,
    Option(metavar="CLASS", help="The favourable class.", rich_help_panel=_COLUMNS),
]
Shuffle = Annotated[
    bool,
    Option(
        "--shuffle",
        help="Write the rows in random order, if theirs gives an attribute away.",
    ),
]

MaxDp = Annotated[
    str | None,
    Option(
        metavar="X",
        help="Limit on the demographic parity gap.",
        rich_help_panel=_LIMITS,
    ),
]
MaxEo = Annotated[
    str | None,
    Option(
        metavar="X", help="Limit on the equalized odds gap.", rich_help_panel=_LIMITS
    ),
]
MaxAttack = Annotated[
    str | None,
    Option(
        metavar="X",
        help="Limit on an attacker's balanced accuracy; 0.5 is chance.",
        rich_help_panel=_LIMITS,
    ),
]
MaxAuc = Annotated[
    str | None,
    Option(metavar="X", help="Limit on an attacker's AUC.", rich_help_panel=_LIMITS),
]
Limits = Annotated[
    list[str] | None,
    Option(metavar="X...", help="Limits to try.", rich_help_panel=_LIMITS),
]
Confidence = Annotated[
    float,
    Option(
        metavar="P", help="The probability that a bound holds.", rich_help_panel=_LIMITS
    ),
]

Method = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="rfib, rfpib, vfib, vib, cfb, cpf, vfae, vae, beta-vae, nonlinear-ib, ceb, plain, ad or ia.",
        rich_help_panel=_METHOD,
    ),
]
Weight = Annotated[
    float | None,
    Option(metavar="X", help="As in the method's paper.", rich_help_panel=_METHOD),
]
PseudoInputs = Annotated[
    int | None,
    Option(
        metavar="N",
        help="Use a VampPrior with this many components.",
        rich_help_panel=_METHOD,
    ),
]
Noise = Annotated[
    str | None,
    Option(
        metavar="KIND",
        help="The encoder's: gaussian, additive or propagated.",
        rich_help_panel=_METHOD,
    ),
]
Weights = Annotated[
    list[float] | None,
    Option(metavar="X...", help="Values to try.", rich_help_panel=_METHOD),
]

Classifier = Annotated[
    bool,
    Option(
        "--classifier",
        help="Fit a classifier, for `predict`, in place of an encoder.",
        rich_help_panel=_TRAINING,
    ),
]
Seed = Annotated[
    int,
    Option(
        min=0,
        max=2**32 - 1,
        metavar="N",
        help="For training and evaluation; never for release noise.",
        rich_help_panel=_TRAINING,
    ),
]
Size = Annotated[
    int | None,
    Option(
        metavar="N", help="Chosen from the data if unset.", rich_help_panel=_TRAINING
    ),
]
Device = Annotated[
    str, Option(metavar="NAME", help="auto, cpu or cuda.", rich_help_panel=_TRAINING)
]
Cluster = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="A Dask scheduler, such as tcp://10.0.0.5:8786."),
]

Images = Annotated[
    str | None,
    Option(
        metavar="COL",
        help="Paths of images, relative to DATA. No other column is a feature.",
        rich_help_panel=_IMAGES,
    ),
]
Backbone = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="A timm name or folder; by default DINOv2-small.",
        rich_help_panel=_IMAGES,
    ),
]
ImageSize = Annotated[
    int | None, Option(metavar="N", help="The side in pixels.", rich_help_panel=_IMAGES)
]
FineTune = Annotated[
    bool,
    Option(
        "--fine-tune",
        help="Train the backbone too. Run again to resume.",
        rich_help_panel=_IMAGES,
    ),
]
WorkDir = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="Keep embeddings here for later runs.",
        rich_help_panel=_IMAGES,
    ),
]
ShowRows = Annotated[
    bool,
    Option(
        "--show-rows", help="Let the report show single rows and people's pictures."
    ),
]

Encoding = Annotated[
    str,
    Option(metavar="NAME", help="The encoding of text files.", rich_help_panel=_FILES),
]
Names = Annotated[
    str | None,
    Option(
        metavar="A,B,...",
        help="The column names of a file with no header.",
        rich_help_panel=_FILES,
    ),
]
NoHeader = Annotated[
    bool,
    Option(
        "--no-header",
        help="The file has no header; call its columns 1, 2, ...",
        rich_help_panel=_FILES,
    ),
]
Decimal = Annotated[
    str | None,
    Option(
        metavar="MARK",
        help="The decimal mark, if the file leaves it in doubt.",
        rich_help_panel=_FILES,
    ),
]
Sheet = Annotated[
    str | None,
    Option(metavar="NAME", help="The sheet of an Excel file.", rich_help_panel=_FILES),
]

# These take all the words up to the next option.
LISTS = {"--sensitive", "--private", "--drop", "--keep", "--type", "--columns"}
SWEEP_LISTS = {
    "--alpha",
    "--beta",
    "--beta1",
    "--beta2",
    "--beta3",
    "--max-dp",
    "--max-eo",
    "--max-attack",
    "--seeds",
}
