"""The thesis's Figures 5.3 and 6.2 to 6.5."""

import warnings
from dataclasses import replace
from importlib import import_module

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import fairneck as fn
from fairneck.data.images import read_square
from fairneck.data.skin_tone import DARK_UP_TO
from fairneck.experiments import image_sets
from fairneck.experiments.image_sets import CELEBA
from fairneck.experiments.probing import Encoded, Split, as_published, compare
from fairneck.experiments.study import Metrics, Study, png
from fairneck.experiments.thesis_tables import (
    beta3_for,
    described,
    for_budget,
    rfib,
    template,
)
from fairneck.extras import require

_CURVES = ("accuracy_p", "accuracy_y", "demographic_parity_gap", "equalized_odds_gap")
_TONES = ("P = light", "P = dark")
_SHOWN = 8
_DECODED_SIZE = 32
_MAPPED_ROWS = 2400
_REPAINTED = 200


def umap_by_alpha(study: Study) -> None:
    require("umap", "Figure 5.3")
    kind = image_sets.which(study.data)
    split, encoder = image_sets.load(study, kind).split(), template(study, kind, 5)
    rows = np.random.default_rng(0).permutation(len(split.test.y))[:_MAPPED_ROWS]

    def maps(encoded: Encoded) -> dict[str, str]:
        with warnings.catch_warnings():
            # It warns of optional parts that are missing, and that a seed costs it its threads.
            warnings.simplefilter("ignore")
            points = (
                import_module("umap")
                .UMAP(random_state=0)
                .fit_transform(encoded.test[rows])
            )
        labels = {
            "Y": (kind.target, split.test.y[rows]),
            "S": (kind.group, split.test.s[rows]),
        }
        return {
            f"UMAP by {letter}": png(
                fn.figures.embedding(
                    points, np.where(values, name, f"not {name}"), show_rows=True
                )
            )
            for letter, (name, values) in labels.items()
        }

    for alpha in (0, 0.25, 0.5, 1):
        compare(study, encoder, rfib(alpha, 30, 30), split, draw=maps)
    compare(
        study,
        for_budget(encoder),
        {"Budget": fn.Budget(equalized_odds="lowest")},
        split,
        draw=maps,
    )
    study.notes += [
        described(encoder),
        "The thesis does not give this figure's betas. RFIB's numbers are alpha, beta1 and beta2.",
    ]


def alpha_curves(
    study: Study,
    private: str,
    panels: list[tuple[float, float, float]],
    n_alphas: int,
    attack_every: int,
) -> None:
    """Each panel is (beta1, beta2, beta3)."""
    split, encoder = (
        image_sets.load(study, CELEBA).split("dark_skin", private),
        template(study, CELEBA, 6),
    )
    n_values, for_limits = 3 * CELEBA.image_size**2, for_budget(encoder)
    study.notes.append(f"Y is old, S is dark_skin and P is {private}.")
    if study.is_full:
        study.notes.append(described(encoder))
    else:
        split = _frozen(study, split, str(encoder.backbone))
        n_values, for_limits = split.train.X.shape[1], fn.FairEncoder()
        study.notes.append(
            f"The models read frozen {encoder.backbone} features, and the decoder reconstructs those in place of "
            "pixels. "
            f"beta3 is scaled by the ratio of their numbers, {beta3_for(1, CELEBA, n_values):g}."
        )
        encoder.set_params(
            backbone=None, image_size=None, fine_tune=False, max_epochs=20
        )
    alphas = np.linspace(0, 1, n_alphas).round(4).tolist()
    for beta1, beta2, beta3 in panels:
        names = {
            f"RFPIB({alpha:g}, {beta1:g}, {beta2:g}, {beta3:g})": alpha
            for alpha in alphas
        }
        methods = {
            name: as_published(
                fn.RFPIB(alpha, beta1, beta2, beta3_for(beta3, CELEBA, n_values))
            )
            for name, alpha in names.items()
        }
        runs = compare(study, encoder, methods, split, attack_every=attack_every)
        rows = [
            {"method": name, "alpha": names[run.method], "rate": run.metrics[name]}
            for run in runs
            for name in _CURVES
        ]
        ax = fn.figures.alpha_curves(pd.DataFrame(rows), "rate")
        ax.set(ylim=(0, None), ylabel="")
        title = f"beta1 {beta1:g}, beta2 {beta2:g}, beta3 {beta3:g}"
        study.pictures[title] = (
            f"{title}: the mean over seeds, with their range shaded",
            png(ax),
        )
    compare(
        study,
        for_limits,
        {"Budget": fn.Budget(equalized_odds="lowest", attacker_accuracy="lowest")},
        split,
    )
    study.notes.append("RFPIB's numbers are alpha, beta1, beta2 and beta3.")


def decoded_faces(study: Study) -> None:
    split, encoder = (
        image_sets.load(study, CELEBA).split("dark_skin", "dark_skin"),
        template(study, CELEBA, 6),
    )
    if study.is_full:
        study.notes.append(described(encoder))
    else:
        encoder.set_params(
            backbone="pixels",
            image_size=_DECODED_SIZE,
            fine_tune=False,
            hidden=(128,),
            max_epochs=20,
        )
        study.notes.append(
            f"The encoder is a perceptron on images of {encoder.image_size} pixels, and beta3 is scaled to them."
        )
    assert encoder.image_size is not None
    size, rows = (
        encoder.image_size,
        np.random.default_rng(0).permutation(len(split.test.y))[:_REPAINTED],
    )

    def pictures(encoded: Encoded) -> dict[str, str]:
        model, shown = encoded.encoder, rows[:_SHOWN]
        originals = {
            "Original": np.stack(
                [read_square(split.test.X[row], size) for row in shown]
            )
        }
        rebuilt = {
            name: model.decode(encoded.test[shown], private_features=p)
            for p, name in enumerate(_TONES)
        }
        new = {
            name: model.generate(_SHOWN, private_features=p, random_state=0)
            for p, name in enumerate(_TONES)
        }
        return {
            "reconstructed": png(fn.figures.image_grid(originals | rebuilt)),
            "generated": png(fn.figures.image_grid(new)),
        }

    def obedience(encoded: Encoded) -> Metrics:
        faces = [
            encoded.encoder.decode(encoded.test[rows], private_features=p)
            for p in (0, 1)
        ]
        light, dark = (
            fn.skin_tone(each, "face", "thesis") <= DARK_UP_TO["face"] for each in faces
        )
        return {"tone_follows_p": float(dark.mean() - light.mean() + 1) / 2}

    beta3 = beta3_for(0.01, CELEBA, 3 * size**2)
    methods = {
        f"RFPIB({alpha:g}, 0, 0, 0.01)": as_published(fn.RFPIB(alpha, 0, 0, beta3))
        for alpha in (0, 0.02, 0.1, 0.4)
    }
    compare(study, encoder, methods, split, draw=pictures, extra=obedience)
    study.notes += [
        "P is dark_skin. tone_follows_p is the share of reconstructions whose measured skin tone is the one asked for.",
        "The pictures show real people. CelebA's terms allow research use only.",
    ]


def _frozen(study: Study, split: Split, backbone: str) -> Split:
    def features(files: list[str]) -> NDArray[np.float32]:
        return fn.embed(
            files,
            backbone,
            CELEBA.image_size,
            work_dir=study.out / "runs",
            progress=study.progress,
        )

    return Split(
        *(replace(side, X=features(side.X)) for side in (split.train, split.test))
    )
