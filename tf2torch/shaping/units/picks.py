"""The material of units that share a lot's records: windows, packs and buckets."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from tf2torch.order.permutation import Ids
from tf2torch.order.sequences import edges_of, owner_of

L = TypeVar("L", bound="Lot")


class Lot(Protocol):
    def cut(self: L, units: Ids) -> L:
        """A lot of only these of its units, holding nothing else."""


@dataclass(frozen=True)
class Picks(Generic[L]):
    """Runs of units, each by their numbers in one lot."""

    runs: tuple[tuple[L, Ids], ...]
    sizes = None

    @classmethod
    def all_of(cls, lot: L, size: int) -> "Picks[L]":
        return cls(((lot, np.arange(size)),))

    def __len__(self) -> int:
        return sum(len(units) for _, units in self.runs)

    def __getitem__(self, index: slice | Ids) -> "Picks[L]":
        if len(self.runs) == 1:
            ((lot, units),) = self.runs
            return Picks(((lot, units[index]),))
        edges = edges_of(np.array([len(units) for _, units in self.runs], np.int64))
        places = np.arange(edges[-1])[index]
        owners = owner_of(edges, places)
        cuts = [*np.flatnonzero(np.diff(owners, prepend=-1)).tolist(), len(places)]
        runs = []
        for start, stop in itertools.pairwise(cuts):
            lot, units = self.runs[owners[start]]
            runs.append((lot, units[places[start:stop] - edges[owners[start]]]))
        return Picks(tuple(runs))

    @staticmethod
    def join(parts: Sequence["Picks[L]"]) -> "Picks[L]":
        return Picks(tuple(run for part in parts for run in part.runs if len(run[1])))

    def compact(self) -> "Picks[L]":
        return Picks(tuple((lot.cut(units), np.arange(len(units))) for lot, units in self.runs))
