"""Eraser: what it removes, what it keeps, and its way through files."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import sklearn
from scipy.linalg import sqrtm
from scipy.stats import ks_2samp
from sklearn.base import clone
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import fairneck as fn
from fairneck.evaluation.neighbours import neighbours_kept
from fairneck.maths.erasure import leace
from fairneck.maths.flows import Bumps, Flow
from fairneck.maths.transport import Transport, optimal_map


@pytest.fixture(autouse=True, scope="module")
def few_bumps():
    """Enough for these few columns, and several times quicker."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fairneck.estimators.erasing._FLOW_BUMPS", 100)
        yield


def erasing(E, s, y=None, **settings):
    return fn.Eraser(random_state=0, **settings).fit(E, y, sensitive_features=s)


def read_by(attacker, Z, s):
    """On the second half of the rows. An AUC under 0.5 is turned over."""
    half = len(Z) // 2
    scores = attacker.fit(Z[:half], s[:half]).predict_proba(Z[half:])[:, 1]
    return 0.5 + abs(roc_auc_score(s[half:], scores) - 0.5)


def curved(n, seed):
    """The groups differ in mean, in spread, and in which way one column bends."""
    rng = np.random.default_rng(seed)
    s = rng.random(n) < 0.4
    E = rng.normal(size=(n, 12))
    E[:, 0] = E[:, 0] / 2 + 3 * s
    E[:, 1] *= 1 + s
    E[:, 2] = E[:, 2] / 2 + np.where(s, 0.7, -0.7) * (E[:, 3] ** 2 - 1)
    return E, s


@pytest.fixture(scope="module")
def table():
    """With a dead unit, an id and three groups."""
    E, s = curved(600, 0)
    frame = pd.DataFrame(E.astype(np.float32)).add_prefix("e").assign(e5=0.25)
    frame["group"] = np.where(s, "b", np.where(E[:, 4] > 0, "a", "c"))
    frame["person"] = [f"p{at}" for at in range(600)]
    return frame


@pytest.fixture(scope="module", params=[False, True], ids=["blind", "reads"])
def eraser(request, table):
    model = fn.Eraser(reads_sensitive=request.param, random_state=0)
    return model.fit(table, sensitive_features=table.group, ids=table.person)


@pytest.mark.parametrize("reads", [False, True])
def test_it_removes_what_nonlinear_attackers_read_after_leace(reads):
    E, s = curved(2000, 0)
    new, new_s = curved(3000, 1)
    linear = leace(E, np.column_stack([s, ~s]))(new)
    Z = erasing(E, s, reads_sensitive=reads).transform(new, sensitive_features=new_s)
    for attacker in (
        KNeighborsClassifier(25),
        QuadraticDiscriminantAnalysis(reg_param=0.01),
    ):
        assert read_by(attacker, linear, new_s) > 0.7
        assert read_by(attacker, Z, new_s) < 0.58
    # The columns that never held the group stay where they were.
    assert np.square(Z - new)[:, 4:].mean() < 0.05


def test_with_s_at_hand_a_shift_is_undone_and_nothing_is_dropped():
    rng = np.random.default_rng(0)
    s = rng.integers(4, size=4000)
    own = rng.normal(size=(4000, 2))
    shifts = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    E = own + shifts[s]
    model = erasing(E[:3000], s[:3000], reads_sensitive=True)
    Z = model.transform(E[3000:], sensitive_features=s[3000:])
    assert np.square(Z - own[3000:]).mean() < 0.02
    with pytest.raises(fn.InputError, match="Nothing is left"):
        erasing(E, s)


@pytest.mark.parametrize("shape", ["wider", "two humps"])
def test_a_difference_too_faint_to_guess_from_is_dropped(shape):
    rng = np.random.default_rng(0)
    s = rng.random(6000) < 0.5
    E = rng.normal(size=(6000, 16))
    humps = 0.3 * E[s, 0] + 0.95 * rng.choice([-1, 1], s.sum())
    E[s, 0] = 2 * E[s, 0] if shape == "wider" else humps
    model = erasing(E[:3000], s[:3000])
    Z = model.transform(E[3000:])
    assert model.n_components_ == 14
    assert ks_2samp(Z[s[3000:], 0], Z[~s[3000:], 0]).statistic < 0.07


def test_a_target_in_a_narrow_direction_is_kept():
    rng = np.random.default_rng(0)
    s = rng.random(1600) < 0.5
    E = rng.normal(size=(1600, 10)) * np.linspace(2, 0.3, 10)
    E[:, 0] += 4 * s
    y = E[:, -1] > 0
    labels = np.where(np.arange(800) % 2, y[:800], None)
    aucs = [
        read_by(
            LogisticRegression(),
            erasing(E[:800], s[:800], target, n_components=4).transform(E[800:]),
            y[800:],
        )
        for target in (None, labels)
    ]
    assert aucs[0] < 0.6
    assert aucs[1] > 0.97


