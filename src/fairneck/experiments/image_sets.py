"""The thesis's three data sets, each split so that training lacks one subgroup."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

import fairneck as fn
from fairneck.data.skin_tone import DARK_UP_TO
from fairneck.experiments.probing import Side, Split
from fairneck.experiments.study import Study
from fairneck.io.cells import label_key
from fairneck.io.files import read_table, select

# The reduced scale takes a tenth of the thesis's images.
_REDUCTION = 10
_ONE = {"1", "true", "yes"}
_ZERO = {"0", "false", "no"}


@dataclass(frozen=True, eq=False)
class ImageSet:
    """`target` and `group` are columns of 0 and 1.

    Training has `counts` of their cells, and none of (1, 1).
    """

    name: str
    target: str
    group: str
    image_size: int
    counts: dict[tuple[int, int], int]
    n_test: int
    also_balanced: str | None = None

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.target, self.group, self.also_balanced) if name]


CELEBA = ImageSet(
    "CelebA",
    "old",
    "dark_skin",
    128,
    {(1, 0): 24_000, (0, 0): 12_000, (0, 1): 12_000},
    8000,
    "female",
)
FAIRFACE = ImageSet(
    "FairFace", "female", "black", 224, {(1, 0): 5500, (0, 0): 5500, (0, 1): 5500}, 3000
)
EYEPACS = ImageSet(
    "EyePACS",
    "referable",
    "dark_skin",
    256,
    {(1, 0): 10_346, (0, 0): 5173, (0, 1): 5173},
    2400,
)


@dataclass(frozen=True)
class Images:
    kind: ImageSet
    train: pd.DataFrame
    test: pd.DataFrame

    def split(self, sensitive: str | None = None, private: str | None = None) -> Split:
        sensitive = sensitive or self.kind.group
        return Split(
            self.side(self.train, sensitive, private),
            self.side(self.test, sensitive, private),
        )

    def side(
        self, table: pd.DataFrame, sensitive: str, private: str | None = None
    ) -> Side:
        return Side(
            table["file"].tolist(),
            table[self.kind.target].to_numpy(),
            table[sensitive].to_numpy(),
            table[private].to_numpy() if private else None,
        )


def which(folder: Path | None) -> ImageSet:
    """The data set in a folder, for a recipe that takes any of them."""
    if folder is None or (folder / "trainLabels.csv").exists():
        return EYEPACS
    return CELEBA if (folder / "img_align_celeba").exists() else FAIRFACE


def load(study: Study, kind: ImageSet) -> Images:
    if study.data is None or not study.data.is_dir():
        raise fn.InputError(
            f"This recipe needs the folder of {kind.name}. Give it as data= (--data)."
        )
    train = study.data / "train.csv"
    test = study.data / "test.csv"
    if train.exists() and test.exists():
        images = Images(kind, _listed(train, kind), _listed(test, kind))
        origin = "the folder's own split"
    else:
        images = _drawn(study, kind, _published(study, study.data, kind))
        origin = "a split drawn as the thesis describes"
    study.notes.append(
        f"The images are from the folder {study.data.resolve().name!r}, by {origin}: "
        f"{len(images.train):,} to train on and {len(images.test):,} to test on. The "
        f"thesis has {sum(kind.counts.values()):,} and {kind.n_test:,} of {kind.name}."
    )
    if kind is CELEBA:
        study.notes.append(
            "As in the thesis, a person may have several images, on both sides. "
            "Bounds count images."
        )
    return images


def by_ethnicity(study: Study) -> Images:
    """EyePACS, tested on the user's labelled images. Their patients never train."""
    if study.labels is None:
        raise fn.InputError(
            "Table 5.2 needs ethnicity labels, which are not public. Give a table with "
            "the columns image and ethnicity as labels= (--labels)."
        )
    labels = select(read_table(study.labels), ["image", "ethnicity"])
    labels = labels.astype("string").fillna("")
    names = labels.iloc[:, 0].map(_stem)
    groups = labels.iloc[:, 1].map(label_key)
    if groups.nunique() < 2 or (groups == "").any() or names.duplicated().any():
        raise fn.InputError(
            f"{study.labels} must list each image once, "
            "with one of at least two ethnicities."
        )
    images = load(study, EYEPACS)
    assert study.data is not None
    everything = fn.datasets.load_eyepacs(study.data)
    everything = everything.set_axis(everything["file"].map(_stem))
    unknown = names[~names.isin(everything.index)]
    if len(unknown):
        raise fn.InputError(
            f"{study.labels}, row {unknown.index[0]}: "
            f"EyePACS has no image {unknown.iloc[0]!r}."
        )
    test = everything.loc[names].assign(ethnicity=groups.to_numpy(object))
    test = test.astype({"referable": int}).sort_index()
    study.notes.append(
        f"The test rows are instead the {len(test):,} labelled images, "
        "and their patients do not train."
    )
    patients = images.train["file"].map(_stem).str.split("_").str[0]
    return replace(
        images, train=images.train[~patients.isin(test["person"])], test=test
    )


