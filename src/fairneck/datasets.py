"""The papers' data sets, from their publishers' folders, and the thesis's split.

Image loaders return a table whose `file` column holds full paths.
"""

import gzip
import hashlib
import os
import zlib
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
    "t10k-images-idx3-ubyte": (
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7"
    ),
    "t10k-labels-idx1-ubyte": (
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2"
    ),
    "train-images-idx3-ubyte": (
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db"
    ),
    "train-labels-idx1-ubyte": (
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5"
    ),
}
# An IDX file starts with four bytes for its type, and four for each axis.
_IMAGES_HEADER = 16
_LABELS_HEADER = 8
_INVERTED_SHARES = {2: 0.7, 3: 0.3}
_UTKFACE_RACES = ("White", "Black", "Asian", "Indian", "Other")
_MOST_COLUMNS_NAMED = 60


def load_celeba(folder: Folder) -> pd.DataFrame:
    """List CelebA's faces with their attributes.

    Parameters
    ----------
    folder : path-like
        The data set as its publisher distributes it, unpacked.

    Returns
    -------
    DataFrame
        `file`, the 40 attributes as 0 or 1, `old` and `female`. It has `person` and
        `partition` too if their files are there.
    """
    images = _find(folder, "img_align_celeba", "Img/img_align_celeba")
    if (images / images.name).is_dir():
        images = images / images.name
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
    """List FairFace's faces with their attributes.

    Parameters
    ----------
    folder : path-like
        The data set as its publisher distributes it, unpacked.

    Returns
    -------
    DataFrame
        `file`, `age`, `gender`, `race`, `black` and `partition` (train or val).
    """
    _find(folder, "fairface_label_train.csv", "fairface_label_val.csv")
    paths = {
        part: Path(folder, f"fairface_label_{part}.csv") for part in ("train", "val")
    }
    table = _partitions(paths)
    table = table.assign(black=table["race"] == "Black")
    return _with_files(
        table.drop(columns="file"), [Path(folder, name) for name in table["file"]]
    )


def load_eyepacs(folder: Folder) -> pd.DataFrame:
    """List EyePACS's retinas with their grades of retinopathy.

    Parameters
    ----------
    folder : path-like
        The data set as its publisher distributes it, unpacked.

    Returns
    -------
    DataFrame
        `file`, `level` (0 to 4), `referable` (level 2 or more), `person` and
        `partition` (train or test).
    """
    parts = {
        "train": _find(folder, "trainLabels.csv"),
        "test": Path(folder, "retinopathy_solution.csv"),
    }
    table = _partitions(parts)
    files = [
        Path(folder, part, f"{name}.jpeg")
        for part, name in zip(table["partition"], table["image"], strict=True)
    ]
    table = table.assign(
        referable=table["level"] >= 2, person=table["image"].str.split("_").str[0]
    )
    return _with_files(table[["level", "referable", "person", "partition"]], files)


