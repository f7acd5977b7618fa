"""The certificate, and its wording."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from fairneck.certificates.verdict import Check, Verdict, decide, left_out
from fairneck.criteria import CRITERIA, Criterion, criterion_named
from fairneck.maths.rates import Estimate

# Under this many rows, a group is named as the cause of a wide bound.
_SMALL_GROUP = 100


@dataclass(frozen=True)
class Certificate:
    """Bounds on what a model reveals. Each holds with probability `confidence`.

    `print` gives it in words. Each criterion's bound is an attribute of that name, and
    is NaN if it is not known. The dictionaries are by criterion too.

    Attributes
    ----------
    demographic_parity : float
        The largest gap between groups of S in the rate of any decision.
    equalized_odds : float
        The same, among people of one true class.
    attacker_accuracy : float
        Any attacker's balanced accuracy on two groups of P, or of S if there is no P.
        Chance is 0.5.
    impact_ratio : float
        The lowest group's rate of `pos_label` over the highest group's, at least.
    equal_opportunity : float
        The largest gap in that rate among people whose true class is `pos_label`.
    bounds : dict
        Those of the above that are known.
    confidence : float
        The probability with which each bound holds.
    covers : {"representation", "decisions", "predictions"}
        Every function of Z, a classifier's `predict`, or a regressor's at any cut-off.
    n_rows : int
        The certifying rows, one per person.
    limits : dict
        The bounds that are limits which a budget's search showed.
    undefined : dict
        Why a bound is not known.
    observed : dict
        The value on the certifying rows, with no margin. It is not a bound.
    fitted_rows : dict
        For each limit, the most that can be done with a random row of a random fitted
        person.
    group_sizes : dict
        The groups, bins or cells that were compared, and their rows.
    left_out : dict
        The rows that lack the attribute or the target.
    information : dict
        Estimates in nats of I(Z;X), I(Z;S), I(Z;S|Y) and I(Z;P).
    any_threshold : dict
        For a classifier, the bounds for every threshold on `predict_proba`.
    attributes : dict
        The attribute in words, with its groups or bins.
    at_least : dict
        A figure that the true one reaches, with 95% confidence.
    weighted : dict
        With `sample_weight`, the value on the weighted certifying rows. It is not a
        bound.
    n_repeats : int
        The rows that were not counted, as they are copies or further rows of one
        person.
    n_classes : int
        A classifier's classes. Parity and odds are bounded for each class alone.
    covers_probabilities : bool
        Whether a classifier's `predict_proba` says no more than its decision does.
    pos_label : str
        The favourable class, if one was named.
    selection_rate : float or None
        The share of people that a classifier was set to give `pos_label`.
    selected : float or None
        The share that it gives `pos_label`, measured on the certifying rows.
    class_weight : dict
        The costs that a classifier was set to, by class.
    small_groups : dict
        The groups that `min_group_size` left out. For each, its certifying "rows", and
        each limited figure as it measures with that group included.
    conditions : list of str
        What the bounds take on trust.
    """

    bounds: dict[str, float]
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
    n_classes: int = 0
    pos_label: str = ""
    selection_rate: float | None = None
    selected: float | None = None
    class_weight: dict[str, float] = field(default_factory=dict)
    small_groups: dict[str, dict[str, float]] = field(default_factory=dict)
    conditions: list[str] = field(default_factory=list)

    def __getattr__(self, name: str) -> float:
        if name not in CRITERIA:
            raise AttributeError(f"A certificate has no attribute {name!r}.")
        return self.bounds.get(name, math.nan)

    def verdict(self, limits: Mapping[str, float]) -> Verdict:
        """Say whether these bounds show some limits.

        Parameters
        ----------
        limits : mapping
            By criterion, such as ``{"demographic_parity": 0.05}``.

        Returns
        -------
        Verdict
        """
        checks = []
        for name, limit in limits.items():
            criterion = criterion_named(name)
            ends = (self.at_least.get(name, criterion.equal), getattr(self, name))
            low, high = ends if criterion.is_bounded_above else ends[::-1]
            estimate = Estimate(
                self.observed.get(name, math.nan),
                low,
                high,
                self.undefined.get(name, ""),
            )
            checks.append(
                Check(
                    criterion,
                    self.attributes.get(name, ""),
                    criterion.check_limit(limit),
                    estimate,
                    self.n_rows,
                    small_groups=self.small_groups_of(criterion),
                )
            )
        return decide(checks)

    def small_groups_of(self, criterion: Criterion) -> dict[str, tuple[int, float]]:
        """Give each small group's rows, and this criterion's figure with it."""
        return {
            name: (int(figures["rows"]), figures.get(criterion.name, math.nan))
            for name, figures in self.small_groups.items()
            if criterion.name in figures or len(figures) == 1
        }

    def to_dict(self) -> dict[str, Any]:
        """Give every attribute by name, each criterion's bound at the top level."""
        parts = asdict(self)
        del parts["bounds"]
        return {name: getattr(self, name) for name in CRITERIA} | parts

    def claims(self) -> list[str]:
        """Give one claim, in words, for each criterion whose columns were given.

        The limits come first.
        """
        names = sorted(self.group_sizes, key=lambda name: name not in self.limits)
        return [self._claim(CRITERIA[name]) for name in names]

    def terms(self) -> list[str]:
        """Give the operating point that the claims hold at, and their conditions."""
        sentences = []
        if self.selected is not None:
            sentence = f"{self.selected:.1%} of these people get {self.pos_label!r}"
            if self.selection_rate is not None:
                sentence += f", where {100 * self.selection_rate:g}% was asked for"
            sentences.append(f"{sentence}.")
        if self.class_weight:
            costs = [
                f"{cost:.3g} for {name!r}" for name, cost in self.class_weight.items()
            ]
            sentences.append(
                f"A wrong decision costs, by true class, {', '.join(costs)}."
            )
        return sentences + self.conditions

    def heading(self) -> str:
        """Say what the claims are about, and what they rest on."""
        subject = "any model trained on Z"
        if self.covers == "decisions":
            subject = "this classifier's decisions"
            subject += " and probabilities" if self.covers_probabilities else ""
        elif self.covers == "predictions":
            subject = "this regressor's predictions, cut at any threshold"
        rows = f"{self.n_rows:,} held-out rows"
        if self.n_repeats:
            rows += (
                f", one per person ({self.n_repeats:,} copies or further rows were not "
                "counted)"
            )
        return (
            f"For {subject}, with {100 * self.confidence:g}% confidence each, from "
            f"{rows}:"
        )

    def not_covered(self) -> str:
        """Say what the claims leave out."""
        if self.covers == "decisions":
            scores = (
                ""
                if self.covers_probabilities
                else "predict_proba (beyond any bound given for other thresholds), "
            )
            # Of up to three classes, every set is one class or all but one.
            if self.n_classes > 3:
                scores += "parity or odds for several classes taken together, "
            return (
                f"Not covered: {scores}people unlike these rows, and differences "
                "inside a group or bin."
            )
        if self.covers == "predictions":
            return (
                "Not covered: decisions other than one cut-off for all, people unlike "
                "these rows, and differences inside a group or bin."
            )
        return (
            "Not covered: other columns released beside Z, several Zs for one person, "
            "people unlike these rows, differences inside a group or bin, and what the "
            "model file reveals."
        )

    def __str__(self) -> str:
        return "\n".join(
            [
                self.heading(),
                *(f"- {claim}" for claim in self.claims()),
                *self.terms(),
                self.not_covered(),
            ]
        )

    def _claim(self, criterion: Criterion) -> str:
        name = criterion.name
        if name in self.undefined:
            return f"The {criterion.title} is not certified: {self.undefined[name]}."

        def shown(bound: float) -> str:
            return f"{criterion.within} {round_outward(criterion, bound)}"

        title = criterion.title
        if criterion.is_about_favourable and self.covers == "decisions":
            title += f" of {self.pos_label!r}"
        bound = shown(getattr(self, name))
        claim = f"The {title} for {self.attributes.get(name)} is {bound}"
        if name in self.limits:
            claim += ", the limit asked for"
        elif criterion.equal == 0.5:
            claim += ", where 0.5 is chance"
        sentences = [claim]
        if name in self.any_threshold:
            sentences.append(
                f"At any other threshold it is {shown(self.any_threshold[name])}"
            )
        if name in self.weighted:
            sentences.append(
                "The bound counts each row once, whatever its weight; with the "
                f"weights, these rows measure {self.weighted[name]:.3f}"
            )
        sizes = self.group_sizes[name]
        smallest = min(sizes, key=sizes.__getitem__)
        if sizes[smallest] < _SMALL_GROUP:
            sentences.append(
                f"The bound is wide because {smallest} has {sizes[smallest]} row(s)"
            )
        if self.left_out[name]:
            cause = "in no compared group" if self.small_groups else "with no value"
            if criterion.true_classes == "favourable":
                cause += " or of another class"
            sentences.append(f"{self.left_out[name]:,} rows {cause} were left out")
        if small_groups := self.small_groups_of(criterion):
            sentences.append(left_out(criterion, small_groups))
        return ". ".join(sentences) + "."


def round_up(bound: float) -> str:
    """Rounding an upper bound down would overstate it."""
    return f"{math.ceil(round(bound * 1000, 6)) / 1000:.3f}"


def round_outward(criterion: Criterion, bound: float) -> str:
    if criterion.is_bounded_above:
        return round_up(bound)
    return round_up(-bound).removeprefix("-")
