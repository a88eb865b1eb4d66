"""What every public dataset does by itself, or under a stock DataLoader."""

import contextlib
import functools
import itertools
import secrets
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from torch.utils.data import IterableDataset, default_convert

from tf2torch.dataset.fetching import as_record, as_rows, is_library_collate
from tf2torch.dataset.progress import Progress
from tf2torch.dataset.source import Pass, Setup, Source
from tf2torch.dataset.transit import Packed
from tf2torch.order.state import Position
from tf2torch.runtime.arguments import integer
from tf2torch.runtime.caller import batch_being_fetched, direct_fetcher
from tf2torch.runtime.epoch import SharedEpoch, Topic
from tf2torch.runtime.lifeline import follow_parent
from tf2torch.runtime.workers import Slot, in_worker, worker_slot


class _Start(NamedTuple):
    """Where a pass begins."""

    position: Position
    token: int = 0  # of a loaded state; by it, workers tell their parent that they have used it
    # If one of several workers saved the position, it is that worker's own, and so are these.
    workers: int = 1
    turn: tuple[int, int] | None = None  # its length, and the steps done; the oldest states lack it

    def slot(self, batch_size: int | None) -> Slot:
        """Given the size of the DataLoader's batches, each worker makes whole ones."""
        if self.workers == 1:
            return worker_slot()._replace(turn=batch_size or 1)
        if self.turn and batch_size not in (None, self.turn[0]):
            raise ValueError(
                f"This state is for a DataLoader with batch_size={self.turn[0]}, not {batch_size}, "
                "and one worker does not know what the others consumed. To change it on resuming, "
                "save and load the state of a tf2torch.Loader."
            )
        return Slot(0, self.workers, *self.turn or ())


