"""The pipeline that runs every planned dataset: store -> units -> plan -> read -> assemble."""

import contextlib
import functools
import itertools
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tf2torch.engine.assembler import RecordAssembler
from tf2torch.engine.neighbours import read_spans
from tf2torch.engine.options import Options
from tf2torch.engine.source import Pass, Setup
from tf2torch.engine.sources.task_source import TaskSource
from tf2torch.engine.tasks import (
    Task,
    U,
    cut_tasks,
    cut_turns,
    split_heavy,
    steps_per_task,
    threads_for,
)
from tf2torch.engine.unit_protocols import Assemble, Spans, Units
from tf2torch.engine.workbench import Workbench
from tf2torch.errors import CorruptRecordError, Tf2TorchError
from tf2torch.formats.records import PLACE_BYTES
from tf2torch.formats.store import Store
from tf2torch.order.permutation import Ids, Permutation, derive_salt
from tf2torch.order.plan import Draw, Plan
from tf2torch.order.schedule import Schedule
from tf2torch.order.shuffle import Shuffle
from tf2torch.order.state import Position
from tf2torch.order.steps import divide_up
from tf2torch.ranks.resolve import Ranks
from tf2torch.ranks.together import refuse_pass_while_writing
from tf2torch.runtime.ahead import keep_ahead
from tf2torch.runtime.lazy import is_computed
from tf2torch.schema.batch.collate import collate
from tf2torch.schema.batch.rows import count_rows, join_rows
from tf2torch.schema.specs import innermost

_MOST_PROBES = 1000
_WHOLE_BATCH = 4096
_AMPLE_BUFFER = 32 << 20
_QUICK_TO_COUNT = 64 << 20  # local bytes that a repr may scan


