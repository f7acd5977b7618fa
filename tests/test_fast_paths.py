"""Each shortcut gives what the plain way does."""

import hmac

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import quick
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.cmac import CMAC
from scipy.special import ndtri

import fairneck as fn
from fairneck.data.sample import id_text
from fairneck.maths.ciphers import cmacs
from fairneck.maths.mixtures import log_density
from fairneck.models.noise import keyed_noise
from fairneck.neural import memory, published
from fairneck.neural.channel import Channel


def cmac(key, message):
    (code := CMAC(algorithms.AES(key))).update(message)
    return code.finalize()


@pytest.mark.parametrize("length", [1, 15, 16, 17, 32, 61])
def test_cmac_over_rows_is_the_librarys(length):
    rng = np.random.default_rng(length)
    for key in (rng.bytes(32) for _ in range(8)):
        messages = rng.integers(256, size=(5, length), dtype=np.uint8)
        assert [each.tobytes() for each in cmacs(key, messages)] == [
            cmac(key, each.tobytes()) for each in messages
        ]


def test_keyed_noise_follows_its_documented_derivation():
    people, words = (
        ["skipped", "a", "Zoë", "a much longer id than the others", "b"],
        np.arange(12, dtype="<u4").reshape(4, 3),
    )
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
            noise[:, row], ndtri(((bits[:3] >> 12) + 0.5) / 2**52), rtol=1e-9
        )


@pytest.mark.parametrize("hidden", [(), (20, 7)])
def test_look_ups_equal_the_dense_layer_on_gaps_extremes_and_new_categories(hidden):
    table = fn.load_adult()[:3000]
    table["age"] = table.age.where(table.index % 9 > 0)
    encoder = quick(fn.VIB(), hidden=hidden).fit(table, table.income)
    new = fn.load_adult("test")[:500].astype({"fnlwgt": float, "age": float})
    new.loc[:3, "fnlwgt"], new.loc[3:5, "age"], new.loc[:9, "race"] = (
        [np.nan, 1e12, -1e12, 0],
        np.nan,
        "new",
    )
    model, rows = encoder.fitted_.model, encoder.fitted_.schema.read(new)
    assert model._lookup is not None
    dense = model.stack.encode(torch.from_numpy(model.inputs(rows)).double())
    torch.testing.assert_close(
        vars(model.channel(rows)), vars(dense), atol=2e-5, rtol=0
    )


def test_look_ups_serve_a_table_with_no_numbers():
    table = fn.load_adult()[:2000]
    encoder = quick(fn.VIB()).fit(X := table[["occupation", "education"]], table.income)
    model, rows = encoder.fitted_.model, encoder.fitted_.schema.read(X)
    assert model._lookup is not None
    dense = model.stack.encode(torch.from_numpy(model.inputs(rows)).double())
    torch.testing.assert_close(model.channel(rows).mean, dense.mean, atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    ("latent", "log_variance"),
    [(2, 0.0), (2, -12.0), (20, -12.0), (200, -12.0), (200, 20.0)],
)
def test_mixture_densities_neither_overflow_nor_underflow(latent, log_variance):
    generator = torch.Generator().manual_seed(0)
    mean, noise = torch.randn(
        2, 1, latent, 50, generator=generator, dtype=torch.float64
    )
    channel = Channel(mean, torch.full_like(mean, log_variance))
    z = channel.sample(noise)
    each = torch.stack(
        [channel.log_density(z[..., at : at + 1]) for at in range(50)], dim=1
    )
    torch.testing.assert_close(
        log_density(channel, z), each.logsumexp(-1) - np.log(50), atol=1e-5, rtol=0
    )


def test_a_stack_is_cut_to_the_memory_and_learns_the_same(people, monkeypatch):
    (X, y, s), sizes, train = people, [], published.train
    monkeypatch.setattr(
        published,
        "train",
        lambda stack, *rest, **named: (
            sizes.append(len(stack)) or train(stack, *rest, **named)
        ),
    )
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
