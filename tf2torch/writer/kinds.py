"""Keeps each feature to one kind throughout a writer's records, as no spec reads two."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tf2torch.native import Kind, _core
from tf2torch.schema.encode import encode_feature, encode_feature_list, encode_record

_EMPTY = 2  # the bytes of a Feature that has a kind, but no value

_Kinds = dict[tuple[str, bool], int]  # by name, and whether that is a feature list's


class Encoder:
    def __init__(self) -> None:
        self._kinds: _Kinds = {}
        self._filled: set[tuple[str, bool]] = set()  # those that have had a value of their kind

    def encode(self, record: Mapping[str, Any], lists: Mapping[str, Any] | None) -> bytes:
        """An Example or a SequenceExample. One that is refused settles no kind."""
        new: _Kinds = {}
        features = {name: self._each(name, False, [record[name]], new)[0] for name in record}
        steps = {
            name: encode_feature_list(self._each(name, True, values, new))
            for name, values in (lists or {}).items()
        }
        self._kinds.update(new)
        return encode_record(features, None if lists is None else steps)

    def _each(self, name: str, is_list: bool, values: Iterable[Any], new: _Kinds) -> list[bytes]:
        if not isinstance(name, str):
            raise TypeError(f"a feature's name must be a str, not {name!r}")
        try:
            if isinstance(values, (str, bytes)):
                raise TypeError("a feature list must be a sequence of steps")
            features = list(map(encode_feature, values))
            # A Feature starts with the field number of its list, which is its kind.
            found = {feature[0] >> 3 for feature in features if feature}
            kind = self._kinds.get((name, is_list))
            if kind is None and found:
                kind = new[name, is_list] = Kind.FLOAT if Kind.FLOAT in found else max(found)
            # An empty array is of floats unless it says otherwise, so it is no reason to convert.
            if any(len(feature) > _EMPTY and feature[0] >> 3 == kind for feature in features):
                self._filled.add((name, is_list))
            converts = (name, is_list) in self._filled
            return features if found <= {kind} else [_as_kind(f, kind, converts) for f in features]
        except (TypeError, ValueError) as error:
            same = TypeError if isinstance(error, TypeError) else ValueError
            raise same(f"Cannot write feature {name!r}: {error}") from None


def _as_kind(feature: bytes, kind: Any, converts: bool) -> bytes:
    """Converts only what loses nothing: an empty list, or integers that float32 holds."""
    if not feature or feature[0] >> 3 == kind:
        return feature
    own, values = _core.decode_record(encode_record({"": feature}))[0][b""]
    if not len(values):
        return encode_feature([], kind)
    if converts and (own, kind) == (Kind.INT64, Kind.FLOAT):
        integers = np.frombuffer(values, np.int64)
        if integers.astype(np.float32).tolist() == integers.tolist():
            return encode_feature(integers, kind)
    raise TypeError(
        f"it is {Kind(own).name.lower()} here, but was {Kind(kind).name.lower()} before, and no "
        "spec reads both. Give it one type from the first record on, such as 0.0 in place of 0. "
        "An empty array has a type too, but [] has none."
    )
