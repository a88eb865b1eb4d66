"""Turns records and batches into frames, and keeps each feature to one kind throughout."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tf2torch.native import Kind, _core, name_to_bytes
from tf2torch.schema.encode import STRINGS, BadItemError, Flat, Offsets, as_kind, flat_value, within
from tf2torch.schema.inference.survey import LIST_PREFIX, stored_name
from tf2torch.writer.columns import column_of, is_empty, list_of, ready_columns, rows_of

if TYPE_CHECKING:
    from tf2torch.schema.specs import Spec

Kinds = dict[tuple[str, bool], Kind]  # by name, and whether that is a feature list's
Frames = tuple[bytes, Offsets]  # end to end, and their sizes

_SINGLE = {int: Kind.INT64, bool: Kind.INT64, float: Kind.FLOAT, bytes: Kind.BYTES, str: Kind.BYTES}
_MOST_SIGNATURES = 256


class Encoder:
    """What is refused settles no kind."""

    def __init__(self, specs: Mapping[str, "Spec"] | None = None) -> None:
        self.specs, self.kinds = specs or {}, Kinds()
        self._filled: set[tuple[str, bool]] = set()  # those that have had a value of their kind
        # For the names and types of a record's values, those that `_core.encode` does not take.
        self._to_flatten: dict[tuple[Any, ...], list[str]] = {}

    def record(self, record: Mapping[str, Any], lists: Mapping[str, Any] | None) -> bytes:
        """One frame: an Example or, with `lists`, a SequenceExample."""
        is_plain = lists is None and not self.specs
        signature = (*record, *map(type, record.values()))
        if is_plain and (names := self._to_flatten.get(signature)) is not None:
            with contextlib.suppress(OverflowError, TypeError, ValueError):  # below, it is worded
                flats = {name: flat_value(record[name]) for name in names}
                are_settled = all(self._is_settled(name, flat.kind) for name, flat in flats.items())
                if are_settled and (frame := _core.encode({**record, **flats}, None, 1)[0]):
                    return frame
        columns = {}
        for name, value in record.items():
            with naming(name):
                columns[name] = [value] if name in self.specs else flat_value(value)
        for name, steps in (lists or {}).items():
            with naming(name):
                if isinstance(steps, STRINGS):
                    raise TypeError("a feature list must be a sequence of steps")
                rows = [steps if hasattr(steps, "__len__") else list(steps)]
                key = LIST_PREFIX + name if name in record else name
                columns[key] = rows if key in self.specs else list_of(rows)
        frame = self._encode(columns, 1, lists is not None, None)[0]
        if is_plain and len(self._to_flatten) < _MOST_SIGNATURES:
            singles = {name: _SINGLE.get(type(value)) for name, value in record.items()}
            names = [name for name, kind in singles.items() if not self._is_settled(name, kind)]
            self._to_flatten[signature] = names
        return frame

    def _is_settled(self, name: str, kind: Kind | None) -> bool:
        return (name, False) in self._filled and self.kinds[name, False] == kind

    def filled_kinds(self) -> Kinds:
        return {key: self.kinds[key] for key in self._filled}

    def batch(self, batch: Mapping[str, Any], first_row: int = 0) -> Frames:
        """A frame for each row. Errors count the rows from `first_row`."""
        if not self.specs and (ready := ready_columns(batch)):
            return self._encode(ready, next(iter(ready.values())).features, False, first_row)
        columns: dict[str, Any] = {}
        for name, value in batch.items():
            with naming(name, first_row):
                columns[name] = rows_of(value)
        if not columns:
            raise ValueError("the batch has no feature, so it has no rows to count")
        first, rows = next(iter(columns)), len(next(iter(columns.values())))
        for name, column in columns.items():
            with naming(name, first_row):
                if len(column) != rows:
                    uneven = ValueError(f"it has {len(column)} rows, but {first!r} has {rows}")
                    raise BadItemError(min(rows, len(column)), uneven)
                if name not in self.specs:
                    columns[name] = column_of(column)
        return self._encode(columns, rows, False, first_row)

    def _encode(
        self, columns: dict[str, Any], rows: int, has_lists: bool, first_row: int | None
    ) -> Frames:
        """`columns` has a `Flat` for each name that has no spec, and else its rows."""
        parts: tuple[dict[bytes, Flat], ...] = {}, {}
        settled: dict[tuple[str, bool], Flat] = {}
        for name, flat in self._stored(columns, rows, first_row).items():
            is_list = flat.steps is not None
            key = stored_name(name, is_list), is_list
            if self.kinds.get(key, flat.kind) != flat.kind and flat.kind:
                with naming(name, first_row), within(1 if flat.steps is None else flat.steps):
                    # An empty array is of floats unless it says otherwise: no reason to convert.
                    flat = as_kind(flat, self.kinds[key], "before", key in self._filled)
            elif (
                not is_list
                and first_row is not None
                and (name, True) in self.kinds
                and is_empty(flat)
            ):
                # Empty lists do not show that they are a feature list, as the earlier ones were.
                flat, key = flat._replace(steps=np.zeros(rows + 1, np.int64)), (name, True)
            parts[key[1]][name_to_bytes(key[0])] = settled[key] = flat
        frames, listed = _core.encode(parts[0], parts[1] if has_lists or parts[1] else None, rows)
        sizes = np.frombuffer(listed, np.int64)
        if frames is None:
            row = "" if first_row is None else f" in row {first_row + int(sizes.argmax())}"
            raise ValueError(f"the record{row} has {sizes.max()} bytes, and the limit is 2 GiB")
        self.kinds.update({key: flat.kind for key, flat in settled.items() if flat.kind})
        self._filled.update(key for key, flat in settled.items() if not is_empty(flat))
        return frames, sizes

    def _stored(self, columns: dict[str, Any], rows: int, first_row: int | None) -> dict[str, Flat]:
        """By the name in the record. A spec may store several features, such as a size."""
        if not self.specs:
            return columns
        from tf2torch.writer.backwards import may_be_left_out, stored_columns  # imports torch

        stored = {name: flat for name, flat in columns.items() if name not in self.specs}
        for key, spec in self.specs.items():
            with naming(key, first_row):
                made = stored_columns(spec, key, columns[key]) if key in columns else {}
                for name, flat in made.items():
                    _require_same(stored.setdefault(name, flat), flat, name)
        for key in self.specs.keys() - columns.keys() - stored.keys():
            with naming(key, first_row):
                if rows and not may_be_left_out(self.specs[key], key):
                    raise ValueError(f"it is missing, but {self.specs[key]!r:.200} needs it")
        return stored


def _require_same(one: Flat, other: Flat, name: str) -> None:
    if one is not other and not np.array_equal(one.values, other.values):
        alike = len(one.values) == len(other.values)
        with within(one.edges):
            error = ValueError(f"it needs another {name!r} than the record has")
            raise BadItemError(int(np.argmax(one.values != other.values)) if alike else 0, error)


@contextlib.contextmanager
def naming(name: str, first_row: int | None = None) -> Iterator[None]:
    if not isinstance(name, str):
        raise TypeError(f"a feature's name must be a str, not {name!r}")
    try:
        yield
    except (BadItemError, TypeError, ValueError) as caught:
        item, error = (
            (caught.item, caught.error) if isinstance(caught, BadItemError) else (0, caught)
        )
        row = "" if first_row is None else f" in row {first_row + item}"
        same = TypeError if isinstance(error, TypeError) else ValueError
        raise same(f"Cannot write feature {name!r}{row}: {error}") from None
