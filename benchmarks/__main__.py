import argparse
import warnings
from importlib import import_module
from pathlib import Path

import pandas as pd

BENCHMARKS = {
    "speed": "tables through the API, each path beside its peer",
    "commands": "each command beside a script of its peer",
    "images": (
        "fine-tuning beside a plain loop, Figure 6.2's sweep, and the backbones "
        "(needs --data)"
    ),
    "growth": "time and memory at large sizes",
    "gpu": "tables and images on a GPU, beside plain loops and beside the CPU",
    "adult": "the quality of budgets, RFIB and the audit on Adult",
    "classifier": "FairClassifier beside OxonFair and fairlearn (needs --data)",
    "decisions": "ratios, selection rates, costs and regression (needs --data)",
    "monitoring": "drift's alarms, true and false (needs --data)",
    "budgets": "what a limit costs, on small tables and large (needs --data)",
    "eraser": "Eraser beside LEACE and CorrelationRemover (needs --data)",
    "own_model": "a frozen model beside OxonFair, and explain (needs --data)",
    "release": "releases beside LEACE and CorrelationRemover (needs --data)",
    "subgroup": "a subgroup missing from training (needs --data)",
}

parser = argparse.ArgumentParser(
    "python -m benchmarks", epilog="; ".join(f"{k}: {v}" for k, v in BENCHMARKS.items())
)
parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
parser.add_argument(
    "--data",
    type=Path,
    help="a folder with tables/, utkface/ and celeba/; see docs/benchmarks.md",
)
parser.add_argument(
    "--only", default="", help="run only the parts whose name holds this text"
)
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(BENCHMARKS):
    parser.error(
        f"there is no benchmark {unknown.pop()!r}; choose from {', '.join(BENCHMARKS)}"
    )
warnings.simplefilter("ignore")
for name in arguments.names or BENCHMARKS:
    if arguments.data is None and "--data" in BENCHMARKS[name]:
        print(f"\n{name} is skipped: it needs --data")
        continue
    for part in import_module(f"benchmarks.{name}").PARTS:
        if arguments.only in part.__name__:
            table = pd.DataFrame(part(arguments.data and arguments.data.absolute()))
            printed = table.to_string(
                index=False, na_rep="", float_format="{:.4g}".format
            )
            print(f"\n{name}: {part.__name__}\n{printed}", flush=True)
