"""Each published method, as a setting of the one objective."""

from dataclasses import dataclass, replace

from fairneck.objectives.settings import Method, Objective


@dataclass(repr=False)
class RFIB(Method):
    """Rényi Fair Information Bottleneck (Gronowski's eq. 5.17).

    Z is compressed, and predicts the target both alone and together with S. The second
    task leaves Z no reason to hold S.

    Parameters
    ----------
    alpha : float, default=0.3
        The order of the Rényi divergence. 1 is the KL divergence, and 0 is no
        compression.
    beta1 : float, default=1.0
        The weight of predicting the target from Z.
    beta2 : float, default=30.0
        The weight of predicting the target from Z and S.
    gamma : float, default=1.0
        The prior's standard deviation, which sets the scale of Z.

    Examples
    --------
    >>> import fairneck as fn
    >>> fn.RFIB(alpha=0.5).terms()
    Objective(alpha=0.5, beta1=1.0, beta2=30.0)
    """

    alpha: float = 0.3
    beta1: float = 1.0
    beta2: float = 30.0
    gamma: float = 1.0

    def terms(self) -> Objective:
        return Objective(self.alpha, self.beta1, self.beta2, gamma=self.gamma)


@dataclass(repr=False)
class RFPIB(Method):
    """Rényi Fair and Private Information Bottleneck (Gronowski's eq. 6.10).

    It is `RFIB` with a decoder that is given the private attribute P, which leaves Z
    no reason to hold P. Eq. 6.10 drops the factor 2 of eq. 6.2.

    Parameters
    ----------
    alpha : float, default=0.4
        The order of the Rényi divergence. 1 is the KL divergence, and 0 is no
        compression.
    beta1 : float, default=0.0
        The weight of predicting the target from Z.
    beta2 : float, default=100.0
        The weight of predicting the target from Z and S.
    beta3 : float, default=0.001
        The weight of reconstructing X from Z and P. The error is a sum over columns or
        pixels, so fewer of them need a larger weight.
    gamma : float, default=1.0
        The prior's standard deviation, which sets the scale of Z.

    Examples
    --------
    >>> import fairneck as fn
    >>> fn.RFPIB(beta3=0.01).terms()
    Objective(alpha=0.4, beta2=100.0, beta3=0.01)
    """

    alpha: float = 0.4
    beta1: float = 0.0
    beta2: float = 100.0
    beta3: float = 0.001
    gamma: float = 1.0

    def terms(self) -> Objective:
        return Objective(self.alpha, self.beta1, self.beta2, self.beta3, self.gamma)


@dataclass(repr=False)
class VIB(Method):
    """Variational Information Bottleneck: a compressed Z that predicts the target.

    Parameters
    ----------
    beta : float, default=30.0
        The weight of predicting the target, against a compression of weight 1.
    """

    beta: float = 30.0

    def terms(self) -> Objective:
        return Objective(beta1=self.beta)


class NonlinearIB(VIB):
    """`VIB` with the compression squared (Gronowski's eq. 4.9).

    Parameters
    ----------
    beta : float, default=30.0
        The weight of predicting the target, against a compression of weight 1.
    """

    def terms(self) -> Objective:
        return Objective(beta1=self.beta, squared=True)


class CEB(VIB):
    """Conditional Entropy Bottleneck (Gronowski's eq. 4.10).

    It is `VIB` with a prior whose mean depends on the target.

    Parameters
    ----------
    beta : float, default=30.0
        The weight of predicting the target, against a compression of weight 1.
    """

    def terms(self) -> Objective:
        return Objective(beta1=self.beta, class_prior=True)


class CFB(VIB):
    """Conditional Fairness Bottleneck: `VIB` with a head that is given S.

    Parameters
    ----------
    beta : float, default=30.0
        The weight of predicting the target, against a compression of weight 1.
    """

    def terms(self) -> Objective:
        return Objective(beta2=self.beta)


@dataclass(repr=False)
class VFIB(Method):
    """Variational Fair Information Bottleneck.

    It is `CFB` with an encoder that reads S, so `transform` needs S too.

    Parameters
    ----------
    beta : float, default=0.02
        The weight of the compression, against a prediction of weight 1.
    """

    beta: float = 0.02

    def terms(self) -> Objective:
        return Objective(beta2=1 / self.beta, reads_sensitive=True)


@dataclass(repr=False)
class CPF(Method):
    """Conditional Privacy Funnel: an autoencoder whose decoder is given P.

    Parameters
    ----------
    beta : float, default=1.0
        The weight of the reconstruction, against a compression of weight 1.
    """

    beta: float = 1.0

    def terms(self) -> Objective:
        return Objective(beta3=self.beta)


@dataclass(repr=False)
class VFAE(Method):
    """The unsupervised Variational Fair Autoencoder.

    The encoder and the decoder both read S, so `transform` needs S too.

    Parameters
    ----------
    mmd : float, default=0.0
        The weight of the maximum mean discrepancy between the groups' Z.
    beta : float, default=1.0
        The weight of the compression, against a reconstruction of weight 1.
    """

    mmd: float = 0.0
    beta: float = 1.0

    def terms(self) -> Objective:
        return Objective(
            beta3=1 / self.beta,
            mmd=self.mmd / self.beta,
            decoder_given="sensitive",
            reads_sensitive=True,
        )


@dataclass(repr=False)
class VAE(Method):
    """Variational autoencoder. It needs no target, and has no fairness term.

    Parameters
    ----------
    beta : float, default=1.0
        The weight of the compression, against a reconstruction of weight 1.
    """

    beta: float = 1.0

    def terms(self) -> Objective:
        return Objective(beta3=1 / self.beta, decoder_given="nothing")


@dataclass(repr=False)
class BetaVAE(VAE):
    """A `VAE` that compresses harder.

    Parameters
    ----------
    beta : float, default=4.0
        The weight of the compression, against a reconstruction of weight 1.
    """

    beta: float = 4.0


@dataclass(repr=False)
class Plain(Method):
    """The thesis's baseline: a classifier with no compression and no fairness term."""

    def terms(self) -> Objective:
        return Objective(alpha=0, beta1=1)


@dataclass(repr=False)
class AD(Method):
    """Adversarial debiasing: the encoder learns to mislead a predictor of S.

    Parameters
    ----------
    beta : float, default=0.5
        The weight of the adversary, as a share of the weight of what Z keeps.
    base : Method, optional
        The method that trains the encoder. By default it is `Plain`.

    Examples
    --------
    >>> import fairneck as fn
    >>> fn.AD(0.5, base=fn.VIB(30)).terms()
    Objective(adversary=15.0, beta1=30)
    """

    beta: float = 0.5
    base: Method | None = None

    def terms(self) -> Objective:
        base = (self.base or Plain()).terms()
        kept = (base.beta1 + base.beta2) or base.beta3
        return replace(base, adversary=self.beta * kept)


@dataclass(repr=False)
class IA(Method):
    """Augmentation of rare or missing subgroups before training.

    The original edits a GAN's latent code. This one moves real rows to another group
    with a conditional decoder.

    Parameters
    ----------
    base : Method, optional
        The method that trains the encoder. By default it is `Plain`.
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
