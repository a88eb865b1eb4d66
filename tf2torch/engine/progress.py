"""Counts what the passes over a source hand to the user. Each dataset and loader has a count."""

import contextlib
import os
import warnings
from collections.abc import Generator, Mapping
from typing import Any

from tf2torch.engine.source import Items, Pass, Source
from tf2torch.errors import WorkerSafetyError
from tf2torch.hosts import keras, lightning
from tf2torch.order.epochs import Choice, Epochs, Start, Tally
from tf2torch.order.state import Position
from tf2torch.ranks.compare import Origin, refuse_differences
from tf2torch.runtime.arguments import integer
from tf2torch.runtime.slots import in_worker, worker_slot


class Progress:
    """Where a source stands.

    With a `leader`, which is the progress of a dataset, it starts where that stands, and follows
    what the user chooses there.
    """

    def __init__(self, source: Source, leader: "Progress | None" = None) -> None:
        self.source, self.leader = source, leader
        self.origin: Origin = leader.origin if leader else Origin()
        self._choice = Choice()
        self._heard = self._outside_choice()
        self._loaded_epoch = 0  # that of a loaded state, until a pass begins
        start = leader.next_start() if leader else Start(source.first_position())
        if leader and leader.source is not source:
            start = Start(Position(start.position.epoch))
        self.epochs = Epochs(start, source.epoch_start)

    def _outside_choice(self) -> Choice | None:
        return self.leader.choice if self.leader else self.source.inner_choice()

    def _heed(self) -> None:
        """Takes up a choice that was made elsewhere since the last look."""
        if (choice := self._outside_choice()) and choice != self._heard:
            self._heard = choice
            if choice.loaded and self.leader and self.leader.source is self.source:
                self.epochs.move_to(choice.loaded)
            self.epochs.set_epoch(choice.epoch)
            self._choice = choice._replace(serial=self._choice.serial + 1)

    @property
    def choice(self) -> Choice:
        self._heed()
        return self._choice

    def next_start(self) -> Start:
        self._heed()
        if not lightning.is_imported():
            return self.epochs.next_start()
        lightning.require_measuring()
        # A resumed Lightning run may draw from a new source before it says which epoch it is in.
        is_new = not (self._choice.serial or self.epochs.next_start().position.epoch or in_worker())
        if is_new and (epoch := lightning.epoch_of_fit()):
            self.epochs.aim_at(epoch)
        return self.epochs.next_start()

    def count_steps(self) -> int:
        self._heed()
        return self.source.length_at(self.epochs.next_start().position)

    @property
    def epoch(self) -> int:
        self._heed()
        return self.epochs.epoch

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the next one. A position loaded within that same epoch is kept."""
        epoch = integer("epoch", epoch, 0)
        self._heed()
        self.epochs.set_epoch(epoch)
        loaded = self._choice.loaded
        is_kept = loaded and loaded.position is self.epochs.next_start().position
        self._choice = Choice(self._choice.serial + 1, epoch, loaded if is_kept else None)

    def state_dict(self) -> dict[str, Any]:
        """A small, JSON-able record of the batches handed over so far."""
        self._heed()
        return self.source.save(self.epochs.rest.position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration continue from `state`, which `state_dict` returned."""
        self._heed()
        start = self._start_of(state)
        self.epochs.move_to(start)
        self._loaded_epoch = start.position.epoch
        self._choice = Choice(self._choice.serial + 1, start.position.epoch, start)

    def _start_of(self, state: Mapping[str, Any]) -> Start:
        return Start(self.source.load(state))

    def begin(self, start: Start, current: Pass, *also_in: Epochs) -> "Counter":
        """Starts to count a pass that the source has opened at `start`."""
        if self.source.ranks:
            self.source.ranks.refuse_second_sharding()
        # Not in set_epoch, which a trainer may call for a finished epoch that it does not run.
        self._warn_if_earlier(start.position.epoch)
        if current.count == 0 and self.source.drops_last and not start.position.history:
            warnings.warn(
                "This epoch has no batch, as drop_last=True leaves out a share of the data that is "
                "smaller than one. Lower batch_size, or leave out drop_last.",
                stacklevel=2,
            )
        # Keras's look at the data can take several batches, or the epoch's last.
        tables = [] if keras.is_peeking() else [self.epochs, *also_in]
        return Counter(self, Tally(start, current.rest), current, tables)

    def _warn_if_earlier(self, epoch: int) -> None:
        loaded, self._loaded_epoch = self._loaded_epoch, 0
        if epoch < loaded and worker_slot().number == 0:
            warnings.warn(
                f"The loaded state is in epoch {loaded}, but set_epoch({epoch}) goes back, so "
                "records will be seen again. A loader's state from an epoch's last batch is "
                "already in the next epoch. To resume, load the state into a loader, and loop "
                "over range(loader.epoch, epochs).",
                stacklevel=2,
            )

    def check_ranks(self, position: Position) -> None:
        """Refuses a pass in which the ranks' shares might not add up to the data.

        Call it when a second batch is asked for, since a peek does no harm.
        """
        self.source.refuse_doubt()
        ranks = self.source.ranks
        if ranks and ranks.is_guessed and ranks.resolve()[1] > 1:
            refuse_differences(self.origin, lambda: self.source.terms(position))

    def __getstate__(self) -> dict[str, Any]:
        """Passes cannot be copied, so a copy stands where the next one would begin."""
        return {**vars(self), "epochs": self.epochs.next_start()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, epochs=Epochs(state["epochs"], state["source"].epoch_start))


class Counter:
    """Hands over one pass's items, and keeps its `tally` in each of the `tables`."""

    def __init__(
        self, progress: Progress, tally: Tally, current: Pass, tables: list[Epochs]
    ) -> None:
        self.tally, self.current, self._progress, self._tables = tally, current, progress, tables
        for table in tables:
            table.begin(tally)

    def hand_over(self, items: Items) -> Generator[Any, None, None]:
        """`items` are the pass's own, which the caller may have moved or transformed.

        If the last item is known, the pass ends before that is yielded, because trainers stop at
        len() and ask for no more.
        """
        tally, current, process = self.tally, self.current, os.getpid()
        is_checked = in_worker() or not self._tables  # a worker's parent does it
        try:
            with contextlib.closing(items):
                for step, item in items:
                    tally.items += 1
                    current.move_to(step + 1)
                    for table in self._tables:
                        if table.latest is not tally:
                            table.count(tally)
                    if current.count is not None and current.next_step >= current.count:
                        self._end()
                    yield item
                    del item
                    if os.getpid() != process:
                        raise WorkerSafetyError(
                            "This iterator was started before a fork, which its threads did not "
                            "survive.",
                            "Keep the dataset rather than an iterator, and call iter() here.",
                        )
                    if not is_checked and tally.items >= tally.items_a_batch:
                        is_checked = True
                        self._progress.check_ranks(tally.start.position)
            if not tally.has_ended:
                self._end()
        finally:
            tally.is_open = False

    def _end(self) -> None:
        self.tally.has_ended = True
        for table in self._tables:
            table.count(self.tally)
        self._progress.source.announce(self._progress.epochs.next_start().position.epoch)
