"""Apply a saved model from file to file, a chunk of rows at a time."""

import os
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from fairneck.cores import ahead
from fairneck.data.row_order import OrderCheck
from fairneck.data.variables import Variable
from fairneck.errors import FairneckWarning, InputError
from fairneck.io.atomic import check_local, check_outputs, new_folder, writing
from fairneck.io.cells import name_key
from fairneck.io.drafts import draft_folder
from fairneck.io.files import Dialect, explained, part_chunks, read_chunks
from fairneck.io.output import check_suffix, notice_beside, write_chunks, write_part
from fairneck.io.parquet import Part, parts_of
from fairneck.io.shuffling import shuffled
from fairneck.models.eraser import Erasure
from fairneck.models.explaining.explainer import GIVES_AWAY, why_unexplained
from fairneck.models.fitted import Fitted, warn_of_drift
from fairneck.models.inversion import kept_targets, table_decoder
from fairneck.models.own.attaching import own_estimator
from fairneck.workflows.chunk_job import Job, Tally
from fairneck.workflows.cluster import connected, results

Pathlike = str | os.PathLike[str]

# Each is a column of the output, and a notice of refusal gives about four.
_MOST_REASONS = 100


def transform_file(
    model: Pathlike,
    data: Pathlike,
    out: Pathlike,
    *,
    id_column: str | None = None,
    key_file: Pathlike | None = None,
    original_columns: bool = False,
    scores: str | Sequence[str] | None = None,
    keep: Sequence[str] = (),
    shuffle: bool = False,
    dialect: Dialect | None = None,
    cluster: Any = None,
) -> int:
    """Write one draw of Z for each row of a file, in order. Memory stays flat.

    Parameters
    ----------
    model : path
        A saved `FairEncoder` or `Eraser`.
    data : path
        A table, or a folder of Parquet parts.
    out : path
        A .csv, .tsv, .parquet or .npy file, or a new folder if `data` is a folder.
    id_column : str, optional
        The column that names each person. With `key_file`, it makes the noise repeat.
    key_file : path, optional
        A file of at least 16 secret bytes. Workers read it themselves, so the key never
        travels to them.
    original_columns : bool, default False
        Write what `FairEncoder.inverse_transform` makes of Z, in place of Z.
    scores : str or sequence of str, optional
        As in `predict_file`.
    keep : sequence of str
        Columns to copy to the output. The certificate does not cover them.
    shuffle : bool, default False
        Put the output in a random order. Otherwise, rows whose order follows an
        attribute or the target are refused, unless `keep` names that column.
    dialect : Dialect, optional
        How to read `data`.
    cluster : distributed.Client or str, optional
        A Dask cluster, or its address, to share out the parts of a folder.

    Returns
    -------
    int
        The number of rows written.

    See Also
    --------
    predict_file : The same for a classifier.
    """
    job = Job(
        Path(model).absolute(),
        _listed(keep),
        dialect or Dialect(),
        shuffle,
        id_column=id_column,
        key_file=None if key_file is None else Path(key_file).absolute(),
        original_columns=original_columns,
        scores=_listed(scores) if scores else None,
    )
    encoder = job.read_model()
    if encoder.model.decides:
        raise InputError(
            f"{model} is a classifier. Use fairneck predict, or fit without "
            "--classifier."
        )
    if encoder.regresses:
        raise InputError(f"{model} is a regressor. Use fairneck predict.")
    if original_columns:
        # An encoder with no way back is refused before any row is read.
        table_decoder(encoder)
    return _apply(job, encoder, Path(data), Path(out), cluster)


def predict_file(
    model: Pathlike,
    data: Pathlike,
    out: Pathlike,
    *,
    probabilities: bool = False,
    reasons: int | None = None,
    scores: str | Sequence[str] | None = None,
    keep: Sequence[str] = (),
    shuffle: bool = False,
    dialect: Dialect | None = None,
    cluster: Any = None,
) -> int:
    """Write a decision for each row of a file, in order. Memory stays flat.

    Parameters
    ----------
    model : path
        A saved `FairClassifier` or `FairRegressor`.
    data : path
        A table, or a folder of Parquet parts.
    out : path
        A .csv, .tsv or .parquet file, or a new folder if `data` is a folder. The
        decisions are its column `prediction`.
    probabilities : bool, default False
        Add a column `probability_<class>` for each class.
    reasons : int, optional
        Add the columns `reason_1` to `reason_<reasons>`. They name the columns that did
        most for the decision, by `FairClassifier.explain`, and are empty once no other
        column speaks for it.
    scores : str or sequence of str, optional
        For a model that was fitted around an estimator of yours, the column that holds
        that estimator's score; or one for each of three or more classes.
    keep, shuffle, dialect, cluster
        As in `transform_file`.

    Returns
    -------
    int
        The number of rows written.
    """
    job = Job(
        Path(model).absolute(),
        _listed(keep),
        dialect or Dialect(),
        shuffle,
        probabilities=probabilities,
        n_reasons=reasons or 0,
        scores=_listed(scores) if scores else None,
    )
    classifier = job.read_model()
    if classifier.regresses and probabilities:
        raise InputError(
            f"{model} is a regressor, and has no classes. Leave out --probabilities."
        )
    if not (classifier.model.decides or classifier.regresses):
        raise InputError(
            f"{model} is an encoder. Use fairneck transform, or fit with --classifier."
        )
    if reasons is not None:
        _check_reasons(reasons, classifier)
    return _apply(job, classifier, Path(data), Path(out), cluster)