def load_utkface(folder: Folder) -> pd.DataFrame:
    """List UTKFace's faces with the attributes in their file names.

    The publisher's archives overlap. A face that is in several is listed once, as its
    aligned crop if there is one.

    Parameters
    ----------
    folder : path-like
        The data set as its publisher distributes it, unpacked.

    Returns
    -------
    DataFrame
        `file`, `age`, `gender`, `race` and `black`. The few names that lack a label get
        none of them.
    """
    # The leading digit leaves out macOS's ._ files.
    found = Path(folder).rglob("[0-9]*_*.jpg")
    faces: dict[str, Path] = {}
    # The photograph is NAME.jpg and its crop NAME.jpg.chip.jpg, which sorts first here.
    for file in sorted(found, key=lambda file: (".chip" not in file.suffixes, file)):
        faces.setdefault(file.name.partition(".")[0], file)
    files = sorted(faces.values())
    if not files:
        raise InputError(
            f"{folder} has no UTKFace images, such as 25_0_1_20170116.jpg. "
            "Give the unpacked folder."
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
    """Load MNIST's handwritten digits, and verify their checksums.

    Parameters
    ----------
    split : {"train", "test"}, default="train"
        Which of the publisher's parts to load.
    folder : path-like, optional
        A folder of the IDX files. Without it, they are downloaded once.

    Returns
    -------
    images : ndarray of shape (images, 28, 28)
        Grey levels, as uint8.
    digits : ndarray of shape (images,)
        The digit in each image.
    """
    prefix = {"train": "train", "test": "t10k"}[split]
    images = _idx(f"{prefix}-images-idx3-ubyte", folder)
    digits = _idx(f"{prefix}-labels-idx1-ubyte", folder)
    return images[_IMAGES_HEADER:].reshape(-1, 28, 28), digits[_LABELS_HEADER:]


def load_black_and_white_mnist(
    split: Literal["train", "test"] = "train",
    folder: Folder | None = None,
    random_state: int = 0,
) -> tuple[NDArray[np.uint8], NDArray[np.uint8], NDArray[np.bool_]]:
    """Load VFIB's toy problem: twos and threes, of which some are inverted.

    70% of twos and 30% of threes are inverted, so the colour hints at the digit.

    Parameters
    ----------
    split : {"train", "test"}, default="train"
        Which of the publisher's parts to load.
    folder : path-like, optional
        A folder of the IDX files. Without it, they are downloaded once.
    random_state : int, default=0
        The seed that picks the inverted images.

    Returns
    -------
    images : ndarray of shape (images, 28, 28)
        Grey levels, as uint8.
    digits : ndarray of shape (images,)
        2 or 3.
    inverted : ndarray of shape (images,)
        Whether each image is inverted.
    """
    images, digits = load_mnist(split, folder)
    kept = np.isin(digits, list(_INVERTED_SHARES))
    images = images[kept]
    digits = digits[kept]
    rng = np.random.default_rng(random_state)
    inverted = np.zeros(len(digits), dtype=bool)
    for digit, share in _INVERTED_SHARES.items():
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
    """Split as the thesis does: training lacks one subgroup, and testing is balanced.

    A cell is a pair of a target value and a sensitive value. No person is on both
    sides, and the test set has one row per person.

    Parameters
    ----------
    table : DataFrame
        The rows to split.
    target, sensitive : str
        The names of the two columns.
    missing : tuple
        The cell to leave out of training, as (target, sensitive).
    test_per_cell : int
        The test rows of each cell.
    train_per_cell : int or mapping, optional
        The most training rows of each other cell, as one number or by cell.
    person : str, optional
        The column that identifies people. Without it, each row is a person.
    also_balanced : str, optional
        A further column. Each cell then has `test_per_cell` test rows for each of its
        values.
    random_state : int, default=0
        The seed of the shuffle.

    Returns
    -------
    train, test : DataFrame
        Rows of `table`, shuffled.

    Examples
    --------
    >>> import fairneck as fn
    >>> train, test = fn.datasets.missing_subgroup_split(
    ...     fn.load_adult(), "income", "sex", (">50K", "Female"), test_per_cell=100
    ... )
    >>> len(test)
    400
    >>> set(train.loc[train["income"] == ">50K", "sex"])
    {'Male'}
    """
    for name in (target, sensitive, person, also_balanced):
        if name is not None and name not in table:
            raise InputError(
                f"The table has no column {name!r}. "
                f"Its columns are {list(table.columns)[:_MOST_COLUMNS_NAMED]}."
            )
    table = table.sample(frac=1, random_state=random_state)
    people = np.arange(len(table))
    if person:
        people, _ = pd.factorize(table[person], use_na_sentinel=False)
    cells = table.groupby([target, sensitive], observed=True).indices
    if tuple(missing) not in cells:
        raise InputError(
            f"No row has ({target}, {sensitive}) = {missing}. The cells are "
            f"{[tuple(map(str, cell)) for cell in cells]}."
        )
    tested = cells
    if also_balanced:
        columns = [target, sensitive, also_balanced]
        tested = table.groupby(columns, observed=True).indices
    test = _test_rows(tested, people, test_per_cell)
    if not isinstance(train_per_cell, Mapping):
        caps: Mapping[Any, int | None] = dict.fromkeys(cells, train_per_cell)
    else:
        caps = train_per_cell
    is_free = ~np.isin(people, people[test])
    train = [
        rows[is_free[rows]][: caps.get(cell)]
        for cell, rows in cells.items()
        if cell != tuple(missing)
    ]
    return table.take(np.sort(np.concatenate(train))), table.take(np.sort(test))


def _test_rows(
    cells: Mapping[tuple[Any, ...], NDArray[np.intp]],
    people: NDArray[Any],
    per_cell: int,
) -> NDArray[np.intp]:
    """The first `per_cell` rows of each cell, with no person twice."""
    test = np.empty(0, dtype=np.intp)
    # Rare cells choose first, since their people are the hardest to replace.
    for cell, rows in sorted(cells.items(), key=lambda entry: len(entry[1])):
        is_taken = np.isin(people[rows], people[test])
        free = rows[~is_taken & ~pd.Index(people[rows]).duplicated()]
        if len(free) < per_cell:
            raise InputError(
                f"The cell {tuple(map(str, cell))} has {len(free):,} people to test "
                "on. Lower test_per_cell."
            )
        test = np.concatenate([test, free[:per_cell]])
    return test


def _find(folder: Folder, *names: str) -> Path:
    for name in names:
        if Path(folder, name).exists():
            return Path(folder, name)
    raise InputError(
        f"{folder} has no {names[0]}. "
        "Give the folder as its publisher distributes it, unpacked."
    )


def _partitions(paths: Mapping[str, Path]) -> pd.DataFrame:
    """Those of the tables that exist, with each one's key as `partition`."""
    return pd.concat(
        pd.read_csv(path).assign(partition=name)
        for name, path in paths.items()
        if path.exists()
    )


def _with_files(table: pd.DataFrame, files: list[Path]) -> pd.DataFrame:
    column = pd.Series([str(file.absolute()) for file in files], name="file")
    return pd.concat([column, table.reset_index(drop=True)], axis=1)


def _idx(name: str, folder: Folder | None) -> NDArray[np.uint8]:
    """The bytes of one of MNIST's files, with its header."""
    packed = f"{name}.gz"
    path = _downloaded(packed) if folder is None else _find(folder, packed, name)
    damaged = InputError(
        f"{path} is not MNIST's {name}: its checksum differs. "
        "Delete it, and get it anew."
    )
    try:
        content = path.read_bytes()
        if path.suffix == ".gz":
            content = gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise damaged from error
    if hashlib.sha256(content).hexdigest() != MNIST_CHECKSUMS[name]:
        raise damaged
    return np.frombuffer(bytearray(content), np.uint8)


def _downloaded(name: str) -> Path:
    cache = pooch.os_cache("fairneck")
    try:
        return Path(pooch.retrieve(MNIST_ADDRESS + name, None, name, cache))
    except OSError as error:
        raise InputError(
            f"MNIST cannot be downloaded from {MNIST_ADDRESS}. "
            "Give a folder of its IDX files."
        ) from error
