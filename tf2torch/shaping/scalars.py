"""The scalars that a filter reads, from the cache, which spares a scan where it has no version."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tf2torch.engine.parser import Parsed, Parser
from tf2torch.engine.workbench import Workbench
from tf2torch.errors import Place
from tf2torch.formats.records import Records
from tf2torch.order.permutation import Ids
from tf2torch.order.sequences import edges_of, owner_of
from tf2torch.runtime.meter import Advance, meter
from tf2torch.schema.computed import Computed
from tf2torch.schema.context import Context
from tf2torch.schema.schema import Schema
from tf2torch.schema.specs import Fixed
from tf2torch.shaping.measure import measure
from tf2torch.shaping.units.whole_records import RecordUnits

_CHUNK = 1 << 16


def are_scalars(schema: Schema) -> bool:
    stored = [spec for spec in (schema.given or {}).values() if not isinstance(spec, Computed)]
    return all(isinstance(spec, Fixed) and _is_scalar(spec) for spec in stored)


def scalar_chunks(
    units: RecordUnits, parser: Parser, bench: Workbench
) -> Iterator[tuple[Parsed, Context]]:
    """Unfinished batches of the sound records, in order, whose `rows` are the units' ids."""
    given = parser.schema.given or {}
    specs = {k: s for k, s in given.items() if isinstance(s, Fixed) and not isinstance(s, Computed)}
    table = _measure_scalars(units, parser, specs)
    with meter("measuring", units.size) as advance:
        yield from _from_table(table, specs, units, parser, bench, advance)


def _is_scalar(spec: Fixed) -> bool:
    return isinstance(spec.dtype, torch.dtype) and math.prod(spec.shape) == 1


def _measure_scalars(units: RecordUnits, parser: Parser, specs: dict[str, Fixed]) -> NDArray[Any]:
    """A row for each unit: whether it is sound, then each value's bytes."""
    if not specs:
        return np.ones(units.size, [("sound", "?")])
    sizes = [torch.empty(0, dtype=spec.dtype).element_size() for spec in specs.values()]  # type: ignore[arg-type]
    dtype = np.dtype([("sound", "?"), *((str(n), "u1", (size,)) for n, size in enumerate(sizes))])

    def rows_of(parsed: Parsed) -> NDArray[Any]:
        rows = np.ones(len(parsed.rows), dtype)
        for number, key in enumerate(specs if len(rows) else ()):
            rows[str(number)] = parsed.batch[key].reshape(-1, 1).view(torch.uint8).numpy()
        return rows

    own = parser.with_schema(Schema(specs, parser.schema.inferred))
    table = measure(units, own, "scalars", dtype, rows_of, is_worth_saving=False)
    if lost := len(table) - np.count_nonzero(table["sound"]):
        warnings.warn(
            f"Skipped {lost} damaged record(s). 'tf2torch verify' lists them.", stacklevel=1
        )
    return table


def _from_table(
    table: NDArray[Any],
    specs: dict[str, Fixed],
    units: RecordUnits,
    parser: Parser,
    bench: Workbench,
    advance: Advance,
) -> Iterator[tuple[Parsed, Context]]:
    for at in range(0, len(table), _CHUNK):
        ids = at + np.flatnonzero(table["sound"][at : at + _CHUNK])
        if len(ids):
            records, context = _unread(units, units.record_ids(ids), parser, bench)
            # Computed features need only a row each here. They get their values when finished.
            batch = dict.fromkeys(parser.schema.given or (), torch.zeros(len(ids)))
            for number, (key, spec) in enumerate(specs.items()):
                values = torch.from_numpy(table[str(number)][ids].reshape(-1))
                batch[key] = values.view(spec.dtype).view(len(ids), *spec.shape)  # type: ignore[arg-type]
            yield Parsed(parser.schema.derive(batch, len(ids), context), ids, records), context
        advance(min(_CHUNK, len(table) - at))


def _unread(
    units: RecordUnits, record_ids: Ids, parser: Parser, bench: Workbench
) -> tuple[Records, Context]:
    """Records known by file and number alone. An error's place is looked up when it is needed."""
    store = units.store
    files, firsts, counts = store.pieces.T
    edges = edges_of(counts)
    pieces = owner_of(edges, record_ids)
    records = Records.of(files[pieces], firsts[pieces] + record_ids - edges[pieces], 0, 0)

    def place_of(row: int) -> Place:
        return parser.place(store.look_up(record_ids[row : row + 1]), 0)

    return records, parser.context(records, 0, bench)._replace(place_of=place_of)