def _check_reasons(reasons: int, fitted: Fitted) -> None:
    if not (isinstance(reasons, Integral) and 0 < reasons <= _MOST_REASONS):
        raise InputError(
            f"The number of reasons must be from 1 to {_MOST_REASONS}, not {reasons!r}."
        )
    if fitted.regresses:
        raise InputError(
            "Reasons speak for a decision, and a regressor makes none. Leave out "
            "--reasons. In Python, its explain gives each column's contribution."
        )
    if obstacle := why_unexplained(fitted):
        raise InputError(obstacle)


def _apply(job: Job, fitted: Fitted, data: Path, out: Path, cluster: Any) -> int:
    if source := own_estimator(fitted.model):
        source.check()
    tally = Tally()
    if data.is_dir():
        with explained(data):
            parts = parts_of(data)
        notice = _notice(job, fitted, out, [] if job.shuffle else list(parts[0].keys))
        _apply_to_parts(job, fitted, parts, out, notice, tally, cluster)
    elif cluster is not None:
        check_local(data)
        raise InputError(
            f"A cluster works on a folder of Parquet parts, and {data} is not one. "
            "Split it, or use no cluster."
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
    columns = [role.variables for role in given]
    columns += [[variable] for variable in kept_targets(fitted)]
    return [[variable for variable in each if variable.name] for each in columns]


def _order_check(job: Job, fitted: Fitted) -> OrderCheck:
    return OrderCheck(_guarded(fitted), job.keep, job.id_column or fitted.id_column)


def _notice(job: Job, fitted: Fitted, out: Path, partitions: list[str]) -> str:
    """What the output holds beside what is certified."""
    guarded = {name_key(each.name) for role in _guarded(fitted) for each in role}
    hidden = guarded - set(map(name_key, job.keep))
    if exposed := [name for name in partitions if name_key(name) in hidden]:
        raise InputError(
            f"The parts are split by {exposed[0]!r}, so the output's parts would give "
            "it away. Add --shuffle (shuffle=True), split the data by something else, "
            "or --keep that column."
        )
    extras = []
    if job.keep:
        extras.append(f"it also holds {job.keep}")
    if job.n_reasons and (fitted.model.hides_scores or fitted.model.reads_sensitive):
        extras.append(f"its {GIVES_AWAY}")
    if job.scores:
        extras.append(f"nothing shows that {job.scores} came from the certified model")
    if partitions:
        extras.append(f"its parts are split by {partitions}")
    if not extras:
        return ""
    if isinstance(fitted.model, Erasure):
        return f"{out.name} is more than the erased rows: {', and '.join(extras)}."
    subject = "the predictions" if fitted.model.decides or fitted.regresses else "Z"
    return (
        f"{out.name} is outside the certificate, which covers {subject} alone: "
        f"{', and '.join(extras)}."
    )


def _apply_to_file(
    job: Job, fitted: Fitted, data: Path, out: Path, notice: str, tally: Tally
) -> None:
    check_suffix(out)
    check_outputs([out], [job.model, data, job.key_file])
    chunks = read_chunks(data, job.dialect)
    if job.shuffle:
        with writing(out), draft_folder(out) as scratch:
            outputs = job.outputs(fitted, ahead(chunks), data, tally)
            write_chunks(shuffled(outputs, scratch), out, notice)
    else:
        checked = _order_check(job, fitted).watching(chunks)
        write_chunks(job.outputs(fitted, ahead(checked), data, tally), out, notice)


def _apply_to_parts(
    job: Job,
    fitted: Fitted,
    parts: list[Part],
    out: Path,
    notice: str,
    tally: Tally,
    cluster: Any,
) -> None:
    """A part that is done again replaces itself, so no row has two draws."""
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
                f"Not all parts arrived in {out.parent}. Write to a folder that all "
                "the workers share."
            )
        if job.shuffle:
            _shuffle_parts(list(targets), draft, notice)


def _check_order_of_parts(
    check: OrderCheck, parts: list[Part], dialect: Dialect
) -> None:
    """No worker sees the whole order, so the columns that matter are read here."""
    chunks = (part_chunks(part, dialect, check.columns) for part in parts)
    for _ in check.watching(chain.from_iterable(chunks)):
        pass


def _shuffle_parts(ordered: list[Path], folder: Path, notice: str) -> None:
    """Replace these parts by ones whose number and sizes say nothing of the old."""

    def chunks() -> Iterator[pd.DataFrame]:
        for path in ordered:
            yield from part_chunks(parts_of(path)[0], Dialect())
            path.unlink()

    with draft_folder(folder / "piles") as scratch:
        for at, table in enumerate(shuffled(chunks(), scratch)):
            write_part([table], folder / f"part-{at:05}.parquet", notice)


def _apply_to_part(job: Job, task: tuple[Part, Path, str]) -> Tally:
    part, out, notice = task
    if not out.parent.is_dir():
        raise InputError(
            f"A worker cannot see {out.parent.parent}. Write to a folder that all the "
            "workers share."
        )
    tally = Tally()
    fitted = job.read_model()
    chunks = part_chunks(part, job.dialect)
    try:
        write_part(job.outputs(fitted, chunks, part.path, tally), out, notice)
    except InputError as error:
        if str(part.path) in str(error):
            raise
        raise InputError(f"{part.path}: {error}") from error
    return tally


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
