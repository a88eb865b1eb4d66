"""Draws from several datasets in fixed proportions."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from tf2torch.dataset.base import FeedDataset
from tf2torch.dataset.feed import Feed, PlannedFeed, Run, Tasks
from tf2torch.dataset.tasks import Cutter, Task
from tf2torch.dataset.transforms import Transforms
from tf2torch.dataset.workbench import Workbench
from tf2torch.order.mixture import Quotas, cycle
from tf2torch.order.permutation import Permutation, derive_key
from tf2torch.order.plan import Plan, Shuffle
from tf2torch.order.schedule import Batching
from tf2torch.order.state import History, Position
from tf2torch.runtime.arguments import integer
from tf2torch.schema.rows import count_rows, join_rows, take_rows


@dataclass(frozen=True)
class _Parts:
    """One step's rows, or later its items, by source."""

    by_source: dict[int, Any]
    key: int  # for the order of the batch's rows

    def compact(self) -> "_Parts":
        return replace(self, by_source={n: rows.compact() for n, rows in self.by_source.items()})


class _MixFeed(Feed):
    """The sources carry on across epochs, so a position's history counts from epoch 0."""

    shuffled = True

    def __init__(
        self, sources: list[PlannedFeed], weights: list[float], steps: int, seed: int
    ) -> None:
        self._sources, self._weights, self._steps, self._seed = sources, weights, steps, seed
        self.schema = sources[0].schema
        self._quotas = Quotas(weights)

    def identity(self) -> dict[str, Any]:
        sources = [source.identity() for source in self._sources]
        return {
            "sources": sources,
            "weights": self._weights,
            "steps": self._steps,
            "seed": self._seed,
        }

    def shuffles(self) -> list[tuple[Shuffle, bool]]:
        return [
            (s.make_shuffle(s.choice or True), isinstance(s.choice, str)) for s in self._sources
        ]

    def length(self, batching: Batching, rank: int, world: int) -> int:
        return self._steps

    def epoch_start(self, epoch: int, earlier: Position) -> Position:
        left, history = epoch * self._steps, []
        for world, batch, steps in earlier.history:
            if left:
                history.append((world, batch, min(steps, left)))
                left -= history[-1][2]
        return replace(earlier, epoch=epoch, history=tuple(history))

    def begin(self, position: Position, batching: Batching, rank: int, world: int) -> Run:
        shuffles = position.shuffles or tuple(shuffle for shuffle, _ in self.shuffles())
        before = position.epoch * self._steps
        first = min(max(0, sum(entry[2] for entry in position.history) - before), self._steps)

        def history(steps: int) -> History:
            """Ends with the present shape, which covers any steps that the position skipped."""
            earlier = position.history
            if earlier and earlier[-1][:2] == (world, batching.size):
                earlier = earlier[:-1]
            return (*earlier, (world, batching.size, before + steps - sum(e[2] for e in earlier)))

        def after(steps: int) -> Position:
            return Position(position.epoch, tuple(e for e in history(steps) if e[2]), shuffles)

        def tasks(bench: Workbench, slot: tuple[int, int], most: int) -> Tasks:
            with contextlib.ExitStack() as stack:
                slots, draws = self._draws(history(first))
                cutters = {}
                for number, source in enumerate(self._sources):
                    if self._weights[number]:
                        plans = functools.partial(self._plan, number, shuffles[number])
                        pools = cycle(plans, draws[number], rank, source.chunk(shuffles[number]))
                        rows = stack.enter_context(contextlib.closing(source.rows(pools, bench)))
                        cutters[number] = Cutter(rows)
                counts = self._quotas.counts(slots)
                for step in range(first, self._steps):
                    slots += batching.size
                    earlier, counts = counts, self._quotas.counts(slots)
                    taken = {
                        n: cutters[n].take(counts[n] - earlier[n])
                        for n in cutters
                        if counts[n] > earlier[n]
                    }
                    if (step - first) % slot[1] == slot[0]:
                        parts = _Parts(taken, derive_key(self._seed, before + step, rank))
                        # A record can come twice in an epoch, so the step seeds its crop.
                        yield Task(parts, [step], [0, batching.size], before + step, True)

        return Run(first, self._steps, after, tasks)

    def _draws(self, history: History) -> tuple[int, list[list[tuple[int, int]]]]:
        """A rank's slots so far, and for each source what `cycle` needs to know of them."""
        slots, counts = 0, [0] * len(self._sources)
        draws: list[list[tuple[int, int]]] = [[] for _ in self._sources]
        for world, batch, steps in history:
            slots += batch * steps
            earlier, counts = counts, self._quotas.counts(slots)
            for number, draw in enumerate(draws):
                draw.append((world, counts[number] - earlier[number]))
        return slots, draws

    def _plan(self, number: int, shuffle: Shuffle, pass_number: int) -> Plan:
        source = self._sources[number]
        if not source.size:
            raise ValueError(f"datasets[{number}] is empty, but its weight is not 0")
        seed = derive_key("mix", self._seed, number, source.seed)
        return Plan.of_epoch(source.groups(shuffle), shuffle, seed, pass_number)

    def start(self, task: Task, bench: Workbench, single: bool) -> Iterator[Any]:
        started = {
            number: self._sources[number].start(
                Task(rows, [0], [0, len(rows)], task.epoch), bench, single
            )
            for number, rows in task.rows.by_source.items()
        }

        def result() -> Iterator[Any]:
            items = {n: item for n, (item,) in started.items() if item is not None}
            if not items:
                number = next(iter(started))
                items[number] = self._sources[number].substitute(0, bench, single)
            yield _Parts(items, task.rows.key)

        return result()


