"""A release's models open in this version, whole, and give the same answers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from releases.pin import answers

import fairneck as fn

MODELS = sorted(Path(__file__).with_name("releases").glob("*/*.fairneck"))
# Backbones run in bfloat16 on some processors and in float32 on others, and images are
# rounded to whole numbers.
TOLERANCES = {"encoder_of_images_fine_tuned": 0.05, "decode": 1, "generate": 1}

pytestmark = pytest.mark.filterwarnings("ignore::fairneck.errors.FairneckWarning")


@pytest.mark.parametrize(
    "saved_again", [False, True], ids=["as_released", "saved_again"]
)
@pytest.mark.parametrize(
    "path", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_released_model_keeps_its_answers(path, saved_again, tmp_path):
    pinned = json.loads((path.parent / "answers.json").read_text())[path.stem]
    model = fn.load(path)
    if saved_again:
        model.save(tmp_path / "again")
        model = fn.load(tmp_path / "again")

    rows = pd.read_parquet(path.parent / "rows.parquet")
    found = answers(path.stem, model, rows, np.load(path.parent / "images.npy"))
    assert found.pop("predict", None) == pinned["answers"].pop("predict", None)
    for call, expected in pinned["answers"].items():
        tolerance = TOLERANCES.get(path.stem, TOLERANCES.get(call, 2e-5))
        np.testing.assert_allclose(found[call], expected, atol=tolerance, err_msg=call)

    assert "".join(repr(model.objective).split()) == "".join(
        pinned["objective"].split()
    )
    assert model.columns_ == pinned["columns"]
    assert model.n_fitted_rows_ == pinned["n_fitted_rows"]
    for name, expected in (pinned["certificate"] or {}).items():
        np.testing.assert_equal(getattr(model.certificate_, name), expected)


def test_every_pinned_model_is_there():
    assert len([path for path in MODELS if path.parent.name == "format_1"]) == 16