class Pipeline(TaskSource[U]):
    def __init__(self, store: Store, units: Units, assemble: Assemble[U], options: Options) -> None:
        super().__init__(assemble.schema, options)
        self.store, self.units, self.assemble = store, units, assemble
        self.can_join = self.yields_records and self.has_plain_rows(assemble.parser)
        self.can_pace = isinstance(assemble, RecordAssembler) and not self.is_costly
        self.yields_buckets = units.is_batch
        self.yields_batches |= units.is_batch
        self.is_remote = store.is_remote
        self._shuffles: dict[int, Shuffle] = {}  # by world size

    def __len__(self) -> int:
        return self.length_at(Position())

    def length_at(self, position: Position) -> int:
        units = self.units.arranged(self._shuffle_at(position))
        return self.options.batching.steps(units.size, *self.options.ranks.resolve()).count

    def count_units(self) -> int:
        return self.units.arranged(self._shuffle_at(Position())).rows

    def given(self) -> dict[str, Any]:
        derivations = enumerate(self.assemble.parser.schema.derivations, 1)
        return {**self.transforms(), **{f"derive {n}": each.function for n, each in derivations}}

    def identity(self) -> dict[str, Any]:
        return {**self.units.identity(), "seed": self.options.seed}

    @property
    def has_long_tasks(self) -> bool:
        """Whether native threads do the reading, in lots of which a long task is a small part."""
        access, is_ample = self.store.access, self.units.read_budget(True) >= _AMPLE_BUFFER
        return (access.has_runs or access.has_entries) and is_ample

    def _shuffle_at(self, position: Position) -> Shuffle:
        if position.shuffles:
            return position.shuffles[0]
        if (world := self.options.ranks.resolve()[1]) not in self._shuffles:
            self._shuffles[world] = self.units.make_shuffle(self.options.shuffle, world)
        return self._shuffles[world]

    def shuffles(self) -> list[tuple[Shuffle, bool]]:
        return [(self._shuffle_at(Position()), isinstance(self.options.shuffle, str))]

    def open(self, position: Position, setup: Setup) -> Pass:
        options, epoch, shuffle = self.options, position.epoch, self._shuffle_at(position)
        rank, world = options.ranks.resolve()
        self.store.warn_of_waste(world)
        units = self.units.arranged(shuffle)
        draw = Draw(options.seed, epoch, self.is_shuffled)
        plan = Plan.of_epoch(units.cluster_edges(shuffle, draw), shuffle, options.seed, epoch)
        divide = units.divide if options.even and not options.drop_last else lambda plan, _: plan
        schedule = Schedule(plan, position.history, options.batching, rank, world, divide)
        ends_in_repeat = schedule.steps.repeats and not setup.omits_repeat
        squeeze = options.batch_size is None and not setup.joined
        keep_steps, slot = world > 1 and options.even, setup.slot
        is_alone = slot.total == 1 and not setup.start_workers
        steps = range(schedule.first, schedule.steps.count - setup.omits_repeat)

        def tasks(bench: Workbench, most: int) -> Generator[Task[U], None, None]:
            refuse_pass_while_writing(world > 1 and options.ranks.given[1] is None, ends_in_repeat)
            size = slot.turn if setup.joined else options.batching.size
            step_bytes = size * (units.unit_bytes + PLACE_BYTES)
            most = min(most, steps_per_task(step_bytes, bench.is_paced and self.has_long_tasks))
            lot_size = units.lot_size(shuffle)
            ids, most = schedule.lots(lot_size), min(most, divide_up(shuffle.lot or lot_size, size))
            # A task keeps its lots in memory, so few run ahead if each takes much of the buffer.
            held = 0 if self.store.access.is_direct else step_bytes / units.read_budget(True)
            lots = self.read(((lot, draw) for lot in ids), shuffle, bench, is_alone)
            if setup.joined:
                cut = cut_turns(lots, steps, most, slot)
            else:
                sizes = itertools.islice(schedule.sizes(), len(steps))
                cut = cut_tasks(lots, sizes, steps.start, most, slot)
            with contextlib.closing(lots):
                for parts in cut:
                    steps_cut = len(parts[1])
                    threads = threads_for(steps_cut, step_bytes) if bench.is_paced else 1
                    threads = max(threads, steps_cut * self.assemble.threads_a_step(size))
                    threads = max(threads, int(steps_cut * held * (bench.threads + 2)))
                    task = Task(*parts, epoch, squeeze, keep_steps, threads)
                    yield from [task] if bench.is_paced else split_heavy(task)

        def position_at(step: int) -> Position:
            taken = step if step < steps.stop else schedule.steps.count  # as on the other ranks
            return Position(epoch, schedule.history(taken), (shuffle,))

        return Pass(
            self.run(tasks, setup, epoch, schedule.first, rank),
            position_at,
            count=steps.stop,
            first=schedule.first,
            slot=slot,
            ends_in_repeat=ends_in_repeat,
            is_light=self.assemble.is_light and not (self.given() or self.schema.is_costly),
            is_native=self.assemble.is_native and not self.given(),
        )

    def read(
        self,
        lots: Iterator[tuple[Ids, Draw]],
        shuffle: Shuffle,
        bench: Workbench,
        is_alone: bool = False,
        share: float = 1.0,
        repeats: bool = False,
    ) -> Generator[U, None, None]:
        """The material of each lot of units, given as its ids and the draw for their `spans`.

        Unless this process `is_alone` in parsing them, each worker reads its own plain records.
        They take only a `share` of the buffer. If the pass `repeats` them all and they fit into
        that, they are read once.
        """
        units, early = self.units.arranged(shuffle), self.options.shuffle == "block"
        budget = int(share * units.read_budget(self.is_shuffled or shuffle.mode != "none"))
        changes: dict[str, Any] = {"share": share}
        kept = units.all_records(budget) if repeats and not self.store.access.is_direct else None
        # After a global shuffle, the next lot is unlikely to need this one's neighbours.
        if kept is not None or shuffle.mode == "global":
            changes["neighbours"] = kept
        spans = (units.spans(*lot)._replace(**changes) for lot in lots)
        read = functools.partial(self.store.read, pools=bench.pools, budget=budget, early=early)
        if shuffle.mode == "runs" and is_alone:
            read = functools.partial(self.store.read_runs, pools=bench.pools, budget=budget)
        with contextlib.closing(read_spans(spans, read)) as arriving:
            prepare = functools.partial(self.assemble.prepare, bench=bench)
            ahead = min(self.assemble.lots_ahead, bench.threads)
            prepared = keep_ahead(itertools.starmap(prepare, arriving), ahead, self.is_remote)
            yield from map(self.assemble.settle, prepared)

    def spans_of(self, ids: Ids, epoch: int) -> Spans:
        """For units that are looked up, and so are not shuffled."""
        return self.units.spans(ids, Draw(self.options.seed, epoch, False))

    def material_of(self, ids: Ids, epoch: int, bench: Workbench) -> U:
        spans, budget = self.spans_of(ids, epoch), self.units.read_budget(self.is_shuffled)
        early = self.options.shuffle == "block"
        (records,) = self.store.read(iter([spans.records]), bench.pools, budget, early)
        return self.assemble.prepare(spans, records, bench)

    def start(self, task: Task[U], bench: Workbench) -> Iterator[Any]:
        items = self.assemble.start(task, bench)
        if not (task.keep_steps and self.assemble.parser.skip):
            return items
        stand_in = functools.partial(self.stand_in, task.occasion, task.squeeze, bench.aside())
        return (stand_in() if item is None else item for item in items)

    def stand_in(self, occasion: int, squeeze: bool, bench: Workbench) -> Any:
        """An item in place of one whose units were all damaged. `drop_last` makes it full."""
        rows = self.options.batching.size if self.options.drop_last and not squeeze else 1
        material = bench.keep(
            (self, occasion, rows), lambda: self._sound_units(rows, occasion, bench)
        )
        return next(
            self.assemble.start(Task(material, range(1), [0, rows], occasion, squeeze), bench)
        )

    def _sound_units(self, count: int, occasion: int, bench: Workbench) -> U:
        # Chosen by the occasion alone, so that they do not depend on which worker needs them.
        order = Permutation(self.units.size, derive_salt("substitute", self.options.seed, occasion))
        candidates = order.take(np.arange(min(order.size, max(_MOST_PROBES, 2 * count))))
        sound: list[U] = []
        for at in range(0, len(candidates), count):
            lot = self.material_of(candidates[at : at + count], occasion, bench)
            alone = Task(lot, range(len(lot)), list(range(len(lot) + 1)), occasion, False)
            items = enumerate(self.assemble.start(alone, bench))
            sound += [lot[n : n + 1].compact() for n, item in items if item is not None]
            if len(sound) >= count:
                break
        if not sound:
            raise CorruptRecordError("Every record tried is damaged.", "Run 'tf2torch verify'.")
        return sound[0].join(sound)[np.arange(count) % len(sound)]

    def summary(self) -> str:
        files = self.store.files
        is_quick = not files[0].remote and sum(file.size for file in files) <= _QUICK_TO_COUNT
        with contextlib.suppress(Tf2TorchError, OSError):
            if is_quick or is_computed(self.units, "size"):
                return f"{self.units.size:,} {self.units.noun}"
        return f"{self.units.noun} not yet counted"

    @property
    def draws_at_random(self) -> bool:
        """Whether its units, specs or `tf_transform`, once that has run, differ in each epoch."""
        specs, traced = self.assemble.parser.schema.given or {}, self.options.tf_transform
        is_random = any(innermost(spec).is_random for spec in specs.values())
        return is_random or self.units.are_drawn or bool(traced and traced.is_random)

    def read_whole(self, epoch: int) -> Any:
        if self.units.is_batch:
            raise TypeError(
                "ResidentLoader makes its own batches, so it takes no buckets. Use Loader."
            )
        by_record = self.options.batch_size is None and bool(self.transforms())
        size = None if by_record else self.options.batch_size or _WHOLE_BATCH
        options = replace(
            self.options, batch_size=size, shuffle=False, drop_last=False, ranks=Ranks(0, 1)
        )
        whole = Pipeline(self.store, self.units, self.assemble, options)
        parts = [item for _, item in whole.open(Position(epoch), Setup()).items]
        if not parts:
            raise ValueError("the dataset is empty")
        if by_record:
            return collate(parts)
        count_rows(parts[0], "the transform's result")
        return join_rows(parts, self.schema.pads)
