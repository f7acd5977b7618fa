import argparse
import warnings
from importlib import import_module
from pathlib import Path

import pandas as pd

BENCHMARKS = {
    "adult": "the quality of budgets, RFIB and the audit on Adult",
    "classifier": "FairClassifier beside fairlearn (needs --data)",
    "subgroup": "a subgroup missing from training (needs --data)",
    "speed": "tables: each path beside its peer",
    "images": "fine-tuning beside a plain loop, and the backbones (needs --data)",
    "growth": "time and memory at large sizes",
}

parser = argparse.ArgumentParser("python -m benchmarks", epilog="; ".join(f"{k}: {v}" for k, v in BENCHMARKS.items()))
parser.add_argument("name", choices=BENCHMARKS)
parser.add_argument("--data", type=Path, help="a folder with tables/, utkface/ and celeba/; see docs/benchmarks.md")
parser.add_argument("--only", default="", help="run only the parts whose name holds this text")
arguments = parser.parse_args()
if arguments.data is None and "--data" in BENCHMARKS[arguments.name]:
    parser.error(f"{arguments.name} needs --data")
warnings.simplefilter("ignore")
for part in import_module(f"benchmarks.{arguments.name}").PARTS:
    if arguments.only in part.__name__:
        table = pd.DataFrame(part(arguments.data))
        print(f"\n{part.__name__}\n{table.to_string(index=False, na_rep='', float_format='{:.4g}'.format)}", flush=True)
