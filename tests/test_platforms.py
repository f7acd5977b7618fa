"""What differs between systems and between versions of libraries.

macOS and Windows are imitated where need be.
"""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest
import timm
import torch
import typer
from conftest import make_people, make_pictures, quick

import fairneck as fn
from fairneck import openmp
from fairneck.cli.app import app
from fairneck.evaluation import learners
from fairneck.neural import checkpoints


@pytest.fixture
def macos(monkeypatch):
    monkeypatch.setattr(openmp, "_is_macos", lambda: True)


def test_on_macos_lightgbm_keeps_to_one_thread(macos, people, monkeypatch):
    lightgbm = openmp.load_lightgbm()
    construct = lightgbm.Booster.__init__
    threads = []

    def note_threads(self, params, *rest, **named):
        threads.append(params["num_threads"])
        construct(self, params, *rest, **named)

    def fit_budget():
        X, y, s = people
        with monkeypatch.context() as patch:
            patch.setattr(torch, "get_num_threads", lambda: 64)
            fn.FairClassifier(random_state=0).fit(X, y, sensitive_features=s)

    def fit_large_attacker():
        learners.fit_classifier(
            "boosted trees",
            np.zeros((50_000, 100), np.float32),
            np.arange(50_000) % 2,
            2,
            0,
        )

    monkeypatch.setattr(lightgbm.Booster, "__init__", note_threads)
    for fit in (fit_budget, fit_large_attacker):
        threads.clear()
        fit()
        assert set(threads) == {1}


def test_on_macos_pytorch_is_loaded_first_and_a_missing_libomp_is_named(
    macos, monkeypatch
):
    imported = []

    def import_without_libomp(name):
        imported.append(name)
        if name == "lightgbm":
            raise OSError(
                "dlopen(lib_lightgbm.dylib, 0x0006): "
                "Library not loaded: @rpath/libomp.dylib"
            )

    monkeypatch.setattr(openmp, "import_module", import_without_libomp)
    with pytest.raises(fn.InputError, match="brew install libomp"):
        fn.audit(
            np.arange(400.0).reshape(200, 2) ** 0.5,
            sensitive_features=np.arange(200) % 2,
        )
    assert imported == ["torch", "lightgbm"]


def test_a_saved_model_decides_without_lightgbm(classifier, people, tmp_path):
    classifier.save(tmp_path / "model")
    people[0].to_parquet(tmp_path / "rows")
    code = (
        "import sys; sys.modules['lightgbm'] = None; import fairneck, pandas; "
        "print(*fairneck.load('model').predict(pandas.read_parquet('rows')))"
    )
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).split()
    assert list(map(int, found)) == classifier.predict(people[0]).tolist()


@pytest.mark.skipif(
    sys.platform == "darwin", reason="psutil cannot list mapped files there"
)
@pytest.mark.filterwarnings("ignore:The model has collapsed")
def test_a_resumed_checkpoint_is_not_mapped_since_windows_could_not_replace_it(
    backbone, tmp_path, monkeypatch
):
    save = checkpoints.save
    was_mapped = []

    def save_and_stop_once(path, *rest):
        was_mapped.append(
            any(path.name in each.path for each in psutil.Process().memory_maps())
        )
        save(path, *rest)
        if len(was_mapped) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "save", save_and_stop_once)
    X, y, _ = make_pictures(100)
    encoder = quick(
        fn.VIB(),
        backbone=backbone,
        image_size=16,
        fine_tune=True,
        max_epochs=2,
        work_dir=tmp_path,
    )
    with pytest.raises(KeyboardInterrupt):
        encoder.fit(X, y)
    encoder.fit(X, y)
    assert was_mapped == [False, False]


def test_a_vision_transformer_from_a_folder_is_resized_saved_and_loaded(tmp_path):
    torch.manual_seed(0)
    network = timm.create_model("test_vit", depth=1)
    timm.models.save_for_hf(
        network, tmp_path / "vit", model_args={"depth": 1}, safe_serialization=True
    )
    X, y, _ = make_pictures(100)
    model = quick(
        fn.VIB(), fn.FairClassifier, backbone=tmp_path / "vit", image_size=32
    ).fit(X, y)
    model.save(tmp_path / "model")
    loaded = fn.load(tmp_path / "model").fitted_.reader.backbone
    assert len(loaded.network.blocks) == 1
    pixels = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)
    torch.testing.assert_close(loaded(pixels), model.fitted_.reader.backbone(pixels))


def test_a_model_of_images_is_exported(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    X, y, _ = make_pictures(100)
    model = quick(fn.VIB(), fn.FairClassifier, backbone="pixels").fit(X, y)
    model.export(tmp_path / "model.onnx")
    probabilities = onnxruntime.InferenceSession(
        os.fspath(tmp_path / "model.onnx")
    ).run(None, {"images": X})[1]
    np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("command", sorted(typer.main.get_command(app).commands))
def test_every_command_prints_its_help(command, run):
    code, printed, _ = run(command, "--help")
    assert code == 0
    assert "Usage" in printed


def test_the_command_line_fits_a_budget_and_draws_its_report(run, tmp_path):
    pd.concat(make_people(3000), axis=1).to_csv(tmp_path / "people.csv", index=False)
    roles = ["--target", "hired", "--sensitive", "sex"]
    code, _, errors = run(
        "fit",
        tmp_path / "people.csv",
        *roles,
        "--max-dp",
        0.25,
        "--out",
        tmp_path / "out",
    )
    assert code == 0, errors
    assert "data:image/" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert (
        fn.load(tmp_path / "out/model.fairneck").certificate_.demographic_parity == 0.25
    )
