"""One run of a recipe: what was asked, what is measured, and what lets it resume."""

import base64
import hashlib
import io
import json
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from matplotlib.axes import Axes
from matplotlib.figure import Figure

import fairneck as fn
from fairneck.io.atomic import replacing

Value = TypeVar("Value")
Metrics = dict[str, float]


@dataclass
class Study:
    """`runs` has the metrics of each method and seed.

    `pictures` has each file's caption and its PNG, in base 64.
    """

    out: Path
    data: Path | None
    labels: Path | None
    is_full: bool
    seeds: Sequence[int]
    progress: bool
    runs: list[tuple[str, Metrics]] = field(default_factory=list)
    pictures: dict[str, tuple[str, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def scratch(self) -> Path:
        """For the checkpoints of the step that is under way."""
        return self.out / "runs" / "unfinished"

    def remembered(
        self, title: str, inputs: Any, compute: Callable[[], Value]
    ) -> Value:
        """The result of `compute`, from a file if it has run before.

        It must be JSON, and depend on nothing but `title` and `inputs`.
        """
        step = repr((fn.__version__, title, inputs))
        key = hashlib.sha256(step.encode()).hexdigest()[:20]
        path = self.out / "runs" / f"{key}.json"
        if not path.exists():
            if self.progress:
                print(title, file=sys.stderr)
            text = json.dumps(compute())
            with replacing(path) as draft:
                draft.write_text(text, encoding="utf-8")
            shutil.rmtree(self.scratch, ignore_errors=True)
        result: Value = json.loads(path.read_text(encoding="utf-8"))
        return result


def png(ax: Axes) -> str:
    assert isinstance(ax.figure, Figure)
    picture = io.BytesIO()
    ax.figure.savefig(picture, format="png", dpi=150, metadata={"Software": None})
    return base64.b64encode(picture.getvalue()).decode()
