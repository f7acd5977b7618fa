"""Train encoders, and measure each as the papers do, with a strong attacker and the certificate beside it."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import fairneck as fn
from fairneck.experiments.study import Metrics, Study
from fairneck.objectives.settings import Method

# Z is only measured here, never handed out, so a known key is safe. It makes a run repeatable.
_KEY = bytes(32)
_DECISION_METRICS = (
    fn.metrics.accuracy_gap,
    fn.metrics.min_group_accuracy,
    fn.metrics.demographic_parity_gap,
    fn.metrics.equalized_odds_gap,
)


@dataclass(frozen=True)
class Side:
    """X, the target, and the sensitive and private attributes."""

    X: Any
    y: NDArray[Any]
    s: NDArray[Any]
    p: NDArray[Any] | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        return {
            "X": self.X,
            "y": self.y,
            "sensitive_features": self.s,
            "private_features": self.p,
        }


@dataclass(frozen=True)
class Split:
    """`taught` replaces some of the arguments of `fit`. The probes still read `train`.

    Without `probes_attributes`, the two sides have different attributes, so no probe can carry over.
    """

    train: Side
    test: Side
    _: KW_ONLY
    taught: Mapping[str, Any] = field(default_factory=dict)
    probes_attributes: bool = True

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(repr(list(self.taught)).encode())
        for values in (
            *vars(self.train).values(),
            *vars(self.test).values(),
            *self.taught.values(),
        ):
            digest.update(
                pd.util.hash_pandas_object(pd.DataFrame(values), index=False)
                .to_numpy()
                .tobytes()
            )
        return digest.hexdigest()


@dataclass(frozen=True)
class Encoded:
    encoder: fn.FairEncoder
    split: Split
    train: NDArray[np.float32]
    test: NDArray[np.float32]


@dataclass(frozen=True)
class Run:
    method: str
    seed: int
    metrics: Metrics
    decisions: list[int]
    pictures: dict[str, str]


def compare(
    study: Study,
    template: fn.FairEncoder,
    methods: Mapping[str, Any],
    split: Split,
    *,
    one_stack: bool = False,
    draw: Callable[[Encoded], dict[str, str]] = lambda _: {},
    extra: Callable[[Encoded], Metrics] = lambda _: {},
    attack_every: int = 1,
) -> list[Run]:
    """Each method over the study's seeds, added to the study. The first seed's models are drawn.

    With `one_stack` the seeds share their split and batches, and differ in the first weights.
    """

    def work(names: list[str], seeds: list[int]) -> list[dict[str, Any]]:
        encoder = clone(template).set_params(
            random_state=seeds[0], progress=study.progress, work_dir=study.scratch
        )
        frontier = fn.sweep(
            encoder,
            [methods[name] for name in names],
            **split.train.arguments | dict(split.taught),
            seeds=seeds,
            checkpoint=study.scratch,
        )
        if frontier.refusals:
            raise frontier.refusals[0][1]
        runs = []
        for at, fitted in enumerate(frontier.encoders):
            encoded, name, seed = (
                encode(fitted, split),
                names[at // len(seeds)],
                seeds[at % len(seeds)],
            )
            metrics, decisions = probe(encoded)
            metrics |= extra(encoded) | (
                {}
                if list(methods).index(name) % attack_every
                else attack(encoded, seed)
            )
            runs.append(
                vars(
                    Run(
                        name,
                        seed,
                        metrics,
                        decisions,
                        draw(encoded) if seed == study.seeds[0] else {},
                    )
                )
            )
        return runs

    settings = {
        name: (type(each).__name__, each.get_params()) for name, each in methods.items()
    }
    runs = []
    for names in (
        [[name] for name in methods] if template.fine_tune else [list(methods)]
    ):
        for seeds in (
            [list(study.seeds)] if one_stack else [[seed] for seed in study.seeds]
        ):
            shown = ", ".join(names) if len(names) < 5 else f"{len(names)} settings"
            inputs = (
                [settings[name] for name in names],
                names,
                template.get_params(),
                split.digest,
                study.seeds[0],
            )
            title = f"{shown}; seed {', '.join(map(str, seeds))}"
            runs += [
                Run(**run)
                for run in study.remembered(title, inputs, partial(work, names, seeds))
            ]
    for run in runs:
        study.runs.append((run.method, run.metrics))
        study.pictures |= {
            f"{run.method} {title}": (f"{run.method}: {title}", each)
            for title, each in run.pictures.items()
        }
    return runs


def as_published(method: Method) -> fn.Objective:
    """Both papers give a binary attribute to their networks as one column of 0 and 1."""
    return replace(method.terms(), one_hot=False)


def encode(encoder: fn.FairEncoder, split: Split) -> Encoded:
    def z(side: Side, first_id: int) -> NDArray[np.float32]:
        given = side.s if encoder.reads_sensitive_ else None
        return encoder.transform(
            side.X,
            sensitive_features=given,
            ids=first_id + np.arange(len(side.y)),
            key=_KEY,
        )

    return Encoded(encoder, split, z(split.train, 0), z(split.test, len(split.train.y)))


def linear_probe(z: NDArray[Any], labels: NDArray[Any]) -> Pipeline:
    known = ~pd.isna(labels)
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(
        z[known], labels[known]
    )


def probe(encoded: Encoded) -> tuple[Metrics, list[int]]:
    """Logistic regressions on one standardised draw of Z, trained on the training rows and scored on the test rows."""
    train, test = encoded.split.train, encoded.split.test
    model = linear_probe(encoded.train, train.y)
    decisions, scores = (
        model.predict(encoded.test).astype(int),
        model.predict_proba(encoded.test)[:, 1],
    )
    metrics = {"accuracy_y": fn.metrics.accuracy(test.y, decisions)}
    metrics |= {
        each.__name__: each(test.y, decisions, sensitive_features=test.s)
        for each in _DECISION_METRICS
    }
    metrics["discrimination"] = fn.metrics.discrimination(
        test.y, scores, sensitive_features=test.s
    )
    for letter, known, unknown in (("s", train.s, test.s), ("p", train.p, test.p)):
        if known is not None and encoded.split.probes_attributes:
            metrics[f"accuracy_{letter}"] = linear_probe(encoded.train, known).score(
                encoded.test, unknown
            )
    return metrics, decisions.tolist()


def attack(encoded: Encoded, seed: int) -> Metrics:
    """The strongest of the audit's attackers, and the bounds that hold for all. Both use the test rows alone."""
    test = encoded.split.test
    audit = fn.audit(
        encoded.test,
        sensitive_features=test.s,
        private_features=test.p,
        random_state=seed,
        progress=False,
    )
    bounds = encoded.encoder.certify(**test.arguments)
    metrics = {
        f"attacker_accuracy_{role[0]}": each.balanced_accuracy
        for role, each in audit.leakages.items()
    }
    metrics |= {
        "certified_accuracy_s": (1 + bounds.demographic_parity) / 2,
        "certified_demographic_parity_gap": bounds.demographic_parity,
        "certified_equalized_odds_gap": bounds.equalized_odds,
    }
    return (
        metrics
        if test.p is None
        else metrics | {"certified_accuracy_p": bounds.attacker_accuracy}
    )
