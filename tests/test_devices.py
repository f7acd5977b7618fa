"""What can be checked of the GPU path with no GPU: the choice, and a stand-in."""

import numpy as np
import pytest
import torch
from conftest import channel_of, make_people, make_pictures, quick
from stand_in_device import DEVICE, stand_in_device

import fairneck as fn
from fairneck.neural import backbone as backbone_module
from fairneck.neural import devices, embedding, image_rows, loop

# Between them, these reach every term of the loss.
OBJECTIVES = [
    fn.RFIB(alpha=2),
    fn.RFPIB(beta1=1),
    fn.Objective(beta1=30, parity=300, odds=100, mmd=10, capacity=1, brier=True),
    fn.Objective(beta1=30, class_prior=True, squared=True),
    fn.Objective(beta1=30, pseudo_inputs=5),
    fn.Objective(beta1=30, noise="additive"),
    fn.Objective(beta1=30, noise="propagated", reads_sensitive=True),
    fn.AD(),
    fn.Objective(alpha=0.5, beta2=30, beta3=1, odds=30, neural_estimates=True),
]


@pytest.mark.parametrize(
    ("n_rows", "n_models", "epochs", "expected"),
    [
        (2000, 1, 2, "cpu"),
        (2000, 1, 500, "cpu"),
        (2000, 256, 2, "cpu"),
        (2000, 256, 50, "cuda"),
    ],
)
def test_auto_weighs_the_job_against_starting_cuda(
    n_rows, n_models, epochs, expected, monkeypatch
):
    class ChosenError(Exception):
        pass

    def choose(name, work):
        raise ChosenError("cuda" if work.is_faster_on_cuda() else "cpu")

    monkeypatch.setattr("fairneck.neural.preparation.device_for", choose)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    X, y, _ = make_people(n_rows)
    with pytest.raises(ChosenError, match=expected):
        fn.sweep(quick(max_epochs=epochs), [fn.VIB()] * n_models, X, y)


def test_a_small_job_does_not_even_ask_for_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", pytest.fail)
    assert devices.device_for("auto", devices.Work(10, 1e6)) == devices.CPU


@pytest.fixture
def on_both(monkeypatch):
    """Runs a job on the CPU and on the stand-in, which answers to "cuda"."""
    named = {"cpu": devices.CPU, "cuda": DEVICE}
    monkeypatch.setattr(devices, "device_named", named.get)
    monkeypatch.setattr(backbone_module, "_gains_from_bfloat16", lambda _: False)
    learn = loop._learn

    def run(job):
        expected = job("cpu")
        embedding._remembered.clear()
        with stand_in_device() as counts:

            def watched(*arguments):
                before = counts["transfers"]
                losses = learn(*arguments)
                assert counts["transfers"] == before, "a step made the host wait"
                return losses

            monkeypatch.setattr(loop, "_learn", watched)
            found = job("cuda")
        embedding._remembered.clear()
        assert counts["operations"] > 0
        return found, expected

    return run


def test_the_stand_in_is_as_strict_as_a_gpu():
    with stand_in_device() as counts:
        away = torch.ones(2).to(DEVICE)
        assert (away + away).sum().item() == 4
        assert counts == {"transfers": 2, "operations": 2}
        with pytest.raises(RuntimeError, match="two devices"):
            away + torch.ones(2)
        with pytest.raises(RuntimeError, match="numpy"):
            away.numpy()


@pytest.mark.parametrize("objective", OBJECTIVES, ids=repr)
def test_a_step_never_waits_and_learns_as_on_the_cpu(objective, on_both):
    X, y, s = make_people(200)

    def job(device):
        encoder = quick(objective, max_epochs=1, device=device)
        return channel_of(encoder.fit(X, y, sensitive_features=s), X)

    np.testing.assert_allclose(*on_both(job), atol=1e-4)


@pytest.mark.parametrize("share_for_images", [0, 0.25])
def test_images_are_tuned_on_whether_or_not_they_fit_on_the_device(
    share_for_images, backbone, on_both, monkeypatch
):
    monkeypatch.setattr(image_rows, "_GPU_SHARE_FOR_IMAGES", share_for_images)
    X, y, s = make_pictures(60)

    def job(device):
        encoder = quick(
            fn.RFPIB(beta1=30),
            backbone=backbone,
            image_size=16,
            fine_tune=True,
            max_epochs=1,
            device=device,
        )
        return encoder.fit(X, y, sensitive_features=s).history_["validation_loss"]

    np.testing.assert_allclose(*on_both(job), rtol=1e-3)


def test_images_are_embedded_in_order_while_others_are_decoded(
    backbone, on_both, monkeypatch
):
    monkeypatch.setattr(embedding, "_IMAGES_AHEAD", 40)
    X = make_pictures(100)[0]

    def job(device):
        return fn.embed(X, backbone, 16, device=device)

    np.testing.assert_allclose(*on_both(job), atol=1e-5)
