"""Train the user's estimator, or take it as it is, and score the rows with it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from fairneck.data.problem import Problem
from fairneck.data.roles import ColumnTypes
from fairneck.data.sample import Rows
from fairneck.data.schema import Column
from fairneck.data.variables import UNKNOWN, Variable
from fairneck.errors import InputError
from fairneck.io.cells import label_codes, name_key, read_numbers
from fairneck.maths.margins import Floats
from fairneck.models.own.attaching import thawed
from fairneck.models.own.made_up_rows import MadeUpColumn
from fairneck.models.own.sources import OwnEstimator, agree, columns_named

# Under this many people, a model of two thirds of them is too unlike that of all.
_SMALL_TABLE = 10_000
# The made-up rows follow the columns of about this many people.
_DESCRIBED_PEOPLE = 2000
_METHODS = ("predict_proba", "decision_function", "predict")
# How `withheld_columns` ends its reasons.
_SENSITIVE = "a sensitive attribute"
_ROLES = ("the target", _SENSITIVE, "a private attribute", "the id")


def fit_estimator(
    estimator: Any, problem: Problem, types: ColumnTypes, seed: int
) -> tuple[OwnEstimator, int, Floats]:
    """The source, its direction, and its scores as (rows, models, outputs)."""
    is_frozen = isinstance(estimator, FrozenEstimator)
    inner = thawed(estimator)
    columns = _columns_it_names(inner, problem) if is_frozen else problem.schema.columns
    stated = {name_key(name) for name in types}
    withheld = [
        column
        for column in columns
        if _is_withheld(column, problem, is_frozen, name_key(column.name) in stated)
    ]
    names = [column.name for column in columns if column not in withheld]
    X = columns_named(problem.cohort.sample.X, names, problem.schema)
    people = problem.seen.one_each
    seen = X.take(people[:: 1 + len(people) // _DESCRIBED_PEOPLE])
    rng = np.random.default_rng(seed)
    blank = OwnEstimator(
        type(inner).__name__,
        any(isinstance(part, FrozenEstimator) for part in _parts(estimator)),
        [MadeUpColumn.of(column, rng) for _, column in seen.items()],
        not problem.schema.has_names and all(each.kind in "fiub" for each in X.dtypes),
        problem.schema.has_names,
        _method(inner),
        [],
        [],
    )
    try:
        if is_frozen:
            source, direction = _described(blank, inner, _target(problem))
            scores = source.scores(X)[:, None]
        else:
            source, direction, scores = _train(blank, estimator, X, problem, seed)
    except InputError as error:
        if not withheld:
            raise
        raise InputError(f"{error} {_about(withheld, is_frozen)}") from error
    return _with_answers(source), direction, scores


def gives_numbers(estimator: Any) -> bool:
    """Whether it is a regressor."""
    return _method(thawed(estimator)) == "predict"


def _columns_it_names(estimator: Any, problem: Problem) -> list[Column]:
    """Those of X that a fitted estimator knows, in its order. Without names, all."""

    def key(name: object) -> str:
        # LightGBM writes a space in a name as an underscore.
        return str(name).replace(" ", "_")

    columns = problem.schema.columns
    by_name = {key(each.name): each for each in columns}
    by_name |= {each.name: each for each in columns}
    known = getattr(estimator, "feature_names_in_", ())
    return [by_name[name] for name in known if name in by_name] or columns


def _is_withheld(
    column: Column, problem: Problem, is_frozen: bool, is_stated: bool
) -> bool:
    if column.kind != "ignored":
        return False
    if column.note.endswith(_SENSITIVE):
        # A frozen model may need S, and the user may have said that S is to be read.
        return not (is_frozen and problem.table.sensitive is not None)
    if column.note == "is an identifier":
        # Free text looks like one too, and a frozen model has chosen its columns.
        return not (is_frozen or is_stated)
    return column.note.endswith(_ROLES)


def _about(withheld: list[Column], is_frozen: bool) -> str:
    reasons = "; ".join(f"{each.name!r} {each.note}" for each in withheld[:10])
    text = f"Some columns were kept from it: {reasons}."
    if is_frozen and any(each.note.endswith(_SENSITIVE) for each in withheld):
        text += " A frozen model that reads S needs reads_sensitive=True."
    if any(each.note == "is an identifier" for each in withheld):
        text += " To hand over one that is no id, give its type in column_types."
    return text


def _method(estimator: Any) -> str:
    method = next((name for name in _METHODS if hasattr(estimator, name)), None)
    has_tags = hasattr(estimator, "__sklearn_tags__")
    if method is None or (
        method == "predict" and has_tags and is_classifier(estimator)
    ):
        raise InputError(
            f"A limit is met by moving people near the cut-off, and your "
            f"{type(estimator).__name__} gives no scores. Use an estimator with "
            "predict_proba or decision_function, or a regressor."
        )
    return method


def _parts(estimator: Any) -> list[Any]:
    return [estimator, *estimator.get_params().values()]


def _target(problem: Problem) -> Variable:
    assert problem.cohort.roles.target is not None
    return problem.cohort.roles.target.variables[0]


def _described(
    blank: OwnEstimator, estimator: Any, target: Variable, has_codes: bool = False
) -> tuple[OwnEstimator, int]:
    """With a fitted estimator and the outputs that matter, and with its direction.

    One that `has_codes` was taught the classes' places, and not their labels.
    """
    source = replace(blank, estimator=estimator, outputs=[0])
    if blank.method == "predict":
        return source, 0
    if not hasattr(estimator, "classes_"):
        raise InputError(
            f"Your {blank.kind} has no classes_ to say what its scores are of. It must "
            "be fitted, and be a classifier or a regressor."
        )
    theirs = pd.Series(list(estimator.classes_))
    labels = [str(label) for label in theirs]
    codes = label_codes(theirs, target.keys, UNKNOWN, UNKNOWN).tolist()
    if has_codes:
        codes = theirs.tolist()
        labels = [str(target.labels[code]) for code in codes]
    is_matched = UNKNOWN not in codes and not target.is_continuous
    if len(codes) == 2 and (target.is_continuous or len(target.keys) == 2):
        # The one score is of its second class. If that is named unlike ours, as 1 is
        # for "yes", the rows show which of ours it is.
        direction = codes[1] - codes[0] if is_matched else 0
        output = int(blank.method == "predict_proba")
        return replace(source, outputs=[output], output_labels=labels[1:]), direction
    if not is_matched or len(codes) < 3:
        raise InputError(
            f"Your {blank.kind} has the classes {labels[:10]}, and y has "
            f"{'numbers' if target.is_continuous else target.labels[:10]}. They must "
            "be the same, with rows of each to learn from."
        )
    outputs = [codes.index(at) if at in codes else -1 for at in range(len(target.keys))]
    ours = [str(label) for label in target.labels]
    return replace(source, outputs=outputs, output_labels=ours), 1


def _train(
    blank: OwnEstimator, estimator: Any, X: pd.DataFrame, problem: Problem, seed: int
) -> tuple[OwnEstimator, int, Floats]:
    """One clone learns from all seen rows, and others each leave a fold out."""
    sample = problem.cohort.sample
    target = _target(problem)
    assert sample.y is not None
    y = sample.y.iloc[:, 0]
    codes = target.codes(y)
    # A regressor needs numbers, and XGBoost takes no labels but the classes' places.
    modules = [type(each).__module__ for each in _parts(estimator)]
    is_xgboost = any(name.startswith("xgboost") for name in modules)
    has_codes = not target.is_continuous and (blank.method == "predict" or is_xgboost)
    labels: NDArray[Any] = codes
    if target.is_continuous:
        labels = read_numbers(y)
    elif blank.method == "predict" and len(target.keys) > 2:
        raise InputError(
            f"Your {blank.kind} gives one number, and y has {len(target.keys)} "
            "classes. Use a classifier."
        )
    elif not has_codes:
        labels = pd.Series(target.labels).to_numpy()[codes]

    def trained(rows: Rows) -> tuple[OwnEstimator, int]:
        rows = rows[codes[rows] != UNKNOWN]
        model = _seeded(clone(estimator), seed)
        weights = {}
        if sample.weights is not None:
            weights[_weight_argument(model)] = sample.training_weights(rows)
        try:
            model.fit(blank.handed(X.take(rows)), labels[rows], **weights)
        except Exception as error:
            raise InputError(
                f"Your {blank.kind} failed in fit: {str(error)[:300].rstrip('.')}. It "
                "gets the columns of X as they are, so put any encoding in a Pipeline."
            ) from error
        return _described(blank, model, target, has_codes)

    seen = problem.seen.rows
    source, direction = trained(seen)
    scores = np.repeat(source.scores(X)[:, None], 2, axis=1)
    n_folds = 5 if len(problem.seen.one_each) < _SMALL_TABLE else 3
    folds = problem.cohort.people.of_row[seen] % n_folds
    for fold in np.unique(folds):
        left_out = seen[folds == fold]
        scores[left_out, 1] = trained(seen[folds != fold])[0].scores(X.take(left_out))
    return source, direction, scores


def _seeded(estimator: Any, seed: int) -> Any:
    """So that our `random_state` repeats the fit. Seeds that the user set are kept."""
    unset = [
        name
        for name, value in estimator.get_params().items()
        if name.split("__")[-1] == "random_state" and value is None
    ]
    return estimator.set_params(**dict.fromkeys(unset, seed))


def _weight_argument(estimator: Any) -> str:
    is_routed = sklearn.get_config()["enable_metadata_routing"]
    if isinstance(estimator, Pipeline) and not is_routed:
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_argument(last)}"
    return "sample_weight"


def _with_answers(source: OwnEstimator) -> OwnEstimator:
    """With what it says of the made-up rows, by which it is known later."""
    try:
        rows = source.made_up_rows
        answers = source.scores(rows)
    except (TypeError, ValueError):
        return source
    if not agree(source.scores(rows[::-2]), answers[::-2]):
        raise InputError(
            f"Your {source.kind} gives one row different scores from call to call, or "
            "beside other rows. A certificate is for decisions that follow from the "
            "row alone, so turn off what is random or looks at the batch."
        )
    return replace(source, answers=answers)
