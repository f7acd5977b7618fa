"""Apply a saved model from file to file, a chunk of rows at a time."""

import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from fairneck.cores import ahead
from fairneck.data.attributes import Attribute
from fairneck.data.row_order import OrderCheck
from fairneck.data.variables import Variable
from fairneck.errors import FairneckWarning, InputError
from fairneck.io.atomic import check_local, check_outputs, new_folder, writing
from fairneck.io.cells import name_key
from fairneck.io.drafts import draft_folder
from fairneck.io.files import (
    Dialect,
    explained,
    part_chunks,
    read_chunks,
    select,
)
from fairneck.io.output import check_suffix, notice_beside, write_chunks, write_part
from fairneck.io.parquet import Part, parts_of
from fairneck.io.shuffling import shuffled
from fairneck.models.fitted import Fitted, warn_of_drift
from fairneck.models.model_file import read
from fairneck.models.noise import check_key
from fairneck.workflows.cluster import connected, results

Pathlike = str | os.PathLike[str]
_MOST_KEY_BYTES = 1 << 16


def transform_file(
    model: Pathlike,
    data: Pathlike,
    out: Pathlike,
    *,
    id_column: str | None = None,
    key_file: Pathlike | None = None,
    keep: Sequence[str] = (),
    shuffle: bool = False,
    dialect: Dialect | None = None,
    cluster: Any = None,
) -> int:
    """Write one draw of Z for each row of `data`, in order, and return the number of rows. Memory stays flat.

    Rows whose order follows an attribute or the target are refused, unless `shuffle` puts the output in a
    random order or `keep` names that column.

    A folder of Parquet parts gives a folder of parts, and may run on a Dask `cluster`: a client or an address.
    The key is given as a file so that it never travels to the workers.
    """
    key_path = None if key_file is None else Path(key_file).absolute()
    job = _Job(
        Path(model).absolute(),
        _listed(keep),
        dialect or Dialect(),
        shuffle,
        id_column,
        key_path,
    )
    encoder = read(Path(model)).fitted
    if encoder.model.decides:
        raise InputError(
            f"{model} is a classifier. Use fairneck predict, or fit without --classifier."
        )
    return _apply(job, encoder, Path(data), Path(out), cluster)


def predict_file(
    model: Pathlike,
    data: Pathlike,
    out: Pathlike,
    *,
    probabilities: bool = False,
    keep: Sequence[str] = (),
    shuffle: bool = False,
    dialect: Dialect | None = None,
    cluster: Any = None,
) -> int:
    """As `transform_file`, for a classifier's decisions."""
    job = _Job(
        Path(model).absolute(),
        _listed(keep),
        dialect or Dialect(),
        shuffle,
        probabilities=probabilities,
    )
    classifier = read(Path(model)).fitted
    if not classifier.model.decides:
        raise InputError(
            f"{model} is an encoder. Use fairneck transform, or fit with --classifier."
        )
    return _apply(job, classifier, Path(data), Path(out), cluster)


def column_names(attribute: Attribute | None) -> list[str]:
    return (
        [variable.name for variable in attribute.variables if variable.name]
        if attribute
        else []
    )


@dataclass
class _Tally:
    """What the chunks held, since a chunk alone cannot tell."""

    n_rows: int = 0
    drift: defaultdict[str, Counter[str]] = field(
        default_factory=lambda: defaultdict(Counter)
    )
    date_formats: dict[str, str] = field(default_factory=dict)

    def add(
        self,
        n_rows: int,
        drift: Mapping[str, Mapping[str, int]],
        date_formats: dict[str, str],
    ) -> None:
        self.n_rows += n_rows
        for name, counts in drift.items():
            self.drift[name].update(counts)
        for name, spelling in date_formats.items():
            if (earlier := self.date_formats.setdefault(name, spelling)) != spelling:
                raise InputError(
                    f"Column {name!r} reads as {earlier} in some rows and as {spelling} in others. Write the dates "
                    "as 2024-12-31."
                )


