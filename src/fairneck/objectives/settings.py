"""The one objective, and each published method as a setting of it."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Literal

from sklearn.base import BaseEstimator

from fairneck.errors import InputError

NOISES = ("gaussian", "additive", "propagated")
MAX_PSEUDO_INPUTS = 1000
_NOT_NUMBERS = (
    "base",
    "decoder_given",
    "noise",
    "reads_sensitive",
    "squared",
    "class_prior",
    "augment",
    "brier",
    "one_hot",
)


class Method(BaseEstimator):  # type: ignore[misc]
    """A setting of the objective. It is a scikit-learn estimator so that `objective__alpha` can be tuned."""

    def terms(self) -> "Objective":
        raise NotImplementedError

    def check(self) -> None:
        for name, value in self.get_params(deep=False).items():
            if name == "base" and value is not None:
                if not isinstance(value, Method):
                    raise InputError(
                        f"base must be a method such as RFIB(), not {value!r}."
                    )
                value.check()
            if name in _NOT_NUMBERS:
                continue
            positive = name in ("gamma", "beta")
            if (
                not isinstance(value, Real)
                or not 0 <= float(value) < math.inf
                or (positive and value == 0)
            ):
                least = "above 0" if positive else "of at least 0"
                raise InputError(
                    f"{type(self).__name__}'s {name} must be a number {least}, not {value!r}."
                )


@dataclass(repr=False)
class Objective(Method):
    """The loss per row, in nats (Gronowski's eq. 5.17 and 6.10, and the leak terms):

        D_alpha(K(.|x) || N(0, gamma² I)) + beta1 NLL(y | z) + beta2 NLL(y | z, s) + beta3 NLL(x | z, p)
        + parity Leak(Z; S) + odds Leak(Z; S | Y) + privacy Leak(Z; P)
        + mmd MMD²(Z; S) - adversary NLL(s | z, y)

    `squared` squares the first term (eq. 4.9), and `class_prior` lets the prior's mean depend on y (eq. 4.10).
    `brier` scores classes by squared error in place of NLL.
    A `capacity` above 0 holds the first term to about that many nats.
    `augment` adds decoded rows for the rare cells of Y and S.
    Without `one_hot`, the networks get no input for an attribute's first group, as in the papers. That learns slower.
    With `pseudo_inputs`, the prior is a VampPrior: the mixture of the channel at that many learned inputs.
    An "additive" `noise` is added to the encoder's input, and a "propagated" one is a further input.
    Where no private attribute is given, the sensitive one takes its place.
    """

    alpha: float = 1.0
    beta1: float = 0.0
    beta2: float = 0.0
    beta3: float = 0.0
    gamma: float = 1.0
    parity: float = 0.0
    odds: float = 0.0
    privacy: float = 0.0
    mmd: float = 0.0
    adversary: float = 0.0
    capacity: float = 0.0
    decoder_given: Literal["private", "sensitive", "nothing"] = "private"
    reads_sensitive: bool = False
    squared: bool = False
    class_prior: bool = False
    augment: bool = False
    brier: bool = False
    one_hot: bool = True
    pseudo_inputs: int = 0
    noise: Literal["gaussian", "additive", "propagated"] = "gaussian"

    def terms(self) -> "Objective":
        if self.decoder_given not in ("private", "sensitive", "nothing"):
            raise InputError(
                f"decoder_given must be private, sensitive or nothing, not {self.decoder_given!r}."
            )
        if self.noise not in NOISES:
            raise InputError(
                f"noise must be one of {', '.join(NOISES)}; not {self.noise!r}."
            )
        if not (
            isinstance(self.pseudo_inputs, Integral)
            and self.pseudo_inputs <= MAX_PSEUDO_INPUTS
        ):
            raise InputError(
                f"pseudo_inputs must be a whole number up to {MAX_PSEUDO_INPUTS}, not {self.pseudo_inputs!r}."
            )
        if self.pseudo_inputs and self.class_prior:
            raise InputError(
                "A VampPrior cannot also depend on the target. Unset pseudo_inputs or class_prior."
            )
        if (self.pseudo_inputs or self.noise != "gaussian") and self.alpha != 1:
            raise InputError(
                f"Eq. 5.20 is for two Gaussians, so a VampPrior or another noise needs alpha=1, not {self.alpha!r}."
            )
        return self


@dataclass(repr=False)
class RFIB(Method):
    """Rényi Fair Information Bottleneck (eq. 5.17)."""

    alpha: float = 0.3
    beta1: float = 1.0
    beta2: float = 30.0
    gamma: float = 1.0

    def terms(self) -> Objective:
        return Objective(self.alpha, self.beta1, self.beta2, gamma=self.gamma)


@dataclass(repr=False)
class RFPIB(Method):
    """Rényi Fair and Private Information Bottleneck: eq. 6.10, which drops the factor 2 of eq. 6.2."""

    alpha: float = 0.4
    beta1: float = 0.0
    beta2: float = 100.0
    beta3: float = 0.001
    gamma: float = 1.0

    def terms(self) -> Objective:
        return Objective(self.alpha, self.beta1, self.beta2, self.beta3, self.gamma)


@dataclass(repr=False)
class VIB(Method):
    """Variational Information Bottleneck. As in the thesis, `beta` weighs the target."""

    beta: float = 30.0

    def terms(self) -> Objective:
        return Objective(beta1=self.beta)


class NonlinearIB(VIB):
    """VIB with the compression squared (eq. 4.9)."""

    def terms(self) -> Objective:
        return Objective(beta1=self.beta, squared=True)


class CEB(VIB):
    """Conditional Entropy Bottleneck: the prior depends on the target (eq. 4.10)."""

    def terms(self) -> Objective:
        return Objective(beta1=self.beta, class_prior=True)


class CFB(VIB):
    """Conditional Fairness Bottleneck: the head is given S."""

    def terms(self) -> Objective:
        return Objective(beta2=self.beta)


@dataclass(repr=False)
class VFIB(Method):
    """Variational Fair Information Bottleneck. `beta` weighs the compression, and the encoder reads S."""

    beta: float = 0.02

    def terms(self) -> Objective:
        return Objective(beta2=1 / self.beta, reads_sensitive=True)


@dataclass(repr=False)
class CPF(Method):
    """Conditional Privacy Funnel. `beta` weighs the reconstruction, and the decoder is given P."""

    beta: float = 1.0

    def terms(self) -> Objective:
        return Objective(beta3=self.beta)


@dataclass(repr=False)
class VFAE(Method):
    """The unsupervised Variational Fair Autoencoder. `beta` weighs the compression; the encoder reads S."""

    mmd: float = 0.0
    beta: float = 1.0

    def terms(self) -> Objective:
        beta3, mmd = 1 / self.beta, self.mmd / self.beta
        return Objective(
            beta3=beta3, mmd=mmd, decoder_given="sensitive", reads_sensitive=True
        )


@dataclass(repr=False)
class VAE(Method):
    """Variational autoencoder. `beta` weighs the compression."""

    beta: float = 1.0

    def terms(self) -> Objective:
        return Objective(beta3=1 / self.beta, decoder_given="nothing")


@dataclass(repr=False)
class BetaVAE(VAE):
    """A VAE that compresses harder."""

    beta: float = 4.0


@dataclass(repr=False)
class Plain(Method):
    """The thesis's baseline: a classifier with no compression and no fairness term."""

    def terms(self) -> Objective:
        return Objective(alpha=0, beta1=1)


@dataclass(repr=False)
class AD(Method):
    """Adversarial debiasing, alone or added to `base`. `beta` weighs the adversary against what Z keeps."""

    beta: float = 0.5
    base: Method | None = None

    def terms(self) -> Objective:
        base = (self.base or Plain()).terms()
        return replace(
            base, adversary=self.beta * ((base.beta1 + base.beta2) or base.beta3)
        )


@dataclass(repr=False)
class IA(Method):
    """Augmentation of rare or missing subgroups, alone or before `base`.

    The original edits a GAN's latent code. This one moves real rows to another group with a conditional decoder.
    """

    base: Method | None = None

    def terms(self) -> Objective:
        return replace((self.base or Plain()).terms(), augment=True)


METHODS: tuple[type[Method], ...] = (
    RFIB,
    RFPIB,
    VFIB,
    VIB,
    CFB,
    CPF,
    VFAE,
    VAE,
    BetaVAE,
    NonlinearIB,
    CEB,
    Plain,
    AD,
    IA,
    Objective,
)
