"""A bounded sample of a dataset's records, the same in every process."""

import contextlib
import functools
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from tf2torch.errors import Place
from tf2torch.formats.dispatch import stream_of
from tf2torch.formats.tfrecord.stream import Chunk, Gap, checked_payloads
from tf2torch.runtime.ahead import map_ahead
from tf2torch.runtime.threads import REMOTE_THREADS
from tf2torch.storage.access import Storage
from tf2torch.storage.cache import cache_path, cached_within
from tf2torch.storage.data_file import DataFile

_MOST_FILES = 32
_SMALL_DATASET = 8 << 20  # stored bytes
_BUDGET_WHEN_SMALL = 64 << 20  # inflated bytes
_BUDGET = 4 << 20
# Records may be larger than the budget, and one alone would show no length varying.
_FEWEST_RECORDS = 16
_BUDGET_FOR_FEWEST = 64 << 20
SECTION = "sample-2"  # of the cache folder
MOST_CACHED = 256 << 20  # bytes of all remote datasets' samples
_ROW = struct.Struct("<qqq")


class Sampled(NamedTuple):
    file: DataFile
    record: int
    offset: int
    data: bytes | memoryview  # a huge payload is not copied out of its frame

    @property
    def payload(self) -> bytes:
        return bytes(self.data)

    @property
    def place(self) -> Place:
        return Place(self.file.name, self.record, self.offset)


class _Rereadable:
    def __init__(self, read: Callable[[], Iterator[Sampled]]) -> None:
        self._read = read

    def __iter__(self) -> Iterator[Sampled]:
        return self._read()


def sample_records(
    files: Sequence[DataFile], storage: Storage, skip: bool, thorough: bool = True
) -> Iterable[Sampled]:
    """Reads them each time that it is iterated, and holds none.

    Damage is left for the read to report, unless it leaves a file nothing to sample.
    """
    return _Rereadable(functools.partial(_sample, files, storage, skip, thorough))


def _sample(
    files: Sequence[DataFile], storage: Storage, skip: bool, thorough: bool
) -> Iterator[Sampled]:
    selected = [file for file in files if file.size]
    stored = sum(file.size for file in selected)
    if not thorough:
        selected, budgets = selected[:1], [0] * len(selected[:1])
    elif stored <= _SMALL_DATASET and not (len(selected) > _MOST_FILES and selected[0].remote):
        budgets = [_BUDGET_WHEN_SMALL * file.size // stored for file in selected]
    else:
        count = min(len(selected), _MOST_FILES)
        selected = [selected[i * (len(selected) - 1) // max(count - 1, 1)] for i in range(count)]
        budgets = [_BUDGET // count] * count

    def head(pair: tuple[DataFile, int]) -> Iterator[Sampled]:
        file, budget = pair
        read = functools.partial(_head, file, storage, skip, budget, len(selected))
        if not file.remote:
            return read()
        if not file.stamp:
            return _unpack(file, _pack(read()))
        path = cache_path(SECTION, *file.version, budget, len(selected), skip)
        return _unpack(file, cached_within(MOST_CACHED, path, lambda: _pack(read())))

    pairs = zip(selected, budgets, strict=True)
    remote = any(file.remote for file in selected)
    for records in map_ahead(head, pairs, REMOTE_THREADS if remote else 0):
        yield from records


def _head(
    file: DataFile, storage: Storage, skip: bool, budget: int, files: int
) -> Iterator[Sampled]:
    count = size = 0
    first_gap = None
    with contextlib.closing(iter(stream_of(file, storage, read_ahead=False))) as stream:
        for found in checked_payloads(stream, Chunk.payloads_or_views):
            if isinstance(found, Gap):
                first_gap = first_gap or found
                if not skip:
                    break
                continue
            yield Sampled(file, *found)
            count, size = count + 1, size + len(found[2]) + 16
            enough = count * files >= _FEWEST_RECORDS or size * files >= _BUDGET_FOR_FEWEST
            if size >= budget and enough:
                break
    if first_gap and not count and not skip:
        raise first_gap.error(file)


def _pack(records: Iterator[Sampled]) -> bytes:
    return b"".join(_ROW.pack(r.record, r.offset, len(r.data)) + r.data for r in records)


def _unpack(file: DataFile, data: bytes) -> Iterator[Sampled]:
    at = 0
    while at < len(data):
        record, offset, size = _ROW.unpack_from(data, at)
        at += _ROW.size + size
        yield Sampled(file, record, offset, data[at - size : at])
