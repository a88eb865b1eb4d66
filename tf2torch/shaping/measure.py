"""The one scan that learns what the records hold, so that units can be planned by arithmetic."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.engine.parser import Parsed, Parser
from tf2torch.engine.workbench import Workbench
from tf2torch.order.permutation import Permutation, digest_of
from tf2torch.runtime.ahead import keep_ahead, map_ahead
from tf2torch.runtime.meter import Advance, is_first_rank, meter
from tf2torch.runtime.slots import thread_budget
from tf2torch.runtime.threads import raise_if_abandoned
from tf2torch.shaping.units.whole_records import RecordUnits
from tf2torch.storage.cache import cache_path, cached, wait_until_settled

SECTION = "measured-2"  # of the cache folder

_LOT_BYTES = 8 << 20
_PIECES_AT_ONCE = 4


def scan(
    units: RecordUnits, parser: Parser, ids: range, bench: Workbench, advance: Advance
) -> Generator[Parsed, None, None]:
    """The sound records among the units with these `ids`, in order. `rows` are their ids."""
    size = math.ceil(_LOT_BYTES / units.unit_bytes)
    firsts = ids[::size]
    lots = (units.record_ids(np.arange(at, min(at + size, ids.stop))) for at in firsts)
    with contextlib.closing(units.store.read(lots, bench.pool, 2 * _LOT_BYTES)) as read:
        for first, records in zip(firsts, read, strict=True):
            raise_if_abandoned()
            for wait in keep_ahead(parser.start_assembling(records, bench), bench.threads):
                parsed = wait()
                yield parsed._replace(rows=first + parsed.rows)
            advance(len(records))


def measure(
    units: RecordUnits,
    parser: Parser,
    purpose: object,
    dtype: np.dtype[Any],
    numbers_of: Callable[[Parsed], NDArray[Any]],
    known: Sequence[NDArray[Any] | None] = (),
) -> NDArray[Any]:
    """A few numbers for each of the units; zeros for a skipped one.

    They are cached for each piece, under the parser's specs and `purpose`, which must hold all else
    that `numbers_of` depends on; but not if that is None, or if a user's function made them. A
    piece whose records' numbers are in `known` is not read.
    """
    store, edges = units.store, units.piece_edges.tolist()
    first_records = np.cumsum(store.pieces[:, 2]) - store.pieces[:, 2]
    measured, specs = np.zeros(units.size, dtype), _spelled_out(parser.schema.given)

    def measure_piece(piece: int) -> None:
        ids = range(edges[piece], edges[piece + 1])
        own = measured[ids.start : ids.stop]
        chosen = None if units.chosen is None else units.chosen[ids.start : ids.stop]
        within = slice(None) if chosen is None else chosen - first_records[piece]
        unreported = len(ids)

        def read() -> bytes:
            nonlocal unreported
            for parsed in scan(units, parser, ids, bench, advance):
                measured[parsed.rows] = numbers_of(parsed)
            unreported = 0
            return own.tobytes()

        number, *extent = store.pieces[piece].tolist()
        file = store.files[number]
        if known and (stored := known[piece]) is not None:
            own[:] = stored[within]
        elif purpose is None or parser.schema.derivations or not file.stamp:
            read()
        else:
            subset = (
                None if isinstance(within, slice) or len(ids) == extent[1] else digest_of(within)
            )
            key = *file.version, extent, subset, parser.skip, specs
            wait_until_settled(file)
            own[:] = np.frombuffer(cached(cache_path(SECTION, *key, purpose), read), dtype)
        advance(unreported)

    pieces = np.flatnonzero(np.diff(edges))
    if not is_first_rank():  # ranks that take the pieces in different orders share the work
        pieces = pieces[Permutation(len(pieces), os.getpid()).take(np.arange(len(pieces)))]
    with (
        contextlib.closing(Workbench(thread_budget())) as bench,
        meter("measuring", units.size) as advance,
    ):
        threads = _PIECES_AT_ONCE if store.access.is_remote else min(_PIECES_AT_ONCE, bench.threads)
        list(map_ahead(measure_piece, pieces.tolist(), threads))
    return measured


def _spelled_out(value: Any) -> Any:
    """Specs as plain values. Their repr leaves out some of what decides how they read."""
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return type(value).__name__, _spelled_out(fields)
    if isinstance(value, Mapping):
        return [(key, _spelled_out(inner)) for key, inner in value.items()]
    return list(map(_spelled_out, value)) if isinstance(value, (list, tuple)) else value
