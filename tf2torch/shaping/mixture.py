"""The source that draws from several datasets, its *members*, in fixed proportions."""

import contextlib
import copy
import functools
import operator
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tf2torch.engine.source import Pass, Setup
from tf2torch.engine.sources.pipeline import Pipeline
from tf2torch.engine.sources.task_source import TaskSource
from tf2torch.engine.tasks import Cutter, Material, Task
from tf2torch.engine.workbench import Workbench
from tf2torch.order.permutation import Ids, Permutation, derive_salt
from tf2torch.order.plan import Plan, Shuffle
from tf2torch.order.quotas import Quotas, cycle
from tf2torch.order.state import History, Position
from tf2torch.schema.batch.rows import count_rows, join_rows, take_rows
from tf2torch.shaping.agreement import Agreement


class _Draw(NamedTuple):
    """One step's units, by the number of their member."""

    parts: dict[int, Material]
    salt: int  # for the order of the batch's rows

    def compact(self) -> "_Draw":
        return _Draw({number: part.compact() for number, part in self.parts.items()}, self.salt)


class Mixture(TaskSource[_Draw]):
    """The members carry on across epochs, so a position's history counts from epoch 0."""

    def __init__(
        self, members: list[Pipeline[Any]], weights: list[float], steps: int, seed: int
    ) -> None:
        _require_same_options(members)
        members = [_as_member(member, number) for number, member in enumerate(members)]
        options = replace(members[0].options, shuffle=True, seed=seed, even=True, drop_last=False)
        functions = [{name: f.function for name, f in m.transforms().items()} for m in members]
        features = [(m.assemble.shape, m.schema.specs) for m in members]
        self._agreement = None if all(each == features[0] for each in features) else Agreement()
        self._transforms_each = bool(self._agreement) or any(f != functions[0] for f in functions)
        if self._transforms_each:
            options = replace(options, transform=None, tf_transform=None)
        super().__init__(members[0].schema, options)
        self._members, self._weights, self._steps = members, weights, steps
        self._quotas = Quotas(weights)
        self.is_costly = any(member.is_costly for member in members)
        pads = [member.schema.pads for member in members]
        self._pads = {k: pad for k, pad in pads[0].items() if all(p.get(k) == pad for p in pads)}

    def compare_members(self) -> None:
        """Reads a unit of each, if that shows what they yield without running a transform."""
        if not self._agreement or any(member.transforms() for member in self._members):
            return
        bench, squeeze = Workbench(0), self.options.batch_size is None
        for number, member in enumerate(self._members):
            if member.units.size:
                task = Task(member.material_of(np.arange(1), bench), range(1), [0, 1], 0, squeeze)
                if (item := next(member.start(task, bench))) is not None:
                    self._agreement.check(number, item, not squeeze, self._pads)

    def summary(self) -> str:
        members = zip(self._weights, self._members, strict=True)
        shares = [f"{weight / sum(self._weights):.0%} from {m.summary()}" for weight, m in members]
        return f"{self._steps:,} steps an epoch; {', '.join(shares)}"

    def __len__(self) -> int:
        return self._steps

    def given(self) -> dict[str, Any]:
        members = enumerate(self._members)
        return {f"datasets[{n}].{name}": f for n, m in members for name, f in m.given().items()}

    def identity(self) -> dict[str, Any]:
        return {
            "sources": [member.identity() for member in self._members],
            "weights": self._weights,
            "steps": self._steps,
            "seed": self.options.seed,
        }

    def shuffles(self) -> list[tuple[Shuffle, bool]]:
        choices = [(member.units, member.options.shuffle) for member in self._members]
        return [(units.make_shuffle(c or True), isinstance(c, str)) for units, c in choices]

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

        def tasks(bench: Workbench, most: int) -> Generator[Task[_Draw], None, None]:
            squeeze = self.options.batch_size is None
            start = replace(position, history=history(first), shuffles=shuffles)
            with contextlib.closing(self._draws(start, rank, bench)) as draws:
                for step, parts in zip(range(first, self._steps), draws, strict=False):
                    if setup.slot.owns(step - first):
                        draw = _Draw(parts, derive_salt(self.options.seed, before + step, rank))
                        # A record can come twice in an epoch, so the step seeds its crop.
                        yield Task(draw, range(step, step + 1), [0, size], before + step, squeeze)

        # Joining the members' rows copies them, so pinning those would be wasted.
        items = self.run(tasks, setup._replace(pinned=None), position.epoch, first, rank)
        return Pass(items, position_at, self._steps, first, setup.slot)

    def _draws(
        self, position: Position, rank: int, bench: Workbench
    ) -> Generator[dict[int, Any], None, None]:
        """The units of each step from `position` on, by member, for ever.

        The position has its shuffles, and its history ends with the present shape.
        """

        def counts(slots: int, batch: int, rank: int) -> NDArray[Any]:
            """A slot is a row of one of a rank's batches, and the quotas say whose it is.

            Each rank is one batch further along them than the last. So a step's batches together
            are one stretch of slots, which follows the weights however small a batch is.
            """
            lead = 0 if position.is_in_lockstep else rank * batch
            return np.array(self._quotas.counts(slots + lead), object)

        *shapes, (world, size, steps) = position.history
        slots, earlier = 0, []  # for each earlier shape, the units taken by [rank, member]
        for old_world, batch, old_steps in shapes:
            before, slots = slots, slots + batch * old_steps
            by_rank = [counts(slots, batch, r) - counts(before, batch, r) for r in range(old_world)]
            earlier.append(np.stack(by_rank))
        at_start, slots = counts(slots, size, rank), slots + size * steps
        reached = counts(slots, size, rank)
        with contextlib.ExitStack() as stack:
            cutters = {}
            for number in np.flatnonzero(self._weights).tolist():
                member, shuffle = self._members[number], (position.shuffles or ())[number]
                plans = functools.partial(self._plan, number, shuffle)
                own = [units[:, number].tolist() for units in earlier]
                taken, lot = reached[number] - at_start[number], member.units.lot_size(shuffle)
                rounds = cycle(plans, own, taken, rank, world, lot)
                lots = member.read(_with_salts(rounds, self._seed_of(number)), shuffle, bench)
                cutters[number] = Cutter(stack.enter_context(contextlib.closing(lots)))
            while True:
                slots += size
                before_step, reached = reached, counts(slots, size, rank)
                dues = enumerate(reached - before_step)
                yield {number: cutters[number].take(due) for number, due in dues if due}

    def _plan(self, number: int, shuffle: Shuffle, round_number: int) -> Plan:
        member = self._members[number]
        if not member.units.size:
            raise ValueError(f"datasets[{number}] is empty, but its weight is not 0")
        clusters = member.units.clusters(shuffle)
        return Plan.of_epoch(clusters, shuffle, self._seed_of(number), round_number)

    def _seed_of(self, number: int) -> int:
        return derive_salt("mix", self.options.seed, number, self._members[number].options.seed)

    def start(self, task: Task[_Draw], bench: Workbench) -> Iterator[Any]:
        started = {
            number: self._members[number].start(
                Task(part, range(1), [0, len(part)], task.occasion, task.squeeze), bench
            )
            for number, part in task.material.parts.items()
        }

        def result() -> Iterator[Any]:
            items = {number: item for number, (item,) in started.items() if item is not None}
            if not items:
                number = next(iter(started))
                items[number] = self._members[number].stand_in(0, task.squeeze, bench)
            yield items, task.material.salt

        return result()

    def transform(self, item: tuple[dict[int, Any], int]) -> Any:
        """Also joins the members' rows, which lies between their transforms and a shared one."""
        by_member, salt = item
        parts = [
            self._members[number].transform(part) if self._transforms_each else part
            for number, part in by_member.items()
        ]
        if self._agreement:
            for number, part in zip(by_member, parts, strict=True):
                self._agreement.check(number, part, self.options.batch_size is not None, self._pads)
        if self.options.batch_size is None:
            return super().transform(parts[0])
        rows = sum(count_rows(part, "a member's batch") for part in parts)
        batch = join_rows(parts, self._pads)
        if len(parts) > 1:
            batch = take_rows(
                batch, torch.from_numpy(Permutation(rows, salt).take(np.arange(rows)))
            )
        return super().transform(batch)


def _with_salts(rounds: Iterator[tuple[int, Ids]], seed: int) -> Iterator[tuple[Ids, int]]:
    """Each round combines the records into packs anew."""
    return ((ids, derive_salt("layout", seed, number)) for number, ids in rounds)


def _as_member(pipeline: Pipeline[Any], number: int) -> Pipeline[Any]:
    assemble = copy.copy(pipeline.assemble)
    assemble.parser = copy.copy(assemble.parser)
    assemble.parser.member = (number,)
    return Pipeline(pipeline.store, pipeline.units, assemble, pipeline.options)


def _require_same_options(members: list[Pipeline[Any]]) -> None:
    for name, read in [("batch_size", "batch_size"), ("(rank, world_size)", "ranks.given")]:
        first, *others = (operator.attrgetter(read)(member.options) for member in members)
        for number, own in enumerate(others, 1):
            if own != first:
                raise ValueError(
                    f"The datasets must agree on {name}, but datasets[0] has {first} and "
                    f"datasets[{number}] has {own}. Give them the same arguments."
                )