def test_copies_of_a_row_count_once():
    E = np.repeat(np.random.default_rng(0).normal(size=(30, 8)), 8, axis=0)
    model = erasing(E, np.repeat(np.arange(30) % 2, 8))
    assert model.n_fitted_rows_ == 30
    assert model.n_components_ == 7


def test_a_count_of_components_may_be_a_numpy_integer():
    """As a search over `np.arange` gives it."""
    assert erasing(*curved(300, 0), n_components=np.int64(3)).n_components_ == 3


def test_an_output_with_almost_nothing_left_is_no_success():
    E = np.random.default_rng(0).normal(size=(200, 40))
    s = np.arange(200) % 2
    with pytest.warns(fn.FairneckWarning, match="collapsed"):
        model = erasing(E, s, n_components=1, audit_fraction=0.3)
    assert fn.report_on(model, E, sensitive_features=s).verdict.status == "failed"


def test_the_optimal_map_matches_the_textbook_formula():
    factor = np.random.default_rng(0).normal(size=(5, 9))
    source = factor @ factor.T
    target = np.diag([9, 4, 1, 0.1, 0.01])
    root = sqrtm(source)
    inverse = np.linalg.inv(root)
    expected = inverse @ sqrtm(root @ target @ root) @ inverse
    np.testing.assert_allclose(optimal_map(source, target), expected, atol=1e-8)


def test_sampling_error_is_not_stamped_on_new_rows():
    rng = np.random.default_rng(0)
    members = np.eye(2)[rng.integers(2, size=400)]
    maps = Transport.fit(rng.normal(size=(400, 60)), members).maps
    # Matching the samples' own covariances would put about 4 here.
    assert np.square(maps[0] - maps[1]).sum() < 0.2


def test_a_flow_follows_the_numerical_gradient_of_its_bumps():
    rng = np.random.default_rng(0)
    bumps = Bumps(np.array([0.5, 2.0]), rng.normal(size=(6, 2)))
    flow = Flow(bumps, rng.normal(size=(1, 6)), np.zeros((1, 2)))
    points = rng.normal(size=(4, 2))
    slopes = [
        (bumps(points + nudge) - bumps(points - nudge)) @ flow.heights[0] / 2e-6
        for nudge in 1e-6 * np.eye(2)
    ]
    expected = points - np.column_stack(slopes) / bumps.stretch**2
    np.testing.assert_allclose(flow(points, np.ones((4, 1))), expected, atol=1e-7)


def test_neighbours_are_counted_as_by_sorting():
    rng = np.random.default_rng(0)
    before = rng.normal(size=(60, 3))
    lists = [
        np.square(rows[:, None] - rows).sum(axis=2).argsort(axis=1)[:, 1:11]
        for rows in (before, before[:, :2])
    ]
    shared = [len(set(a) & set(b)) for a, b in zip(*lists, strict=True)]
    assert neighbours_kept(before, before[:, :2]) == pytest.approx(np.mean(shared) / 10)


def test_the_output_has_the_embeddings_own_columns(eraser, table):
    Z = eraser.transform(table, sensitive_features=table.group)
    assert list(eraser.get_feature_names_out()) == [f"e{at}" for at in range(12)]
    assert (Z[:, 5] == 0.25).all()
    np.testing.assert_allclose(Z.mean(axis=0), table.iloc[:, :12].mean(), atol=1e-4)
    alone = eraser.transform(table[7:8], sensitive_features=table.group[7:8])
    np.testing.assert_allclose(alone, Z[7:8], atol=1e-6)


def test_files_and_onnx_give_the_same_rows(eraser, table, tmp_path):
    table = table.assign(group=table.group.mask(table.index < 5))
    Z = eraser.transform(table, sensitive_features=table.group)
    eraser.save(tmp_path / "model")
    loaded = fn.load(tmp_path / "model")
    assert loaded.get_params() == eraser.get_params()
    assert (loaded.transform(table, sensitive_features=table.group) == Z).all()

    table.to_csv(tmp_path / "in.csv", index=False)
    fn.transform_file(tmp_path / "model", tmp_path / "in.csv", tmp_path / "z.parquet")
    written = pd.read_parquet(tmp_path / "z.parquet")
    assert list(written) == list(eraser.get_feature_names_out())
    np.testing.assert_allclose(written, Z, atol=1e-6)

    loaded.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    columns = table.fillna("")
    inputs = {
        each.name: columns[each.name].to_numpy(
            object if "string" in each.type else float
        )
        for each in session.get_inputs()
    }
    assert ("group" in inputs) == eraser.reads_sensitive
    np.testing.assert_allclose(session.run(["z"], inputs)[0], Z, atol=1e-5)


