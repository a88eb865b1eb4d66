"""A dataset's own passes: in a bare loop, or under a stock DataLoader."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch.utils.data import default_convert

from tf2torch.engine.progress import Counter
from tf2torch.engine.source import Pass, Setup
from tf2torch.engine.stock.collating import as_record, as_rows, is_library_collate
from tf2torch.engine.stock.link import SharedProgress
from tf2torch.engine.transit import Packed
from tf2torch.hosts.torch_data import batch_being_fetched
from tf2torch.order.epochs import Start, Tally
from tf2torch.order.steps import evens_batches
from tf2torch.runtime.arguments import integer
from tf2torch.runtime.slots import Slot, in_worker, worker_slot


class DatasetProgress(SharedProgress):
    """A dataset's own passes. A state from one of several workers also holds that one's `Slot`."""

    def set_epoch(self, epoch: int) -> None:
        if self.source.ranks:
            self.source.ranks.refuse_second_sharding()
        super().set_epoch(epoch)

    def _start_of(self, state: Mapping[str, Any]) -> Start:
        position = self.source.load(state)
        if not self.source.is_resumable or state.get("workers", 1) == 1:
            return Start(position)
        slot = Slot(0, state["workers"])
        if "turn" in state:  # in the oldest states, workers take turns of one step
            turn = integer("turn", state["turn"], 1), integer("turn_done", state["turn_done"], 0)
            slot = Slot(0, state["workers"], *turn, has_batch_turns=True)
        return Start(position, slot=slot)

    def state_dict(self) -> dict[str, Any]:
        state, slot = super().state_dict(), self.epochs.rest.slot
        if slot and slot.total > 1:
            state["workers"] = slot.total
            if slot.has_batch_turns:
                state["turn"], state["turn_done"] = slot.turn, slot.done
        return state

    def next_pass(self) -> Pass:
        """The pass that would begin now, for its numbers. Nothing is read."""
        return self.source.open(self.next_start().position, Setup())

    def iterate(self, fetcher: Any) -> Iterator[Any]:
        """`fetcher` is that of a DataLoader which reads this dataset directly, or None.

        It will hold the iterator, which must not hold it in turn. An abandoned pass would stay
        open until the cycle was collected, with its threads, and could stand for the state.
        """
        self.next_start()  # which takes up what was chosen elsewhere
        start = self.epochs.settle()
        is_at_end = self._is_at_end(start)
        self.report(start, is_at_end)
        if is_at_end:  # a StatefulDataLoader drops such a pass without a fetch, and starts another
            self.epochs.begin(ended := Tally(start, lambda: start, True, has_ended=True))
            self.epochs.count(ended)
        if fetcher is None and worker_slot().total > 1 and self.source.yields_records:
            return self._behind_wrapper(start)
        if fetcher is None or not fetcher.auto_collation:
            current = self.source.open(start.position, Setup(_slot_of(start, None)))
            return self._in_steps(self._begin(start, current), fetcher and fetcher.collate_fn)
        if self.source.ranks:
            self.source.ranks.refuse_second_sharding()
        batches = self._in_batches(start, fetcher.collate_fn, fetcher.drop_last)
        return itertools.chain.from_iterable(batches)

    def _is_at_end(self, start: Start) -> bool:
        if not (start.position.history and self.source.is_resumable):
            return False
        coming = self.source.open(start.position, Setup())
        return coming.count is not None and coming.first >= coming.count

    def _begin(self, start: Start, current: Pass) -> Counter:
        counter = self.begin(start, current)
        counter.tally.rests_at_end = True
        return counter

    def _behind_wrapper(self, start: Start) -> Iterator[Any]:
        """Workers take turns of a whole batch here too, or each would end on a short one."""
        slot = start.slot or _slot_of(start, batch_being_fetched())
        yield from self._in_steps(
            self._begin(start, self.source.open(start.position, Setup(slot))), None
        )

    def _in_steps(self, counter: Counter, collate_fn: Any) -> Iterator[Any]:
        if collate_fn is None and (size := batch_being_fetched() or 0) > 1:
            counter.tally.items_a_batch = size
        is_private = collate_fn is default_convert
        # The user's own code gets records as plain dicts. Whole batches cross in one piece.
        packs = in_worker() and (is_private or not self.source.yields_records)
        with contextlib.closing(counter.hand_over(counter.current.items)) as items:
            for item in items:
                yield Packed(item) if packs and type(item) is dict else item

    def _in_batches(
        self, start: Start, collate_fn: Any, drop_last: bool
    ) -> Iterator[Iterable[Any]]:
        """Stretches of items, so that the fetcher draws most of them without running Python.

        The pass opens only at the first fetch, as only then does the batch size show.
        """
        size, source = batch_being_fetched(), self.source
        is_private = is_library_collate(collate_fn)
        if is_private and source.yields_batches:
            maker = "bucket()" if source.yields_buckets else "With its batch_size, this dataset"
            raise ValueError(
                f"{maker} makes whole batches, which this DataLoader would batch again. Give it "
                "batch_size=None, or use tf2torch.Loader(dataset)."
            )
        slot = _slot_of(start, size)
        is_exact = (slot.turn, slot.done) == (size, 0)
        setup = Setup(slot, joined=is_exact and is_private and source.can_join)
        current = source.open(start.position, setup)
        records = (current.count or 0) - current.first
        if is_exact and current.ends_in_repeat and not evens_batches(records, slot.turn, drop_last):
            current = source.open(start.position, setup._replace(omits_repeat=True))
        counter = self._begin(start, current)
        counter.tally.items_a_batch = 1 if setup.joined else size or 1
        with contextlib.closing(counter.hand_over(current.items)) as items:
            if setup.joined:
                yield from map(as_rows, items)
            else:
                yield map(as_record, items) if is_private else items


def _slot_of(start: Start, batch_size: int | None) -> Slot:
    """Given the size of the DataLoader's batches, each worker makes whole ones."""
    if start.slot is None:
        return worker_slot()._replace(turn=batch_size or 1, has_batch_turns=bool(batch_size))
    if start.slot.has_batch_turns and batch_size not in (None, start.slot.turn):
        raise ValueError(
            f"This state is for a DataLoader with batch_size={start.slot.turn}, not {batch_size}, "
            "and one worker does not know what the others consumed. To change it on resuming, "
            "save and load the state of a tf2torch.Loader."
        )
    return start.slot