class MixedDataset(FeedDataset):
    def __init__(self, datasets: Sequence[FeedDataset], feed: _MixFeed) -> None:
        options = datasets[0]._options
        self._each = [dataset._options.transforms for dataset in datasets]
        if all(each.functions() == self._each[0].functions() for each in self._each):
            self._each = []
        else:
            options = replace(options, transforms=Transforms(None, None))
        super().__init__(feed, replace(options, even=True, drop_last=False))

    @property
    def _has_user_code(self) -> bool:
        return bool(self._each) or super()._has_user_code

    def _workbench(self, pinned: Any = None) -> Workbench:
        return super()._workbench()  # the parts are copied once more, when they are joined

    def _transform(self, item: Any) -> Any:
        schema, single = self._feed.schema, self.batch_size is None
        parts = [
            self._each[number].apply(part, schema, single) if self._each else part
            for number, part in item.by_source.items()
        ]
        if single:
            return super()._transform(parts[0])
        rows = sum(count_rows(part, "a source's batch") for part in parts)
        batch = join_rows(parts, schema.pads if isinstance(parts[0], dict) else None)
        if len(parts) > 1:
            order = Permutation(rows, item.key).take(np.arange(rows))
            batch = take_rows(batch, torch.from_numpy(order))
        return super()._transform(batch)


def _traits(dataset: FeedDataset) -> dict[str, Any]:
    specs = dataset._feed.schema.specs or {}
    return {
        "batch_size": dataset.batch_size,
        "(rank, world_size)": dataset._options.ranks.given,
        "windows' (size, pad)": getattr(dataset._feed, "shape", None),
        **{f"feature {name!r}": spec for name, spec in specs.items()},
    }


def mix(
    datasets: Sequence[FeedDataset], weights: Sequence[float], *, steps: int, seed: int = 0
) -> MixedDataset:
    """A dataset of `steps` items a rank and epoch, drawn from `datasets` by their `weights`.

    Each source is read again and again, reshuffled for each pass, and carries on from one epoch
    to the next. Sources are mixed within batches. A transform that all sources share runs on the
    mixed batch; different ones run on each source's rows.

    >>> mixed = mix([web, books], [0.8, 0.2], steps=10_000)
    """
    if isinstance(datasets, Mapping) or isinstance(weights, Mapping):
        raise TypeError("datasets and weights must be lists, not dicts")
    datasets, numbers = list(datasets), [float(weight) for weight in weights]
    if not datasets or len(datasets) != len(numbers):
        raise ValueError(f"there are {len(datasets)} datasets and {len(numbers)} weights")
    if not all(0 <= weight < math.inf for weight in numbers) or not any(numbers):
        raise ValueError(f"weights must be finite, not negative and not all 0, but are {numbers}")
    feeds = []
    for number, dataset in enumerate(datasets):
        feed = getattr(dataset, "_feed", None)
        if not isinstance(feed, PlannedFeed):
            raise TypeError(
                f"datasets[{number}] must be a TFRecordDataset with index=True, or its windows"
            )
        feeds.append(feed)
        first, own = _traits(datasets[0]), _traits(dataset)
        for name in {**first, **own}:
            if first.get(name) != own.get(name):
                raise ValueError(
                    f"The datasets must agree on {name}, but datasets[0] has {first.get(name)} and "
                    f"datasets[{number}] has {own.get(name)}. Give them the same arguments."
                )
    return MixedDataset(
        datasets, _MixFeed(feeds, numbers, integer("steps", steps, 1), integer("seed", seed))
    )
