"""The one scan that learns what the records hold, so that units can be planned by arithmetic."""

import contextlib
import functools
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.engine.parser import Parsed, Parser
from tf2torch.engine.workbench import Workbench
from tf2torch.errors import Place
from tf2torch.ranks.divide import Part, divide
from tf2torch.runtime.ahead import keep_ahead
from tf2torch.runtime.callables import Portable
from tf2torch.runtime.meter import Advance, meter
from tf2torch.runtime.threads import raise_if_abandoned
from tf2torch.shaping import trials
from tf2torch.shaping.keeping import Keeping
from tf2torch.shaping.units.whole_records import RecordUnits
from tf2torch.storage import cache

_LOT_BYTES = 8 << 20
_PIECES_AT_ONCE = 4


def scan(
    units: RecordUnits,
    parser: Parser,
    ids: range,
    bench: Workbench,
    advance: Advance = lambda amount: None,
) -> Generator[Parsed, None, None]:
    """The sound records among the units with these `ids`, in order. `rows` are their ids."""
    size = math.ceil(_LOT_BYTES / units.unit_bytes)
    firsts = ids[::size]
    lots = (units.record_ids(np.arange(at, min(at + size, ids.stop))) for at in firsts)
    with contextlib.closing(units.store.read(lots, bench.pools, 2 * _LOT_BYTES)) as read:
        for first, records in zip(firsts, read, strict=True):
            raise_if_abandoned()
            for wait in keep_ahead(parser.start_assembling(records, bench), bench.threads):
                parsed = wait()
                yield parsed._replace(rows=first + parsed.rows)
            advance(len(records))


def pieces_at_once(units: RecordUnits) -> int:
    return min(_PIECES_AT_ONCE, units.store.files_at_once)


def place_of(units: RecordUnits, parser: Parser, unit: int) -> Place:
    return parser.place(units.store.look_up(units.record_ids(np.array([unit]))), 0)


def measure(
    units: RecordUnits,
    parser: Parser,
    purpose: object,
    dtype: np.dtype[Any],
    numbers_of: Callable[[Parsed], NDArray[Any]],
    known: Sequence[NDArray[Any] | None] = (),
    function: Portable | None = None,
    is_worth_saving: bool = True,
) -> NDArray[Any]:
    """A few numbers for each of the units; zeros for a skipped one.

    `purpose` and `function`, which `numbers_of` calls, are as in `Keeping`. With a function, that
    runs in the caller's thread. A piece whose records' numbers are in `known` is not read.
    """
    keeping, measured = Keeping(units, parser, purpose, function), np.zeros(units.size, dtype)
    pieces = np.flatnonzero(np.diff(units.piece_edges)).tolist()
    paths = {piece: keeping.cache_path(piece) for piece in pieces}
    recalled: list[int] = []  # pieces from the cache
    received: list[int] = []  # and from another rank, or from beside the data

    def own(piece: int) -> NDArray[Any]:
        return measured[slice(*units.piece_edges[piece : piece + 2])]

    def read(piece: int) -> bytes:
        for parsed in scan(units, parser, units.ids_in(piece), bench, advance):
            measured[parsed.rows] = numbers_of(parsed)
        return own(piece).tobytes()

    def make(piece: int) -> bytes:
        if (path := paths[piece]) is None:
            return read(piece)
        cache.wait_until_settled(units.file_of(piece))
        with cache.making(path):
            if (data := cache.recall(path)) is None:
                cache.keep(path, data := read(piece))
            else:
                take(piece, data, recalled)
        return data

    def take(piece: int, data: Any, noted_in: list[int]) -> None:
        own(piece)[:] = np.frombuffer(data, dtype)
        noted_in.append(piece)
        advance(len(own(piece)))

    def accept(piece: int, data: Any) -> None:
        take(piece, data, received)
        if path := paths[piece]:
            cache.keep(path, bytes(data))

    def part_of(piece: int) -> Part:
        path = paths[piece]
        doing = functools.partial(make, piece), functools.partial(accept, piece)
        return Part(keeping.identity_in_job(piece), *doing, lambda: bool(path and path.exists()))

    with (
        contextlib.closing(Workbench(units.store.threads)) as bench,
        meter("measuring", units.size) as advance,
    ):
        missing = []
        for piece in pieces:
            if known and (stored := known[piece]) is not None:
                within = units.chosen_in(piece)
                own(piece)[:] = stored if within is None else stored[within]
            elif (path := paths[piece]) and (data := cache.recall(path)) is not None:
                take(piece, data, recalled)
            else:
                missing.append(piece)
        if missing and (saved := keeping.saved()) is not None and len(saved) == measured.nbytes:
            edges = units.piece_edges * dtype.itemsize
            for piece in missing:
                accept(piece, memoryview(saved)[edges[piece] : edges[piece + 1]])
        else:
            divide(list(map(part_of, missing)), 0 if function else pieces_at_once(units))

        # The cache goes by each file's version, which says nothing of a function.
        doubted = received + (recalled if keeping.lasts and keeping.has_functions else [])
        ids = trials.ids_to_check(units, sorted(doubted), measured)
        for parsed in trials.parsed(units, parser, ids, bench):
            found = np.zeros(len(parsed.rows), dtype)
            found[:] = numbers_of(parsed)
            if (
                differs := (trials.as_bytes(found) != trials.as_bytes(measured[parsed.rows])).any(1)
            ).any():
                for path in filter(None, map(paths.get, received)):
                    path.unlink(missing_ok=True)
                raise keeping.refusal(parser.place(parsed.records, int(differs.argmax())))
    if is_worth_saving:
        keeping.offer_for_saving(measured.tobytes)
    return measured
