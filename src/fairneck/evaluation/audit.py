"""Audit any representation: what attackers read off it, how fair a model on it is, and what it keeps."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from fairneck.data.attributes import Groups, Variable
from fairneck.data.copies import withheld_columns
from fairneck.data.roles import ATTACK, PARITY, Roles
from fairneck.data.sample import Rows, Sample, align, gather
from fairneck.data.splits import People
from fairneck.errors import InputError
from fairneck.evaluation.attacks import Attack, Sides, attack
from fairneck.evaluation.learners import Matrix, dense, dense_with_schema
from fairneck.evaluation.usefulness import Judge, Performance, survival
from fairneck.progress import counted

_LEAST_PEOPLE = 30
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
    """The rows, split and groups on which everything in one audit is measured."""

    sample: Sample
    roles: Roles
    sides: Sides
    groups: dict[str, Groups]
    seed: int

    @classmethod
    def of(cls, sample: Sample, seed: int, held_out: Rows | None = None, known: Roles | None = None) -> "Bench":
        """`held_out` are the rows to score on; otherwise a random 40% of the people are."""
        people = People.shuffled(sample, np.random.default_rng(seed))
        if held_out is None and len(people) < _LEAST_PEOPLE:
            raise InputError(f"An audit needs at least {_LEAST_PEOPLE} people, but got {len(people)}.")
        order = people.random_row
        is_held = np.arange(len(order)) >= 0.6 * len(order) if held_out is None else np.isin(order, held_out)
        others = order[~is_held][:_MOST_TRAINING]
        cut = max(len(others) * 3 // 4, len(others) - _MOST_SCORING // 5)
        sides = Sides(others[:cut], others[cut:], order[is_held][:_MOST_SCORING])
        is_classes = bool(known and known.target and not known.target.variables[0].is_continuous)
        roles = Roles.fit(sample, others, is_classes)
        roles = roles.recalling(known, sample) if known else roles
        contrasts = roles.contrasts(sample)
        fields = {"sensitive": roles.sensitive and PARITY, "private": roles.private and ATTACK}
        return cls(sample, roles, sides, {role: contrasts[name].groups for role, name in fields.items() if name}, seed)

    @property
    def judge(self) -> Judge | None:
        everyone = Groups(np.zeros(len(self.sample), dtype=np.int64), ["everyone"])
        groups = next(iter(self.groups.values()), everyone)
        return Judge(self.roles.target, self.sample.y, groups, self.sides, self.seed) if self.roles.target else None

    def standardised(self, z: Any) -> Matrix:
        return dense(pd.DataFrame(z), self.sides.training)

    def examine(self, z: pd.DataFrame, has_raw: bool, progress: bool = False) -> Findings:
        """`z` is a representation, or one column of decisions. The sample's X is the raw table if `has_raw`."""
        inputs, judge = self.standardised(z), self.judge
        raw, schema = (
            dense_with_schema(self.sample.X, self.sides.training, withheld_columns(self.sample))
            if has_raw
            else (None, None)
        )
        leakages = {}
        for at in counted(len(self.groups), "Attacking", progress):
            role, groups = list(self.groups.items())[at]
            from_target = None
            if self.roles.target:
                classes = self.roles.target.groups(self.sample.y)
                indicators = (classes.codes[:, None] == np.arange(len(classes.names))).astype(np.float32)
                from_target = attack(indicators, groups, self.sides, self.seed, ("linear",))[0]
            leakages[role] = Leakage(
                f'"{name}"' if (name := getattr(self.roles, role).name) else f"the {role} attribute",
                attack(inputs, groups, self.sides, self.seed),
                groups.take(self.sides.scoring).n_unknown,
                from_target,
                [] if raw is None else attack(raw, groups, self.sides, self.seed),
            )
        performances = []
        decisions = _as_decisions(z, judge) if judge else None
        if judge and decisions is not None:
            performances.append(judge.score("These decisions", decisions[self.sides.scoring]))
        elif judge:
            performances.append(judge.train("Linear model on Z", "linear", inputs))
            performances.append(judge.train("Boosted trees on Z", "boosted trees", inputs))
        performances = [replace(each, is_audited=True) for each in performances]
        if judge and raw is not None:
            performances.append(judge.train("Linear model on X, no limit", "linear", raw))
            performances.append(judge.train("Boosted trees on X, no limit", "boosted trees", raw))
        if judge:
            performances.append(judge.train("Same answer for all", "linear", inputs[:, :0]))
        kept = (
            {}
            if raw is None or schema is None or decisions is not None
            else survival(inputs, raw, schema, self.sides, self.seed)
        )
        rows = {
            "learning": len(self.sides.learning),
            "choosing": len(self.sides.choosing),
            "scoring": len(self.sides.scoring),
        }
        return Findings(leakages, performances, kept, rows)


def _as_decisions(z: pd.DataFrame, judge: Judge) -> Rows | None:
    """Class codes, if `z` is one column in the target's own labels."""
    if z.shape[1] != 1 or judge.is_continuous or z.iloc[:, 0].nunique() > 4 * len(judge.target.combinations):
        return None
    column, target = z.iloc[:, 0], judge.target.variables[0]
    return target.codes(column) if set(Variable.fit(column, continuous=False).keys) <= set(target.keys) else None


def audit_sample(Z: Any, X: Any, y: Any, sensitive: Any, private: Any, ids: Any) -> tuple[pd.DataFrame, Sample]:
    """Z, and the rest lined up with it. Without X, the sample's X is Z."""
    if sensitive is None and private is None:
        raise InputError("An audit needs an attribute. Pass sensitive_features= or private_features=.")
    z, raw, *rest = align(Z=Z, X=X, y=y, sensitive_features=sensitive, private_features=private, ids=ids)
    return z, gather(z if raw is None else raw, *rest)
