"""FairEncoder."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.utils.metadata_routing import UNUSED

from fairneck.data.domains import as_array
from fairneck.data.reuse import decoding_once
from fairneck.data.sample import align
from fairneck.errors import InputError
from fairneck.estimators.base import FairTransformer, fitted_of
from fairneck.estimators.checks import check_count
from fairneck.models.decoder import ImageAverager
from fairneck.models.gaussian import GaussianEncoder
from fairneck.models.images import Painter
from fairneck.models.inversion import (
    noise_for,
    original_columns,
    original_images,
    read_z,
)
from fairneck.models.noise import check_key

_MOST_GENERATED = 100_000


class FairEncoder(FairTransformer):
    """Encode rows into a small Z that keeps what is useful and drops the attributes.

    Under a `Budget` with a target, Z is graded: each row gets one of a few levels, with
    no noise. With no target, or with `preserve`, Z keeps as much of X as it may. It is
    then one of many centres or a noisy draw, whichever keeps more, and
    `inverse_transform` leads back to X's columns. Under a published method, Z is a draw
    from a network's Gaussian, and the settings of networks apply. A setting that is
    left at None is chosen from the data.

    Parameters
    ----------
    objective : Budget or Method, optional
        The limits to meet, or a published method such as `RFIB`. By default, each
        attribute given to `fit` gets the limit "lowest". With no attribute either it is
        `VIB`, or `VAE` if there is no target.
    pos_label : optional
        The favourable class. A limit on `equal_opportunity` needs it.
    selection_rate : float, optional
        For `FairClassifier` alone, which describes it.
    class_weight : mapping or "balanced", optional
        For `FairClassifier` alone.
    preserve : sequence or mapping, optional
        Under a budget, the columns of X that matter most, or a weight for each, such
        as ``{"age": 2, "income": 1}``. The others get what these have no use for, and
        a weight of 0 gives a column nothing. A column of `y` has the weight 1 unless it
        is named here.
    latent_dim : int, optional
        The width of Z. A graded Z is otherwise one column less than the classes.
    hidden : sequence of int, optional
        The widths of the encoder's hidden layers.
    head_hidden : sequence of int, default=()
        The same for the heads that predict the target in training. By default they are
        linear.
    activation : {"relu", "tanh"}, optional
        The encoder's activation.
    batch_size : int, optional
        The rows in each step of training.
    max_epochs : int, optional
        The passes over the rows. If it is not set, the learning rate falls to zero in
        the second half.
    patience : int or None, default=10
        Stop after this many epochs without a better validation loss, and restore the
        best weights. None trains on all rows. Budgets do not stop early.
    learning_rate : float, optional
        Adam's rate.
    validation_fraction : float, optional
        The share of people that validates a network: 0.1, or 0.2 under 5,000 people.
    certify_fraction : float, optional
        The share of people kept aside for the certificate, at most 0.5. Under a budget
        it follows the limit. A published method keeps none, and gets no certificate,
        unless this is set.
    estimator : estimator, str or list of str, optional
        Your own model, whose score a budget then works from. A scikit-learn estimator
        is cloned and trained, and a `FrozenEstimator` is used as it is. A name is the
        column of X that holds the scores; three or more classes need one for each. A
        frozen model, or the one behind a column, must not have learned from these rows.
    reads_sensitive : bool, default=False
        Whether a budget's model may read the sensitive attribute of each row that it
        answers. That keeps more accuracy, but the law often forbids it.
    column_types : mapping, optional
        How to read columns, by name: "number", "category", "date" or a date format. An
        attribute also takes cut points, such as ``{"age": [25, 40, 65]}``.
    backbone : str or path-like, optional
        For images: a timm name, a folder with a timm model, or "pixels". By default it
        is DINOv2-small.
    image_size : int, optional
        The side, in pixels, to which images are resized.
    fine_tune : bool, default=False
        Whether the backbone is trained too.
    work_dir : path-like, optional
        A folder in which to keep embeddings and fine-tuning checkpoints for later runs.
        They are personal data.
    device : {"auto", "cpu", "cuda"}, default="auto"
        Where networks are trained and images are embedded.
    progress : bool, default=True
        Whether to show a bar in a terminal, or elsewhere a line every ten seconds.
    random_state : int or RandomState, optional
        The seed of training and evaluation. It never sets the noise of a release.

    Attributes
    ----------
    certifying_rows_ : ndarray
        The positions in X of the rows that `fit` kept aside. They are not saved.
    representative_rows_ : ndarray
        Those of them that are mixed as X is, for measuring accuracy. Small groups give
        more of their rows to `certifying_rows_`.

    Examples
    --------
    >>> import fairneck as fn
    >>> people = fn.load_adult()[:8000]
    >>> encoder = fn.FairEncoder(fn.Budget(demographic_parity=0.1), random_state=0)
    >>> encoder = encoder.fit(
    ...     people, people["income"], sensitive_features=people["sex"]
    ... )
    >>> encoder.certificate_.demographic_parity
    0.1
    >>> len(encoder.transform(people[:3]))
    3
    """

    __metadata_request__transform: ClassVar = {
        "sensitive_features": True,
        "ids": True,
        "key": True,
    }

    __metadata_request__inverse_transform: ClassVar = {"Z": UNUSED}

    def transform(
        self,
        X: Any,
        *,
        sensitive_features: Any = None,
        ids: Any = None,
        key: bytes | None = None,
    ) -> NDArray[np.float32]:
        """Encode rows.

        Where Z has noise, the noise is the protection, so it is fresh at each call.

        Parameters
        ----------
        X : table, array or images
            Rows with the columns that `fit` used.
        sensitive_features : array-like or table, optional
            Needed only if `reads_sensitive_` is true.
        ids : array-like, optional
            Who each row is about, for use with `key`.
        key : bytes, optional
            At least 16 secret bytes. With `ids`, a person's row then gets the same Z
            each time, so asking twice gives nothing to average.

        Returns
        -------
        ndarray of shape (rows, width of Z)
        """
        _check_keying(key, ids)
        fitted = fitted_of(self)
        sample = fitted.gather(X, sensitive=sensitive_features, ids=ids)
        return fitted.apply(sample, fitted.read_new(sample), key)

    @decoding_once()
    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        private_features: Any = None,
        ids: Any = None,
        sample_weight: Any = None,
        key: bytes | None = None,
    ) -> NDArray[np.float32]:
        """Fit the encoder, and encode the same rows.

        Parameters
        ----------
        X, y, sensitive_features, private_features, ids, sample_weight
            As in `fit`.
        key : bytes, optional
            As in `transform`.

        Returns
        -------
        ndarray of shape (rows, width of Z)
        """
        if key is not None:
            check_key(key, has_ids=ids is not None)
        self.fit(
            X,
            y,
            sensitive_features=sensitive_features,
            private_features=private_features,
            ids=ids,
            sample_weight=sample_weight,
        )
        fitted = fitted_of(self)
        sample = fitted.gather(X, sensitive=sensitive_features, ids=ids)
        return fitted.apply(sample, fitted.read(sample), key)

    def inverse_transform(
        self, Z: Any, *, ids: Any = None, key: bytes | None = None
    ) -> Any:
        """Turn Z into a table in the columns, types and ranges of X, or into images.

        It reads Z and independent noise alone, so the certificate covers the result.
        What Z does not hold is drawn by chance, so that the columns have the
        distributions and the strongest ties that they had in `fit`. A row is therefore
        near to its source, and is not that person's record.

        The attributes, `y` and the ids are left out. So is any category or extreme
        that fewer than ten fitted people have. An embedding or an image comes back as
        its mean, given Z.

        Parameters
        ----------
        Z : array-like of shape (rows, width of Z)
            As from `transform`.
        ids, key : optional
            As in `transform`. With both, a person's Z always gives the same row.

        Returns
        -------
        DataFrame or ndarray
            A frame if X had column names, with the index of Z. Otherwise an array as
            wide as X, with NaN in the columns that are left out. Images are uint8, as
            (rows, size, size, 3).

        Examples
        --------
        >>> import fairneck as fn
        >>> people = fn.load_adult()[:3000][["age", "education", "sex"]]
        >>> encoder = fn.FairEncoder(fn.Budget(attacker_accuracy=0.6), random_state=0)
        >>> Z = encoder.fit_transform(people, private_features=people["sex"])
        >>> list(encoder.inverse_transform(Z))
        ['age', 'education']
        """
        _check_keying(key, ids)
        fitted = fitted_of(self)
        frame, people = align(Z=Z, ids=ids)
        z = read_z(fitted, frame)
        noise = noise_for(fitted, z, people, key)
        if (images := original_images(fitted, z, noise)) is not None:
            return images
        table = original_columns(fitted, z, noise).set_axis(frame.index)
        if fitted.schema.has_names:
            return table
        return as_array(table, [column.name for column in fitted.schema.columns])

    def reconstruct(
        self, X: Any, *, private_features: Any = None, sensitive_features: Any = None
    ) -> NDArray[np.uint8]:
        """Decode images from one draw of Z each.

        Parameters
        ----------
        X : images
            As in `fit`.
        private_features, sensitive_features
            As in `decode`.

        Returns
        -------
        ndarray of shape (images, size, size, 3)
        """
        z = self.transform(
            X, sensitive_features=sensitive_features if self.reads_sensitive_ else None
        )
        return self.decode(
            z, private_features=private_features, sensitive_features=sensitive_features
        )

    def generate(
        self,
        n_images: int,
        *,
        private_features: Any = None,
        sensitive_features: Any = None,
        random_state: int | None = None,
    ) -> NDArray[np.uint8]:
        """Decode new images from draws of the prior.

        Parameters
        ----------
        n_images : int
            How many.
        private_features, sensitive_features
            As in `decode`.
        random_state : int, optional
            The seed of the draws.

        Returns
        -------
        ndarray of shape (images, size, size, 3)
        """
        check_count("n_images", n_images, _MOST_GENERATED)
        painter, encoder = self._image_parts()
        z = painter.draw_z(encoder, n_images, np.random.default_rng(random_state))
        return self.decode(
            z, private_features=private_features, sensitive_features=sensitive_features
        )

    def decode(
        self, Z: Any, *, private_features: Any = None, sensitive_features: Any = None
    ) -> NDArray[np.uint8]:
        """Give the decoder's image for each row of Z.

        It needs images fitted with RFPIB, CPF, VFAE or VAE, or under a budget with no
        target. A budget's decoder is given no attribute.

        Parameters
        ----------
        Z : array-like of shape (rows, width of Z)
            As from `transform`.
        private_features, sensitive_features : array-like or scalar, optional
            The attribute that the decoder is given. One value for all shows what Z
            leaves to it.

        Returns
        -------
        ndarray of shape (rows, size, size, 3)
        """
        if isinstance(fitted_of(self).decoder, ImageAverager):
            return np.asarray(self.inverse_transform(Z))
        painter, encoder = self._image_parts()
        z = np.asarray(Z)
        if not painter.given:
            return painter.paint(encoder, z, None)
        attribute = getattr(self.fitted_.roles, painter.given)
        values = (
            private_features
            if painter.given == "private" or sensitive_features is None
            else sensitive_features
        )
        if values is None:
            raise InputError(
                f"The decoder is given {attribute.name or 'an attribute'}. Pass "
                "private_features=."
            )
        (frame,) = align(
            private_features=[values] * len(z) if np.ndim(values) == 0 else values
        )
        if len(frame) != len(z):
            raise InputError(
                f"There are {len(z):,} images but {len(frame):,} attribute values. "
                "Give one each, or one for all."
            )
        return painter.paint(encoder, z, attribute.features(frame))

    def _image_parts(self) -> tuple[Painter, GaussianEncoder]:
        fitted = fitted_of(self)
        if fitted.painter is None or not isinstance(fitted.model, GaussianEncoder):
            raise InputError(
                "This model has no image decoder. "
                "Fit images with RFPIB, CPF, VFAE or VAE."
            )
        return fitted.painter, fitted.model

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = True
        return tags


def _check_keying(key: bytes | None, ids: Any) -> None:
    # A router hands the ids that fit takes to every method, so there they do not ask
    # for keyed noise.
    if key is not None or not get_config()["enable_metadata_routing"]:
        check_key(key, has_ids=ids is not None)
