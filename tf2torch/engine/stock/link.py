"""Keeps a dataset's epochs in the parent process while a stock DataLoader's workers read it.

Workers have copies of the dataset, and run ahead of the loop, so only the parent can tell a peek
from a pass. Only the workers can tell which datasets they read behind the user's wrappers, and
which state a StatefulDataLoader gave them. They exchange small files in a temporary folder.
"""

import contextlib
import multiprocessing.util
import os
import pickle
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any, NamedTuple

from tf2torch.engine.progress import Progress
from tf2torch.engine.source import Setup, Source
from tf2torch.hosts.python import starting_a_process
from tf2torch.hosts.torch_data import fetch_in_progress, iterator_starting_workers, observe
from tf2torch.order.epochs import Start, Tally
from tf2torch.ranks.resolve import data_parallel_size
from tf2torch.runtime.slots import in_worker, worker_slot

_STARTS = "starts"

_live: "weakref.WeakSet[SharedProgress]" = weakref.WeakSet()
_links: "weakref.WeakKeyDictionary[Any, _Link]" = weakref.WeakKeyDictionary()


class _Loan(NamedTuple):
    """What a worker's copy of a dataset is told as the worker starts."""

    folder: Path
    name: int  # of the dataset, in that folder
    start: Start  # of the first pass


class _Report(NamedTuple):
    """Where a worker began to read a dataset."""

    start: Start
    is_at_end: bool
    workers: int


