"""The source that draws from several datasets, its *members*, in fixed proportions."""

import contextlib
import copy
import functools
import itertools
import operator
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from tf2torch.device.pinned import pageable
from tf2torch.engine.assembler import RecordAssembler
from tf2torch.engine.source import Pass, Setup
from tf2torch.engine.sources.pipeline import Pipeline
from tf2torch.engine.sources.task_source import TaskSource
from tf2torch.engine.tasks import Cutter, Material, Task, steps_per_task, threads_for
from tf2torch.engine.workbench import Workbench
from tf2torch.formats.records import PLACE_BYTES, Records
from tf2torch.order.permutation import Ids, Permutation, derive_salt, permutation_salts
from tf2torch.order.plan import Draw, Plan
from tf2torch.order.quotas import Quotas
from tf2torch.order.rounds import cycle
from tf2torch.order.shuffle import Shuffle
from tf2torch.order.state import History, Position
from tf2torch.schema.batch.rows import count_rows, mingle_rows
from tf2torch.shaping.agreement import Agreement, require_same_options, require_same_rates


class _Taken(NamedTuple):
    """Some steps' units."""

    # A member's number, some of its units, and where each step's begin among those and then end.
    parts: list[tuple[int, Material, list[int]]]
    salts: list[int]  # for the order of each batch's rows
    is_mixed: list[bool]  # a batch of one member's rows keeps their order

    def compact(self) -> "_Taken":
        return self._replace(parts=[(n, part.compact(), bounds) for n, part, bounds in self.parts])

    def of_step(self, step: int) -> dict[int, Material]:
        """By member."""
        found: dict[int, list[Material]] = {}
        for number, part, bounds in self.parts:
            if bounds[step] < bounds[step + 1]:
                found.setdefault(number, []).append(part[bounds[step] : bounds[step + 1]])
        return {number: parts[0].join(parts) for number, parts in found.items()}


class _Parts(NamedTuple):
    """One step's rows, which are still to be joined."""

    by_member: dict[int, Any]
    salt: int


