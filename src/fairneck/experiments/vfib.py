"""VFIB's two experiments."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.neural_network import MLPRegressor

import fairneck as fn
from fairneck.experiments.probing import (
    Encoded,
    Side,
    Split,
    as_published,
    compare,
    linear_probe,
)
from fairneck.experiments.study import Study, png

# The paper's width of Z, its epochs, and its training rows of Adult.
_LATENT = 50
_EPOCHS = 200
_ADULT_TRAINING_ROWS = 30_000
_REDUCED_EPOCHS = 20
# t-SNE is slow, and a picture with more points shows no more.
_MAPPED_ROWS = 2000
# The digits in each row of a picture, and the passes that train their decoder.
_SHOWN = 10
_DECODER_EPOCHS = 20


def adult(study: Study) -> None:
    table = pd.concat([fn.load_adult("train"), fn.load_adult("test")])
    table = table.dropna().reset_index(drop=True)
    y = (table.pop("income") == ">50K").to_numpy(int)
    numbers = table.select_dtypes("number")
    X = table.assign(**(numbers > numbers.mean()))
    s = X.pop("age").to_numpy(int)

    def side(rows: slice) -> Side:
        return Side(X[rows], y[rows], s[rows])

    def draw(encoded: Encoded) -> dict[str, str]:
        return _maps(encoded, ("<=50K", ">50K"), ("Younger", "Older"))

    train = side(slice(_ADULT_TRAINING_ROWS))
    test = side(slice(_ADULT_TRAINING_ROWS, None))
    study.notes.append(
        "Adult without its incomplete rows, binarised. Y is an income above 50K, and S "
        "an age above the mean."
    )
    _compare(study, Split(train, test), draw)


def mnist(study: Study) -> None:
    def side(name: Literal["train", "test"]) -> Side:
        images, digits, inverted = fn.datasets.load_black_and_white_mnist(
            name, study.data
        )
        X = images.reshape(len(images), -1) / np.float32(255)
        return Side(X, (digits == 3).astype(int), inverted.astype(int))

    def draw(encoded: Encoded) -> dict[str, str]:
        maps = _maps(encoded, ("Two", "Three"), ("Plain", "Inverted"))
        return maps | _decoded(encoded)

    split = Split(side("train"), side("test"))
    samples = {
        f"Digit {2 + y}": _shown(split.test.X[split.test.y == y]) for y in (0, 1)
    }
    study.pictures["samples"] = (
        "Samples: 70% of twos and 30% of threes are inverted",
        png(fn.figures.image_grid(samples)),
    )
    study.notes.append(
        "MNIST's twos and threes. Y is the digit, and S whether it is inverted. Pixels "
        "that only copy S are not features."
    )
    _compare(study, split, draw)


def _compare(
    study: Study, split: Split, draw: Callable[[Encoded], dict[str, str]]
) -> None:
    epochs = _EPOCHS if study.is_full else _REDUCED_EPOCHS
    n_columns = pd.get_dummies(pd.DataFrame(split.train.X)).shape[1]
    template = fn.FairEncoder(
        latent_dim=_LATENT,
        hidden=(100,),
        activation="tanh",
        batch_size=128,
        learning_rate=2e-4,
        max_epochs=epochs,
    )
    # The authors average each term over its dimensions, where the formulas sum.
    supervised = replace(
        fn.VFAE(beta=n_columns / _LATENT).terms(), beta1=_LATENT, class_prior=True
    )
    papers = {
        "VFIB": fn.VFIB(1 / _LATENT),
        "VFAE": supervised,
        "VFAE, unsupervised": fn.VFAE(beta=1 / _LATENT),
    }
    methods = {name: as_published(each) for name, each in papers.items()}
    methods["VFIB, S one-hot"] = papers["VFIB"]
    compare(
        study,
        clone(template).set_params(patience=None),
        methods,
        split,
        one_stack=True,
        draw=draw,
    )
    unconstrained = fn.Objective(alpha=0, beta1=1, reads_sensitive=True)
    compare(study, template, {"Unconstrained": unconstrained}, split, one_stack=True)
    compare(
        study, fn.FairEncoder(), {"Budget": fn.Budget(demographic_parity=0.1)}, split
    )
    floor = linear_probe(split.train.y[:, None], split.train.s).score(
        split.test.y[:, None], split.test.s
    )
    study.runs.append(("Y alone", {"accuracy_s": floor}))
    study.notes += [
        f"VFIB and VFAE train for {epochs} epochs. Their seeds share one stack, and "
        "differ in the first weights.",
        "The paper's text has an unsupervised VFAE, but the VFAE of its code also "
        "learns Y. The row VFAE follows the code, with a prior mean per class in place "
        "of its second latent layer.",
        "The paper gives S to the networks as one column. One-hot, which is fairneck's "
        "default, converges faster.",
        "Unconstrained is the same network with no compression, stopped early. Budget "
        "has a parity limit of 0.1.",
        "Y alone predicts S from the true target: a Z that keeps Y reveals about that "
        "much of S.",
    ]


def _maps(
    encoded: Encoded, classes: tuple[str, str], groups: tuple[str, str]
) -> dict[str, str]:
    test = encoded.split.test
    rows = np.random.default_rng(0).permutation(len(test.y))[:_MAPPED_ROWS]
    points = fn.figures.project(encoded.test[rows])
    labels = {
        "t-SNE by Y": np.take(classes, test.y[rows]),
        "t-SNE by S": np.take(groups, test.s[rows]),
    }
    return {
        title: png(fn.figures.embedding(points, each, show_rows=True))
        for title, each in labels.items()
    }


def _decoded(encoded: Encoded) -> dict[str, str]:
    """The decoder trains afterwards without S, so a right colour came through Z."""
    split = encoded.split
    decoder = MLPRegressor(hidden_layer_sizes=(256,), random_state=0)
    for _ in range(_DECODER_EPOCHS):
        decoder.partial_fit(encoded.train, split.train.X)
    rows = {
        "Original": _shown(split.test.X),
        "From Z": _shown(decoder.predict(encoded.test[:_SHOWN])),
    }
    return {"reconstructions": png(fn.figures.image_grid(rows))}


def _shown(pixels: NDArray[np.float32]) -> NDArray[np.uint8]:
    grey = np.array(np.rint(255 * pixels[:_SHOWN].clip(0, 1)), dtype=np.uint8)
    return grey.reshape(-1, 28, 28, 1).repeat(3, axis=3)
