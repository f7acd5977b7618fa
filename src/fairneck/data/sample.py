"""Line up X, the target, the attributes and the ids, from any container."""

import hashlib
from dataclasses import dataclass, fields, replace
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from fairneck.errors import InputError
from fairneck.io.cells import name_key, read_numbers

if TYPE_CHECKING:
    from fairneck.data.images import Pixels

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Sample:
    """Frames of equal length whose rows belong together by position.

    For images, X becomes their embeddings. `targets` stands in for `y` where a release
    is to keep several things: they have no classes that a limit or a score could use.
    """

    X: pd.DataFrame
    y: pd.DataFrame | None = None
    sensitive: pd.DataFrame | None = None
    private: pd.DataFrame | None = None
    ids: pd.DataFrame | None = None
    weights: pd.DataFrame | None = None
    images: "Pixels | None" = None
    targets: pd.DataFrame | None = None

    def __len__(self) -> int:
        return len(self.X)

    @property
    def all_targets(self) -> pd.DataFrame | None:
        return self.y if self.targets is None else self.targets

    @property
    def row_weights(self) -> NDArray[np.float64]:
        """With a mean of 1."""
        if self.weights is None:
            return np.ones(len(self))
        weights = read_numbers(self.weights.iloc[:, 0])
        if not (weights >= 0).all() or not weights.any():
            raise InputError(
                "sample_weight must hold numbers of at least zero, and not all "
                "weights may be zero."
            )
        return np.asarray(weights / weights.mean())

    def training_weights(self, rows: Rows) -> NDArray[np.float64]:
        """With a mean of 1 on these rows, so no certifying row sets their scale."""
        weights = self.row_weights[rows]
        return np.asarray(weights / (weights.mean() or 1))

    def survey_weights(self, rows: Rows) -> NDArray[np.float64] | None:
        """These rows' weights, if the user gave any."""
        return None if self.weights is None else self.row_weights[rows]

    def take(self, rows: Rows) -> Self:
        frames = (getattr(self, field.name) for field in fields(self))
        return type(self)(
            *(None if frame is None else frame.take(rows) for frame in frames)
        )

    def followed_by(self, other: "Sample") -> "Sample":
        """These rows, then the other's: new people, with the columns of this sample."""
        X = other.X.rename(columns=name_key)
        if all(isinstance(name, str) for name in (*self.X.columns, *other.X.columns)):
            X = X.reindex(columns=self.X.columns.map(name_key))
        stacked = Sample(
            _stacked(self.X, X, "X"),
            _stacked(self.y, other.y, "y"),
            _stacked(self.sensitive, other.sensitive, "sensitive_features"),
            _stacked(self.private, other.private, "private_features"),
            targets=_stacked(self.targets, other.targets, "y"),
        )
        if self.ids is None and other.ids is None:
            return stacked
        own, new = (
            np.asarray(id_text(each.ids))
            if each.ids is not None
            else np.arange(len(each))
            for each in (self, other)
        )
        people = np.concatenate([pd.factorize(own)[0], len(own) + pd.factorize(new)[0]])
        return replace(stacked, ids=pd.DataFrame(people))

    def digest(self) -> str:
        """SHA-256 of the values and the column names."""
        digest = hashlib.sha256()
        if self.images is not None:
            digest.update(self.images.identity.tobytes())
        X = self.X if self.images is None else None
        y = self.all_targets
        for frame in (X, y, self.sensitive, self.private, self.ids, self.weights):
            digest.update(repr(None if frame is None else list(frame.columns)).encode())
            if frame is not None:
                digest.update(
                    pd.util.hash_pandas_object(frame, index=False).to_numpy().tobytes()
                )
        return digest.hexdigest()


@dataclass(frozen=True)
class Targets:
    """A `y` for `gather` that may have several columns.

    It then becomes the sample's `targets`. So does a single column, if it stands
    `beside_others` that are to be kept.
    """

    y: Any
    beside_others: bool = False


def gather(
    X: Any,
    y: Any = None,
    sensitive: Any = None,
    private: Any = None,
    ids: Any = None,
    weights: Any = None,
) -> Sample:
    if hasattr(X, "toarray"):
        raise InputError("Sparse X is not supported. Pass X.toarray().")
    X = _in_memory(X)
    is_table = hasattr(X, "columns") or isinstance(X, dict)
    shape = None if is_table else _as_array(X, "X").shape
    if shape is not None and len(shape) != 2:
        raise InputError(
            f"X must be a table of rows and columns, but its shape is {shape}. "
            "Reshape your data with X.reshape(-1, 1) for one column, or X.reshape(1, "
            "-1) for one row."
        )
    sample = Sample(
        *align(
            X=X,
            y=y.y if isinstance(y, Targets) else y,
            sensitive_features=sensitive,
            private_features=private,
            ids=ids,
            sample_weight=weights,
        )
    )
    n_columns = 0 if sample.y is None else sample.y.shape[1]
    if isinstance(y, Targets) and (y.beside_others or n_columns > 1):
        sample = replace(sample, y=None, targets=sample.y)
    for name, frame in (
        ("y", sample.y),
        ("ids", sample.ids),
        ("sample_weight", sample.weights),
    ):
        if frame is not None and frame.shape[1] != 1:
            raise InputError(f"{name} must be one column, but has {frame.shape[1]}.")
    return sample


