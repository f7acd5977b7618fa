"""Measure a saved model's drift on a file. Memory stays flat."""

from collections.abc import Iterator
from pathlib import Path

from fairneck.data.sample import Sample
from fairneck.io.files import Dialect, read_chunks, read_table
from fairneck.models.drift import Drift, measure_drift
from fairneck.models.fitted import Fitted
from fairneck.models.model_file import read
from fairneck.models.own.attaching import attached
from fairneck.workflows.chunk_job import Tally, sample_of


def drift_of_file(
    model: Path,
    data: Path,
    reference: Path | None,
    dialect: Dialect,
    scores: list[str] | None,
) -> Drift:
    fitted = attached(read(model).fitted, scores)
    earlier = None
    if reference is not None:
        earlier = sample_of(fitted, read_table(reference, dialect), reference)
    return measure_drift(fitted, _samples(fitted, data, dialect), earlier)


def _samples(fitted: Fitted, data: Path, dialect: Dialect) -> Iterator[Sample]:
    # It refuses dates that are read one way in one chunk, and another way in the next.
    tally = Tally()
    for chunk in read_chunks(data, dialect, empty_rows="skip"):
        sample = sample_of(fitted, chunk, data)
        tally.add(len(sample), {}, fitted.schema.date_formats(sample.X))
        yield sample
