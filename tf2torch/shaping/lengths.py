"""How long each record is, from stored lengths or a scan, and the check of that as it is read."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from tf2torch.engine.parser import Parsed, Parser
from tf2torch.errors import CorruptRecordError, SchemaError
from tf2torch.order.groups import Lengths
from tf2torch.order.permutation import Ids
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.batch.rows import items_of, lengths_of
from tf2torch.schema.derive import Derived
from tf2torch.schema.inference.survey import LIST_PREFIX
from tf2torch.schema.ragged import Ragged
from tf2torch.schema.schema import Schema
from tf2torch.schema.specs import FeatureList, Repeated, Spec
from tf2torch.schema.tensors import Raw
from tf2torch.shaping.keeping import SECTION
from tf2torch.shaping.measure import measure, place_of
from tf2torch.shaping.units.whole_records import RecordUnits

BYTES_PREFIX = "bytes of/"
_KEEP_STEPS = "derive must keep the number of steps. Give any other result a name of its own."
_SAME_EACH_TIME = (
    "derive's function must give a record the same length each time, whatever its Seed. If it has "
    "changed, give it a new version."
)
_STALE = (
    "The data has changed since it was measured. If its lengths are stored, write them again with "
    f"'tf2torch index --lengths KEY'; otherwise delete the folder {SECTION} in the cache."
)


def count_timesteps(value: Any) -> Ids:
    """The size of each row's first dimension, even if another is the one that varies."""
    if isinstance(value, Ragged) and value.dim:
        return np.full(len(value), value.values.shape[1])
    return lengths_of(value)


def require_timesteps(schema: Schema, keys: Sequence[str], purpose: str) -> None:
    for key in keys:
        if not (spec := (schema.specs or {})[key]).has_timesteps:
            raise ValueError(f"{key!r} is {spec!r}, which has no steps to {purpose}")


def stored_name(key: str, spec: Spec) -> str:
    """What `tf2torch index --lengths` files a feature's lengths under."""
    if isinstance(spec, Raw):
        return BYTES_PREFIX + key
    is_list = isinstance(spec, FeatureList)
    return LIST_PREFIX + key.removeprefix(LIST_PREFIX) if is_list else key


def _stored_per_timestep(spec: Spec) -> int | None:
    """A list's timesteps are stored as such, a `Raw`'s bytes, and any other feature's values."""
    if isinstance(spec, Raw):
        first, *rest = spec.last_sizes() or [0]
        is_plain = first is None and None not in rest
        return spec.dtype.itemsize * math.prod(filter(None, rest)) if is_plain else None
    if not isinstance(spec, Repeated):
        return None
    return 1 if isinstance(spec, FeatureList) else spec.column().width