@dataclass(frozen=True)
class _Job:
    """All that a worker needs. It holds the key's path, never the key."""

    model: Path
    keep: list[str]
    dialect: Dialect
    shuffle: bool
    id_column: str | None = None
    key_file: Path | None = None
    probabilities: bool = False

    def key(self) -> bytes | None:
        """Checked at every read: a pipe is empty the second time, and a worker may see another file."""
        key = None if self.key_file is None else _read_key(self.key_file)
        check_key(key, has_ids=self.id_column is not None)
        return key

    def outputs(
        self, fitted: Fitted, chunks: Iterable[pd.DataFrame], path: Path, tally: _Tally
    ) -> Iterator[pd.DataFrame]:
        key = self.key()
        for chunk in chunks:
            kept = select(chunk, self.keep)
            sample = fitted.gather(
                fitted.reader.select(chunk, path, fitted.schema),
                sensitive=select(chunk, column_names(fitted.roles.sensitive))
                if fitted.model.reads_sensitive
                else None,
                ids=select(chunk, [self.id_column]) if self.id_column else None,
            )
            table = fitted.read(sample)
            tally.add(
                len(table),
                fitted.schema.drift(table),
                fitted.schema.date_formats(sample.X),
            )
            result = self._as_frame(fitted, fitted.apply(sample, table, key))
            if clash := [name for name in kept.columns if name in result.columns]:
                raise InputError(
                    f"The output has its own column {clash[0]!r}. Rename it in the input, or do not --keep it."
                )
            yield pd.concat([kept, result.set_axis(chunk.index)], axis=1)

    def _as_frame(self, fitted: Fitted, output: NDArray[Any]) -> pd.DataFrame:
        if not fitted.model.decides:
            return pd.DataFrame(output, columns=fitted.z_names)
        result = pd.DataFrame({"prediction": fitted.classes[output.argmax(axis=1)]})
        if self.probabilities:
            result[[f"probability_{label}" for label in fitted.classes]] = output
        return result


def _apply(job: _Job, fitted: Fitted, data: Path, out: Path, cluster: Any) -> int:
    tally = _Tally()
    if data.is_dir():
        with explained(data):
            parts = parts_of(data)
        notice = _notice(job, fitted, out, [] if job.shuffle else list(parts[0].keys))
        _apply_to_parts(job, fitted, parts, out, notice, tally, cluster)
    elif cluster is not None:
        check_local(data)
        raise InputError(
            f"A cluster works on a folder of Parquet parts, and {data} is not one. Split it, or use no cluster."
        )
    else:
        notice = _notice(job, fitted, out, [])
        _apply_to_file(job, fitted, data, out, notice, tally)
    warn_of_drift(tally.drift, tally.n_rows)
    if notice:
        warnings.warn(notice, FairneckWarning, stacklevel=3)
    return tally.n_rows


def _guarded(fitted: Fitted) -> list[list[Variable]]:
    """The named columns of each attribute, and of the target."""
    roles = fitted.roles
    given = filter(None, (roles.sensitive, roles.private, roles.target))
    return [
        [variable for variable in role.variables if variable.name] for role in given
    ]


def _order_check(job: _Job, fitted: Fitted) -> OrderCheck:
    return OrderCheck(_guarded(fitted), job.keep, job.id_column or fitted.id_column)


def _notice(job: _Job, fitted: Fitted, out: Path, partitions: list[str]) -> str:
    """What the output holds beside what is certified."""
    guarded = {
        name_key(variable.name) for role in _guarded(fitted) for variable in role
    }
    if exposed := [
        name
        for name in partitions
        if name_key(name) in guarded - set(map(name_key, job.keep))
    ]:
        raise InputError(
            f"The parts are split by {exposed[0]!r}, so the output's parts would give it away. Add --shuffle "
            "(shuffle=True), split the data by something else, or --keep that column."
        )
    extras = []
    if job.keep:
        extras.append(f"it also holds {job.keep}")
    if partitions:
        extras.append(f"its parts are split by {partitions}")
    if not extras:
        return ""
    subject = "the predictions" if fitted.model.decides else "Z"
    return f"{out.name} is outside the certificate, which covers {subject} alone: {', and '.join(extras)}."


