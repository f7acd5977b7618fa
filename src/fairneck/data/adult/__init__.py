"""UCI Adult. CREDIT.txt beside this file has its source and terms."""

from pathlib import Path
from typing import Literal

import pandas as pd

CREDIT = "Adult, by Becker and Kohavi, UCI Machine Learning Repository, CC BY 4.0"


def load_adult(split: Literal["train", "test"] = "train") -> pd.DataFrame:
    """Load UCI Adult, a census of incomes that ships in the package.

    Parameters
    ----------
    split : {"train", "test"}, default="train"
        Which of the publisher's parts to load.

    Returns
    -------
    DataFrame
        The 32,561 training or 16,281 test rows. The usual target is `income`, and the
        usual sensitive attribute is `sex`.

    Examples
    --------
    >>> import fairneck as fn
    >>> fn.load_adult("test").shape
    (16281, 15)
    """
    return pd.read_csv(Path(__file__).with_name(f"{split}.csv.gz"), na_values="?")
