"""The papers' data sets, from the folders that their publishers distribute, and the thesis's split.

Image loaders return a table whose `file` column holds full paths.
"""

import gzip
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pooch
from numpy.typing import NDArray

from fairneck.data.adult import load_adult as load_adult
from fairneck.errors import InputError

Folder = str | os.PathLike[str]
MNIST_ADDRESS = "https://ossci-datasets.s3.amazonaws.com/mnist/"
# SHA-256 of the unpacked files, so that any mirror's compression will do.
MNIST_CHECKSUMS = {
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
}
_UTKFACE_RACES = ("White", "Black", "Asian", "Indian", "Other")


def load_celeba(folder: Folder) -> pd.DataFrame:
    """The 40 attributes as 0 or 1, with `old` and `female`, and `person` and `partition` where their files are."""
    images = _find(folder, "img_align_celeba", "Img/img_align_celeba")
    images = images / images.name if (images / images.name).is_dir() else images
    attributes = pd.read_csv(
        _find(folder, "list_attr_celeba.txt", "Anno/list_attr_celeba.txt"),
        sep=r"\s+",
        skiprows=1,
    )
    table = (attributes > 0).astype(int)
    table = table.assign(old=1 - table["Young"], female=1 - table["Male"])
    for column, part, name in (
        ("person", "Anno", "identity_CelebA.txt"),
        ("partition", "Eval", "list_eval_partition.txt"),
    ):
        for path in filter(Path.exists, (Path(folder, name), Path(folder, part, name))):
            table[column] = pd.read_csv(path, sep=r"\s+", header=None, index_col=0)[1]
    return _with_files(table, [images / name for name in table.index])


def load_fairface(folder: Folder) -> pd.DataFrame:
    """`age`, `gender`, `race`, `black` and `partition` (train or val)."""
    _find(folder, "fairface_label_train.csv", "fairface_label_val.csv")
    paths = {
        part: Path(folder, f"fairface_label_{part}.csv") for part in ("train", "val")
    }
    table = pd.concat(
        [
            pd.read_csv(path).assign(partition=part)
            for part, path in paths.items()
            if path.exists()
        ]
    )
    table = table.assign(black=table["race"] == "Black")
    return _with_files(
        table.drop(columns="file"), [Path(folder, name) for name in table["file"]]
    )


def load_eyepacs(folder: Folder) -> pd.DataFrame:
    """`level` (0 to 4), `referable` (level 2 or more), `person` and `partition` (train or test)."""
    parts = {
        "train": _find(folder, "trainLabels.csv"),
        "test": Path(folder, "retinopathy_solution.csv"),
    }
    table = pd.concat(
        [
            pd.read_csv(path).assign(partition=part)
            for part, path in parts.items()
            if path.exists()
        ]
    )
    files = [
        Path(folder, part, f"{name}.jpeg")
        for part, name in zip(table["partition"], table["image"], strict=True)
    ]
    table = table.assign(
        referable=table["level"] >= 2, person=table["image"].str.split("_").str[0]
    )
    return _with_files(table[["level", "referable", "person", "partition"]], files)


def load_utkface(folder: Folder) -> pd.DataFrame:
    """`age`, `gender`, `race` and `black`, from the file names. The few names that lack a label get none.

    The publisher's archives overlap. A face that is in several is listed once, as its aligned crop if there is one.
    """
    # The photograph is NAME.jpg and its crop NAME.jpg.chip.jpg. The leading digit leaves out macOS's ._ files.
    faces: dict[str, Path] = {}
    for file in sorted(
        Path(folder).rglob("[0-9]*_*.jpg"),
        key=lambda file: (".chip" not in file.suffixes, file),
    ):
        faces.setdefault(file.name.partition(".")[0], file)
    files = sorted(faces.values())
    if not files:
        raise InputError(
            f"{folder} has no UTKFace images, such as 25_0_1_20170116.jpg. Give the unpacked folder."
        )
    labels = (
        pd.Series([file.name for file in files])
        .str.extract(r"^(\d+)_([01])_([0-4])_")
        .astype("Float64")
    )
    race = labels[2].map(dict(enumerate(_UTKFACE_RACES)))
    table = pd.DataFrame(
        {
            "age": labels[0],
            "gender": labels[1].map({0: "male", 1: "female"}),
            "race": race,
        }
    )
    return _with_files(table.assign(black=labels[2] == 1), files)