class DatasetProgress(Progress):
    """Only `set_epoch` changes a dataset's epoch, and a loaded state serves one pass.

    A dataset is read directly, by a stock DataLoader, or by a `Loader`. `state_dict` must be right
    in each case and at any moment, so it reports the first of these that there is:

    1. `_follower`: the progress of the `Loader` that began the latest pass. `steer` sets it.
    2. The foremost of the dataset's own passes. A finished one stays at its end, where a
       StatefulDataLoader must find it.
    3. `_awaiting`: the start of a pass between a DataLoader's `iter()` and its first fetch. The
       pass cannot begin before that, as only then does the batch size show.
    4. `_loaded`: a loaded state that no pass has taken yet. A worker takes it from a copy of the
       dataset, so it reports the state's token through `chosen`, and the parent then drops it.
    5. The start of the `chosen` epoch.

    `set_epoch` and `load_state_dict` clear 1 to 3, and `set_epoch` also 4 if the epoch is another.
    Two things outlast a pass's start. `_inherited` is the last loaded position, whose shuffle
    holds for all later epochs. `_saves_turn` says whether workers take turns of a whole batch, so
    that a state must record the turn; a pass resumed from a state without one keeps the old order.
    """

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.chosen = SharedEpoch()
        self._choices = 0  # calls of `set_epoch`, by which a follower sees that there was one
        self._loaded: _Start | None = None
        self._inherited = Position()
        self._follower: Progress | None = None
        self._awaiting: _Start | None = None
        self._saves_turn = False
        self._stale_start: Position | None = None  # a new loader's, in an epoch that another ran

    def set_epoch(self, epoch: int) -> None:
        if self.source.ranks:
            self.source.ranks.refuse_second_sharding()
        self.chosen.set(integer("epoch", epoch, 0))
        self._choices += 1
        self._forget_passes()
        if self._loaded and self._loaded.position.epoch != epoch:
            self._warn_if_earlier(epoch, self._loaded.position.epoch)
            self._loaded = None

    def _forget_passes(self) -> None:
        self._passes, self._follower, self._awaiting = [], None, None

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._inherited = self.source.load(state)
        self._forget_passes()
        workers = state.get("workers", 1) if self.source.is_resumable else 1
        turn = None
        if "turn" in state:
            turn = integer("turn", state["turn"], 1), integer("turn_done", state["turn_done"], 0)
        self._loaded = _Start(self._inherited, secrets.randbits(62) + 1, workers, turn)

    def state_dict(self) -> dict[str, Any]:
        if self._follower:
            return self._follower.state_dict()
        if current := self._foremost():
            slot, steps = current.slot, current.next_step - current.first
            turn = (slot.turn, (steps + slot.done) % slot.turn) if self._saves_turn else None
            at = _Start(current.position, 0, slot.total, turn)
        else:
            at = self._awaiting or self._next_start(self.chosen.get())
            at = at._replace(position=self.source.open(at.position, Setup()).position)
        state = self.source.save(at.position)
        if at.workers > 1:
            state["workers"] = at.workers
            if at.turn:
                state["turn"], state["turn_done"] = at.turn
        return state

    def _foremost(self) -> Pass | None:
        """A pass counts from its `iter()` on, where a loader's begins with its first batch."""
        is_new = self._passes and not self._passes[-1].handed
        return self._passes[-1] if is_new else super()._foremost()

    def _next_start(self, epoch: int) -> _Start:
        if self._loaded and self._loaded.token == self.chosen.resumed:
            self._loaded = None
        return self._loaded or _Start(self.source.epoch_start(epoch, self._inherited))

    def next_pass(self) -> Pass:
        """The pass that would begin now, for its numbers. Nothing is read."""
        return self.source.open(self._next_start(self.chosen.get()).position, Setup())

    def iterate(self, fetcher: Any) -> Iterator[Any]:
        """`fetcher` is that of a DataLoader which reads this dataset directly, or None.

        It will hold the iterator, which must not hold it in turn. An abandoned pass would stay
        open until the cycle was collected, with its threads, and could stand for the state.
        """
        start = self._next_start(self.chosen.begin_pass())
        self._loaded, self._follower = None, None
        if fetcher is None or not fetcher.auto_collation:
            self._saves_turn = start.turn is not None
            current = self.begin(Setup(start.slot(None)), start.position)
            return self._in_steps(current, start, fetcher and fetcher.collate_fn)
        if self.source.ranks:
            self.source.ranks.refuse_second_sharding()
        # The batch size shows only once a batch is being fetched.
        self._passes, self._awaiting = [one for one in self._passes if one.is_open], start
        return itertools.chain.from_iterable(self._in_batches(start, fetcher.collate_fn))

    def _in_steps(self, current: Pass, start: _Start, collate_fn: Any) -> Iterator[Any]:
        if collate_fn is None and (batch_being_fetched() or 0) > 1:
            self._warn_of_short_batches(current)
        is_private = collate_fn is default_convert
        # The user's own code gets records as plain dicts. Whole batches cross in one piece.
        packs = in_worker() and (is_private or not self.source.yields_records)
        with contextlib.closing(self._items(current, start)) as items:
            for item in items:
                yield Packed(item) if packs and type(item) is dict else item

    def _in_batches(self, start: _Start, collate_fn: Any) -> Iterator[Iterable[Any]]:
        """Stretches of items, so that the fetcher draws most of them without running Python."""
        size, source = batch_being_fetched(), self.source
        slot = start.slot(size)
        is_exact = (slot.turn, slot.done) == (size, 0)
        is_private = is_library_collate(collate_fn)
        if is_private and source.yields_buckets:
            raise ValueError(
                "bucket() makes whole batches, which this DataLoader would batch again. Give it "
                "batch_size=None, or use tf2torch.Loader(dataset)."
            )
        joined = is_exact and is_private and source.can_join
        self._awaiting, self._saves_turn = None, bool(start.turn or (size and start.workers == 1))
        current = self.begin(Setup(slot, joined=joined), start.position)
        if size is None or (size > 1 and current.slot != slot):
            self._warn_of_short_batches(current)
        with contextlib.closing(self._items(current, start)) as items:
            if joined:
                yield from map(as_rows, items)
            else:
                yield map(as_record, items) if is_private else items

    def _items(self, current: Pass, start: _Start) -> Generator[Any, None, None]:
        if start.token:
            self.chosen.note_resumed(start.token)
        yield from self.hand_over(current, current.items, functools.partial(self._note_end, start))

    def _note_end(self, start: _Start, current: Pass) -> None:
        epoch = start.position.epoch
        whole = self.source.is_shuffled and not start.token and worker_slot().number == 0
        if whole and self.chosen.finish_pass(epoch):
            self.warn_once(
                Topic.SAME_EPOCH,
                f"Epoch {epoch} was run twice, in the same order. Call "
                "dataset.set_epoch(n) before each epoch, or use one tf2torch.Loader for them all.",
            )

    def _warn_of_short_batches(self, current: Pass) -> None:
        if (workers := worker_slot().total) > 1 and current.count is not None:
            self.warn_once(
                Topic.BATCH_COUNT,
                f"Each of this DataLoader's {workers} workers ends on a short batch of its own, "
                "so there can be more than len(loader) batches, and trainers leave out the rest. "
                "Make the batches in the dataset, with its batch_size= or a pipeline's .batch(), "
                "and give the DataLoader batch_size=None. Or give the DataLoader the "
                "TFRecordDataset itself, with any wrapper's work as its transform=.",
            )

    def _is_news(self, topic: Topic) -> bool:
        return self.chosen.is_news(topic)

    def follower(self) -> Progress:
        """A loader's own progress, from this dataset's epoch on."""
        follower = Progress(self.source, self.chosen.get())
        follower.choices_heard = self._choices
        if self.source.is_shuffled and self._follower and self._follower.epoch > follower.epoch:
            self._stale_start = follower.position
        return follower

    def steer(self, follower: Progress) -> None:
        """Before a loader's pass, passes on an epoch or a state that the user gave the dataset."""
        if follower.choices_heard != self._choices:
            follower.choices_heard = self._choices
            follower.set_epoch(self.chosen.get())
        if self._loaded:
            follower.move_to(self._loaded.position)
        if follower.position is self._stale_start:
            self.warn_once(
                Topic.SAME_EPOCH,
                f"This Loader starts at epoch {follower.epoch}, which an earlier one has run, so "
                "the order is the same again. Make one Loader outside the loop over epochs, or "
                "call dataset.set_epoch(n) before each epoch.",
            )
        self._loaded, self._follower = None, follower

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_follower": None, "_awaiting": None}


class BaseDataset(IterableDataset[Any]):
    def __init__(self, source: Source) -> None:
        self.__tf2torch__ = DatasetProgress(source)  # how loaders find the source

    def __len__(self) -> int:
        """The number of items that this rank yields in an epoch."""
        return len(self.__tf2torch__.source)

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the next one, which decides the order. `Loader` does this by itself."""
        self.__tf2torch__.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        follow_parent()
        return self.__tf2torch__.iterate(direct_fetcher(self))
