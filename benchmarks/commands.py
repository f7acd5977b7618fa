"""Each command from CSV to its files, beside a script of its peer. Start-up is included."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import adult, command, simulated

ROLES = "--target y --sensitive s"
ALPHAS = " ".join(map(str, np.linspace(0.3, 0.9, 8)))


def save(folder, name, X, y, s):
    X.assign(y=y, s=s).to_csv(Path(folder, name), index=False)


def commands(_):
    """Our fit and sweep also attack, certify and write a report, which the scripts do not."""
    method = "--method rfib --batch-size 128 --max-epochs 5"
    for name, (train, test) in {
        "Adult": (adult("train"), adult("test")),
        "simulated": (simulated(60_000), simulated(500_000, 1)),
    }.items():
        with tempfile.TemporaryDirectory() as folder:
            save(folder, "train.csv", *train)
            save(folder, "new.csv", *test)
            for title, ours, theirs in (
                (
                    "fit --classifier",
                    f"fit train.csv {ROLES} --max-dp 0.05 --classifier --out c",
                    "fit train.csv",
                ),
                ("fit --max-dp", f"fit train.csv {ROLES} --max-dp 0.1 --out b", None),
                (
                    "sweep of 8",
                    f"sweep train.csv {ROLES} {method} --alpha {ALPHAS} --no-alternatives --choose 0 --out e",
                    "sweep train.csv 8 5",
                ),
                (
                    "transform",
                    "transform e/model.fairneck new.csv --out z.csv",
                    "transform new.csv",
                ),
                (
                    "predict",
                    "predict c/model.fairneck new.csv --out decisions.csv",
                    "predict new.csv",
                ),
                ("certify", "certify b/model.fairneck new.csv", None),
                (
                    "audit",
                    "audit z.csv --labels groups.csv --sensitive s",
                    "audit z.csv groups.csv",
                ),
                ("export", "export b/model.fairneck --out model.onnx", None),
            ):
                if title == "audit":
                    pd.DataFrame({"s": test[2]}).to_csv(
                        Path(folder, "groups.csv"), index=False
                    )
                seconds, megabytes, _ = command(f"fairneck {ours}", folder)
                row = {
                    "table": name,
                    "command": title,
                    "seconds": seconds,
                    "MB": megabytes,
                }
                if theirs:
                    their_seconds, their_megabytes, _ = command(
                        f"benchmarks.peer_scripts {theirs}", folder
                    )
                    row |= {
                        "their seconds": their_seconds,
                        "their MB": their_megabytes,
                        "speed-up": their_seconds / seconds,
                    }
                yield row


def start(_):
    with tempfile.TemporaryDirectory() as folder:
        for words in ("--help", "demo"):
            yield dict(
                zip(
                    ("command", "seconds", "MB"),
                    (words, *command(f"fairneck {words}", folder)),
                    strict=False,
                )
            )


PARTS = [commands, start]
