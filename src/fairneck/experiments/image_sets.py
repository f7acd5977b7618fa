"""The thesis's three data sets, each split so that one subgroup is missing from training."""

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

_REDUCTION = 10
_ONE = {"1", "true", "yes"}
_ZERO = {"0", "false", "no"}


@dataclass(frozen=True, eq=False)
class ImageSet:
    """`target` and `group` are columns of 0 and 1. Training has `counts` of their cells, and none of (1, 1)."""

    name: str
    target: str
    group: str
    image_size: int
    counts: dict[tuple[int, int], int]
    n_test: int
    also_balanced: str | None = None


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
        def side(table: pd.DataFrame) -> Side:
            y, s = (
                table[name].to_numpy()
                for name in (self.kind.target, sensitive or self.kind.group)
            )
            return Side(
                table["file"].tolist(),
                y,
                s,
                table[private].to_numpy() if private else None,
            )

        return Split(side(self.train), side(self.test))


def which(folder: Path | None) -> ImageSet:
    """The data set in a folder, for a recipe that takes any of them."""
    signs = {EYEPACS: "trainLabels.csv", CELEBA: "img_align_celeba"}
    return next(
        (
            kind
            for kind, sign in signs.items()
            if folder is None or (folder / sign).exists()
        ),
        FAIRFACE,
    )


def load(study: Study, kind: ImageSet) -> Images:
    if study.data is None or not study.data.is_dir():
        raise fn.InputError(
            f"This recipe needs the folder of {kind.name}. Give it as data= (--data)."
        )
    if all((study.data / name).exists() for name in ("train.csv", "test.csv")):
        images, origin = (
            Images(
                kind,
                *(
                    _listed(study.data / name, kind)
                    for name in ("train.csv", "test.csv")
                ),
            ),
            "the folder's own split",
        )
    else:
        images, origin = (
            _drawn(study, kind, _published(study, study.data, kind)),
            "a split drawn as the thesis describes",
        )
    study.notes.append(
        f"The images are from the folder {study.data.resolve().name!r}, by {origin}: {len(images.train):,} to train on "
        f"and {len(images.test):,} to test on. The thesis has {sum(kind.counts.values()):,} and {kind.n_test:,} of "
        f"{kind.name}."
    )
    if kind is CELEBA:
        study.notes.append(
            "As in the thesis, a person may have several images, on both sides. Bounds count images."
        )
    return images


def by_ethnicity(study: Study) -> Images:
    """EyePACS, tested on the images in the user's labels. Their patients are left out of training."""
    if study.labels is None:
        raise fn.InputError(
            "Table 5.2 needs ethnicity labels, which are not public. Give a table with the columns image and "
            "ethnicity as labels= (--labels)."
        )
    labels = (
        select(read_table(study.labels), ["image", "ethnicity"])
        .astype("string")
        .fillna("")
    )
    names, groups = labels.iloc[:, 0].map(_stem), labels.iloc[:, 1].map(label_key)
    if groups.nunique() < 2 or (groups == "").any() or names.duplicated().any():
        raise fn.InputError(
            f"{study.labels} must list each image once, with one of at least two ethnicities."
        )
    images = load(study, EYEPACS)
    assert study.data is not None
    everything = fn.datasets.load_eyepacs(study.data)
    everything = everything.set_axis(everything["file"].map(_stem))
    if len(unknown := names[~names.isin(everything.index)]):
        raise fn.InputError(
            f"{study.labels}, row {unknown.index[0]}: EyePACS has no image {unknown.iloc[0]!r}."
        )
    test = (
        everything.loc[names]
        .assign(ethnicity=groups.to_numpy(object))
        .astype({"referable": int})
    )
    study.notes.append(
        f"The test rows are instead the {len(test):,} labelled images, and their patients do not train."
    )
    patients = images.train["file"].map(_stem).str.split("_").str[0]
    return replace(
        images,
        train=images.train[~patients.isin(test["person"])],
        test=test.sort_index(),
    )


def _stem(name: str) -> str:
    return Path(name.strip()).stem.lower()


def _listed(path: Path, kind: ImageSet) -> pd.DataFrame:
    table = read_table(path)
    listed = pd.DataFrame(
        {
            "file": [
                str(path.parent.absolute() / str(each))
                for each in select(table, ["file"]).iloc[:, 0]
            ]
        }
    )
    for name in filter(None, (kind.target, kind.group, kind.also_balanced)):
        is_gender = name == "female" and "gender" in map(label_key, table.columns)
        cells = (
            select(table, ["gender" if is_gender else name]).iloc[:, 0].map(label_key)
        )
        ones, zeros = ({"female"}, {"male"}) if is_gender else (_ONE, _ZERO)
        if len(bad := cells[~cells.isin(ones | zeros)]):
            raise fn.InputError(
                f"{path}, row {bad.index[0]}: {cells.name} must be one of {sorted(ones | zeros)}, not {bad.iloc[0]!r}."
            )
        listed[name] = cells.isin(ones).to_numpy(int)
    return listed


def _published(study: Study, folder: Path, kind: ImageSet) -> pd.DataFrame:
    if kind is FAIRFACE:
        is_utkface = not any(folder.glob("fairface_label_*.csv")) and any(
            folder.rglob("*.chip.jpg")
        )
        table = (fn.datasets.load_utkface if is_utkface else fn.datasets.load_fairface)(
            folder
        ).dropna()
        return table.assign(female=table["gender"].str.lower() == "female")
    table = (fn.datasets.load_celeba if kind is CELEBA else fn.datasets.load_eyepacs)(
        folder
    )
    files = table["file"].tolist()
    subject: Literal["face", "retina"] = "face" if kind is CELEBA else "retina"
    angles = study.remembered(
        "Skin tones", files, lambda: fn.skin_tone(files, subject, "thesis").tolist()
    )
    return table.assign(dark_skin=np.array(angles) <= DARK_UP_TO[subject])[
        ~np.isnan(angles)
    ]


def _drawn(study: Study, kind: ImageSet, table: pd.DataFrame) -> Images:
    columns = [each for each in (kind.target, kind.group, kind.also_balanced) if each]
    table, share = (
        table.astype(dict.fromkeys(columns, int)),
        1 if study.is_full else _REDUCTION,
    )
    # CelebA has too few old people for the thesis's counts if each is kept to one side.
    person = "person" if kind is EYEPACS else None
    cells = table.groupby(columns)[person or "file"].nunique()
    n_test, fewest = (
        kind.n_test // share // 2 ** len(columns),
        cells.min() if len(cells) == 2 ** len(columns) else 0,
    )
    if fewest < (n_test if study.is_full else 2):
        raise fn.InputError(
            f"{study.data} has only {fewest:,} people in the rarest cell of {columns}, and the test set takes "
            f"{n_test:,}. Give the full data set"
            + (", or use scale='reduced' (--scale reduced)." if study.is_full else ".")
        )
    train, test = fn.datasets.missing_subgroup_split(
        table,
        kind.target,
        kind.group,
        (1, 1),
        test_per_cell=n_test if study.is_full else min(n_test, fewest // 2),
        train_per_cell={cell: count // share for cell, count in kind.counts.items()},
        person=person,
        also_balanced=kind.also_balanced,
    )
    return Images(kind, train, test)
