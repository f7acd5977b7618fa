"""On a real GPU. A seed gives every device the same batches and noise."""

import numpy as np
import pytest
import torch
from conftest import channel_of, make_people, make_pictures, quick
from sklearn.linear_model import LogisticRegression
from test_devices import OBJECTIVES

import fairneck as fn
from fairneck.neural import backbone as backbone_module
from fairneck.neural import checkpoints, embedding

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available(), reason="there is no CUDA device"
)


@pytest.fixture
def in_float32(monkeypatch):
    monkeypatch.setattr(backbone_module, "_gains_from_bfloat16", lambda _: False)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("objective", OBJECTIVES, ids=repr)
def test_cuda_learns_what_the_cpu_does(objective, people):
    X, y, s = people
    on_cpu, on_cuda = (
        quick(objective, device=device, learning_rate=0.002, activation="tanh").fit(
            X, y, sensitive_features=s
        )
        for device in ("cpu", "cuda")
    )
    for name, losses in on_cpu.history_.items():
        np.testing.assert_allclose(on_cuda.history_[name], losses, rtol=2e-3)


def test_members_leave_a_stack_on_cuda():
    X, y, s = make_people(300)
    template = quick(max_epochs=150, patience=4, batch_size=32, activation="tanh")
    objectives = [fn.VIB(5), fn.RFIB(0, 500, 0), fn.VIB(50)]
    on_cpu, on_cuda = (
        fn.sweep(
            template.set_params(device=device), objectives, X, y, sensitive_features=s
        ).encoders
        for device in ("cpu", "cuda")
    )
    assert len({len(each.history_["validation_loss"]) for each in on_cuda}) > 1
    for expected, member in zip(on_cpu, on_cuda, strict=True):
        np.testing.assert_allclose(
            channel_of(member, X), channel_of(expected, X), atol=0.02
        )


def test_a_budget_with_no_target_is_met_on_cuda(tmp_path):
    X, _, s = make_people(8000)
    encoder = fn.FairEncoder(fn.Budget(0.2), device="cuda", random_state=0)
    encoder.fit(X, sensitive_features=s).save(tmp_path / "model")
    assert encoder.certificate_.demographic_parity <= 0.2
    Z = fn.load(tmp_path / "model").set_params(device="cpu").transform(X)
    assert LogisticRegression().fit(Z, X.skill > 0).score(Z, X.skill > 0) > 0.72


def fine_tuned(backbone, device, objective=None, **settings):
    X, y, s = make_pictures(400)
    encoder = quick(
        objective or fn.RFIB(),
        fn.FairClassifier,
        backbone=backbone,
        image_size=32,
        fine_tune=True,
        device=device,
        **{"batch_size": 32} | settings,
    )
    return encoder.fit(X, y, sensitive_features=s)


@pytest.mark.parametrize("objective", [fn.RFIB(), fn.RFPIB(beta1=30)], ids=repr)
@pytest.mark.usefixtures("in_float32")
def test_fine_tuning_on_cuda_follows_the_cpu(objective, backbone):
    on_cpu, on_cuda = (
        fine_tuned(backbone, device, objective, learning_rate=1e-4)
        for device in ("cpu", "cuda")
    )
    for name, losses in on_cpu.history_.items():
        np.testing.assert_allclose(on_cuda.history_[name], losses, rtol=0.02)


def test_fine_tuning_that_was_stopped_on_cuda_resumes(backbone, tmp_path, monkeypatch):
    save = checkpoints.save
    saved = []

    def save_and_die(*arguments):
        saved.append(save(*arguments))
        if len(saved) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "save", save_and_die)
    with pytest.raises(KeyboardInterrupt):
        fine_tuned(backbone, "cuda", max_epochs=4, work_dir=tmp_path)
    model = fine_tuned(backbone, "cuda", max_epochs=4, work_dir=tmp_path)
    assert len(saved) == 4
    X, y, _ = make_pictures(200, seed=1)
    assert model.set_params(device="cpu").score(X, y) > 0.9


@pytest.mark.usefixtures("in_float32")
def test_images_are_embedded_in_order_while_others_are_decoded(backbone):
    X = make_pictures(2500)[0]
    features = {}
    for device in ("cpu", "cuda"):
        embedding._remembered.clear()
        features[device] = fn.embed(X, backbone, 16, device=device)
    embedding._remembered.clear()
    np.testing.assert_allclose(features["cuda"], features["cpu"], atol=1e-4)
