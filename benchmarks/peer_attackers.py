"""An audit as a scikit-learn user writes one.

Four kinds of attacker with their defaults, on one split.
"""

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def strongest_auc(Z, groups):
    train, test, known, unknown = train_test_split(
        Z, pd.factorize(groups)[0], test_size=0.4, random_state=0
    )
    attackers = (
        LogisticRegression(),
        HistGradientBoostingClassifier(),
        KNeighborsClassifier(),
        MLPClassifier(early_stopping=True),
    )
    return max(
        roc_auc_score(
            unknown,
            make_pipeline(StandardScaler(), each)
            .fit(train, known)
            .predict_proba(test)[:, 1],
        )
        for each in attackers
    )
