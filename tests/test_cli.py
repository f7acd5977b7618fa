import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import make_people

import fairneck as fn
from fairneck.cli import groups, inputs, training
from fairneck.cli.app import one_value_per_option
from fairneck.criteria import CRITERIA

ROLES = ["--target", "hired", "--sensitive", "sex"]
QUICK = ["--method", "rfib", "--max-epochs", "4"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, encoder, classifier):
    monkeypatch.chdir(tmp_path)
    for name, seed in (("train.csv", 3), ("new.csv", 4)):
        table = pd.concat(make_people(1500, seed), axis=1)
        table.assign(person=[f"{seed}{at:04}" for at in table.index]).to_csv(
            name, index=False
        )
    encoder.save("encoder.fairneck")
    classifier.save("classifier.fairneck")
    return tmp_path


def test_the_demo_meets_its_budget(run, folder):
    code, out, _ = run("demo", "--out", "demo")
    assert code == 0
    assert (
        "Met: the demographic parity gap for sex (Female; Male) is certified to be "
        "at most 0.05" in out
    )
    assert ["RFIB"] in [line.split()[:1] for line in out.splitlines()]
    assert fn.load("demo/model.fairneck").certificate_.demographic_parity == 0.05
    own, *_, blind = json.loads((folder / "demo/report.json").read_text())["findings"][
        "performances"
    ]
    assert (
        own["metrics"]["accuracy"]["value"]
        > blind["metrics"]["accuracy"]["value"] + 0.05
    )


def test_fit_shows_its_columns_and_takes_lists_in_any_case(run, folder):
    words = [
        "--target",
        "HIRED",
        "--sensitive",
        "sex",
        "job",
        "--id",
        "person",
        "--drop",
        "hours",
        "--test",
        "new.csv",
    ]
    code, out, _ = run("fit", "train.csv", *words, *QUICK, "--out", "a/b")
    assert code == 0
    assert "number: skill, proxy\n" in out
    assert "Boosted trees on X, no limit" in out
    assert (
        len(
            json.loads((folder / "a/b/report.json").read_text())["certificate"][
                "group_sizes"
            ]["demographic_parity"]
        )
        == 6
    )