def align(**named: Any) -> list[Any]:
    """Each argument as a DataFrame in the first one's row order. None stays None."""
    first = next(iter(named))
    frames = {
        name: _as_frame(values, name)
        for name, values in named.items()
        if values is not None
    }
    length = len(frames[first])
    if length == 0:
        raise InputError(f"{first} has no rows.")
    for name, frame in frames.items():
        if len(frame) != length:
            raise InputError(
                f"{first} has {length:,} rows, but {name} has {len(frame):,}. Give "
                "one per row."
            )
    indexed = [name for name in frames if any(_have_indexes(named[name]))]
    for name in indexed[1:]:
        wanted = frames[indexed[0]].index
        index = frames[name].index
        if index.equals(wanted):
            continue
        same_labels = index.is_unique and wanted.is_unique and index.isin(wanted).all()
        can_move = first in indexed and all(_have_indexes(named[name]))
        if not (same_labels and can_move):
            raise InputError(
                f"The index of {name} differs from that of {indexed[0]}, so their "
                "rows cannot be paired. Give them one index, or pass "
                f"{name}.to_numpy() to pair them by position."
            )
        frames[name] = frames[name].loc[wanted]
    return [
        frames[name].set_axis(frames[first].index) if name in frames else None
        for name in named
    ]


def id_text(ids: pd.DataFrame) -> pa.LargeStringArray:
    """One spelling per person: 17, 17.0 and "17" are the same id."""
    column = ids.iloc[:, 0]
    if column.dtype.kind in "iu" and not column.hasnans:
        return pa.array(column.to_numpy()).cast(pa.large_string())
    if pd.api.types.infer_dtype(column) == "bytes":
        column = column.map(bytes.hex, na_action="ignore")
    text = (
        column.astype("string[pyarrow]")
        .str.strip()
        .str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
    )
    missing = (text.fillna("") == "").to_numpy(bool)
    if missing.any():
        raise InputError(
            f"The id is missing in row {column.index[missing.argmax()]}. Give every "
            "row an id."
        )
    return pa.table({"id": text})["id"].cast(pa.large_string()).combine_chunks()


def _have_indexes(values: Any) -> list[bool]:
    """For each entry of a dict, or else for the values as a whole."""
    entries = values.values() if isinstance(values, dict) else [values]
    return [isinstance(each, pd.Series | pd.DataFrame) for each in entries]


def _stacked(first: pd.DataFrame | None, second: pd.DataFrame | None, name: str) -> Any:
    if first is None:
        return None
    if second is None or second.shape[1] != first.shape[1]:
        raise InputError(
            f"The test rows need {name} too, with {first.shape[1]} column(s) as in fit."
        )
    if set(first.columns) != set(second.columns):
        second = second.set_axis(first.columns, axis=1)
    return pd.concat([first, second], ignore_index=True)


def _as_array(values: Any, name: str) -> NDArray[Any]:
    # Without dtype=object, NumPy would turn ["a", nan] into the text "nan".
    array = np.asarray(
        values, dtype=object if isinstance(values, list | tuple) else None
    )
    if array.ndim not in (1, 2) and name != "X":
        raise InputError(
            f"{name} must hold one value per row, such as table['sex'], not "
            f"{values!r:.60}."
        )
    return array


def _as_frame(values: Any, name: str) -> pd.DataFrame:
    values = _in_memory(values)
    if isinstance(values, dict):
        return _from_columns(values, name)
    if isinstance(values, pd.Series | pd.DataFrame | pd.Categorical):
        return pd.DataFrame(values)
    return pd.DataFrame(_as_array(values, name), copy=False).infer_objects()


def _from_columns(columns: dict[Any, Any], name: str) -> pd.DataFrame:
    """With the index of the first entry that has one."""
    named = {f"{name}[{key!r}]": values for key, values in columns.items()}
    frames = align(**named) if named else []
    if not frames or any(frame is None or frame.shape[1] != 1 for frame in frames):
        raise InputError(
            f"Each entry of {name} must be one column, with a value per row."
        )
    table = pd.concat(frames, axis=1).set_axis(list(columns), axis=1)
    indexed = list(compress(columns.values(), _have_indexes(columns)))
    return table.set_axis(indexed[0].index) if indexed else table


def _in_memory(values: Any) -> Any:
    """Other libraries' frames as pandas, and tensors as arrays."""
    if isinstance(values, pd.Series | pd.DataFrame):
        # Their columns are attributes too, and may have any name.
        return values
    if hasattr(values, "collect_schema") and hasattr(values, "collect"):
        values = values.collect()
    if hasattr(values, "to_pandas"):
        return values.to_pandas()
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        # NumPy has no bfloat16.
        is_short_float = tensor.is_floating_point() and tensor.element_size() < 4
        return (tensor.float() if is_short_float else tensor).numpy()
    return values