class RecordLengths:
    """Each record's length in `keys`, which must agree. If they do not, a key gets `advice`.

    `schema` is what to measure. It may have fewer of the keys than a batch that is checked.
    """

    way = "agreed"  # tells its measurements from those of a subclass

    def __init__(
        self,
        units: RecordUnits,
        parser: Parser,
        keys: Sequence[str],
        schema: Schema,
        advice: Callable[[str], str] = str,
    ) -> None:
        self._units, self._parser, self._advice = units, parser.with_schema(schema), advice
        self._derived = [k for k in keys if isinstance((parser.schema.specs or {})[k], Derived)]
        # Stored keys first, so that a disagreement is blamed on a derived one.
        self._keys = sorted(keys, key=self._derived.__contains__)
        self.is_derived = bool(schema.derivations)

    @lazy
    def values(self) -> Lengths:
        purpose, known = ("lengths", self._keys, self.way), self._stored()
        return measure(self._units, self._parser, purpose, self.dtype, self.of, known)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<u4")

    def of(self, parsed: Parsed) -> Ids:
        keys = [key for key in self._keys if key in parsed.batch]
        wanted = count_timesteps(parsed.batch[keys[0]])
        for key in keys[1:]:
            if (differs := (found := count_timesteps(parsed.batch[key])) != wanted).any():
                row = int(differs.argmax())
                raise SchemaError(
                    f"feature {key!r} has {found[row]} steps, but {keys[0]!r} has {wanted[row]}.",
                    self._advice(key),
                    place=self._parser.place(parsed.records, row),
                    feature=key,
                )
        return wanted

    def check(self, parsed: Parsed, measured: Lengths) -> None:
        """Raises unless the records that were read are as long as the plan took them to be."""
        if not (differs := (found := self.of(parsed)) != measured).any():
            return
        key, row = self._keys[0], int(differs.reshape(len(differs), -1).any(1).argmax())
        cause = f"feature {key!r} has {found[row]} steps, but {measured[row]} were measured."
        place = self._parser.place(parsed.records, row)
        if key in self._derived:
            # Unless the function's own results were measured, the stored key's length was.
            advice = _SAME_EACH_TIME if self.is_derived else _KEEP_STEPS
            raise SchemaError(cause, advice, place=place, feature=key)
        raise CorruptRecordError(cause, _STALE, place=place, feature=key)

    def _stored(self) -> list[Lengths | None]:
        """For each piece, what lengths stored beside the data say."""
        given: Mapping[str, Spec] = {} if self.is_derived else self._parser.schema.given or {}
        widths = {
            stored_name(key, spec): width
            for key, spec in given.items()
            if (width := _stored_per_timestep(spec))
        }
        if not widths:
            return []
        return [
            self._combined([counts // widths[name] for name, counts in stored.items()])
            for stored in self._units.store.stored_lengths(list(widths))
        ]

    def _combined(self, by_key: list[Lengths]) -> Lengths | None:
        """From the stored lengths of some keys, if those are enough."""
        return np.max(by_key, axis=0) if by_key else None

    def refuse_longer(self, limit: int, argument: str, column: int | None = None) -> None:
        values = self.values if column is None else self.values[:, column]
        if values.max(initial=0) <= limit:
            return
        too_long, key = np.flatnonzero(values > limit), self._keys[column or 0]
        is_one = len(self._keys) == 1 or column is not None
        subject = f"feature {key!r}" if is_one else f"the longest of {self._keys}"
        raise SchemaError(
            f"{subject} has {values[too_long[0]]} values, but {argument} is {limit}.",
            f"{len(too_long)} record(s) are too long, the longest with {values.max()}. Raise "
            f"{argument}, leave them out with filter(), or derive() a shorter copy under a new "
            "name.",
            place=place_of(self._units, self._parser, int(too_long[0])),
            feature=key,
        )


class LongestLengths(RecordLengths):
    """The longest of the keys counts. One that is an integer scalar states a length."""

    way = "longest"

    def of(self, parsed: Parsed) -> Ids:
        longest: Ids = np.max([self._of_key(key, parsed) for key in self._keys], axis=0)
        return longest

    def _of_key(self, key: str, parsed: Parsed) -> Ids:
        if not (isinstance(value := parsed.batch[key], Tensor) and value.ndim == 1):
            return lengths_of(value)
        stated: Ids = value.numpy().astype(np.int64)
        if (is_bad := (stated < 0) | (stated >= 2**31)).any():
            raise SchemaError(
                f"feature {key!r} is {stated[is_bad][0]}, which is no length.",
                "Leave such records out with filter().",
                place=self._parser.place(parsed.records, int(is_bad.argmax())),
                feature=key,
            )
        return stated

    def _combined(self, by_key: list[Lengths]) -> Lengths | None:
        return super()._combined(by_key) if len(by_key) == len(self._keys) else None


class SeparateLengths(RecordLengths):
    """`values` is [records, keys], with the keys in the order of `columns`."""

    way = "each"

    @property
    def columns(self) -> list[str]:
        return self._keys

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(("<u4", (len(self._keys),)))

    def of(self, parsed: Parsed) -> Ids:
        return np.stack([count_timesteps(parsed.batch[key]) for key in self._keys], axis=1)

    def _stored(self) -> list[Lengths | None]:
        return []


LOST = -1


def timesteps_of(value: Any) -> tuple[Any, Ids]:
    """All rows' timesteps in a row, and how many each has."""
    if isinstance(value, Tensor):
        return value.flatten(0, 1), np.full(len(value), value.shape[1])
    if isinstance(value, Ragged) and value.dim:  # timesteps come first, and each is ragged
        per_record = value.values.shape[1]
        rows = [timestep for record in value for timestep in record]
        if not rows:
            return Ragged(value.values[:, 0], value.offsets, value.dim - 1), np.zeros(0, np.int64)  # type: ignore[index]
        return Ragged.from_rows(rows, value.dim - 1), np.full(len(value), per_record)
    items, offsets = items_of(value)
    return items, np.diff(offsets.numpy())
