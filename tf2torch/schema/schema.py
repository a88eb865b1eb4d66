"""A dataset's specs as the parser's columns, and the parser's output as batches."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tf2torch.errors import SchemaError
from tf2torch.native import Column, Kind, _core, name_to_bytes, name_to_text
from tf2torch.schema.collate import only_row
from tf2torch.schema.context import Context, Origin, Stored
from tf2torch.schema.dtypes import STORED_AS
from tf2torch.schema.image import Image
from tf2torch.schema.specs import FeatureList, Fixed, Simple, Spec, VarLen, innermost
from tf2torch.schema.survey import LIST_PREFIX, near_names, suggest

WHOLE_RECORD = ""
_MISSING, _WRONG_KIND = 0, 1


class Schema:
    """`specs` is None for serialized records, which come under the key WHOLE_RECORD."""

    def __init__(self, specs: Mapping[str, Spec] | None, inferred: bool = False) -> None:
        self.specs, self.inferred = specs, inferred
        self.columns = [Column(Kind.BYTES, shape=())] if specs is None else []
        self._owners: list[str] = []
        self._decoded: dict[str, Spec] = {}  # those that the parser does not finish
        for key, spec in (specs or {}).items():
            for name, column in spec.columns(key).items():
                self._add(key, name, column)
                if column.shape is None:
                    self._decoded[key] = spec
        self.is_final = not self._decoded
        self.is_costly = any(spec.is_costly for spec in self._decoded.values())
        self.pads = {key: spec.padding for key, spec in self._decoded.items()}
        self._unfinished = {column.key for column in self.columns if column.shape is None}

    def _add(self, key: str, name: str, column: Column) -> None:
        stored_name = name.removeprefix(LIST_PREFIX) if column.is_list else name
        column = replace(column, name=name_to_bytes(stored_name), key=name)
        for other, owner in zip(self.columns, self._owners, strict=True):
            if (other.name, other.is_list) == (column.name, column.is_list):
                if other == column:
                    return
                raise ValueError(f"{key!r} and {owner!r} read {stored_name!r} in different ways")
        self.columns.append(column)
        self._owners.append(key)

    def native(self) -> _core.Schema:
        return _core.Schema(self.columns, self.specs is None)

    def assemble(self, parsed: dict[str, Any], rows: int, origin: Origin) -> dict[str, Any]:
        stored = {name: Stored(*parsed[name]) for name in self._unfinished}
        return {
            key: spec.build(stored, rows, Context(origin, key))
            if key in self._decoded
            else parsed[key]
            for key, spec in (self.specs or {}).items()
        }

    def finish(self, batch: dict[str, Any], origin: Origin) -> dict[str, Any]:
        for key, spec in self._decoded.items():
            batch[key] = spec.finish(batch[key], Context(origin, key))
        return batch

    def only_record(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {
            key: only_row(value, self.pads.get(key), isinstance(self._decoded.get(key), Image))
            for key, value in batch.items()
        }

    def mismatch(
        self, place: str, problem: int, index: int, kind: int, count: int, step: int, payload: bytes
    ) -> SchemaError:
        """Words the parser's report that a record does not fit a column."""
        column, key = self.columns[index], self._owners[index]
        spec = (self.specs or {})[key]
        subject = f"feature {column.key!r}" + (f" at step {step}" if step >= 0 else "")
        if problem == _MISSING:
            text, better = self._missing(column, spec, step, payload)
        elif problem == _WRONG_KIND:
            dtype = STORED_AS[Kind(kind)]
            wanted = column.kind.name.lower()
            text = f"is stored as {Kind(kind).name.lower()}, but {spec!r} reads {wanted}. Use"
            shape = () if count == 1 else (count,)
            better = _rewrap(
                spec, VarLen(dtype) if column.variable or not count else Fixed(dtype, shape)
            )
            if kind == Kind.BYTES:
                text = f"{text} Raw, Serialized or Image if it is encoded, or else"
        else:
            needs = f"a multiple of {column.width}" if column.variable else column.width
            text = f"has {count} values, but {spec!r} needs {needs}. If its length varies, use"
            better = _varying(spec)
        advice = f" {better!r}." if better else ""
        if better and self.inferred:
            advice += (
                " The specs were inferred from a sample; change this one with "
                f"features={{**dataset.features, {key!r}: {better!r}}}."
            )
        return SchemaError(f"{place}: {subject} {text}{advice}")

    def _missing(
        self, column: Column, spec: Spec, step: int, payload: bytes
    ) -> tuple[str, Spec | None]:
        name = name_to_text(column.name)
        parts: list[set[str]] = [set(), set()]
        with contextlib.suppress(ValueError):
            parts = [set(map(name_to_text, part)) for part in _core.decode_record(payload)]
        here, elsewhere = parts[column.is_list], parts[not column.is_list]
        if name in elsewhere and name not in here and isinstance(spec, Simple):
            if isinstance(spec, FeatureList):
                return "is no feature list. Use", spec.item
            return "is a feature list. Use", FeatureList(spec)
        others = (here | elsewhere) - {name_to_text(column.name) for column in self.columns}
        hint = ""
        if name not in here and not self.inferred and (near_names(name, others) or len(here) < 20):
            hint = f" {suggest(name, others or here)}"
        if isinstance(spec, FeatureList) and step < 0:
            return f"is missing.{hint} If it may be, use", FeatureList(spec.item, True)
        default = "give it a default or " if isinstance(innermost(spec), Fixed) else ""
        return f"is missing.{hint} If it may be, {default}use", _varying(spec)

    def unexpected(self, name: bytes) -> str:
        return (
            f"A record has the feature {name_to_text(name)!r}, which was in no sampled record and "
            "is being left out. To read it, add a VarLen for it to dataset.features and pass "
            "those as features=."
        )


def _varying(spec: Spec) -> Spec:
    leaf = innermost(spec)
    if not isinstance(leaf, Simple):
        return spec
    return _rewrap(spec, VarLen(leaf.dtype if isinstance(leaf, Fixed) else leaf))


def _rewrap(spec: Spec, item: Spec) -> Spec:
    return FeatureList(item, spec.allow_missing) if isinstance(spec, FeatureList) else item