class SharedProgress(Progress):
    """The progress of something that a stock DataLoader can read."""

    def __init__(self, source: Source, leader: Progress | None = None) -> None:
        super().__init__(source, leader)
        self.loan: _Loan | None = None
        self._pass_heard = self._pass_reported = -1
        self._fetcher: weakref.ref[Any] | None = None
        _live.add(self)

    def _heed(self) -> None:
        if self.loan and in_worker():
            self._hear_parent(self.loan)
        super()._heed()

    def _hear_parent(self, loan: _Loan) -> None:
        """Each of the DataLoader's passes starts where the parent says."""
        number, starts = 0, {loan.name: loan.start}
        with contextlib.suppress(FileNotFoundError):
            number, starts = pickle.loads((loan.folder / _STARTS).read_bytes())
        is_new = number != self._pass_heard
        # A slow worker can hear of a pass while it is still at work on the one before.
        if fetch := fetch_in_progress():
            is_new |= self._fetcher is not None and self._fetcher() is not fetch[0]
            self._fetcher = weakref.ref(fetch[0])
        if is_new and loan.name in starts:
            self._pass_heard, self._pass_reported = number, -1
            self._heard = self._outside_choice()
            self.epochs.move_to(starts[loan.name])

    def report(self, start: Start, is_at_end: bool = False) -> None:
        """Tells the parent, once in each of its passes, that this worker reads from there."""
        if self.loan and in_worker() and self._pass_reported != self._pass_heard:
            self._pass_reported, slot = self._pass_heard, worker_slot()
            path = self.loan.folder / f"{self._pass_heard}-{self.loan.name}-{slot.number}"
            with contextlib.suppress(FileNotFoundError):  # the parent has left the loop
                _publish(path, _Report(start, is_at_end, slot.total))

    def __getstate__(self) -> dict[str, Any]:
        if starting_a_process():
            _lend([self])
        loan = self.loan if starting_a_process() else None
        return {**super().__getstate__(), "loan": loan, "_fetcher": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _live.add(self)


class _Link:
    """The parent's end, for one DataLoader iterator. It counts each pass in the datasets read."""

    def __init__(self, iterator: Any) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=multiprocessing.util.get_temp_dir()))
        self._lent: weakref.WeakValueDictionary[int, SharedProgress] = weakref.WeakValueDictionary()
        self._tallies: dict[int, Tally] = {}
        self._number = -1
        self._next_pass()
        observe(iterator, self)
        weakref.finalize(iterator, self._close, os.getpid())

    def _next_pass(self) -> None:
        for tally in self._tallies.values():
            tally.is_open = False
        self._number, self._batches, self._tallies = self._number + 1, 0, {}
        self._reports: dict[int, dict[str, _Report]] = {}  # by dataset, and then by worker

    def lend(self, progress: SharedProgress) -> None:
        name = id(progress)
        if name not in self._tallies:
            start = progress.next_start()
            self._lent[name], self._tallies[name] = progress, Tally(start, lambda: start)
            progress.epochs.begin(self._tallies[name])
        progress.loan = _Loan(self._folder, name, self._tallies[name].start)

    def restarting(self) -> None:
        self._next_pass()
        for progress in list(self._lent.values()):
            self.lend(progress)
        starts = {name: tally.start for name, tally in self._tallies.items()}
        _publish(self._folder / _STARTS, (self._number, starts))

    def started(self) -> None:
        """A StatefulDataLoader starts again at once, if the state that it loaded was finished."""
        self._read_reports()
        for name, by_worker in self._reports.items():
            reports = list(by_worker.values())
            if sum(report.is_at_end for report in reports) == reports[0].workers:
                self._count(name, has_ended=True)

    def asked(self) -> None:
        if self._batches == 1:
            for name in self._reports.keys() & self._lent.keys():
                self._lent[name].check_ranks(self._tallies[name].start.position)

    def handed(self) -> None:
        self._batches += 1
        self._count_all(has_ended=False)

    def ended(self) -> None:
        self._count_all(has_ended=True)

    def _count_all(self, has_ended: bool) -> None:
        self._read_reports()
        for name in self._reports:
            self._count(name, has_ended)

    def _count(self, name: int, has_ended: bool) -> None:
        tally = self._tallies[name]
        tally.items, tally.has_ended = self._batches, has_ended
        if progress := self._lent.get(name):
            progress.epochs.count(tally)

    def _read_reports(self) -> None:
        for file in os.listdir(self._folder):
            if file == _STARTS or file.endswith(".part"):
                continue
            report = pickle.loads((self._folder / file).read_bytes())
            (self._folder / file).unlink()
            number, name, worker = file.split("-")
            if int(number) == self._number and int(name) in self._lent:
                self._reports.setdefault(int(name), {})[worker] = report
                self._follow(int(name))

    def _follow(self, name: int) -> None:
        """Workers may have been given a state or an epoch that their parent never saw.

        They take turns, so the one that is furthest behind is at the first unseen step.
        """
        starts = {int(worker): report.start for worker, report in self._reports[name].items()}
        turns = next((start.slot for start in starts.values() if start.slot), None)
        positions = []
        for worker, start in starts.items():
            if turns and not start.slot:  # it was saved before its first turn
                setup = Setup(turns._replace(number=worker, done=0))
                start = self._lent[name].source.open(start.position, setup).rest()
            positions.append(start.position)
        first = min(positions, key=lambda one: (one.epoch, sum(n for _, _, n in one.history)))
        tally = self._tallies[name]
        if first != tally.start.position:
            start = Start(first)
            tally.start, tally.rest = start, lambda: start

    def _close(self, owner: int) -> None:
        if os.getpid() == owner:
            self._next_pass()
            shutil.rmtree(self._folder, ignore_errors=True)


def _publish(path: Path, value: Any) -> None:
    partial = path.with_suffix(".part")
    partial.write_bytes(pickle.dumps(value))
    partial.replace(path)


def _lend(progresses: list[SharedProgress]) -> None:
    """Readies them for the process that is about to start, if that is a DataLoader's worker."""
    iterator = iterator_starting_workers() if progresses else None
    if iterator is not None and iterator not in _links:
        data_parallel_size()  # finds any mesh once, here, rather than in each worker
        _links[iterator] = _Link(iterator)
    for progress in progresses:
        if iterator is None:
            progress.loan = None
        else:
            _links[iterator].lend(progress)


# Nothing tells a dataset that a fork is for its workers, and afterwards it is too late.
os.register_at_fork(before=lambda: _lend(list(_live)))
