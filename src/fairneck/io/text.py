"""Quick checks on a whole column of text, from the bytes that Arrow holds it in."""

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray


def stripped(column: pd.Series) -> pd.Series:
    # As signed bytes, all that is beyond ASCII sorts below the space too.
    if any((part <= ord(" ")).any() for part in _bytes(column)):
        return column.str.strip()
    return column


def may_hold(column: pd.Series, character: str) -> bool:
    """False only if no cell has this ASCII character."""
    return any((part == ord(character)).any() for part in _bytes(column))


def _bytes(column: pd.Series) -> list[NDArray[np.int8]]:
    """The cells' UTF-8, and perhaps that of other rows if the column is a slice."""
    chunks = pa.table({"text": column})["text"].chunks
    return [np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in chunks]
