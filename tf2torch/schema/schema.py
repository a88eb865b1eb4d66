"""A dataset's specs as the parser's columns, and the parser's output as batches."""

import contextlib
import copy
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

from tf2torch.errors import Place, SchemaError
from tf2torch.hosts.torch_core import from_dlpack
from tf2torch.native import Column, Form, Kind, _core, name_to_bytes, name_to_text
from tf2torch.schema.batch.collate import only_row
from tf2torch.schema.context import Context, Stored
from tf2torch.schema.derive import Derivation
from tf2torch.schema.dtypes import STORED_AS
from tf2torch.schema.inference.survey import (
    near_names,
    not_an_example,
    quoted,
    stored_name,
    suggest,
)
from tf2torch.schema.payload import Payload
from tf2torch.schema.ragged import unchecked_ragged
from tf2torch.schema.specs import (
    FeatureList,
    Fixed,
    Simple,
    Spec,
    VarLen,
    in_decoding_order,
    innermost,
)

WHOLE_RECORD = ""
_NAMED_PAYLOAD = 'features={"record": Payload()}'


class Schema:
    """`given` is None for serialized records, which come under the key WHOLE_RECORD.

    `specs` describes a batch: the given features, and what the derivations add or replace.
    """

    def __init__(
        self,
        given: Mapping[str, Spec] | None,
        inferred: bool = False,
        derivations: Sequence[Derivation] = (),
    ) -> None:
        self.given, self.inferred, self.derivations = given, inferred, derivations
        self.columns = [Column(Kind.BYTES, form=Form())] if given is None else []
        self._owners: list[str] = []
        self._places: dict[tuple[bytes, bool], int] = {}
        needs = {key: spec.columns(key) for key, spec in (given or {}).items()}
        wanted = [(key, name, column) for key in needs for name, column in needs[key].items()]
        # A column that several features need belongs to the one of its name.
        for key, name, column in sorted(wanted, key=lambda each: each[0] != each[1]):
            is_only = needs[key].keys() == {key}
            self._add(key, name, column, given[key].form() if given and is_only else None)
        formed = {column.key: column for column in self.columns if column.form}
        self._built = needs.keys() - formed.keys()
        self._varying = {key for key, one in formed.items() if one.variable or one.is_list}
        # Whether the parser can leave out the batch dimension of a single record.
        self.can_squeeze = not self._varying
        derived = {key: form for each in derivations for key, form in each.outputs.items()}
        self.is_final = not (self._built or derived)  # no spec has to see a sound batch
        self.is_costly = any(spec.is_costly for spec in (given or {}).values())
        self.derived_bytes = sum(each.mean_bytes for each in derivations)  # of a record, roughly
        self.growth = max((innermost(spec).growth for spec in (given or {}).values()), default=1)
        self._describe(None if given is None else {**given, **derived})

    def _describe(self, specs: dict[str, Spec] | None) -> None:
        self.specs = specs
        unfinished = self._built | self._varying
        self._decoded = in_decoding_order(
            {key: spec for key, spec in (specs or {}).items() if key in unfinished}
        )
        self.pads = {key: spec.padding for key, spec in self._decoded.items()}
        self._frames = {key for key, spec in self._decoded.items() if spec.is_frame}

    def yielding(self, specs: Mapping[str, Spec]) -> "Schema":
        """Describes batches in which these features have another form than they are read in."""
        changed = copy.copy(self)
        Schema._describe(changed, {**(self.specs or {}), **specs})
        return changed

    def named(self, argument: str, keys: str | Iterable[str]) -> list[str]:
        """Checks a user's one or more names of features."""
        if self.specs is None:
            raise ValueError(f"{argument} needs a name. In place of bytes, pass {_NAMED_PAYLOAD}.")
        names = [keys] if isinstance(keys, str) or not isinstance(keys, Iterable) else list(keys)
        if not names or not all(isinstance(name, str) for name in names):
            raise ValueError(f"{argument} must name at least one feature, not {keys!r}")
        for name in names:
            if name not in self.specs:
                hint = suggest(name, self.specs)
                raise ValueError(f"{argument} names {name!r}, which is no feature. {hint}")
        return list(dict.fromkeys(sorted(names) if isinstance(keys, Set) else names))

    def narrowed(self, keys: Iterable[str]) -> "Schema":
        """Reads and derives no more than `keys` need."""
        needed, kept = set(keys), []
        for derivation in reversed(self.derivations):
            if needed & derivation.outputs.keys():
                needed = (needed - derivation.outputs.keys()) | derivation.inputs.keys()
                kept.append(derivation)
        given = {key: spec for key, spec in (self.given or {}).items() if key in needed}
        return Schema(given, self.inferred, kept[::-1])

    def _add(self, key: str, name: str, column: Column, form: Form | None) -> None:
        stored = stored_name(name, column.is_list)
        column = replace(column, name=name_to_bytes(stored), key=name)
        place = self._places.setdefault((column.name, column.is_list), len(self.columns))
        if place == len(self.columns):
            self.columns.append(replace(column, form=form))
            self._owners.append(key)
            return
        # Each of several readers can finish the column its own way.
        if replace(self.columns[place], form=None) != column:
            owner = self._owners[place]
            raise ValueError(f"{key!r} and {owner!r} read {stored!r} in different ways")
        self.columns[place] = column

    def native(self) -> _core.Schema:
        specs = (self.given or {}).values()
        is_whole = self.given is None or any(isinstance(spec, Payload) for spec in specs)
        return _core.Schema(self.columns, is_whole, from_dlpack, unchecked_ragged)

    def assemble(self, parsed: dict[str, Any], rows: int, context: Context) -> dict[str, Any]:
        stored = {name: Stored(*value) for name, value in parsed.items() if type(value) is tuple}
        building = context._replace(stored=stored)
        batch = {
            key: spec.build(stored, rows, building.of(key))
            if key in self._built or key in stored
            else parsed[key]
            for key, spec in (self.given or {}).items()
        }
        return self.derive(batch, rows, context)

    def derive(self, batch: dict[str, Any], rows: int, context: Context) -> dict[str, Any]:
        for derivation in self.derivations:
            derivation.apply(batch, rows, context)
        return batch

    def finish(self, batch: dict[str, Any], context: Context) -> dict[str, Any]:
        for key, spec in self._decoded.items():
            batch[key] = spec.finish(batch[key], context.of(key))
        return batch

    def only_record(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {
            key: only_row(value, self.pads.get(key), key not in self._frames)
            for key, value in batch.items()
        }

    def mismatch(self, place: Place, found: _core.Mismatch, payload: bytes) -> SchemaError:
        """Words the parser's report that a record does not fit a column."""
        if _core.is_other_message(payload):
            return not_an_example(place)
        column, key, count = self.columns[found.column], self._owners[found.column], found.count
        spec = (self.given or {})[key]
        where = f" at step {found.timestep}" if found.timestep >= 0 else ""
        if found.problem == _core.Problem.UNKNOWN_WORD:
            word = f"{name_to_text(found.word)!r:.200}"
            cause = f"feature {quoted(key)}{where} has {word}, which is not among Lookup's words."
            advice = "Add it to them, or pass buckets=1 to give all other words the next number."
            if column.default is not None:
                advice += " A default stands only for a missing feature."
            return SchemaError(cause, advice, place=place, feature=key)
        if found.problem == _core.Problem.MISSING:
            problem, advice, better = self._missing(column, spec, found.timestep, payload)
        elif found.problem == _core.Problem.WRONG_KIND:
            kind, shape = Kind(found.kind), () if count == 1 else (count,)
            wanted, dtype = column.kind.name.lower(), STORED_AS[kind]
            problem = f"is stored as {kind.name.lower()}, but {spec!r:.200} reads {wanted}."
            encoded = " Raw, Serialized or Image if it is encoded, or else"
            advice = f"Use{encoded if kind == Kind.BYTES else ''}"
            if column.vocabulary:
                advice = f"It takes only strings. To read what is stored, {advice.lower()}"
            item = VarLen(dtype) if column.variable or not count else Fixed(dtype, shape)
            better = _rewrap(spec, item)
        else:
            needs = f"a multiple of {column.width}" if column.variable else column.width
            problem = f"has {count} values, but {spec!r:.200} needs {needs}."
            advice, better = "If its length varies, use", _varying(spec)
        advice += f" {better!r}."
        if column.key != key:
            is_missing = found.problem == _core.Problem.MISSING
            hint = f" {suggest(column.key, _names_in(payload)[column.is_list])}" * is_missing
            advice = f"It is needed for {quoted(key)}.{hint}"
        elif self.inferred:
            advice += (
                " The specs were inferred from a sample; change this one with "
                f"features={{**dataset.features, {quoted(key)}: {better!r}}}."
            )
        cause = f"feature {quoted(column.key)}{where} {problem}"
        return SchemaError(cause, advice, place=place, feature=column.key)

    def _missing(
        self, column: Column, spec: Spec, timestep: int, payload: bytes
    ) -> tuple[str, str, Spec]:
        """The problem, the start of the advice, and the spec that ends it."""
        name = name_to_text(column.name)
        parts = _names_in(payload)
        here, elsewhere = parts[column.is_list], parts[not column.is_list]
        if name in elsewhere and name not in here and isinstance(spec, Simple):
            if isinstance(spec, FeatureList):
                return "is no feature list.", "Use", spec.item
            return "is a feature list.", "Use", FeatureList(spec)
        others = (here | elsewhere) - {name_to_text(column.name) for column in self.columns}
        hint = ""
        if name not in here and not self.inferred and (near_names(name, others) or len(here) < 20):
            hint = f"{suggest(name, others or here)} "
        if isinstance(spec, FeatureList) and timestep < 0:
            return "is missing.", f"{hint}If it may be, use", FeatureList(spec.item, True)
        default = "give it a default or " if isinstance(innermost(spec), Fixed) else ""
        return "is missing.", f"{hint}If it may be, {default}use", _varying(spec)

    def unexpected(self, name: bytes) -> str:
        return (
            f"A record has the feature {quoted(name_to_text(name))}, which was in no sampled "
            "record and is being left out. To read it, add a VarLen for it to dataset.features "
            "and pass those as features=."
        )


def _names_in(payload: bytes) -> list[set[str]]:
    """Of the record's features, and of its feature lists."""
    with contextlib.suppress(ValueError):
        return [set(map(name_to_text, part)) for part in _core.decode_record(payload)]
    return [set(), set()]


def _varying(spec: Spec) -> Spec:
    leaf = innermost(spec)
    if not isinstance(leaf, Simple):
        return spec
    return _rewrap(spec, VarLen(leaf.dtype if type(leaf) is Fixed else leaf))


def _rewrap(spec: Spec, item: Spec) -> Spec:
    return FeatureList(item, spec.allow_missing) if isinstance(spec, FeatureList) else item
