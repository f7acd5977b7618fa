"""Audit any representation: what attackers read off it, how fair a model on it is, and
what it keeps.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from fairneck.criteria import PARITY
from fairneck.data.attributes import Groups
from fairneck.data.contrasts import Contrast
from fairneck.data.copies import withheld_columns
from fairneck.data.roles import ColumnTypes, Roles
from fairneck.data.sample import Rows, Sample
from fairneck.data.schema import Schema
from fairneck.data.splits import People
from fairneck.data.variables import UNKNOWN
from fairneck.errors import InputError
from fairneck.evaluation.attacks import Attack, Attackers, Sides
from fairneck.evaluation.confusion import rate_estimates
from fairneck.evaluation.counting import Outcomes
from fairneck.evaluation.exposure import Exposure
from fairneck.evaluation.learners import Matrix, dense, dense_with_schema
from fairneck.evaluation.usefulness import Performance, Scorer, survival
from fairneck.io.cells import label_codes
from fairneck.progress import counted

# With fewer people than this, some of the three sets of rows would have a handful.
LEAST_PEOPLE = 30
DECISIONS = "These decisions"
# Learning needs more rows than scoring does, so scoring gets the smaller part.
_TRAINING_SHARE = 0.6
# More rows than these would take longer, and hardly narrow an interval.
_MOST_SCORING = 100_000
_MOST_CHOOSING = 20_000
_MOST_TRAINING = 200_000
_LEARNERS = {"Linear model": "linear", "Boosted trees": "boosted trees"}


@dataclass(frozen=True)
class Leakage:
    """What attackers achieved on one attribute, strongest first.

    It is a floor: a better attacker may exist. `compared` names the groups or bins in
    the words of a certificate.
    """

    attribute: str
    attacks: list[Attack]
    n_left_out: int
    from_target: Attack | None = None
    from_raw: list[Attack] = field(default_factory=list)
    chance: float = 0.5
    compared: str = ""

    @property
    def auc(self) -> float:
        """Of the strongest attacker, which was chosen on other rows than it is scored
        on.
        """
        return self.attacks[0].auc.value

    @property
    def balanced_accuracy(self) -> float:
        return self.attacks[0].balanced_accuracy.value


@dataclass(frozen=True)
class Findings:
    """`performances` starts with the audited model; the others are there for
    comparison.
    """

    leakages: dict[str, Leakage]
    performances: list[Performance]
    survival: dict[str, float]
    rows: dict[str, int]


@dataclass(frozen=True)
class Setup:
    """The rows, split and groups on which everything in one audit is measured.

    `counted` has one row of each person on whom an output may be measured without
    training anything.
    """

    sample: Sample
    roles: Roles
    sides: Sides
    counted: Rows
    contrasts: dict[str, Contrast]
    seed: int
    pos_label: Any = None

    @classmethod
    def of(
        cls,
        sample: Sample,
        seed: int,
        held_out: Rows | None = None,
        known: Roles | None = None,
        *,
        z: pd.DataFrame | None = None,
        types: ColumnTypes | None = None,
        pos_label: Any = None,
    ) -> "Setup":
        """`held_out` are the rows to score on; otherwise a random 40% of the people
        are.
        """
        order = People.shuffled(sample, np.random.default_rng(seed), z).random_row
        if held_out is None:
            is_held = np.arange(len(order)) >= _TRAINING_SHARE * len(order)
            counted = order
        else:
            is_held = np.isin(order, held_out)
            counted = order[is_held]
        training = order[~is_held][:_MOST_TRAINING]
        n_learning = max(len(training) * 3 // 4, len(training) - _MOST_CHOOSING)
        sides = Sides(
            learning=training[:n_learning],
            choosing=training[n_learning:],
            scoring=order[is_held][:_MOST_SCORING],
        )
        roles = Roles.fit(sample, types, training, known=known)
        contrasts = roles.between_groups(sample)
        return cls(sample, roles, sides, counted, contrasts, seed, pos_label)

    @property
    def groups(self) -> dict[str, Groups]:
        return {role: contrast.groups for role, contrast in self.contrasts.items()}

    @property
    def scorer(self) -> Scorer | None:
        if self.roles.target is None:
            return None
        groups = next(iter(self.groups.values()), Groups.everyone(len(self.sample)))
        return Scorer(
            self.roles.target,
            self.sample.y,
            groups,
            self.sides,
            self.seed,
            self.pos_label,
        )

    def standardised(self, z: Any) -> Matrix:
        return dense(pd.DataFrame(z), self.sides.training)

    def attackers(self, z: pd.DataFrame) -> Attackers:
        return Attackers(Exposure.of(z, self.sides.training), self.sides, self.seed)

    def raw(self) -> tuple[Matrix, Schema]:
        """X as numbers, without columns that hold the target, an attribute or ids."""
        withheld = withheld_columns(self.sample)
        return dense_with_schema(self.sample.X, self.sides.training, withheld)

    def examine(
        self,
        attackers: Attackers,
        decisions: Performance | None,
        has_raw: bool,
        progress: bool = False,
    ) -> Findings:
        """Measure the output that the `attackers` read.

        `decisions` are its scores, if it is a column of decisions. The sample's X is
        the raw table if `has_raw`.
        """
        z = attackers.exposure.numbers
        raw, schema = self.raw() if has_raw else (None, None)
        roles = list(self.groups)
        leakages = {
            roles[at]: self._leakage(roles[at], attackers, raw)
            for at in counted(len(roles), "Attacking", progress)
        }
        kept = {}
        if raw is not None and schema is not None and decisions is None:
            kept = survival(z, raw, schema, self.sides, self.seed)
        n_rows = {side: len(rows) for side, rows in vars(self.sides).items()}
        return Findings(leakages, self._performances(z, decisions, raw), kept, n_rows)

    def _performances(
        self, z: Matrix, decisions: Performance | None, raw: Matrix | None
    ) -> list[Performance]:
        """The audited decisions or models on Z, then models on X, then a constant."""
        scorer = self.scorer
        if scorer is None:
            return []
        performances = []
        if decisions is not None:
            performances.append(decisions)
        else:
            for title, learner in _LEARNERS.items():
                performance = scorer.train(f"{title} on Z", learner, z)
                performances.append(replace(performance, is_audited=True))
        if raw is not None:
            for title, learner in _LEARNERS.items():
                performances.append(
                    scorer.train(f"{title} on X, no limit", learner, raw)
                )
        performances.append(scorer.train("Same answer for all", "linear", z[:, :0]))
        return performances

    def score_decisions(self, z: pd.DataFrame) -> Performance | None:
        """Every metric on all the counted rows, if `z` is one column in the target's
        own labels.
        """
        scorer = self.scorer
        if (
            scorer is None
            or scorer.is_continuous
            or z.shape[1] != 1
            or Outcomes.of(z) is None
        ):
            return None
        keys = scorer.target.variables[0].keys
        decisions = label_codes(z.iloc[:, 0], keys, other=len(keys), missing=UNKNOWN)
        if (decisions == len(keys)).any() or (decisions == UNKNOWN).all():
            return None
        scorer = replace(scorer, sides=replace(self.sides, scoring=self.counted))
        return replace(
            scorer.score(DECISIONS, decisions[self.counted]), is_audited=True
        )

    def count_decisions(self, outcomes: Outcomes) -> Performance:
        """What can be said of decisions without the true classes: each group's share of
        each.
        """
        contrast = next(iter(self.contrasts.values()))
        own = contrast.take(self.counted)
        counts = own.count(outcomes.codes[self.counted], len(outcomes.names))[0]
        shares = rate_estimates(counts, counts.sum(axis=1, keepdims=True))
        groups = [
            {
                "group": name,
                "rows": int(counts[at].sum()),
                "selected": dict(zip(outcomes.names, shares[at], strict=True)),
            }
            for at, name in enumerate(contrast.groups.names)
        ]
        metrics = {
            "demographic_parity_gap": outcomes.worst_gap(
                contrast, self.counted, PARITY.comparison
            )
        }
        return Performance(
            DECISIONS,
            metrics,
            groups,
            [],
            own.n_left_out,
            is_audited=True,
            n_rows=len(self.counted),
        )

    def _leakage(self, role: str, attackers: Attackers, raw: Matrix | None) -> Leakage:
        groups = self.groups[role]
        from_target = None
        if self.roles.target:
            classes = Exposure(self.roles.target.groups(self.sample.y).indicators)
            linear = Attackers(classes, self.sides, self.seed, ("linear",))
            from_target = linear.on(groups)[0]
        from_raw = []
        if raw is not None:
            from_raw = Attackers(Exposure(raw), self.sides, self.seed).on(groups)
        name = getattr(self.roles, role).name
        return Leakage(
            attribute=f'"{name}"' if name else f"the {role} attribute",
            attacks=attackers.on(groups),
            n_left_out=groups.take(self.sides.scoring).n_unknown,
            from_target=from_target,
            from_raw=from_raw,
            compared=self.contrasts[role].description,
        )


def check_enough_people(setup: Setup) -> None:
    if len(setup.counted) < LEAST_PEOPLE:
        raise InputError(
            f"An audit needs at least {LEAST_PEOPLE} people, but got "
            f"{len(setup.counted)}."
        )