def _stem(name: str) -> str:
    return Path(name.strip()).stem.lower()


def _listed(path: Path, kind: ImageSet) -> pd.DataFrame:
    """One side of a folder's own split, with full paths and columns of 0 and 1."""
    table = read_table(path)
    files = select(table, ["file"]).iloc[:, 0]
    folder = path.parent.absolute()
    listed = pd.DataFrame({"file": [str(folder / str(each)) for each in files]})
    for name in kind.columns:
        is_gender = name == "female" and "gender" in map(label_key, table.columns)
        source = "gender" if is_gender else name
        ones = {"female"} if is_gender else _ONE
        zeros = {"male"} if is_gender else _ZERO
        cells = select(table, [source]).iloc[:, 0].map(label_key)
        bad = cells[~cells.isin(ones | zeros)]
        if len(bad):
            raise fn.InputError(
                f"{path}, row {bad.index[0]}: {cells.name} must be one of "
                f"{sorted(ones | zeros)}, not {bad.iloc[0]!r}."
            )
        listed[name] = cells.isin(ones).to_numpy(int)
    return listed


def _published(study: Study, folder: Path, kind: ImageSet) -> pd.DataFrame:
    """The publisher's whole table, with the kind's columns."""
    if kind is CELEBA:
        return _with_skin_tone(study, fn.datasets.load_celeba(folder), "face")
    if kind is EYEPACS:
        return _with_skin_tone(study, fn.datasets.load_eyepacs(folder), "retina")
    has_labels = any(folder.glob("fairface_label_*.csv"))
    if not has_labels and any(folder.rglob("*.chip.jpg")):
        table = fn.datasets.load_utkface(folder).dropna()
    else:
        table = fn.datasets.load_fairface(folder).dropna()
    return table.assign(female=table["gender"].str.lower() == "female")


def _with_skin_tone(
    study: Study, table: pd.DataFrame, subject: Literal["face", "retina"]
) -> pd.DataFrame:
    files = table["file"].tolist()
    angles = study.remembered(
        "Skin tones", files, lambda: fn.skin_tone(files, subject, "thesis").tolist()
    )
    table = table.assign(dark_skin=np.array(angles) <= DARK_UP_TO[subject])
    return table[~np.isnan(angles)]


def _drawn(study: Study, kind: ImageSet, table: pd.DataFrame) -> Images:
    table = table.astype(dict.fromkeys(kind.columns, int))
    divisor = 1 if study.is_full else _REDUCTION
    # CelebA has too few old people for the thesis's counts if each is kept to one side.
    person = "person" if kind is EYEPACS else None
    n_cells = 2 ** len(kind.columns)
    sizes = table.groupby(kind.columns)[person or "file"].nunique()
    fewest = sizes.min() if len(sizes) == n_cells else 0
    n_test = kind.n_test // divisor // n_cells
    if fewest < (n_test if study.is_full else 2):
        other = ", or use scale='reduced' (--scale reduced)" if study.is_full else ""
        raise fn.InputError(
            f"{study.data} has only {fewest:,} people in the rarest cell of "
            f"{kind.columns}, and the test set takes {n_test:,}. "
            f"Give the full data set{other}."
        )
    train, test = fn.datasets.missing_subgroup_split(
        table,
        kind.target,
        kind.group,
        (1, 1),
        test_per_cell=n_test if study.is_full else min(n_test, fewest // 2),
        train_per_cell={cell: count // divisor for cell, count in kind.counts.items()},
        person=person,
        also_balanced=kind.also_balanced,
    )
    return Images(kind, train, test)
