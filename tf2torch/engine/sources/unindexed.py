"""The records of files whose counts are unknown: `index=False`."""

import contextlib
import functools
import itertools
import os
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from tf2torch.engine.assembler import RecordAssembler
from tf2torch.engine.options import Options, default_buffer
from tf2torch.engine.parser import Parser
from tf2torch.engine.source import Pass, Setup
from tf2torch.engine.sources.task_source import TaskSource
from tf2torch.engine.tasks import Cutter, Task, steps_per_task
from tf2torch.engine.workbench import Workbench
from tf2torch.formats.dispatch import stream_of
from tf2torch.formats.records import Records
from tf2torch.formats.tfrecord.cursor import records_in
from tf2torch.formats.tfrecord.stream import Gap
from tf2torch.order.permutation import Permutation, derive_salt
from tf2torch.order.shuffle import Shuffle
from tf2torch.order.state import Position
from tf2torch.ranks.together import refuse_pass_while_writing
from tf2torch.runtime.ahead import in_rotation
from tf2torch.runtime.threads import thread_pool
from tf2torch.storage.access import Storage

_CHUNKS_AHEAD = _LANES = 8


class Unindexed(TaskSource[Records]):
    """Has no plan: it divides the files among the ranks and workers, and reads each through."""

    is_resumable = False

    def __init__(
        self, parser: Parser, storage: Storage, buffer_bytes: int | None, options: Options
    ) -> None:
        if options.shuffle == "global":
            raise ValueError(
                "shuffle='global' needs record counts. Use shuffle=True or index=True."
            )
        super().__init__(parser.schema, options)
        self.parser, self.storage = parser, storage
        self.is_remote = any(file.remote for file in parser.files)
        self.buffer_bytes = buffer_bytes or default_buffer(0)
        self.can_join = self.yields_records and self.has_plain_rows(parser)

    def __len__(self) -> int:
        raise TypeError("A dataset with index=False has no len(). Use index=True to count it.")

    def summary(self) -> str:
        return "records that are not counted"

    def identity(self) -> dict[str, Any]:
        return {"records": None, "files": len(self.parser.files), "seed": self.parser.seed}

    def terms(self, position: Position) -> dict[str, Any]:
        files = (f"{os.path.basename(file.path)} {file.size}" for file in self.parser.files)
        return {**super().terms(position), "fingerprint": f"{derive_salt(*files):016x}"}

    def shuffles(self) -> list[tuple[Shuffle, bool]]:
        return []

    def start(self, task: Task[Records], bench: Workbench) -> Iterator[Any]:
        return RecordAssembler(self.parser).start(task, bench)

    def open(self, position: Position, setup: Setup) -> Pass:
        (rank, world), (worker, workers) = self.options.ranks.resolve(), setup.slot[:2]
        options = self.options
        if setup.joined:
            options = replace(options, batch_size=setup.slot.turn, drop_last=False)

        def tasks(bench: Workbench, most: int) -> Generator[Task[Records], None, None]:
            refuse_pass_while_writing(world > 1 and options.ranks.given[1] is None)
            salt = derive_salt(self.parser.seed, position.epoch)
            files = np.arange(len(self.parser.files))
            files = Permutation(len(files), salt).take(files) if self.is_shuffled else files
            if worker == 0:
                _warn_of_imbalance(len(files), world, workers, self.options.even)
            mine = files[rank::world][worker::workers].tolist()
            salt = derive_salt(salt, rank, worker)
            lots = self._shuffled(mine, salt) if self.is_shuffled else self._interleaved(mine, 1)
            with contextlib.closing(lots):
                yield from _cut(Cutter(lots), options, most, position.epoch)

        def position_at(step: int) -> Position:
            history = ((world, self.options.batching.size, step),) if step else ()
            return replace(position, history=history)

        is_light = not (self.given() or self.schema.is_costly)
        items, is_native = self.run(tasks, setup, position.epoch, 0, rank), self.schema.is_final
        return Pass(items, position_at, is_light=is_light, is_native=is_light and is_native)

    def _chunks(self, numbers: Sequence[int]) -> Generator[Records, None, None]:
        for number in numbers:
            file = self.parser.files[number]
            with contextlib.closing(iter(stream_of(file, self.storage))) as stream:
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

        def ask(pool: ThreadPoolExecutor, chunks: Iterator[Records]) -> Callable[[], Any]:
            return pool.submit(next, chunks, None).result

        with contextlib.ExitStack() as stack:
            lanes = []
            for number in range(min(count, len(files))):
                chunks = stack.enter_context(contextlib.closing(self._chunks(files[number::count])))
                lanes.append(functools.partial(ask, stack.enter_context(thread_pool(1)), chunks))
            ahead = max(_CHUNKS_AHEAD, 2 * len(lanes))
            yield from in_rotation(itertools.islice(itertools.cycle(lanes), ahead))

    def _shuffled(self, files: list[int], salt: int) -> Generator[Records, None, None]:
        with contextlib.closing(self._interleaved(files, _LANES)) as chunks:
            for number in itertools.count():
                lot, held = [], 0
                while held < self.buffer_bytes // 2 and (records := next(chunks, None)) is not None:
                    lot.append(records)
                    held += records.nbytes + 2 * records.table.nbytes
                if not lot:
                    return
                records = Records.join(lot)
                order = Permutation(len(records), derive_salt(salt, number))
                yield records[order.take(np.arange(len(records)))]


def _cut(
    cutter: Cutter[Records], options: Options, most: int, epoch: int
) -> Iterator[Task[Records]]:
    first, count, size = 0, 1, options.batching.size
    while (records := cutter.take(count * size)) is not None:
        if options.drop_last:
            records = records[: len(records) - len(records) % size]
        if not len(records):
            return
        bounds = [*range(0, len(records), size), len(records)]
        steps = range(first, first + len(bounds) - 1)
        yield Task(records, steps, bounds, epoch, options.batch_size is None)
        first, count = steps.stop, min(most, steps_per_task(records.nbytes / len(records) * size))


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
