from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import timm
import torch

import fairneck as fn
from fairneck.cli.app import main

SHARED = Path(__file__).parents[2] / "shared" / "data"


def make_people(n, seed=0):
    """A table in which `proxy` and `job` reveal the group.

    The target depends on `skill` and the group.
    """
    rng = np.random.default_rng(seed)
    is_male = rng.random(n) < 0.6
    skill = rng.normal(size=n)
    X = pd.DataFrame(
        {
            "skill": skill.round(3),
            "proxy": (2 * is_male + rng.normal(size=n)).round(3),
            "hours": rng.integers(10, 60, n),
            "job": np.where(
                rng.random(n) < 0.3 + 0.4 * is_male,
                "trade",
                rng.choice(["office", "care"], n),
            ),
        }
    )
    y = pd.Series(
        (2 * skill + 1.5 * is_male - 1 + rng.logistic(size=n) / 2 > 0).astype(int),
        name="hired",
    )
    return X, y, pd.Series(np.where(is_male, "m", "f"), name="sex")


def quick(objective=None, kind=fn.FairEncoder, **settings):
    return kind(
        objective,
        **{"max_epochs": 3, "batch_size": 256, "learning_rate": 0.01, "random_state": 0}
        | settings,
    )


def channel_of(encoder, X):
    """The means and log-variances, which no public call hands out."""
    channel = encoder.fitted_.model.channel(encoder.fitted_.schema.read(X))
    return channel.mean, channel.log_variance


@pytest.fixture(scope="session")
def people():
    return make_people(2000)


@pytest.fixture(scope="session")
def new_people():
    return make_people(6000, seed=1)


@pytest.fixture(scope="session")
def encoder(people):
    X, y, s = people
    return quick(fn.RFIB(), max_epochs=8).fit(X, y, sensitive_features=s)


@pytest.fixture(scope="session")
def budgeted():
    X, y, s = make_people(8000)
    return fn.FairEncoder(fn.Budget(demographic_parity=0.1), random_state=0).fit(
        X, y, sensitive_features=s
    )


@pytest.fixture(scope="session")
def classifier():
    X, y, s = make_people(8000)
    return fn.FairClassifier(fn.Budget(demographic_parity=0.08), random_state=0).fit(
        X, y, sensitive_features=s
    )


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real data sets are not beside this checkout")
    return SHARED


@pytest.fixture
def run(capsys):
    """Run the command line, and return its exit code, output and errors."""

    def run_command(*words):
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        return stop.value.code, *capsys.readouterr()

    return run_command


def make_pictures(n, seed=0):
    """Squares brighter above or below (the target), on a dark or light tone."""
    rng = np.random.default_rng(seed)
    is_up, is_dark = rng.random((2, n)) < 0.5
    halves = 70 * (is_up[:, None] == (np.arange(16) < 8))
    values = (
        halves[:, :, None, None]
        + np.where(is_dark, 30, 130)[:, None, None, None]
        + rng.normal(0, 12, (n, 16, 16, 3))
    )
    return (
        values.clip(0, 255).astype(np.uint8),
        is_up,
        np.where(is_dark, "dark", "light"),
    )


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """A folder with a tiny timm network, so that no test needs a download."""
    folder = tmp_path_factory.mktemp("backbone")
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", output_stride=8)
    timm.models.save_for_hf(
        network, folder, model_args={"output_stride": 8}, safe_serialization=True
    )
    return folder


@pytest.fixture(autouse=True)
def repeatable_release_noise(request, monkeypatch):
    """Accuracy on a draw of Z must not fail by chance.

    The tests of the noise itself keep the real source.
    """
    if request.path.stem != "test_safe_defaults":
        monkeypatch.setattr(
            "fairneck.models.noise.os",
            SimpleNamespace(urandom=np.random.default_rng(0).bytes),
        )
