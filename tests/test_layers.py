"""Light jobs load no heavy library, and a new limit takes one definition."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from conftest import make_people

import fairneck as fn
from fairneck.certificates.verdict import Check, decide
from fairneck.criteria import CRITERIA, Criterion
from fairneck.maths.rates import Estimate

APPLY_ALL = """
import pandas, pathlib
from releases.pin import answers
rows = pandas.read_parquet("releases/format_1/rows.parquet")
for path in pathlib.Path("releases/format_1").glob("*.fairneck"):
    if "images" not in path.stem:
        answers(path.stem, fn.load(path), rows, None)
"""
FIT = """
people = fn.load_adult()[:3000]
model = fn.FairClassifier(fn.Budget(0.2), random_state=0)\
.fit(people, people.income, sensitive_features=people.sex)
"""
PREDICT = (
    "fn.predict_file('releases/format_1/classifier_on_z.fairneck', "
    "'releases/format_1/rows.parquet', OUT)"
)


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import fairneck.cli.app", {"numpy", "torch"}),
        ("fn.metrics; fn.audit", {"torch"}),
        (APPLY_ALL, {"torch", "lightgbm"}),
        pytest.param(
            FIT,
            {"torch"},
            marks=pytest.mark.skipif(
                sys.platform == "darwin", reason="see fairneck.openmp"
            ),
        ),
        (PREDICT, {"torch", "sklearn"}),
        ("fn.predict_file", {"scipy"}),
    ],
    ids=["cli", "audit", "apply", "fit", "predict_file", "start"],
)
def test_imports_stay_light(statement, absent, tmp_path):
    code = (
        "import sys, fairneck as fn\nOUT = "
        f"sys.argv[1]\n{statement}\nprint(*sys.modules)"
    )
    loaded = subprocess.check_output(
        [sys.executable, "-c", code, tmp_path / "out.csv"],
        text=True,
        cwd=Path(__file__).parent,
    )
    assert not absent & set(loaded.split())


@pytest.mark.parametrize("kind", [fn.FairClassifier])
def test_a_new_criterion_takes_one_definition(kind, monkeypatch):
    recall = Criterion(
        "recall_parity",
        "recall gap",
        "I(Z;S|Y=1)",
        true_classes="favourable",
    )
    monkeypatch.setitem(CRITERIA, recall.name, recall)

    @dataclass(repr=False)
    class Budget(fn.Budget):
        recall_parity: float | None = None

    X, y, s = make_people(8000)
    model = kind(Budget(recall_parity=0.12), pos_label=1, random_state=0).fit(
        X, y, sensitive_features=s
    )
    assert model.certificate_.recall_parity == 0.12
    assert "recall gap for sex (f; m) within hired = 1 is at most 0.120" in str(
        model.certificate_
    )
    X, y, s = make_people(20_000, seed=1)
    assert model.certify(X, y, sensitive_features=s).observed["recall_parity"] < 0.12
    if model.decides:
        decisions = model.predict(X)
        verdict = fn.audit_decisions(
            decisions,
            y,
            sensitive_features=s,
            limits={"recall_parity": 0.2},
            pos_label=1,
        ).verdict
        measured = fn.metrics.equal_opportunity_gap(y, decisions, sensitive_features=s)
        assert f"is {measured:.3f}" in verdict.headline


def test_a_limit_may_be_a_floor():
    ratio = Criterion("ratio", "impact ratio", "I(Z;S)", equal=1, apart=0)
    intervals = [(0.9, 0.85, 0.95), (0.82, 0.75, 0.9), (0.7, 0.65, 0.75)]
    verdicts = [
        decide([Check(ratio, "sex", 0.8, Estimate(*each), 100)]) for each in intervals
    ]
    assert [each.status for each in verdicts] == ["met", "inconclusive", "failed"]
    assert np.isclose(verdicts[1].rows_needed, 100 * (0.07 / 0.02) ** 2, rtol=0.1)
