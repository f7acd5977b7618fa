"""UCI Adult, which ships in the package. CREDIT.txt beside this file has its source and terms."""

from pathlib import Path
from typing import Literal

import pandas as pd

CREDIT = "Adult, by Becker and Kohavi, UCI Machine Learning Repository, CC BY 4.0"


def load_adult(split: Literal["train", "test"] = "train") -> pd.DataFrame:
    """The 32,561 training or 16,281 test rows. The usual target is `income`."""
    return pd.read_csv(Path(__file__).with_name(f"{split}.csv.gz"), na_values="?")
