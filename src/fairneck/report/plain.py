"""Results in the types of JSON."""

import dataclasses
import json
import math
from typing import Any

import numpy as np
import pandas as pd

from fairneck.certificates.certificate import Certificate


def json_text(value: Any) -> str:
    return json.dumps(_plain(value), indent=1, allow_nan=False)


def _plain(value: Any) -> Any:
    """Dictionaries, lists, text and numbers. What is not known becomes None."""
    if isinstance(value, Certificate):
        value = value.to_dict()
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
