"""fairlearn's ExponentiatedGradient on LightGBM."""

from fairlearn.reductions import DemographicParity, EqualizedOdds, ExponentiatedGradient
from lightgbm import LGBMClassifier

# The peer's trees get their settings from the same comparison as ours did.
TREES = {
    "n_estimators": 120,
    "num_leaves": 12,
    "learning_rate": 0.15,
    "colsample_bytree": 0.5,
    "reg_lambda": 5,
    "max_cat_to_onehot": 255,
}


def as_categories(table):
    return table.apply(
        lambda column: (
            column if column.dtype.kind in "if" else column.astype("category")
        )
    )


def reduction(field="demographic_parity", seed=0):
    moment = (DemographicParity if field == "demographic_parity" else EqualizedOdds)(
        difference_bound=0.01
    )
    return ExponentiatedGradient(
        LGBMClassifier(**TREES, random_state=seed, verbosity=-1), moment
    )
