"""A fitted eraser: embeddings in, and embeddings in the same space out."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from numpy.typing import NDArray

from fairneck.data.schema import Table
from fairneck.errors import InputError
from fairneck.maths.erasure import Matrix
from fairneck.maths.flows import Bumps, Flow
from fairneck.maths.margins import Floats
from fairneck.maths.transport import Transport
from fairneck.models.protocol import Noise
from fairneck.models.scores import softmax

if TYPE_CHECKING:
    from fairneck.models.export.graph import Graph
    from fairneck.models.export.inputs import GraphTable

NO_CERTIFICATE = (
    "An eraser's output is too rich for any certificate. Measure it with report_on "
    "(fairneck report), or fit a FairEncoder with a Budget."
)
# This bounds the memory that the bumps' features take.
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Guesser:
    """P(group | row), by a logistic regression on the row and on bumps of it."""

    bumps: Bumps
    weight: Floats
    bump_weight: Floats
    bias: Floats

    def __call__(self, rows: Matrix) -> Matrix:
        logits = rows @ self.weight.astype(rows.dtype) + self.bias
        logits += self.bumps(rows) @ self.bump_weight.astype(rows.dtype)
        return np.asarray(softmax(logits), dtype=rows.dtype)


@dataclass(frozen=True)
class Stage:
    """Moves that follow each row's own group if `reads_sensitive`, or else a guess."""

    transport: Transport
    flows: list[Flow]
    reads_sensitive: bool


@dataclass(frozen=True)
class Erasure:
    """Read a row's coordinates, move them stage by stage, and write a row from them.

    `scales` turns the table's standardised numbers into rows with the embeddings' own
    geometry. The output's columns are `names`. Each is a function of the moved
    coordinates alone, so not even its rounding holds what was dropped.
    """

    names: list[str]
    scales: Floats
    guesser: Guesser
    read: Floats
    stages: list[Stage]
    write: Floats
    offset: Floats

    decides = False
    hides_scores = False

    @property
    def reads_sensitive(self) -> bool:
        return any(stage.reads_sensitive for stage in self.stages)

    @property
    def n_outputs(self) -> int:
        return len(self.names)

    def apply(self, table: Table, noise: Noise | None = None) -> NDArray[np.float32]:
        erased = np.empty((len(table), self.n_outputs), dtype=np.float32)
        for start in range(0, len(table), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            erased[block] = self._erased(table.take(block))
        return erased

    def _erased(self, table: Table) -> Matrix:
        check_complete(table)
        rows = table.numbers * self.scales
        guessed = self.guesser(rows)
        points: Matrix = rows @ self.read
        for stage in self.stages:
            membership = guessed
            if stage.reads_sensitive:
                assert table.sensitive is not None
                is_unknown = 1 - table.sensitive.sum(axis=1, keepdims=True)
                membership = table.sensitive + is_unknown * guessed
            points = stage.transport(points, membership)
            for flow in stage.flows:
                points = flow(points, membership)
        return np.asarray(points @ self.write + self.offset)

    def evidence(self, table: Table, seed: int) -> NoReturn:
        raise InputError(NO_CERTIFICATE)

    def export(self, graph: "Graph", table: "GraphTable") -> str:
        # It needs the onnx extra.
        from fairneck.models.export.eraser import erased

        return erased(self, graph, table)


def check_complete(table: Table) -> None:
    if np.isnan(table.numbers).any():
        raise InputError(
            "Some embeddings have missing numbers, and an eraser does not guess them. "
            "Embed those rows again, or leave them out."
        )
