import time

import numpy as np
import pandas as pd

import fairneck as fn


def timed(function, *arguments, **named):
    start = time.perf_counter()
    result = function(*arguments, **named)
    return time.perf_counter() - start, result


def best_of(repeats, function):
    return min(timed(function)[0] for _ in range(repeats))


def spread(values):
    return f"{np.mean(values):.4f} ± {np.std(values, ddof=1):.4f}"


def adult(split):
    table = fn.load_adult(split)
    return table.drop(columns=["income", "sex"]), (table.income == ">50K").astype(int), table.sex


def table_splits(name, data, seed):
    """Training and test rows, as (X, y, s). Adult has its own split; the others get a random 70% to train on."""
    if name == "adult":
        return adult("train"), adult("test")
    if name == "bank":
        X = pd.read_csv(data / "tables/bank-full.csv", sep=";")
        y, s = X.pop("y") == "yes", X.pop("marital") == "married"
    elif name == "law school":
        X = pd.read_csv(data / "tables/law_school.csv")
        y, s = X.pop("pass_bar"), X.pop("racetxt")
    else:
        X = pd.read_csv(data / "tables/diabetic_data.csv.gz", keep_default_na=False, low_memory=False)
        # fairlearn knows nothing of ids, so each patient keeps one visit.
        X = X[X.race != "?"].drop_duplicates("patient_nbr").drop(columns=["encounter_id", "patient_nbr"])
        y, s = X.pop("readmitted") != "NO", X.pop("race") == "Caucasian"
    trains = np.random.default_rng(seed).random(len(X)) < 0.7
    return [(X[rows], y[rows].astype(int), s[rows]) for rows in (trains, ~trains)]
