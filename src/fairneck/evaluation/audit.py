"""Audit any representation: what attackers read off it, how fair a model on it is, and what it keeps."""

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
from fairneck.data.splits import People
from fairneck.data.variables import UNKNOWN
from fairneck.errors import InputError
from fairneck.evaluation.attacks import Attack, Attackers, Sides
from fairneck.evaluation.counting import Outcomes
from fairneck.evaluation.exposure import Exposure
from fairneck.evaluation.learners import Matrix, dense, dense_with_schema
from fairneck.evaluation.usefulness import Judge, Performance, survival
from fairneck.io.cells import label_codes
from fairneck.maths.rates import Estimate, rate_intervals
from fairneck.progress import counted

LEAST_PEOPLE = 30
DECISIONS = "These decisions"
_MOST_SCORING = 100_000
_MOST_TRAINING = 200_000


@dataclass(frozen=True)
class Leakage:
    """What attackers achieved on one attribute, strongest first. It is a floor: a better attacker may exist."""

    attribute: str
    attacks: list[Attack]
    n_left_out: int
    from_target: Attack | None = None
    from_raw: list[Attack] = field(default_factory=list)
    chance: float = 0.5

    @property
    def auc(self) -> float:
        """Of the strongest attacker, which was chosen on other rows than it is scored on."""
        return self.attacks[0].auc.value

    @property
    def balanced_accuracy(self) -> float:
        return self.attacks[0].balanced_accuracy.value


@dataclass(frozen=True)
class Findings:
    """`performances` starts with the audited model; the others are there for comparison."""

    leakages: dict[str, Leakage]
    performances: list[Performance]
    survival: dict[str, float]
    rows: dict[str, int]


@dataclass(frozen=True)
class Bench:
    """The rows, split and groups on which everything in one audit is measured.

    `counted` has one row of each person on whom an output may be measured without training anything.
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
    ) -> "Bench":
        """`held_out` are the rows to score on; otherwise a random 40% of the people are."""
        order = People.shuffled(sample, np.random.default_rng(seed), z).random_row
        is_held = (
            np.arange(len(order)) >= 0.6 * len(order)
            if held_out is None
            else np.isin(order, held_out)
        )
        others = order[~is_held][:_MOST_TRAINING]
        cut = max(len(others) * 3 // 4, len(others) - _MOST_SCORING // 5)
        sides = Sides(others[:cut], others[cut:], order[is_held][:_MOST_SCORING])
        roles = Roles.fit(sample, types, others, known=known)
        contrasts = roles.between_groups(sample)
        return cls(
            sample,
            roles,
            sides,
            order if held_out is None else order[is_held],
            contrasts,
            seed,
            pos_label,
        )

    @property
    def groups(self) -> dict[str, Groups]:
        return {role: contrast.groups for role, contrast in self.contrasts.items()}

    @property
    def judge(self) -> Judge | None:
        if self.roles.target is None:
            return None
        everyone = Groups(np.zeros(len(self.sample), dtype=np.int64), ["everyone"])
        groups = next(iter(self.groups.values()), everyone)
        return Judge(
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

    def examine(
        self,
        z: pd.DataFrame,
        attackers: Attackers,
        has_raw: bool,
        progress: bool = False,
    ) -> Findings:
        """`z` is a representation, or one column of decisions. The sample's X is the raw table if `has_raw`."""
        inputs = attackers.exposure.numbers
        raw = schema = None
        if has_raw:
            raw, schema = dense_with_schema(
                self.sample.X, self.sides.training, withheld_columns(self.sample)
            )
        roles = list(self.groups)
        leakages = {
            roles[at]: self._leakage(roles[at], attackers, raw)
            for at in counted(len(roles), "Attacking", progress)
        }

        decisions = self.score_decisions(z)
        performances = [] if decisions is None else [decisions]
        if judge := self.judge:
            if decisions is None:
                performances.append(
                    replace(
                        judge.train("Linear model on Z", "linear", inputs),
                        is_audited=True,
                    )
                )
                performances.append(
                    replace(
                        judge.train("Boosted trees on Z", "boosted trees", inputs),
                        is_audited=True,
                    )
                )
            if raw is not None:
                performances.append(
                    judge.train("Linear model on X, no limit", "linear", raw)
                )
                performances.append(
                    judge.train("Boosted trees on X, no limit", "boosted trees", raw)
                )
            performances.append(
                judge.train("Same answer for all", "linear", inputs[:, :0])
            )

        kept = {}
        if raw is not None and schema is not None and decisions is None:
            kept = survival(inputs, raw, schema, self.sides, self.seed)
        return Findings(
            leakages,
            performances,
            kept,
            {side: len(rows) for side, rows in vars(self.sides).items()},
        )

    def score_decisions(self, z: pd.DataFrame) -> Performance | None:
        """Every metric on all the counted rows, if `z` is one column in the target's own labels."""
        judge = self.judge
        if (
            judge is None
            or judge.is_continuous
            or z.shape[1] != 1
            or Outcomes.of(z) is None
        ):
            return None
        keys = judge.target.variables[0].keys
        decisions = label_codes(z.iloc[:, 0], keys, other=len(keys), missing=UNKNOWN)
        if (decisions == len(keys)).any() or (decisions == UNKNOWN).all():
            return None
        judge = replace(judge, sides=replace(self.sides, scoring=self.counted))
        return replace(judge.score(DECISIONS, decisions[self.counted]), is_audited=True)

    def count_decisions(self, outcomes: Outcomes) -> Performance:
        """What can be said of decisions without the true classes: each group's share of each."""
        contrast = next(iter(self.contrasts.values()))
        own = contrast.take(self.counted)
        counts = own.count(outcomes.codes[self.counted], len(outcomes.names))[0]
        shares = np.stack(
            rate_intervals(counts, counts.sum(axis=1, keepdims=True)), axis=-1
        ).tolist()
        groups = [
            {
                "group": name,
                "rows": int(counts[at].sum()),
                "selected": {
                    value: Estimate(*share)
                    for value, share in zip(outcomes.names, shares[at], strict=True)
                },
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
            classes = self.roles.target.groups(self.sample.y)
            indicators = (
                classes.codes[:, None] == np.arange(len(classes.names))
            ).astype(np.float32)
            from_target = Attackers(
                Exposure(indicators), self.sides, self.seed, ("linear",)
            ).on(groups)[0]
        name = getattr(self.roles, role).name
        return Leakage(
            f'"{name}"' if name else f"the {role} attribute",
            attackers.on(groups),
            groups.take(self.sides.scoring).n_unknown,
            from_target,
            []
            if raw is None
            else Attackers(Exposure(raw), self.sides, self.seed).on(groups),
        )


def check_enough_people(bench: Bench) -> None:
    if len(bench.counted) < LEAST_PEOPLE:
        raise InputError(
            f"An audit needs at least {LEAST_PEOPLE} people, but got {len(bench.counted)}."
        )
