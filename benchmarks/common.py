import ctypes
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import fairneck as fn


def timed(function, *arguments, **named):
    start = time.perf_counter()
    result = function(*arguments, **named)
    return time.perf_counter() - start, result


def peak_mb(status=None):
    """Linux's mark of the most memory that a process has held."""
    status = status or Path("/proc/self/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


def measured(function, *arguments, **named):
    """Seconds, the peak memory in MB above what was held before, and the result."""
    # Freed memory goes back first, or a call could reuse it unseen.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_mb()
    seconds, result = timed(function, *arguments, **named)
    return seconds, peak_mb() - before, result


def command(words, folder):
    """Seconds, peak MB and the output of `python -m words`, start-up included."""
    launch = [
        sys.executable,
        str(Path(__file__).with_name("launch.py")),
        *words.split(),
    ]
    seconds, ran = timed(
        subprocess.run, launch, cwd=folder, capture_output=True, text=True
    )
    if ran.returncode:
        raise RuntimeError(ran.stderr)
    return seconds, peak_mb(ran.stderr), ran.stdout


def simulated(n_rows, seed=0, n_numbers=12, n_categories=20):
    """(X, y, s), with four columns of words. No default was tuned on it."""
    rng = np.random.default_rng(seed)
    s = rng.random(n_rows) < 0.4
    numbers = rng.standard_normal((n_rows, n_numbers), dtype=np.float32)
    numbers[:, :4] += s[:, None]
    X = pd.DataFrame(numbers).add_prefix("number")
    for at, count in enumerate((3, 8, 20, n_categories)):
        codes = (
            rng.permutation(n_rows) % count
            if count > 1000
            else rng.zipf(1.2, n_rows) % count
        )
        X[f"word{at}"] = (
            pd.Series([f"kind {code}" for code in range(count)]).take(codes).array
        )
    score = (
        numbers[:, 2:6].sum(axis=1)
        + numbers[:, 6] * numbers[:, 7]
        + (X.word1 == "kind 1")
    )
    return (
        X,
        pd.Series(score + rng.logistic(size=n_rows) > 1, name="y").astype(int),
        pd.Series(np.where(s, "f", "m"), name="s"),
    )


def best_of(repeats, function):
    return min(timed(function)[0] for _ in range(repeats))


def spread(values):
    return f"{np.mean(values):.4f} ± {np.std(values, ddof=1):.4f}"


def adult(split):
    table = fn.load_adult(split)
    return (
        table.drop(columns=["income", "sex"]),
        (table.income == ">50K").astype(int),
        table.sex,
    )


def table_splits(name, data, seed):
    """Training and test rows, as (X, y, s): Adult's own split, 50,000 of the first
    150,000 and the last 100,000 of ACS, or 70% to train on."""
    if name == "adult":
        return adult("train"), adult("test")
    if name.startswith("acs"):
        X = pd.read_csv(data / "tables/acs_income.csv.gz")
        y = X.pop("high_income")
        s = X.pop("race" if name == "acs by race" else "sex")
        codes = X.columns.drop(["WKHP", "AGEP"])
        X = X.astype(dict.fromkeys(codes, "category"))
        train = np.random.default_rng(seed).permutation(150_000)[:50_000]
        parts = (train, slice(-100_000, None))
        return [(X.iloc[rows], y.iloc[rows], s.iloc[rows]) for rows in parts]
    if name == "dutch":
        X = pd.read_csv(data / "tables/dutch.csv.gz")
        y = X.pop("occupation")
        s = X.pop("sex")
        X = X.astype("category")
    elif name == "bank":
        X = pd.read_csv(data / "tables/bank-full.csv", sep=";")
        y = X.pop("y") == "yes"
        s = X.pop("marital") == "married"
    elif name == "compas":
        X = pd.read_csv(data / "tables/compas.csv")
        y = X["two_year_recid"]
        s = X["race"] == "African-American"
        X = X[
            [
                "sex",
                "age",
                "juv_fel_count",
                "juv_misd_count",
                "juv_other_count",
                "priors_count",
                "c_charge_degree",
            ]
        ]
    elif name == "law school":
        X = pd.read_csv(data / "tables/law_school.csv")
        y = X.pop("pass_bar")
        s = X.pop("racetxt")
    else:
        X = pd.read_csv(
            data / "tables/diabetic_data.csv.gz",
            keep_default_na=False,
            low_memory=False,
        )
        # fairlearn knows nothing of ids, so each patient keeps one visit.
        X = (
            X[X.race != "?"]
            .drop_duplicates("patient_nbr")
            .drop(columns=["encounter_id", "patient_nbr"])
        )
        y = X.pop("readmitted") != "NO"
        s = X.pop("race") == "Caucasian"
    trains = np.random.default_rng(seed).random(len(X)) < 0.7
    return [(X[rows], y[rows].astype(int), s[rows]) for rows in (trains, ~trains)]
