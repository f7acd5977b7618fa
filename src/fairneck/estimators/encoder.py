"""FairEncoder."""

from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fairneck.data.attributes import Attribute
from fairneck.data.sample import Sample, align, id_text
from fairneck.data.schema import Table
from fairneck.errors import InputError
from fairneck.estimators.base import FairEstimator
from fairneck.estimators.checks import check_count
from fairneck.estimators.fitting import sensitive_input
from fairneck.models.noise import check_key, fresh_noise, keyed_noise
from fairneck.networks.model import Encoder, seeded_noise
from fairneck.neural.image_decoder import ImageDecoder


class FairEncoder(TransformerMixin, FairEstimator):  # type: ignore[misc]
    """Encodes rows into a small noisy Z that keeps what is useful and drops the attributes.

    `objective` is a `Budget` of limits, or a published method such as `RFIB`. With none, each attribute given
    to `fit` gets the limit "lowest".
    """

    decides = False
    __metadata_request__transform: ClassVar = {
        "sensitive_features": True,
        "ids": True,
        "key": True,
    }

    def transform(
        self,
        X: Any,
        *,
        sensitive_features: Any = None,
        ids: Any = None,
        key: bytes | None = None,
    ) -> NDArray[np.float32]:
        """One draw of Z per row. The noise is the protection, so it is fresh at each call.

        With `ids` and a secret `key`, a person's row gets the same Z each time, and asking twice gives nothing
        to average. Only objectives that read S (VFIB, VFAE) need `sensitive_features`.
        """
        # A router hands the ids that fit takes to every method, so there they do not ask for keyed noise.
        if key is not None or not get_config()["enable_metadata_routing"]:
            check_key(key, has_ids=ids is not None)
        sample = self._gather(X, None, sensitive_features, None, ids)
        return self._release(sample, self._read_new(sample), key)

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
        sample = self._gather(X, None, sensitive_features, None, ids)
        return self._release(sample, self._read(sample), key)

    def reconstruct(
        self, X: Any, *, private_features: Any = None, sensitive_features: Any = None
    ) -> NDArray[np.uint8]:
        """Images decoded from one draw of Z each, as (images, size, size, 3).

        The attribute that the decoder is given may be one value for all, to see what Z leaves to it.
        """
        return self.decode(
            self.transform(
                X,
                sensitive_features=sensitive_features
                if self.reads_sensitive_
                else None,
            ),
            private_features=private_features,
            sensitive_features=sensitive_features,
        )

    def generate(
        self,
        n_images: int,
        *,
        private_features: Any = None,
        sensitive_features: Any = None,
        random_state: int | None = None,
    ) -> NDArray[np.uint8]:
        """New images, decoded from draws of the prior."""
        check_is_fitted(self)
        check_count("n_images", n_images, 100_000)
        rng, stack = np.random.default_rng(random_state), self._encoder.stack
        z = rng.standard_normal((n_images, stack.shape.latent))
        if stack.shape.n_pseudo_inputs:
            components = torch.from_numpy(
                rng.integers(stack.shape.n_pseudo_inputs, size=n_images)
            )
            z = (
                stack.vamp_prior()
                .take(components)
                .sample(torch.from_numpy(z.T))[0]
                .T.detach()
                .numpy()
            )
        return self.decode(
            z * self._encoder.scale,
            private_features=private_features,
            sensitive_features=sensitive_features,
        )

    def decode(
        self, Z: Any, *, private_features: Any = None, sensitive_features: Any = None
    ) -> NDArray[np.uint8]:
        """The decoder's image for each row of Z."""
        check_is_fitted(self)
        decoder, attribute = self._encoder.stack.decoder, self.decoder_attribute_
        if not isinstance(decoder, ImageDecoder):
            raise InputError(
                "This model has no image decoder. Fit images with RFPIB, CPF, VFAE or VAE."
            )
        z, given = (
            torch.tensor(np.asarray(Z) / self._encoder.scale, dtype=torch.float32),
            None,
        )
        if attribute is not None:
            values = (
                private_features
                if attribute is self.fitted_.roles.private or sensitive_features is None
                else sensitive_features
            )
            if values is None:
                raise InputError(
                    f"The decoder is given {attribute.name or 'an attribute'}. Pass private_features=."
                )
            (frame,) = align(
                private_features=[values] * len(z) if np.ndim(values) == 0 else values
            )
            if len(frame) != len(z):
                raise InputError(
                    f"There are {len(z):,} images but {len(frame):,} attribute values. Give one each, or one for all."
                )
            given = torch.from_numpy(attribute.features(frame))
        with torch.no_grad():
            parts = [
                decoder.logits(z[rows].T[None], None if given is None else given[rows])[
                    0
                ]
                for rows in torch.arange(len(z)).split(256)
            ]
        return (255 * torch.cat(parts).sigmoid()).round().byte().numpy()

    @property
    def decoder_attribute_(self) -> Attribute | None:
        """The attribute that the decoder is given beside Z, if any."""
        outputs, roles = self._encoder.stack.shape.decoder, self.fitted_.roles
        if outputs is None or not outputs.n_given:
            return None
        return (
            roles.sensitive
            if self._encoder.decodes_given_sensitive
            else roles.private or roles.sensitive
        )

    def _release(
        self, sample: Sample, table: Table, key: bytes | None
    ) -> NDArray[np.float32]:
        fitted, encoder = self.fitted_, self._encoder
        sensitive = sensitive_input(encoder, fitted.roles, sample)
        if key is None or sample.ids is None:
            return encoder.sample(
                table,
                sensitive,
                lambda rows, width: fresh_noise(rows.stop - rows.start, width),
            )
        people = id_text(sample.ids)

        def keyed(rows: slice, width: int) -> torch.Tensor:
            words = table.take(rows).words()
            if sensitive is not None:
                words = np.hstack(
                    [words, Table(sensitive[rows], table.codes[rows, :0]).words()]
                )
            return keyed_noise(key, fitted.fingerprint, people[rows], words, width)

        return encoder.sample(table, sensitive, keyed)

    def _for_evaluation(self, sample: Sample, rng: np.random.Generator) -> NDArray[Any]:
        """Z with seeded noise, so that a report can be repeated. It is for measuring, and is never handed out."""
        sensitive = sensitive_input(self._encoder, self.fitted_.roles, sample)
        return self._encoder.sample(self._read(sample), sensitive, seeded_noise(rng))

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        check_is_fitted(self)
        return np.array(
            [f"z{at}" for at in range(self._encoder.stack.shape.latent)], dtype=object
        )

    @property
    def reads_sensitive_(self) -> bool:
        """Whether `transform` needs `sensitive_features`."""
        return self._encoder.reads_sensitive

    @property
    def _encoder(self) -> Encoder:
        assert isinstance(self.fitted_.model, Encoder)
        return self.fitted_.model

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
