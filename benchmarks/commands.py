"""Each command from CSV to its files, beside a peer's script, start-up included."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import adult, command, simulated

ROLES = "--target y --sensitive s"
ALPHAS = " ".join(map(str, np.linspace(0.3, 0.9, 8)))
SWEEP = f"--method rfib --batch-size 128 --max-epochs 5 --alpha {ALPHAS}"
# Our words, and the peer script's if there is one. Later ones use earlier ones' files.
COMMANDS = {
    "fit --classifier": (
        f"fit train.csv {ROLES} --max-dp 0.05 --classifier --out c",
        "fit train.csv",
    ),
    "fit --max-dp": (f"fit train.csv {ROLES} --max-dp 0.1 --out b", None),
    "sweep of 8": (
        f"sweep train.csv {ROLES} {SWEEP} --no-alternatives --choose 0 --out e",
        "sweep train.csv 8 5",
    ),
    "transform": (
        "transform e/model.fairneck new.csv --out z.csv",
        "transform new.csv",
    ),
    "predict": (
        "predict c/model.fairneck new.csv --out decisions.csv",
        "predict new.csv",
    ),
    "certify": ("certify b/model.fairneck new.csv", None),
    "audit": (
        "audit z.csv --labels groups.csv --sensitive s",
        "audit z.csv groups.csv",
    ),
    "export": ("export b/model.fairneck --out model.onnx", None),
}


def save(folder, name, X, y, s):
    X.assign(y=y, s=s).to_csv(Path(folder, name), index=False)


def commands(_):
    """Our fit and sweep also attack, certify and report, which the scripts do not."""
    tables = {
        "Adult": (adult("train"), adult("test")),
        "simulated": (simulated(60_000), simulated(500_000, 1)),
    }
    for name, (train, test) in tables.items():
        with tempfile.TemporaryDirectory() as folder:
            save(folder, "train.csv", *train)
            save(folder, "new.csv", *test)
            pd.DataFrame({"s": test[2]}).to_csv(Path(folder, "groups.csv"), index=False)
            for title, (ours, theirs) in COMMANDS.items():
                yield {"table": name, "command": title} | compare(ours, theirs, folder)


def compare(ours, theirs, folder):
    seconds, megabytes, _ = command(f"fairneck {ours}", folder)
    row = {"seconds": seconds, "MB": megabytes}
    if theirs:
        script = f"benchmarks.peer_scripts {theirs}"
        row["their seconds"], row["their MB"], _ = command(script, folder)
        row["speed-up"] = row["their seconds"] / seconds
    return row


def start(_):
    with tempfile.TemporaryDirectory() as folder:
        for words in ("--help", "demo"):
            yield {"command": words} | compare(words, None, folder)


PARTS = [commands, start]
