"""What a saved model does to each chunk of a file, here or on a worker."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from fairneck.data.attributes import Attribute
from fairneck.data.sample import Sample
from fairneck.data.schema import Table
from fairneck.errors import InputError
from fairneck.io.files import Dialect, select
from fairneck.models.explaining.explainer import Explainer
from fairneck.models.fitted import Fitted
from fairneck.models.inversion import noise_for, original_columns
from fairneck.models.model_file import read
from fairneck.models.noise import check_key
from fairneck.models.own.attaching import attached

# A larger file is no key, and one such as /dev/urandom would never end.
_MOST_KEY_BYTES = 1 << 16


def column_names(attribute: Attribute | None) -> list[str]:
    variables = attribute.variables if attribute else []
    return [variable.name for variable in variables if variable.name]


def sample_of(
    fitted: Fitted, table: pd.DataFrame, path: Path, id_column: str | None = None
) -> Sample:
    """What the model reads, from rows of the file at `path`."""
    X = fitted.reader.select(table, path, fitted.schema)
    sensitive = None
    if fitted.model.reads_sensitive:
        sensitive = select(table, column_names(fitted.roles.sensitive))
    ids = select(table, [id_column]) if id_column else None
    return fitted.gather(X, sensitive=sensitive, ids=ids)


@dataclass
class Tally:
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
            earlier = self.date_formats.setdefault(name, spelling)
            if earlier != spelling:
                raise InputError(
                    f"Column {name!r} reads as {earlier} in some rows and as "
                    f"{spelling} in others. Write the dates as 2024-12-31."
                )


@dataclass(frozen=True)
class Job:
    """All that a worker needs. It holds the key's path, never the key."""

    model: Path
    keep: list[str]
    dialect: Dialect
    shuffle: bool
    id_column: str | None = None
    key_file: Path | None = None
    original_columns: bool = False
    probabilities: bool = False
    n_reasons: int = 0
    scores: list[str] | None = None

    def read_model(self) -> Fitted:
        return attached(read(self.model).fitted, self.scores)

    def key(self) -> bytes | None:
        """Checked at each read: a pipe empties, and a worker may see another file."""
        key = None if self.key_file is None else _read_key(self.key_file)
        check_key(key, has_ids=self.id_column is not None)
        return key

    def outputs(
        self, fitted: Fitted, chunks: Iterable[pd.DataFrame], path: Path, tally: Tally
    ) -> Iterator[pd.DataFrame]:
        key = self.key()
        explainer = Explainer(fitted) if self.n_reasons else None
        for chunk in chunks:
            kept = select(chunk, self.keep)
            sample = sample_of(fitted, chunk, path, self.id_column)
            table = fitted.read(sample)
            tally.add(
                len(table),
                fitted.schema.drift(table),
                fitted.schema.date_formats(sample.X),
            )
            result = self._answers(fitted, sample, table, key)
            if explainer:
                result = result.join(explainer.reasons(sample, table, self.n_reasons))
            if clash := [name for name in kept.columns if name in result.columns]:
                raise InputError(
                    f"The output has its own column {clash[0]!r}. Rename it in the "
                    "input, or do not --keep it."
                )
            yield pd.concat([kept, result.set_axis(chunk.index)], axis=1)

    def _answers(
        self, fitted: Fitted, sample: Sample, table: Table, key: bytes | None
    ) -> pd.DataFrame:
        if self.original_columns:
            z = fitted.apply(sample, table, key)
            return original_columns(fitted, z, noise_for(fitted, z, sample.ids, key))
        if not fitted.model.decides:
            names = ["prediction"] if fitted.regresses else fitted.z_names
            return pd.DataFrame(fitted.apply(sample, table, key), columns=names)
        decisions, probabilities = fitted.decide(table)
        result = pd.DataFrame({"prediction": fitted.classes[decisions]})
        if self.probabilities:
            result[[f"probability_{label}" for label in fitted.classes]] = probabilities
        return result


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
            f"{path} is too large for a key file. Make one with: head -c 32 "
            "/dev/urandom > secret.key"
        )
    return key
