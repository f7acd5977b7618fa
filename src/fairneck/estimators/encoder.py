"""FairEncoder."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fairneck.data.sample import Sample, gather, id_text
from fairneck.data.schema import Table
from fairneck.estimators.base import FairEstimator, sensitive_input
from fairneck.estimators.noise import check_key, fresh_noise, keyed_noise
from fairneck.networks.model import Encoder

_CHUNK_ROWS = 65_536


class FairEncoder(TransformerMixin, FairEstimator):  # type: ignore[misc]
    """Encodes rows into a small noisy Z that keeps what is useful and drops the attributes.

    `objective` is a `Budget` of limits, or a published method such as `RFIB`. With none, each attribute given
    to `fit` gets the limit "lowest".
    """

    decides = False

    def transform(
        self, X: Any, *, sensitive_features: Any = None, ids: Any = None, key: bytes | None = None
    ) -> NDArray[np.float32]:
        """One draw of Z per row. The noise is the protection, so it is fresh at each call.

        With `ids` and a secret `key`, a person's row gets the same Z each time, and asking twice gives nothing
        to average. Only objectives that read S (VFIB, VFAE) need `sensitive_features`.
        """
        check_is_fitted(self)
        check_key(key, has_ids=ids is not None)
        fitted, encoder = self.fitted_, self._encoder
        sample = gather(X, sensitive=sensitive_features, ids=ids)
        table, sensitive = self._read_new(sample), sensitive_input(encoder, fitted.roles, sample)
        people = None if sample.ids is None else id_text(sample.ids)
        z = np.empty((len(table), encoder.stack.shape.latent), dtype=np.float32)
        for start in range(0, len(table), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            part, read = table.take(rows), None if sensitive is None else sensitive[rows]
            if key is None or people is None:
                noise = fresh_noise(len(part), z.shape[1])
            else:
                values = part if read is None else Table(np.hstack([part.numbers, read]), part.codes)
                noise = keyed_noise(key, fitted.fingerprint, people[rows], values.words(), z.shape[1])
            z[rows] = encoder.channel(part, read).sample(noise)[0].T.numpy()
        return z

    def _for_evaluation(self, sample: Sample, seed: int) -> NDArray[Any]:
        """Z with seeded noise, so that a report can be repeated. It is for measuring, and is never handed out."""
        table, fitted = self.fitted_.schema.read(sample.X), self.fitted_
        channel = self._encoder.channel(table, sensitive_input(self._encoder, fitted.roles, sample))
        noise = torch.from_numpy(np.random.default_rng(seed).standard_normal(channel.mean.shape))
        return channel.sample(noise)[0].T.numpy()

    def fit_transform(
        self, X: Any, y: Any = None, *, sensitive_features: Any = None, private_features: Any = None, ids: Any = None
    ) -> NDArray[np.float32]:
        self.fit(X, y, sensitive_features=sensitive_features, private_features=private_features, ids=ids)
        return self.transform(X, sensitive_features=sensitive_features)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        check_is_fitted(self)
        return np.array([f"z{at}" for at in range(self._encoder.stack.shape.latent)], dtype=object)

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