class Mixture(TaskSource[_Taken]):
    """The members carry on across epochs, so a position's history counts from epoch 0."""

    def __init__(
        self, members: list[Pipeline[Any]], weights: list[float], steps: int, seed: int
    ) -> None:
        require_same_options(members)
        require_same_rates(members)
        members = [_as_member(member, number) for number, member in enumerate(members)]
        options = replace(members[0].options, shuffle=True, seed=seed, even=True, drop_last=False)
        functions = [{name: f.function for name, f in m.transforms().items()} for m in members]
        features = [(m.assemble.shape, m.schema.specs) for m in members]
        self._agreement = None if all(each == features[0] for each in features) else Agreement()
        self._transforms_each = bool(self._agreement) or any(f != functions[0] for f in functions)
        if self._transforms_each:
            options = replace(options, transform=None, tf_transform=None)
        super().__init__(members[0].schema, options)
        self.members, self.weights, self._steps = members, weights, steps
        self._quotas, self._shares = Quotas(weights), [weight / sum(weights) for weight in weights]
        self.is_costly = any(member.is_costly for member in members)
        self.is_remote = any(member.is_remote for member in members)
        pads = [member.schema.pads for member in members]
        self._pads = {k: pad for k, pad in pads[0].items() if all(p.get(k) == pad for p in pads)}
        # The native code can then make each batch from all members' records at once.
        self._blends = self.can_pace = not (self._transforms_each or self.yields_records) and all(
            isinstance(m.assemble, RecordAssembler)
            and m.schema.is_final
            and not m.assemble.parser.skip
            for m in members
        )

    def compare_members(self) -> None:
        """Reads a unit of each, if that shows what they yield without running a transform."""
        if not self._agreement or any(member.transforms() for member in self.members):
            return
        bench, squeeze = Workbench(0), self.options.batch_size is None
        for number, member in enumerate(self.members):
            if member.units.size:
                material = member.material_of(np.arange(1), 0, bench)
                task = Task(material, range(1), [0, 1], 0, squeeze)
                if (item := next(member.start(task, bench))) is not None:
                    self._agreement.check(number, item, not squeeze, self._pads)

    def summary(self) -> str:
        members = zip(self._shares, self.members, strict=True)
        shares = [f"{share:.0%} from {member.summary()}" for share, member in members]
        return f"{self._steps:,} steps an epoch; {', '.join(shares)}"

    def __len__(self) -> int:
        return self._steps

    def given(self) -> dict[str, Any]:
        members = enumerate(self.members)
        return {f"datasets[{n}].{name}": f for n, m in members for name, f in m.given().items()}

    def identity(self) -> dict[str, Any]:
        return {
            "sources": [member.identity() for member in self.members],
            "weights": self.weights,
            "steps": self._steps,
            "seed": self.options.seed,
        }

    def shuffles(self) -> list[tuple[Shuffle, bool]]:
        found, world = [], self.options.ranks.resolve()[1]
        for member, share in zip(self.members, self._shares, strict=True):
            choice = member.options.shuffle or True
            found.append((member.units.make_shuffle(choice, world, share), isinstance(choice, str)))
        return found

    def terms(self, position: Position) -> dict[str, Any]:
        terms = super().terms(position)
        members = enumerate(terms.pop("sources"))
        return terms | {f"datasets[{n}] {k}": v for n, member in members for k, v in member.items()}

    def save(self, position: Position) -> dict[str, Any]:
        return super().save(position) | ({} if position.is_in_lockstep else {"staggered": True})

    def load(self, state: Mapping[str, Any]) -> Position:
        return replace(super().load(state), is_in_lockstep=not state.get("staggered"))

    def epoch_start(self, epoch: int, earlier: Position) -> Position:
        left, history = epoch * self._steps, []
        for world, batch, steps in earlier.history:
            if left:
                history.append((world, batch, min(steps, left)))
                left -= history[-1][2]
        return replace(earlier, epoch=epoch, history=tuple(history))

    def open(self, position: Position, setup: Setup) -> Pass:
        (rank, world), size = self.options.ranks.resolve(), self.options.batching.size
        shuffles = position.shuffles or tuple(shuffle for shuffle, _ in self.shuffles())
        before = position.epoch * self._steps  # the steps of all earlier epochs
        taken = sum(steps for _, _, steps in position.history)
        first = min(max(0, taken - before), self._steps)

        def history(step: int) -> History:
            """Ends with the present shape, which covers any steps that the position skipped."""
            earlier = position.history
            if earlier and earlier[-1][:2] == (world, size):
                earlier = earlier[:-1]
            return (*earlier, (world, size, before + step - sum(steps for _, _, steps in earlier)))

        def position_at(step: int) -> Position:
            shapes = tuple(shape for shape in history(step) if shape[2])
            return replace(position, history=shapes, shuffles=shuffles)

        def tasks(bench: Workbench, most: int) -> Generator[Task[_Taken], None, None]:
            squeeze, slot = self.options.batch_size is None, setup.slot
            start = replace(position, history=history(first), shuffles=shuffles)
            weighed = zip(self.members, self._shares, strict=True)
            mean = sum(member.units.unit_bytes * share for member, share in weighed if share)
            step_bytes = size * (mean + PLACE_BYTES)
            is_long = all(member.has_long_tasks for member in self.members)
            most = steps_per_task(step_bytes, is_long) if bench.is_paced and slot.total == 1 else 1
            threads = threads_for(most, step_bytes)
            is_alone = slot.total == 1 and not setup.start_workers
            with contextlib.ExitStack() as stack:
                cutters, dues = self._readers(
                    start, self._steps - first, rank, bench, is_alone, stack
                )
                for at in range(first, self._steps, most):
                    steps = range(at, min(at + most, self._steps))
                    counts = list(itertools.islice(dues, len(steps)))
                    parts = _take(cutters, counts)
                    if slot.owns(at - first):
                        salts = [derive_salt(self.options.seed, before + n, rank) for n in steps]
                        taken = _Taken(parts, salts, [size not in each for each in counts])
                        # A record can come twice in an epoch, so the step seeds its crop.
                        yield Task(taken, steps, [], before + at, squeeze, threads=threads)

        # Joining the members' rows copies them, so pinning those would be wasted.
        setup = setup if self._blends else setup._replace(pinned=None)
        items = self.run(tasks, setup, position.epoch, first, rank)
        is_native = self._blends and not self.given()
        return Pass(items, position_at, self._steps, first, setup.slot, is_native, is_native)

    def _readers(
        self,
        position: Position,
        steps_left: int,
        rank: int,
        bench: Workbench,
        is_alone: bool,
        stack: contextlib.ExitStack,
    ) -> tuple[dict[int, Cutter[Any]], Iterator[list[int]]]:
        """Each member's units for the steps left from `position`, and how many each step takes.

        The position has its shuffles, and its history ends with the present shape.
        """

        def counts(slots: int, batch: int, rank: int) -> list[int]:
            """A slot is a row of one of a rank's batches, and the quotas say whose it is.

            Each rank is one batch further along them than the last. So a step's batches together
            are one stretch of slots, which follows the weights however small a batch is.
            """
            lead = 0 if position.is_in_lockstep else rank * batch
            return self._quotas.counts(slots + lead)

        def taken_in(slots: range, batch: int, rank: int) -> list[int]:
            first, last = counts(slots.start, batch, rank), counts(slots.stop, batch, rank)
            return list(map(operator.sub, last, first))

        *shapes, (world, size, steps) = position.history
        slots, earlier = range(0), []  # for each earlier shape, the units taken by [rank][member]
        for old_world, batch, old_steps in shapes:
            slots = range(slots.stop, slots.stop + batch * old_steps)
            earlier.append([taken_in(slots, batch, old_rank) for old_rank in range(old_world)])
        slots = range(slots.stop, slots.stop + size * steps)
        taken, cutters = taken_in(slots, size, rank), {}
        needed = taken_in(range(slots.stop, slots.stop + size * steps_left), size, rank)
        for number in np.flatnonzero(self.weights).tolist():
            member, shuffle = self.members[number], (position.shuffles or ())[number]
            units, plans = (
                member.units.arranged(shuffle),
                functools.partial(self._plan, number, shuffle),
            )
            # A loaded shuffle may have larger lots than this member's share of the buffer allows.
            share = min(1.0, max(self._shares[number], units.buffer_share(shuffle)))
            own = [[counted[number] for counted in by_rank] for by_rank in earlier]
            rounds = cycle(plans, own, taken[number], rank, world, units.lot_size(shuffle, share))
            ids = _with_draws(rounds, needed[number], self._seed_of(number))
            lots = member.read(ids, shuffle, bench, is_alone, share, needed[number] > units.size)
            cutters[number] = Cutter(stack.enter_context(contextlib.closing(lots)))
        reached = (counts(at, size, rank) for at in itertools.count(slots.stop, size))
        return cutters, (list(map(operator.sub, b, a)) for a, b in itertools.pairwise(reached))

    def _plan(self, number: int, shuffle: Shuffle, round_number: int) -> Plan:
        member = self.members[number]
        if not member.units.size:
            raise ValueError(f"datasets[{number}] is empty, but its weight is not 0")
        draw = Draw(self._seed_of(number), round_number, True)
        edges = member.units.arranged(shuffle).cluster_edges(shuffle, draw)
        return Plan.of_epoch(edges, shuffle, draw.seed, round_number)

    def _seed_of(self, number: int) -> int:
        return derive_salt("mix", self.options.seed, number, self.members[number].options.seed)

    def start(self, task: Task[_Taken], bench: Workbench) -> Iterator[Any]:
        if not self._blends:
            assert len(task.steps) == 1  # only paced tasks have more
            return self._start_apart(task, 0, bench)
        own, sources = task.material, []
        for number, part, bounds in own.parts:
            member = self.members[number]
            records = member.store.load(cast(Records, part))
            sources.append(member.assemble.parser.source(records, bounds, bench))
        size, parser = self.options.batching.size, self.members[0].assemble.parser
        pairs = zip(own.salts, own.is_mixed, strict=True)
        salts = [permutation_salts(size, salt) if is_mixed else [] for salt, is_mixed in pairs]
        batches = parser.producer.start(sources, bench, as_items=True, salts=salts)

        def result() -> Iterator[Any]:
            for step in range(len(task.steps)):
                taken = batches.take_final(step, False, not parser.report_unexpected)
                if taken is not None:
                    yield parser.producer.item_of(taken)
                    del taken
                    continue
                # Only a member's own parser can say what is wrong, and where.
                parser.warn_of_unexpected(batches.report(step)[2])
                batches.drop(step)
                yield from self._start_apart(task, step, bench.aside())

        return result()

    def _start_apart(self, task: Task[_Taken], step: int, bench: Workbench) -> Iterator[Any]:
        """Has each member make its own rows of one of the task's steps."""
        started = {
            number: self.members[number].start(
                Task(part, range(1), [0, len(part)], task.occasion + step, task.squeeze), bench
            )
            for number, part in task.material.of_step(step).items()
        }

        def result() -> Iterator[Any]:
            items = {number: item for number, (item,) in started.items() if item is not None}
            if not items:
                number = next(iter(started))
                items[number] = self.members[number].stand_in(0, task.squeeze, bench)
            salt = task.material.salts[step]
            # A member's transform must wait for the loop's thread. Joining need not.
            waits = self._transforms_each and any(m.transforms() for m in self.members)
            yield _Parts(items, salt) if waits else self._joined(items, salt)

        return result()

    def transform(self, item: Any) -> Any:
        """Also joins the members' rows, which lies between their transforms and a shared one."""
        if type(item) is _Parts:
            by_member = {n: self.members[n].transform(part) for n, part in item.by_member.items()}
            item = self._joined(by_member, item.salt)
        return super().transform(item)

    def _joined(self, by_member: dict[int, Any], salt: int) -> Any:
        parts, is_batch = list(by_member.values()), self.options.batch_size is not None
        for number, part in by_member.items() if self._agreement else ():
            self._agreement.check(number, part, is_batch, self._pads)  # type: ignore[union-attr]
        if not is_batch:
            return parts[0]
        rows = sum(count_rows(part, "a member's batch") for part in parts)
        if len(parts) == 1:
            return parts[0]
        return mingle_rows(
            parts, Permutation(rows, salt).take(np.arange(rows)), self._pads, pageable
        )