def test_it_is_a_step_of_a_pipeline():
    E, s = curved(300, 0)
    with sklearn.config_context(enable_metadata_routing=True):
        steps = make_pipeline(fn.Eraser(reads_sensitive=True), LogisticRegression())
        steps = clone(steps).fit(E, E[:, 6] > 0, sensitive_features=s)
        assert (steps.predict(E, sensitive_features=s) == (E[:, 6] > 0)).mean() > 0.9


def test_it_gives_no_certificate_and_audits_no_fitted_row(eraser, table):
    rows = {"X": table, "sensitive_features": table.group, "ids": table.person}
    assert eraser.certificate_ is None
    with pytest.raises(fn.InputError, match="too rich for any certificate"):
        eraser.certify(**rows)
    with pytest.raises(fn.InputError, match="audit_fraction"):
        fn.report_on(eraser, **rows)
    with pytest.raises(fn.InputError, match="was fitted on"):
        fn.report_on(eraser, test=rows)


def test_its_report_needs_other_people_and_their_ids(eraser, table):
    own = {"X": table, "sensitive_features": table.group, "ids": table.person}
    later = own | {"X": table.assign(e0=table.e0 + 0.01)}
    with pytest.raises(fn.InputError, match="600 people are in both"):
        fn.report_on(eraser, **own, test=later)
    with pytest.raises(fn.InputError, match="fitted with ids"):
        fn.report_on(eraser, test=later | {"ids": None})


def test_the_reports_attackers_learn_on_new_rows():
    """So they find a leak that the fitted rows did not have."""
    E, s = curved(300, 0)
    new, new_s = curved(300, 1)
    new[:, 8] += 3 * new_s
    report = fn.report_on(erasing(E, s), test={"X": new, "sensitive_features": new_s})
    assert report.leakage.auc > 0.9
    assert {each.attacker: each.auc.value for each in report.leakage.attacks}[
        "kernel"
    ] > 0.85
    assert report.verdict.status == "measured"


def test_the_command_erases_an_array_with_labels_beside_it(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    E, s = curved(400, 0)
    np.save("e.npy", E)
    pd.DataFrame({"s": s, "y": E[:, 11] > 0}).to_csv("s.csv", index=False)
    words = (
        "erase e.npy --labels s.csv --sensitive s --target y --components 4 --out run"
    )
    code, out, _ = run(*words.split())
    assert code == 0
    assert "Measured, not proven." in out
    report = json.loads((tmp_path / "run/report.json").read_text())
    assert report["certificate"] is None
    assert report["provenance"]["rows"] == {
        "given": 400,
        "fitted": 240,
        "held out": 160,
    }
    assert run("transform", "run/model.fairneck", "e.npy", "--out", "z.npy")[0] == 0
    Z = np.load("z.npy")
    assert Z.shape == E.shape
    assert np.linalg.matrix_rank(Z - Z.mean(axis=0), tol=1e-3) == 5


def test_the_command_exits_with_3_if_the_eraser_collapses(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fairneck.report.result.Report.to_html", lambda *_, **__: "")
    E = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 30))).add_prefix("e")
    E.assign(s=np.arange(100) % 2).to_csv("e.csv", index=False)
    words = "erase e.csv --sensitive s --distinct-people --components 1 --out run"
    code, _, errors = run(*words.split())
    assert code == 3
    assert "Failed: the model has collapsed" in errors


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda E, s: (E, None, {}), "needs the attribute"),
        (lambda E, s: (E, s | True, {}), "one group"),
        (lambda E, s: (E, np.arange(len(s)) < 4, {}), "has 4"),
        (lambda E, s: (E.mask(E > 3), s, {}), "'e0' does not hold a number"),
        (lambda E, s: (E.assign(e3=np.nan), s, {}), "'e3' does not hold a number"),
        (lambda E, s: (E.assign(kind=["a", "b"] * 50), s, {}), "numbers alone"),
        (lambda E, s: (E, s, {"n_components": 1.5}), "n_components"),
        (lambda E, s: (E, s, {"audit_fraction": 0.9}), "audit_fraction"),
    ],
)
def test_bad_input_is_refused(change, message):
    E, s = curved(100, 0)
    E, s, settings = change(pd.DataFrame(E).add_prefix("e"), s)
    with pytest.raises(fn.InputError, match=message):
        erasing(E, s, **settings)


@pytest.mark.filterwarnings("ignore::fairneck.errors.FairneckWarning")
def test_a_new_row_with_a_gap_is_refused(eraser, table):
    with pytest.raises(fn.InputError, match="missing numbers"):
        eraser.transform(table.assign(e1=np.nan), sensitive_features=table.group)


def test_an_eraser_cannot_be_swept():
    with pytest.raises(fn.InputError, match="no objective to sweep"):
        fn.sweep(fn.Eraser(), [fn.VIB()], np.eye(4), sensitive_features=[0, 1, 0, 1])