def load_mnist(
    split: Literal["train", "test"] = "train", folder: Folder | None = None
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """(images, 28, 28) and the digits. Without a `folder` of the IDX files, they are downloaded once."""
    prefix = {"train": "train", "test": "t10k"}[split]
    images, digits = (
        _idx(f"{prefix}-{name}-ubyte", folder)
        for name in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 28, 28), digits[8:]


def load_black_and_white_mnist(
    split: Literal["train", "test"] = "train",
    folder: Folder | None = None,
    random_state: int = 0,
) -> tuple[NDArray[np.uint8], NDArray[np.uint8], NDArray[np.bool_]]:
    """VFIB's toy problem: twos and threes, their digit, and whether they are inverted (70% of twos, 30% of threes)."""
    images, digits = load_mnist(split, folder)
    images, digits = (each[np.isin(digits, (2, 3))] for each in (images, digits))
    rng, inverted = (
        np.random.default_rng(random_state),
        np.zeros(len(digits), dtype=bool),
    )
    for digit, share in ((2, 0.7), (3, 0.3)):
        rows = rng.permutation(np.flatnonzero(digits == digit))
        inverted[rows[: round(share * len(rows))]] = True
    return np.where(inverted[:, None, None], 255 - images, images), digits, inverted


def missing_subgroup_split(
    table: pd.DataFrame,
    target: str,
    sensitive: str,
    missing: tuple[Any, Any],
    *,
    test_per_cell: int,
    train_per_cell: int | Mapping[tuple[Any, Any], int] | None = None,
    person: str | None = None,
    also_balanced: str | None = None,
    random_state: int = 0,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The thesis's protocol: training rows with no `missing` (target, sensitive) cell, and a balanced test set.

    No person is on both sides, and the test set has one row per person. `train_per_cell` caps the other cells.
    With `also_balanced`, each cell has `test_per_cell` rows for each value of that column.
    """
    if absent := [
        name
        for name in (target, sensitive, person, also_balanced)
        if name is not None and name not in table
    ]:
        raise InputError(
            f"The table has no column {absent[0]!r}. Its columns are {list(table.columns)[:60]}."
        )
    table = table.sample(frac=1, random_state=random_state)
    people = (
        pd.factorize(table[person], use_na_sentinel=False)[0]
        if person
        else np.arange(len(table))
    )
    cells = table.groupby([target, sensitive], observed=True).indices
    if tuple(missing) not in cells:
        raise InputError(
            f"No row has ({target}, {sensitive}) = {missing}. The cells are "
            f"{[tuple(map(str, cell)) for cell in cells]}."
        )
    test = np.empty(0, dtype=np.intp)
    # Rare cells choose first, since their people are the hardest to replace.
    tested = (
        table.groupby([target, sensitive, also_balanced], observed=True).indices
        if also_balanced
        else cells
    )
    for cell, rows in sorted(tested.items(), key=lambda entry: len(entry[1])):
        free = rows[
            ~np.isin(people[rows], people[test]) & ~pd.Index(people[rows]).duplicated()
        ]
        if len(free) < test_per_cell:
            raise InputError(
                f"The cell {tuple(map(str, cell))} has {len(free):,} people to test on. Lower test_per_cell."
            )
        test = np.concatenate([test, free[:test_per_cell]])
    caps = (
        train_per_cell
        if isinstance(train_per_cell, Mapping)
        else dict.fromkeys(cells, train_per_cell)
    )
    train = [
        rows[~np.isin(people[rows], people[test])][: caps.get(cell)]
        for cell, rows in cells.items()
        if cell != tuple(missing)
    ]
    return table.take(np.sort(np.concatenate(train))), table.take(np.sort(test))


def _find(folder: Folder, *names: str) -> Path:
    for path in filter(Path.exists, (Path(folder, name) for name in names)):
        return path
    raise InputError(
        f"{folder} has no {names[0]}. Give the folder as its publisher distributes it, unpacked."
    )


def _with_files(table: pd.DataFrame, files: list[Path]) -> pd.DataFrame:
    return pd.concat(
        [
            pd.Series([str(file.absolute()) for file in files], name="file"),
            table.reset_index(drop=True),
        ],
        axis=1,
    )


def _idx(name: str, folder: Folder | None) -> NDArray[np.uint8]:
    if folder is not None:
        path = _find(folder, f"{name}.gz", name)
    else:
        try:
            path = Path(
                pooch.retrieve(
                    f"{MNIST_ADDRESS}{name}.gz",
                    None,
                    f"{name}.gz",
                    pooch.os_cache("fairneck"),
                )
            )
        except OSError as error:
            raise InputError(
                f"MNIST cannot be downloaded from {MNIST_ADDRESS}. Give a folder of its IDX files."
            ) from error
    damaged = InputError(
        f"{path} is not MNIST's {name}: its checksum differs. Delete it, and get it anew."
    )
    try:
        content = (
            gzip.decompress(path.read_bytes())
            if path.suffix == ".gz"
            else path.read_bytes()
        )
    except (OSError, EOFError) as error:
        raise damaged from error
    if hashlib.sha256(content).hexdigest() != MNIST_CHECKSUMS[name]:
        raise damaged
    return np.frombuffer(bytearray(content), np.uint8)
