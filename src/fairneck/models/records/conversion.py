"""From a model's classes to its records, and back."""

from typing import Any

import msgspec
import numpy as np

from fairneck.models.records.base import RECORD_FOR, Record


def to_record(value: Any) -> Any:
    if record := RECORD_FOR.get(type(value)):
        return record(
            *(to_record(getattr(value, name)) for name in record.__struct_fields__)
        )
    if isinstance(value, dict):
        # JSON has no NaN, and a figure that is not known is the same as none.
        return {
            key: to_record(each) for key, each in value.items() if not _is_unknown(each)
        }
    return [to_record(each) for each in value] if isinstance(value, list) else value


def from_record(value: Any) -> Any:
    if isinstance(value, Record):
        return value.stands_for(**from_record(msgspec.structs.asdict(value)))
    if isinstance(value, dict):
        return {key: from_record(each) for key, each in value.items()}
    return [from_record(each) for each in value] if isinstance(value, list) else value


def _is_unknown(value: Any) -> bool:
    return isinstance(value, float) and not np.isfinite(value)
