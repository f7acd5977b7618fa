"""Everything that `fit` leaves behind, and all that can be done with it."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.certificates.certificate import Certificate
from fairneck.certificates.evidence import LevelEvidence
from fairneck.certificates.issuing import issue
from fairneck.data.attributes import Attribute
from fairneck.data.contrasts import take_contrasts
from fairneck.data.histograms import Profile
from fairneck.data.overlap import Sketch
from fairneck.data.roles import ColumnTypes, Roles
from fairneck.data.sample import Sample, Targets, id_text
from fairneck.data.schema import Schema, Table
from fairneck.data.splits import People
from fairneck.errors import FairneckWarning, InputError, StrayValuesWarning
from fairneck.maths.margins import Floats
from fairneck.models.decoder import Decoder
from fairneck.models.eraser import Erasure
from fairneck.models.gaussian import GaussianEncoder
from fairneck.models.images import Painter
from fairneck.models.noise import fresh_noise, noise_by_person, seeded_noise
from fairneck.models.own.attaching import with_own_scores
from fairneck.models.protocol import Model
from fairneck.models.readers import Reader
from fairneck.models.regression import Regression
from fairneck.models.rule import GradedEncoder, Rule
from fairneck.options import Options

# A tenth of the rows place the bins of a new attribute, but quartiles need no more than
# this many.
_MOST_BIN_ROWS = 2000
_SCORED = (Rule, Regression, GradedEncoder)
# Any large table has this share of odd values.
_NOTABLE_DRIFT = 0.005


@dataclass(frozen=True)
class Fitted:
    """The result of `fit`.

    `seed` governed training and evaluation; release noise never uses it.

    `sketch` knows the fitted rows, and `choosing_sketch` any certifying rows that chose
    the model. `id_column` is None if fit had no ids, and empty if they had no name.
    `profile` is what `drift` compares with; files of format 1 have none.
    An encoder that was fitted to keep X has a `decoder`, which leads back from Z.
    `options` are not saved: they say where and how images are embedded.
    """

    reader: Reader
    schema: Schema
    roles: Roles
    model: Model
    painter: Painter | None
    fingerprint: str
    id_column: str | None
    certificate: Certificate | None
    sketch: Sketch
    seed: int
    rows: dict[str, int]
    collapsed: bool
    history: dict[str, Floats]
    certifying_shares: list[float]
    choosing_sketch: Sketch | None
    profile: Profile | None = None
    decoder: Decoder | None = None
    options: Options = field(default_factory=Options)

    @property
    def columns(self) -> dict[str, str]:
        return self.reader.describe(self.schema)

    @property
    def classes(self) -> NDArray[Any]:
        assert self.roles.target is not None
        labels = self.roles.target.variables[0].labels
        has_text = any(isinstance(label, str) for label in labels)
        return np.array(labels, dtype=object if has_text else None)

    @property
    def regresses(self) -> bool:
        return isinstance(self.model, Regression)

    @property
    def z_names(self) -> list[str]:
        if isinstance(self.model, Erasure):
            return self.model.names
        return [f"z{at}" for at in range(self.model.n_outputs)]

    def gather(
        self,
        X: Any,
        y: Any = None,
        sensitive: Any = None,
        private: Any = None,
        ids: Any = None,
        weights: Any = None,
    ) -> Sample:
        if self.roles.target is None:
            y = Targets(y)
        return self.reader.gather(
            X, (y, sensitive, private, ids, weights), self.options
        )

    def tabulate(self, sample: Sample) -> Sample:
        return self.reader.tabulate(sample, self.options)

    def read(self, sample: Sample) -> Table:
        """The sample as the model's input."""
        tabulated = self.tabulate(sample)
        table = with_own_scores(
            self.model, self.schema.table(tabulated), tabulated.X, self.schema
        )
        attribute = self.roles.sensitive
        if not self.model.reads_sensitive or attribute is None:
            return table
        if sample.sensitive is None:
            raise InputError(
                f"This model reads S ({attribute.name or 'unnamed'}). Pass "
                "sensitive_features=."
            )
        return replace(
            table, sensitive=sensitive_input(self.model, attribute, sample.sensitive)
        )

    def read_new(self, sample: Sample) -> Table:
        """As `read`, with a warning if values are unlike those in fit."""
        table = self.read(sample)
        warn_of_drift(self.schema.drift(table), len(table))
        return table

    def read_unseen(self, sample: Sample) -> Table:
        """As `read`, but rows that fitted or chose the model are refused."""
        table = self.read_unfitted(sample)
        if self.choosing_sketch and self.choosing_sketch.shared_rows(table):
            raise InputError(
                "Many of these rows are ones that fit kept aside. They chose the "
                "model, and hold more of the small groups, so new figures from them "
                "would not hold. Bring rows that fit never saw, or read certificate_."
            )
        return table

    def read_unfitted(self, sample: Sample) -> Table:
        """As `read`, but rows that the model was fitted on are refused."""
        table = self.read(sample)
        if shared := self.sketch.shared_rows(table):
            raise InputError(
                f"About {shared:,} of these {len(table):,} rows are ones that the "
                "model was fitted on, so figures from them would not hold for new "
                "people. Bring rows that fit never saw, or read certificate_."
            )
        return table

    def apply(
        self, sample: Sample, table: Table, key: bytes | None = None
    ) -> NDArray[Any]:
        """What is handed out: probabilities, or Z.

        Z's noise is from the system, or from the `key` and the ids.
        """
        if key is None or sample.ids is None:
            return self.model.apply(table, fresh_noise)
        return self.model.apply(
            table, noise_by_person(key, self.fingerprint, id_text(sample.ids), table)
        )

    def decide(self, table: Table) -> tuple[NDArray[np.intp], Floats]:
        """A classifier's class for each row, by number, and its probabilities."""
        if isinstance(self.model, Rule):
            return self.model.decide(table)
        probabilities = self.model.apply(table, fresh_noise)
        return probabilities.argmax(axis=1), probabilities

    def without_limits(self) -> "Fitted | None":
        """The same classifier or regressor at the same operating point, with no prices.

        It is for measuring what the limits cost. Its probabilities are not calibrated.
        """
        model = self.model
        if not isinstance(model, Rule | Regression) or model.unlimited is None:
            return None
        return replace(
            self, model=replace(model, pricing=model.unlimited), certificate=None
        )

    def output_to_measure(
        self, sample: Sample, rng: np.random.Generator
    ) -> NDArray[Any]:
        """Decisions, or Z with seeded noise so that a report can be repeated.

        That Z is never handed out.
        """
        table = self.read(sample)
        if self.model.decides:
            return np.asarray(self.classes[self.decide(table)[0]])
        return self.model.apply(table, seeded_noise(rng))

    def certify(
        self,
        sample: Sample,
        confidence: float = 0.95,
        n_candidates: int = 1,
        types: ColumnTypes | None = None,
    ) -> Certificate:
        if sample.sensitive is None and sample.private is None:
            raise InputError(
                "certify needs an attribute. Pass sensitive_features= or "
                "private_features=."
            )
        if self.id_column is not None and sample.ids is None:
            raise InputError(
                "The model was fitted with ids, and a bound needs one row per person. "
                "Pass ids= (--id); if each row is another person, pass "
                "ids=range(len(X)) (--distinct-people)."
            )
        table = self.read_unseen(sample)
        rows = People.shuffled(sample, np.random.default_rng(self.seed + 1)).random_row
        n_repeats = len(sample) - len(rows)
        bin_rows = rows[: int(np.clip(len(rows) // 10, 1, _MOST_BIN_ROWS))]
        roles = Roles.fit(sample, types, bin_rows, self.model.decides, self.roles)
        # Rows that placed new bins cannot also certify them.
        if any(
            each.is_continuous and each not in self.roles.variables
            for each in roles.variables
        ):
            rows = rows[len(bin_rows) :]
        earlier = self.certificate or Certificate({}, confidence, "", 0)
        evidence = self.model.evidence(table.take(rows), self.seed)
        certificate = issue(
            evidence,
            take_contrasts(roles.contrasts(sample, earlier.bounds), rows),
            len(rows),
            confidence,
            n_candidates,
            weights=sample.survey_weights(rows),
        )
        if isinstance(evidence, LevelEvidence) and self.model.decides:
            certificate = replace(
                certificate,
                selection_rate=earlier.selection_rate,
                selected=evidence.share_on(roles.favourable),
                class_weight=earlier.class_weight,
            )
        return about_model(certificate, self.model, self.roles, n_repeats)


def about_model(
    certificate: Certificate, model: Model, roles: Roles, n_repeats: int
) -> Certificate:
    """With what the evidence alone does not know."""
    pos_label = ""
    if roles.target and roles.favourable is not None:
        pos_label = str(roles.target.variables[0].labels[roles.favourable]).strip()
    return replace(
        certificate,
        covers_probabilities=model.hides_scores,
        n_repeats=n_repeats,
        n_classes=model.n_outputs if model.decides else 0,
        pos_label=pos_label,
        conditions=model.scorer.conditions if isinstance(model, _SCORED) else [],
    )


def sensitive_input(
    model: Model, attribute: Attribute, frame: pd.DataFrame
) -> NDArray[np.float32]:
    """A network reads each column of S, and a rule reads the group."""
    if isinstance(model, GaussianEncoder):
        return attribute.features(frame)
    return attribute.groups(frame).indicators


def is_stray(drift: Mapping[str, Mapping[str, int]], n_rows: int) -> bool:
    return all(
        sum(counts.values()) <= _NOTABLE_DRIFT * n_rows for counts in drift.values()
    )


def warn_of_drift(drift: Mapping[str, Mapping[str, int]], n_rows: int) -> None:
    found = [
        f"{name!r} has {count:,} {kind}"
        for name, counts in drift.items()
        for kind, count in counts.items()
    ]
    if found:
        warnings.warn(
            f"Of {n_rows:,} rows, some have values unlike those in fit: "
            f"{'; '.join(found[:20])}. "
            "A certificate holds only for rows like its own.",
            StrayValuesWarning if is_stray(drift, n_rows) else FairneckWarning,
            stacklevel=5,
        )