def test_a_budget_that_is_not_met_exits_3_and_writes_nothing(run, folder):
    code, _, errors = run(
        "fit", "train.csv", *ROLES, "--max-dp", "0.01", "--out", "out"
    )
    assert code == 3
    assert "too few" in errors
    assert not (folder / "out").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit absent.csv --target hired --sensitive sex --out out", "does not exist"),
        ("fit train.csv --target wage --sensitive sex --out out", "no column 'wage'"),
        ("fit train.csv --target hired --out out", "--sensitive"),
        ("fit train.csv --target sex --sensitive sex --out out", "both"),
        (
            "fit train.csv --target hired --sensitive sex --max-dp 5% --out out",
            "fraction",
        ),
        (
            "fit train.csv --target hired --sensitive sex --max-dp 0.1 --method rfib "
            "--out out",
            "not both",
        ),
        (
            "fit train.csv --target hired --sensitive sex --method cfb --alpha 1 "
            "--out out",
            "takes --beta",
        ),
        (
            "fit train.csv --target hired --sensitive sex --out train.csv",
            "not a writable folder",
        ),
        (
            "fit train.csv --target hired --sensitive sex --drop person --method vib "
            "--max-epochs 4 --test train.csv --out out",
            "fitted on",
        ),
        ("transform train.csv new.csv --out out.csv", "not a fairneck model"),
        ("transform encoder.fairneck new.csv --out new.csv", "also an input"),
        ("transform encoder.fairneck new.csv --out out.docx", "must end in"),
        (
            "transform encoder.fairneck new.csv --key-file train.csv --out out.csv",
            "needs ids",
        ),
        ("transform classifier.fairneck new.csv --out out.csv", "fairneck predict"),
        ("predict encoder.fairneck new.csv --out out.csv", "--classifier"),
        ("export encoder.fairneck --out encoder.fairneck", "also an input"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_no_output(words, message, run, folder):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    code, _, errors = run(*words.split())
    assert code == 2
    assert message in errors.splitlines()[-1]
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_transform_writes_z_alone_unless_columns_are_kept(run, folder, encoder):
    assert run("transform", "encoder.fairneck", "new.csv", "--out", "z.csv")[0] == 0
    assert list(pd.read_csv("z.csv")) == [f"z{at}" for at in range(8)]
    (folder / "key").write_bytes(b"0123456789abcdef\n")
    _, _, errors = run(
        "transform",
        "encoder.fairneck",
        "new.csv",
        "--id",
        "person",
        "--key-file",
        "key",
        "--keep",
        "person",
        "sex",
        "--out",
        "z.parquet",
    )
    assert "outside the certificate" in errors
    assert "outside the certificate" in (folder / "z.parquet.NOTICE.txt").read_text()
    table, written = pd.read_csv("new.csv"), pd.read_parquet("z.parquet")
    assert written.sex.tolist() == table.sex.tolist()
    np.testing.assert_array_equal(
        written.iloc[:, 2:],
        encoder.transform(table, ids=table.person, key=b"0123456789abcdef\n"),
    )


def test_predict_certify_and_export(run, folder, classifier):
    assert (
        run(
            "predict",
            "classifier.fairneck",
            "new.csv",
            "--probabilities",
            "--out",
            "p.csv",
        )[0]
        == 0
    )
    np.testing.assert_array_equal(
        pd.read_csv("p.csv").prediction, classifier.predict(pd.read_csv("new.csv"))
    )
    code, out, _ = run("certify", "encoder.fairneck", "new.csv", "--out", "bound.json")
    assert code == 0
    assert "within each true class is at most" in out
    assert 0 < json.loads((folder / "bound.json").read_text())["demographic_parity"] < 1
    code, out, _ = run(
        "certify",
        "encoder.fairneck",
        "new.csv",
        "--private",
        "job",
        "--max-attack",
        "0.51",
    )
    assert code == 3
    assert "job (care; office; trade)" in out
    assert run("export", "classifier.fairneck", "--out", "model.onnx")[0] == 0


def test_audit_gates_a_pipeline(run, folder):
    np.save("embeddings.npy", pd.read_csv("new.csv")[["skill", "proxy"]])
    assert (
        run(
            "audit",
            "embeddings.npy",
            "--labels",
            "new.csv",
            *ROLES,
            "--max-auc",
            "0.6",
            "--out",
            "audit",
        )[0]
        == 3
    )
    assert "Failed: the" in (folder / "audit/report.html").read_text()
    assert (
        run(
            "audit",
            "new.csv",
            "--columns",
            "skill",
            "hours",
            *ROLES,
            "--max-auc",
            "0.6",
        )[0]
        == 0
    )


def test_sweep_then_choose(run, folder):
    words = [
        "sweep",
        "train.csv",
        *ROLES,
        "--id",
        "person",
        *QUICK,
        "--alpha",
        0.2,
        1,
        "--no-alternatives",
        "--out",
        "out",
    ]
    assert run(*words)[0] == 0
    assert pd.read_csv("out/results.csv").alpha.tolist() == [0.2, 1]
    assert run(*words, "--choose", 1)[0] == 0
    assert fn.load("out/model.fairneck").objective.alpha == 1


def test_users_text_cannot_steer_the_terminal(run):
    pd.read_csv("new.csv").rename(columns={"job": "\x1b[2J[bold]job"}).to_csv(
        "odd.csv", index=False
    )
    _, _, errors = run(
        "fit", "odd.csv", "--target", "\x1b]0;x", "--sensitive", "sex", "--out", "out"
    )
    assert "\x1b" not in errors
    assert "[bold]job" in errors


@pytest.mark.parametrize(
    "words",
    [
        "bank-full.csv --target y --sensitive age --type age=number",
        "compas.csv --target two_year_recid --sensitive race",
        "law_school.csv --target pass_bar --sensitive racetxt --classifier --max-dp "
        "0.1",
        "german.data --no-header --target 21 --sensitive 13 --type 13=25",
    ],
)
def test_real_tables(words, run, shared):
    name, *rest = words.split()
    code, out, _ = run("fit", shared / "tables" / name, *rest, "--out", "out")
    assert code == 0
    assert "demographic parity gap" in out
    certificate = json.loads(Path("out/report.json").read_text())["certificate"]
    assert (
        certificate["undefined"]
        or certificate["observed"]["demographic_parity"]
        < certificate["demographic_parity"]
    )
    assert (
        sum(certificate["group_sizes"]["demographic_parity"].values())
        == certificate["n_rows"]
    )


def test_every_criterion_has_its_option():
    assert {each.name for each in fields(groups.Limits)} == set(CRITERIA)


@pytest.mark.parametrize("asked", [False, True])
def test_reads_sensitive_reaches_the_estimator_only_when_given(asked, monkeypatch):
    monkeypatch.setitem(vars(fn), "FairClassifier", dict)
    options = groups.Training(classifier=True, reads_sensitive=asked)
    settings = training.estimator(options, inputs.Columns(), None, 0, None)
    assert settings.get("reads_sensitive") is (True if asked else None)


def test_an_option_shown_with_dots_takes_several_words():
    opening = ["fit", "--max-dp", "0.1", "DATA", "--preserve", "age"]
    expanded = one_value_per_option([*opening, "hours=2"])
    assert expanded == [*opening, "--preserve", "hours=2"]