def _apply_to_file(
    job: _Job,
    fitted: Fitted,
    data: Path,
    out: Path,
    notice: str,
    tally: _Tally,
) -> None:
    check_suffix(out)
    check_outputs([out], [job.model, data, job.key_file])
    chunks = read_chunks(data, job.dialect)
    if job.shuffle:
        with writing(out), draft_folder(out) as scratch:
            write_chunks(
                shuffled(job.outputs(fitted, ahead(chunks), data, tally), scratch),
                out,
                notice,
            )
    else:
        checked = _order_check(job, fitted).watching(chunks)
        write_chunks(job.outputs(fitted, ahead(checked), data, tally), out, notice)


def _apply_to_parts(
    job: _Job,
    fitted: Fitted,
    parts: list[Part],
    out: Path,
    notice: str,
    tally: _Tally,
    cluster: Any,
) -> None:
    """The folder appears only when it is whole. A part that is done again replaces itself, so no row has two draws."""
    if not any(part.n_rows for part in parts):
        raise InputError("The parts have no rows.")
    digits = max(5, len(str(len(parts))))
    with new_folder(out, notice_beside(out, notice)) as draft:
        if not job.shuffle:
            _check_order_of_parts(_order_check(job, fitted), parts, job.dialect)
        # Parts that are still to be shuffled have names of their own.
        stem = "ordered" if job.shuffle else "part"
        targets = {
            draft / f"{stem}-{at:0{digits}}.parquet": part
            for at, part in enumerate(parts)
            if part.n_rows
        }
        tasks = [(part, target, notice) for target, part in targets.items()]
        with connected(cluster) as client:
            for _, own in results(client, _apply_to_part, job, tasks):
                tally.add(own.n_rows, own.drift, own.date_formats)
        for leftover in draft.glob(".*"):
            leftover.unlink()
        if not all(target.exists() for target in targets):
            raise InputError(
                f"Not all parts arrived in {out.parent}. Write to a folder that all the workers share."
            )
        if job.shuffle:
            _shuffle_parts(list(targets), draft, notice)


def _check_order_of_parts(
    check: OrderCheck, parts: list[Part], dialect: Dialect
) -> None:
    """No worker sees the whole order, so the few columns that matter are read here first."""
    for _ in check.watching(
        chunk for part in parts for chunk in part_chunks(part, dialect, check.columns)
    ):
        pass


def _shuffle_parts(ordered: list[Path], folder: Path, notice: str) -> None:
    """Replace these parts by new ones, whose number and sizes say nothing of the old."""

    def chunks() -> Iterator[pd.DataFrame]:
        for path in ordered:
            yield from part_chunks(parts_of(path)[0], Dialect())
            path.unlink()

    with draft_folder(folder / "piles") as scratch:
        for at, table in enumerate(shuffled(chunks(), scratch)):
            write_part([table], folder / f"part-{at:05}.parquet", notice)


def _apply_to_part(job: _Job, task: tuple[Part, Path, str]) -> _Tally:
    part, out, notice = task
    if not out.parent.is_dir():
        raise InputError(
            f"A worker cannot see {out.parent.parent}. Write to a folder that all the workers share."
        )
    tally = _Tally()
    fitted = read(job.model).fitted
    try:
        write_part(
            job.outputs(fitted, part_chunks(part, job.dialect), part.path, tally),
            out,
            notice,
        )
    except InputError as error:
        if str(part.path) in str(error):
            raise
        raise InputError(f"{part.path}: {error}") from error
    return tally


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _read_key(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            key = file.read(_MOST_KEY_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"The key file {path} cannot be read: {error.strerror}."
        ) from error
    if len(key) > _MOST_KEY_BYTES:
        raise InputError(
            f"{path} is too large for a key file. Make one with: head -c 32 /dev/urandom > secret.key"
        )
    return key
