"""Each shortcut gives what the plain way does."""

import hmac

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import quick
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.cmac import CMAC
from scipy.special import logsumexp, ndtri
from scipy.stats import norm

import fairneck as fn
from fairneck.data.sample import id_text
from fairneck.data.schema import Table
from fairneck.maths.channel import Channel
from fairneck.maths.ciphers import cmacs
from fairneck.maths.mixtures import log_density
from fairneck.models import gaussian
from fairneck.models.features import Features
from fairneck.models.noise import keyed_noise, seeded_noise
from fairneck.models.sparse_layer import SparseLayer
from fairneck.neural import memory, published
from fairneck.neural.freezing import frozen_encoder
from fairneck.neural.stack import Shape, Stack


def cmac(key, message):
    code = CMAC(algorithms.AES(key))
    code.update(message)
    return code.finalize()


@pytest.mark.parametrize(
    ("n_numbers", "features"),
    [
        (3, Features([[-7, -1, 0.25, 0.5, 9], [], [0, 5]], [0, 1], [4, 2])),
        (1, Features([[0, 1]], [], [])),
        (0, Features([], [], [3])),
        (40, Features([], [7], [3])),
        (40, Features([], [], [])),
    ],
)
def test_the_sparse_layer_is_the_dense_product_row_by_row(n_numbers, features):
    rng = np.random.default_rng(0)
    values = [np.nan, -1e6, -7, -5, 0, 0.5, 5, 9, 1e6, *rng.normal(0, 4, 20)]
    numbers = rng.choice(values, (300, n_numbers)).astype(np.float32)
    counts = features.class_counts
    table = Table(numbers, rng.integers(counts, size=(300, len(counts)), dtype="i4"))
    dense = features.features(table).astype(np.float64)
    weight = rng.normal(size=(dense.shape[1], 13)).astype(np.float32)
    layer = SparseLayer.of(features, weight)
    np.testing.assert_allclose(layer(table), dense @ weight, atol=1e-5)
    alone = np.vstack([layer(table.take([row])) for row in range(300)])
    np.testing.assert_allclose(alone, layer(table), rtol=0, atol=1e-12)


@pytest.mark.parametrize("length", [1, 15, 16, 17, 32, 61])
def test_cmac_over_rows_is_the_librarys(length):
    rng = np.random.default_rng(length)
    for key in (rng.bytes(32) for _ in range(8)):
        messages = rng.integers(256, size=(5, length), dtype=np.uint8)
        assert [each.tobytes() for each in cmacs(key, messages)] == [
            cmac(key, each.tobytes()) for each in messages
        ]


def test_keyed_noise_follows_its_documented_derivation():
    people = ["skipped", "a", "Zoë", "a much longer id than the others", "b"]
    words = np.arange(12, dtype="<u4").reshape(4, 3)
    noise = keyed_noise(b"k" * 16, "model", id_text(pd.DataFrame(people))[1:], words, 3)
    keys = hmac.digest(b"k" * 16, b"model", "sha512")
    for row, person in enumerate(people[1:]):
        tag = int.from_bytes(
            cmac(keys[:32], words[row].tobytes() + person.encode()), "little"
        )
        blocks = b"".join((tag ^ count).to_bytes(16, "little") for count in range(2))
        bits = np.frombuffer(
            Cipher(algorithms.AES(keys[32:]), modes.ECB()).encryptor().update(blocks),
            "<u8",
        )
        np.testing.assert_allclose(
            noise[row], ndtri(((bits[:3] >> 12) + 0.5) / 2**52), rtol=1e-9
        )


def test_threads_and_chunks_do_not_change_z(encoder, people, monkeypatch):
    model = encoder.fitted_.model
    table = encoder.fitted_.schema.read(people[0])
    whole = model.apply(table, seeded_noise(np.random.default_rng(0)))
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setattr(gaussian, "_FEATURE_ROWS", 37)
    monkeypatch.setattr(gaussian, "_SCORE_ROWS", 37)
    chunked = model.apply(table, seeded_noise(np.random.default_rng(0)))
    np.testing.assert_array_equal(chunked, whole)


@pytest.mark.parametrize("noise", ["gaussian", "additive", "propagated"])
@pytest.mark.parametrize(
    ("activation", "ceiling", "blur"), [("relu", 30.0, 0.0), ("tanh", 0.4, 0.3)]
)
def test_a_frozen_encoder_gives_what_the_trained_network_does(
    noise, activation, ceiling, blur
):
    rng = np.random.default_rng(0)
    stack = Stack(
        Shape(5, [7, 6], 3, activation, [], noise=noise), [1, 2], [ceiling] * 2
    )
    stack.blurs = [blur] * 2
    inputs = rng.normal(0, 30, (50, 5)).astype(np.float32)
    inner = rng.normal(size=(50, stack.shape.n_inner))
    encoder = frozen_encoder(
        stack, 1, Features([], [], [], clip=1e6), fn.Objective(noise=noise)
    )
    found = encoder.channel(
        Table(inputs, np.empty((50, 0), np.int32)), lambda rows, _: inner[rows]
    )
    with torch.no_grad():
        expected = stack(
            torch.from_numpy(inputs).double(), torch.from_numpy(inner.T)
        ).to_numpy()
    np.testing.assert_allclose(found.mean, expected.mean[1], atol=1e-4)
    np.testing.assert_allclose(found.log_variance, expected.log_variance[1], atol=1e-4)


@pytest.mark.parametrize(
    ("latent", "log_variance"),
    [(2, 0.0), (2, -12.0), (20, -12.0), (200, -12.0), (200, 20.0)],
)
def test_mixture_densities_neither_overflow_nor_underflow(latent, log_variance):
    mean, noise = np.random.default_rng(0).normal(size=(2, 50, latent))
    channel = Channel(mean, np.full_like(mean, log_variance))
    z = channel.sample(noise)
    each = (
        norm.logpdf(z[:, None], mean, np.exp(log_variance / 2)).sum(axis=-1)
        + latent * np.log(2 * np.pi) / 2
    )
    np.testing.assert_allclose(
        log_density(channel, z), logsumexp(each, axis=1) - np.log(50), atol=1e-5
    )


def test_a_stack_is_cut_to_the_memory_and_learns_the_same(people, monkeypatch):
    X, y, s = people
    sizes = []
    train = published.train

    def counting(stack, *rest, **named):
        sizes.append(len(stack))
        return train(stack, *rest, **named)

    monkeypatch.setattr(published, "train", counting)
    objectives = fn.grid(fn.RFIB, alpha=np.linspace(0.2, 1, 5))
    whole = fn.sweep(quick(), objectives, X, y, sensitive_features=s)
    monkeypatch.setattr(memory, "free_bytes", lambda _: 20_000_000)
    cut = fn.sweep(quick(), objectives, X, y, sensitive_features=s)
    assert sizes == [5, 2, 2, 1]
    for first, second in zip(whole.encoders, cut.encoders, strict=True):
        assert first.history_["training_loss"] == pytest.approx(
            second.history_["training_loss"], rel=1e-3
        )
    monkeypatch.setattr(memory, "free_bytes", lambda _: 1000)
    with pytest.raises(fn.InputError, match="smaller hidden layers"):
        quick(fn.VIB()).fit(X, y)
