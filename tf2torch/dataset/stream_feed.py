"""The records of files whose counts are unknown: `index=False`."""

import contextlib
import itertools
import warnings
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tf2torch.dataset.feed import LANES, Feed, Run, Tasks, default_buffer
from tf2torch.dataset.parse import Parser
from tf2torch.dataset.tasks import Cutter, Task, batches_per_task
from tf2torch.dataset.workbench import Workbench
from tf2torch.files.cursor import records_in
from tf2torch.files.records import Records
from tf2torch.files.storage import Storage
from tf2torch.files.stream import Gap, RecordStream
from tf2torch.files.threads import thread_pool
from tf2torch.order.permutation import Permutation, derive_key
from tf2torch.order.plan import Shuffle
from tf2torch.order.schedule import Batching
from tf2torch.order.state import Position

_CHUNKS_AHEAD = 8


class StreamFeed(Feed):
    resumable = False
    is_native = True

    def __init__(
        self, parser: Parser, storage: Storage, choice: bool | str, buffer_bytes: int | None
    ) -> None:
        if choice == "global":
            raise ValueError(
                "shuffle='global' needs record counts. Use shuffle=True or index=True."
            )
        self.parser, self.schema, self.shuffled = parser, parser.schema, bool(choice)
        self._storage, self._buffer_bytes = storage, buffer_bytes or default_buffer(0)

    def identity(self) -> dict[str, Any]:
        return {"records": None, "files": len(self.parser.files), "seed": self.parser.seed}

    def shuffles(self) -> list[tuple[Shuffle, bool]]:
        return []

    def length(self, batching: Batching, rank: int, world: int) -> int:
        raise TypeError("A dataset with index=False has no len(). Use index=True to count it.")

    def start(self, task: Task, bench: Workbench, single: bool) -> Iterator[Any]:
        return self.parser.start(task, bench, single)

    def begin(self, position: Position, batching: Batching, rank: int, world: int) -> Run:
        def tasks(bench: Workbench, slot: tuple[int, int], most: int) -> Tasks:
            key = derive_key(self.parser.seed, position.epoch)
            files = np.arange(len(self.parser.files))
            files = Permutation(len(files), key).take(files) if self.shuffled else files
            if slot[0] == 0:
                _warn_of_imbalance(len(files), world, slot[1], batching.even)
            mine = files[rank::world][slot[0] :: slot[1]].tolist()
            key = derive_key(key, rank, slot[0])
            source = self._shuffled(mine, key) if self.shuffled else self._interleaved(mine, 1)
            with contextlib.closing(source):
                yield from _cut(Cutter(source), batching, most, position.epoch)

        def after(steps: int) -> Position:
            return replace(position, history=((world, batching.size, steps),) if steps else ())

        return Run(0, None, after, tasks)

    def _chunks(self, numbers: Sequence[int]) -> Generator[Records, None, None]:
        for number in numbers:
            file = self.parser.files[number]
            with contextlib.closing(iter(RecordStream(file, self._storage))) as stream:
                for part in stream:
                    if not isinstance(part, Gap):
                        yield records_in(part, number)
                    elif self.parser.skip:
                        warnings.warn(
                            f"Skipped 1 damaged stretch: {part.describe(file)}", stacklevel=1
                        )
                    else:
                        raise part.error(file)

    def _interleaved(self, files: list[int], count: int) -> Generator[Records, None, None]:
        """Chunks from `count` lanes in turn, each lane read ahead by a thread of its own."""
        with contextlib.ExitStack() as stack:
            lanes = []
            for number in range(min(count, len(files))):
                chunks = stack.enter_context(contextlib.closing(self._chunks(files[number::count])))
                lanes.append((chunks, stack.enter_context(thread_pool(1))))
            turns = itertools.islice(itertools.cycle(lanes), max(_CHUNKS_AHEAD, 2 * len(lanes)))
            pending = deque(
                (pool.submit(next, chunks, None), chunks, pool) for chunks, pool in turns
            )
            while pending:
                future, chunks, pool = pending.popleft()
                if (records := future.result()) is not None:
                    pending.append((pool.submit(next, chunks, None), chunks, pool))
                    yield records

    def _shuffled(self, files: list[int], key: int) -> Generator[Records, None, None]:
        with contextlib.closing(self._interleaved(files, LANES)) as chunks:
            for number in itertools.count():
                window, held = [], 0
                while (
                    held < self._buffer_bytes // 2 and (records := next(chunks, None)) is not None
                ):
                    window.append(records)
                    held += records.nbytes + 2 * records.table.nbytes
                if not window:
                    return
                records = Records.join(window)
                order = Permutation(len(records), derive_key(key, number))
                yield records[order.take(np.arange(len(records)))]


def _cut(cutter: Cutter, batching: Batching, most: int, epoch: int) -> Iterator[Task]:
    step, batches = 0, 1
    while (rows := cutter.take(batches * batching.size)) is not None:
        if batching.drop_last:
            rows = rows[: len(rows) - len(rows) % batching.size]
        if not len(rows):
            return
        bounds = [*range(0, len(rows), batching.size), len(rows)]
        yield Task(rows, range(step, step + len(bounds) - 1), bounds, epoch)
        step += len(bounds) - 1
        batches = min(most, batches_per_task(rows.nbytes / len(rows) * batching.size))


def _warn_of_imbalance(files: int, world: int, workers: int, even: bool) -> None:
    if files < world * workers:
        warnings.warn(
            f"index=False divides the work by file, and there are {files} file(s) for "
            f"{world} rank(s) x {workers} worker(s), so some will sit idle. Use index=True.",
            stacklevel=1,
        )
    if world > 1 and even:
        warnings.warn(
            "With index=False the ranks can take different numbers of steps, which hangs DDP. Use "
            "index=True; or stop at a fixed step or use DDP's join(), and pass even=False.",
            stacklevel=1,
        )
