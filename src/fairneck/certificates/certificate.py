"""The certificate, and its wording."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from fairneck.certificates.verdict import Check, Verdict, decide
from fairneck.data.roles import ATTACK, FIELDS, ODDS, PARITY
from fairneck.errors import InputError
from fairneck.maths.rates import Estimate

TITLES = {
    PARITY: "demographic parity gap",
    ODDS: "equalized odds gap",
    ATTACK: "attacker's balanced accuracy",
}


@dataclass(frozen=True)
class Certificate:
    """Upper bounds, each of which holds with probability `confidence`. A bound that is not known is NaN.

    Attributes:
        covers: "representation" (every function of sampled Z) or "decisions" (a classifier's `predict`).
        n_rows: The certifying rows, one per person.
        limits: The fields whose bound is a limit that the budget search showed.
        undefined: Why a field is NaN.
        observed: Each field's value on the certifying rows, with no margin. It is not a bound.
        fitted_rows: For each limit, the most that can be done with a random one of the fitted rows.
        group_sizes: Each field's groups or cells (bins, for a continuous attribute) and their rows.
        left_out: Each field's rows that lack the attribute or the target.
        information: In nats: an estimate of the bound on I(Z;X), and estimates of I(Z;S), I(Z;S|Y), I(Z;P).
        any_threshold: For a classifier, the bounds for every threshold on `predict_proba`.
        attributes: Each field's attribute in words, with its groups or bins.
        at_least: For each field, a figure that the true one reaches, with 95% confidence.
        weighted: With `sample_weight`, each field's value on the weighted certifying rows. It is not a bound.
        n_repeats: The rows that were not counted, as they are copies or further rows of one person.
        covers_probabilities: Whether a classifier's `predict_proba` says no more than its decision does.
    """

    demographic_parity: float
    equalized_odds: float
    attacker_accuracy: float
    confidence: float
    covers: str
    n_rows: int
    limits: dict[str, float] = field(default_factory=dict)
    undefined: dict[str, str] = field(default_factory=dict)
    observed: dict[str, float] = field(default_factory=dict)
    fitted_rows: dict[str, float] = field(default_factory=dict)
    group_sizes: dict[str, dict[str, int]] = field(default_factory=dict)
    left_out: dict[str, int] = field(default_factory=dict)
    information: dict[str, float] = field(default_factory=dict)
    any_threshold: dict[str, float] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)
    at_least: dict[str, float] = field(default_factory=dict)
    weighted: dict[str, float] = field(default_factory=dict)
    n_repeats: int = 0
    covers_probabilities: bool = False

    def verdict(self, limits: Mapping[str, float]) -> Verdict:
        """Whether these bounds show the `limits`, such as `{"demographic_parity": 0.05}`."""
        checks = []
        for name, limit in limits.items():
            if name not in FIELDS:
                raise InputError(f"A limit is one of {list(FIELDS)}, not {name!r}.")
            observed = self.observed.get(name, math.nan)
            low = self.at_least.get(name, 0)
            estimate = Estimate(
                observed, low, getattr(self, name), self.undefined.get(name, "")
            )
            checks.append(Check(self.subject(name), limit, estimate, self.n_rows))
        return decide(checks)

    def subject(self, name: str) -> str:
        """The figure and the groups that a field is about."""
        return (
            f"the {TITLES[name]} for {self.attributes[name]}"
            if name in self.attributes
            else f"the {TITLES[name]}"
        )

    def claims(self) -> list[str]:
        """One sentence per field that was asked for."""
        return [self._claim(name) for name in FIELDS if name in self.group_sizes]

    def heading(self) -> str:
        subject = "any model trained on Z"
        if self.covers == "decisions":
            subject = "this classifier's decisions" + (
                " and probabilities" if self.covers_probabilities else ""
            )
        rows = f"{self.n_rows:,} held-out rows"
        if self.n_repeats:
            rows += f", one per person ({self.n_repeats:,} copies or further rows were not counted)"
        return f"For {subject}, with {100 * self.confidence:g}% confidence each, from {rows}:"

    def not_covered(self) -> str:
        if self.covers == "decisions":
            scores = (
                ""
                if self.covers_probabilities
                else "what an attacker reads from predict_proba, "
            )
            return f"Not covered: {scores}people unlike these rows, and differences inside a group or bin."
        return (
            "Not covered: other columns released beside Z, several draws for one person, people unlike these "
            "rows, differences inside a group or bin, and what the model file reveals."
        )

    def __str__(self) -> str:
        return "\n".join(
            [
                self.heading(),
                *(f"- {claim}" for claim in self.claims()),
                self.not_covered(),
            ]
        )

    def _claim(self, name: str) -> str:
        if name in self.undefined:
            return f"The {TITLES[name]} is not certified: {self.undefined[name]}."
        sizes = self.group_sizes[name]
        text = f"T{self.subject(name)[1:]} is at most {round_up(getattr(self, name))}"
        text += (
            ", the limit asked for."
            if name in self.limits
            else ", where 0.5 is chance."
            if name == ATTACK
            else "."
        )
        if name in self.any_threshold:
            text += f" At any other threshold it is at most {round_up(self.any_threshold[name])}."
        if name in self.weighted:
            text += (
                " The bound counts each row once, whatever its weight; with the weights, these rows measure "
                f"{self.weighted[name]:.3f}."
            )
        smallest = min(sizes, key=sizes.__getitem__)
        if sizes[smallest] < 100:
            text += (
                f" The bound is wide because {smallest} has {sizes[smallest]} row(s)."
            )
        return text + (
            f" {self.left_out[name]:,} rows with no value were left out."
            if self.left_out[name]
            else ""
        )


def round_up(bound: float) -> str:
    """Rounding a bound down would overstate it."""
    return f"{math.ceil(round(bound * 1000, 6)) / 1000:.3f}"
