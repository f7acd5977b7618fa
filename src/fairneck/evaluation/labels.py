"""What each metric and bound is called in tables and figures."""

from fairneck.criteria import CRITERIA, Criterion


def metric_of(criterion: Criterion) -> str:
    """The name of the metric that measures a criterion. A gap is 0 for equal groups."""
    return f"{criterion.name}_gap" if criterion.equal == 0 else criterion.name


def _capitalised(title: str) -> str:
    return title[0].upper() + title[1:]


# The criteria by the names of their metrics, and of their bounds in a sweep's table.
MEASURED = {metric_of(each): each for each in CRITERIA.values()}
CERTIFIED = {f"certified_{name}": each for name, each in CRITERIA.items()}

LABELS = {
    "accuracy": "Accuracy",
    "r2": "R²",
    "equal_opportunity_gap": "Equal opportunity gap",
    "accuracy_gap": "Accuracy gap",
    "min_group_accuracy": "Worst group's accuracy",
    "min_cell_accuracy": "Worst cell's accuracy",
    "discrimination": "Gap in mean probability",
    "mean_prediction_gap": "Gap in mean prediction (SD)",
    "attacker_auc": "Attacker's AUC",
    "kept": "Share of X kept",
    **{name: _capitalised(each.title) for name, each in MEASURED.items()},
    **{name: f"Certified {each.title}" for name, each in CERTIFIED.items()},
}

# What a table of several models shows, of the metrics that it has.
MAIN_METRICS = ["accuracy", "r2", "kept", "mean_prediction_gap", *MEASURED]