def _take(
    cutters: dict[int, Cutter[Any]], dues: list[list[int]]
) -> list[tuple[int, Material, list[int]]]:
    """The parts of a `_Taken`, given how many units each step takes of each member."""
    taken = []
    for number, counts in enumerate(zip(*dues, strict=True)):
        bounds = [0, *itertools.accumulate(counts)]
        if not bounds[-1]:
            continue
        *earlier, last = cutters[number].take_parts(bounds[-1])
        for part in earlier:
            size = len(part)
            taken.append((number, part, [min(bound, size) for bound in bounds]))
            bounds = [max(0, bound - size) for bound in bounds]
        taken.append((number, last, bounds))
    return taken


def _with_draws(
    rounds: Iterator[tuple[int, Ids]], needed: int, seed: int
) -> Iterator[tuple[Ids, Draw]]:
    """As many ids as are `needed`. Each round combines the records into packs anew."""
    for number, ids in rounds:
        yield ids[:needed], Draw(seed, number, True)
        if (needed := needed - len(ids)) <= 0:
            return


def _as_member(pipeline: Pipeline[Any], number: int) -> Pipeline[Any]:
    assemble = copy.copy(pipeline.assemble)
    assemble.parser = copy.copy(assemble.parser)
    assemble.parser.member = (number,)
    return Pipeline(pipeline.store, pipeline.units, assemble, pipeline.options)
