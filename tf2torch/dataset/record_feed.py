"""The records of indexed files."""

import hashlib
import math
import warnings
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np

from tf2torch.dataset.feed import LANES, PlannedFeed, Run, default_buffer
from tf2torch.dataset.parse import Parser
from tf2torch.dataset.tasks import Task
from tf2torch.dataset.workbench import Workbench
from tf2torch.files.catalog import Catalog
from tf2torch.files.fetch import fetch
from tf2torch.files.records import Records
from tf2torch.files.storage import Storage
from tf2torch.order.permutation import Ids
from tf2torch.order.plan import Shuffle
from tf2torch.order.schedule import Batching
from tf2torch.order.sequences import Runs
from tf2torch.order.state import Position
from tf2torch.runtime.lazy import lazy
from tf2torch.runtime.workers import thread_budget

_BLOCK_BYTES = 1 << 20
_FEWEST_BLOCKS = 64
_SEQUENTIAL_BYTES = 4 << 20
_DIRECT_CHUNK = 1 << 14

# (file's number, first record, number of records)
Piece = tuple[int, int, int]


class RecordFeed(PlannedFeed):
    """All records of the parser's files or, given `pieces`, only those."""

    is_native = True

    def __init__(
        self,
        parser: Parser,
        storage: Storage,
        choice: bool | str,
        buffer_bytes: int | None,
        threads: int | None,
        declared: Sequence[int] | None = None,
        pieces: Sequence[Piece] | None = None,
    ) -> None:
        self.parser, self.schema, self.seed = parser, parser.schema, parser.seed
        self.choice, self.shuffled = choice, bool(choice)
        self._storage, self._buffer_bytes, self._threads = storage, buffer_bytes, threads
        self._declared, self._given_pieces = declared, pieces

    @lazy
    def catalog(self) -> Catalog:
        parser, threads = self.parser, self._threads or thread_budget()
        return Catalog(parser.files, self._storage, parser.skip, threads, self._declared)

    @lazy
    def pieces(self) -> Ids:
        """[pieces, 3]"""
        if self._given_pieces is not None:
            return np.array(self._given_pieces, np.int64).reshape(-1, 3)
        counts = self.catalog.counts
        return np.stack([np.arange(len(counts)), np.zeros_like(counts), counts], axis=1)

    @lazy
    def _selection(self) -> Runs:
        files, firsts, counts = self.pieces.T
        return Runs(self.catalog.edges[files] + firsts, counts)

    @property
    def size(self) -> int:
        return self._selection.size

    @property
    def unit_bytes(self) -> float:
        return self.catalog.record_size

    @property
    def buffer_bytes(self) -> int:
        return self._buffer_bytes or default_buffer(self.unit_bytes)

    def identity(self) -> dict[str, Any]:
        chosen = hashlib.sha256(self.catalog.digest.encode() + self.pieces.astype("<i8").tobytes())
        return {
            "records": self.size,
            "files": len(self.parser.files),
            "fingerprint": chosen.hexdigest()[:16],
            "seed": self.seed,
        }

    def groups(self, shuffle: Shuffle) -> Ids:
        return self.pieces[:, 2]

    def begin(self, position: Position, batching: Batching, rank: int, world: int) -> Run:
        catalog = self.catalog
        streams = sum(
            f.remote and bool(s) for f, s in zip(catalog.files, catalog.is_stream, strict=True)
        )
        # Each rank after the first starts inside a file, and downloads half of one to get there.
        if 0 < streams < 2.5 * (world - 1) and not self._storage.cache_bytes:
            warnings.warn(
                f"{world} ranks share {streams} remote file(s) that can only be read from their "
                "start, so much is downloaded several times. Pass cache_mb= to download once a "
                "machine, or use more files, or plain ones with 'tf2torch index'.",
                stacklevel=1,
            )
        return super().begin(position, batching, rank, world)

    def make_shuffle(self, choice: bool | str) -> Shuffle:
        if not choice:
            return Shuffle()
        if choice == "global" or (choice is True and self.catalog.is_direct):
            return Shuffle("global")
        window = self._window()
        if self.catalog.is_stream.any():
            return Shuffle("block", 0, window, LANES)
        block = min(
            math.ceil(_BLOCK_BYTES / self.unit_bytes), min(window, self.size) // _FEWEST_BLOCKS
        )
        return Shuffle("block", max(1, block), window)

    def _window(self) -> int:
        """Half of the buffer is used while the other half is read. A place takes 64 bytes more."""
        return max(1, int(self.buffer_bytes / 2 / (self.unit_bytes + 64)))

    def chunk(self, shuffle: Shuffle) -> int:
        if self.catalog.is_direct:
            return _DIRECT_CHUNK
        if shuffle.mode == "global":
            return self._window()
        return min(self._window(), math.ceil(_SEQUENTIAL_BYTES / (self.unit_bytes + 64)))

    def rows(
        self, pools: Iterator[Ids], bench: Workbench, budget: int | None = None
    ) -> Generator[Records, None, None]:
        catalog = self.catalog
        if self._given_pieces is not None:
            pools = map(self._selection.take, pools)
        if catalog.is_direct and self.choice != "block":
            yield from map(catalog.locate, pools)
        else:
            # Local files in order need only enough to keep two of them inflating.
            whole = self.shuffled or catalog.is_remote
            budget = budget or self.buffer_bytes // (1 if whole else 2)
            yield from fetch(catalog, pools, max(1, bench.threads), budget)

    def start(self, task: Task, bench: Workbench, single: bool) -> Iterator[Any]:
        return self.parser.start(task, bench, single)
