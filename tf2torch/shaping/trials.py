"""The few records on which a function is tried, or an earlier measurement is checked."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.engine.parser import Parsed, Parser
from tf2torch.engine.workbench import Workbench
from tf2torch.formats.records import BUFFER, SIZE, START, Records
from tf2torch.formats.sample import MOST_CACHED, SECTION
from tf2torch.native import _core
from tf2torch.order.permutation import Ids
from tf2torch.order.sequences import Runs, owner_of
from tf2torch.shaping.units.whole_records import RecordUnits
from tf2torch.storage import cache

_MOST_RECORDS, _MOST_BYTES = 32, 16 << 20
_FEWEST_CHECKED, _CHECKED_SHARE = 8, 0.02
_CANDIDATES = 1 << 16  # among which records of either outcome are looked for


def first_records(units: RecordUnits) -> Records:
    """Remote ones are cached, as a filter may have left the first deep inside a compressed file."""
    store, ids = units.store, units.record_ids(np.arange(_most_tried(units)))
    files = [store.files[n] for n in store.pieces[owner_of(units.store_edges, ids), 0].tolist()]
    if not all(file.remote and file.stamp for file in files):
        return store.look_up(ids)
    path = cache.cache_path(SECTION, store.fingerprint(), ids.tolist(), [f.version for f in files])
    if data := cache.recall(path):
        with np.load(io.BytesIO(data)) as kept:
            return Records(kept["table"], (kept["frames"].tobytes(),))
    records = store.look_up(ids).compact()
    table, (buffers, _) = records.table.copy(), records.for_parsing()
    frames = b"".join(buffers)  # type: ignore[arg-type]
    table[START] += np.cumsum([0, *map(len, buffers)])[table[BUFFER]]
    table[BUFFER] = 0
    if buffers and table[SIZE].all() and not any(_core.check(frames, table[START], table[SIZE])):
        np.savez(out := io.BytesIO(), table=table, frames=np.frombuffer(frames, np.uint8))
        cache.keep(path, out.getvalue(), MOST_CACHED)
    return records


def _most_tried(units: RecordUnits) -> int:
    return min(units.size, _MOST_RECORDS, max(2, int(_MOST_BYTES / units.unit_bytes)))


def count_to_check(units: RecordUnits) -> int:
    return min(_most_tried(units), max(_FEWEST_CHECKED, int(_CHECKED_SHARE * units.size)))


def ids_to_check(
    units: RecordUnits, pieces: list[int], measured: NDArray[Any] | None = None
) -> Ids:
    """From all over these pieces; half of them `measured` zero, as dropped ones do, if any did."""
    among = Runs(units.piece_edges[pieces], np.diff(units.piece_edges)[pieces])
    count, access = count_to_check(units), units.store.access
    if not (access.has_streams and among.size):
        candidates = among.take(_spread(among.size, _CANDIDATES))
    elif measured is None:
        return np.arange(count)
    else:  # all that lies before a record must be read too
        depth = min(_MOST_BYTES, _CHECKED_SHARE * access.total_size) / units.unit_bytes
        candidates = np.arange(*units.piece_edges[pieces[0] : pieces[0] + 2])[:_CANDIDATES]
        numbers = units.record_ids(candidates) - units.store_edges[pieces[0]]
        candidates = candidates[numbers + units.store.pieces[pieces[0], 1] < max(count, depth)]
        if not len(candidates):
            return np.arange(count)
    is_zero: Any = np.zeros(len(candidates), bool)
    if measured is not None:
        is_zero = ~as_bytes(measured[candidates]).any(1)
    outcomes = [some for some in (candidates[is_zero], candidates[~is_zero]) if len(some)]
    tried = [some[_spread(len(some), count // len(outcomes))] for some in outcomes]
    return np.sort(np.concatenate([candidates[:0], *tried]))


def parsed(units: RecordUnits, parser: Parser, ids: Ids, bench: Workbench) -> Iterator[Parsed]:
    """The sound records among these few rising `ids`, which are then their `rows`."""
    if len(ids):
        is_first = ids[-1] < _most_tried(units)
        records = (
            first_records(units)[ids] if is_first else units.store.look_up(units.record_ids(ids))
        )
        for wait in parser.start_assembling(records, bench):
            part = wait()
            yield part._replace(rows=ids[part.rows])


def as_bytes(numbers: NDArray[Any]) -> NDArray[np.uint8]:
    """[records, bytes of one]"""
    return numbers.view(np.uint8).reshape(len(numbers), numbers.nbytes // max(1, len(numbers)))


def _spread(size: int, most: int) -> Ids:
    count = min(size, most)
    return np.arange(count) * size // max(1, count)
