"""What every record has, and the types of their fields."""

from typing import Annotated, ClassVar

import msgspec
import numpy as np

from fairneck.data.attributes import MAX_GROUPS

# In the file, an array is the key under which safetensors holds it.
Array = np.ndarray
Count = Annotated[int, msgspec.Meta(ge=0)]
ClassCount = Annotated[int, msgspec.Meta(ge=0, le=MAX_GROUPS)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
NotNegative = Annotated[float, msgspec.Meta(ge=0)]
Figures = dict[str, float]

# Each record enters itself here, under the class that it stands for.
RECORD_FOR: dict[type, type["Record"]] = {}


class Record(
    msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="record"
):
    stands_for: ClassVar[type]

    def __init_subclass__(cls) -> None:
        RECORD_FOR[cls.stands_for] = cls
