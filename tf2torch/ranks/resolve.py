"""`Ranks`: a dataset's `rank` and `world_size` arguments, completed by a guess."""

import contextlib
from typing import Any

from tf2torch.hosts import accelerate
from tf2torch.hosts.python import starting_a_process
from tf2torch.ranks.guess import Guess, guess
from tf2torch.runtime.arguments import optional_integer
from tf2torch.runtime.slots import in_worker


class Ranks:
    """Resolves (rank, world size) anew each time, as a process group may start at any point."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self._rank = optional_integer("rank", rank, 0)
        self._world_size = optional_integer("world_size", world_size, 1)
        self._parents_guess: Guess | None = None
        if rank is not None and world_size is not None:
            self.resolve()

    @property
    def given(self) -> tuple[int | None, int | None]:
        return self._rank, self._world_size

    @property
    def is_guessed(self) -> bool:
        return self._world_size != 1 and None in self.given

    def _guess(self) -> Guess:
        if not self.is_guessed:
            return Guess()
        return self._parents_guess if self._parents_guess and in_worker() else guess()

    def resolve(self) -> tuple[int, int]:
        rank, world_size = self.given
        if rank is None or world_size is None:
            found = self._guess().place
            if found is None and world_size not in (None, 1):
                raise ValueError(f"world_size is {world_size}, but the rank is unknown: pass rank=")
            found = found or (0, 1)
            rank = found[0] if rank is None else rank
            world_size = found[1] if world_size is None else world_size
        if not 0 <= rank < world_size:
            raise ValueError(f"rank must be below world_size, but they are {rank} and {world_size}")
        return rank, world_size

    def refuse_doubt(self) -> None:
        if doubt := self._guess().doubt:
            raise ValueError(doubt)

    def refuse_second_sharding(self) -> None:
        if accelerate.is_sharding() and (world_size := self.resolve()[1]) > 1:
            raise ValueError(
                "accelerator.prepare() would divide this dataset among the ranks a second time, "
                f"and keep only 1/{world_size} of it. Give the dataset a batch_size, and use "
                "tf2torch.Loader(dataset) in place of the DataLoader, or "
                "tf2torch.integrations.transformers.Trainer in place of the stock Trainer. Or keep "
                "those, and let Accelerate do the dividing: give it dataset.records. Or, if every "
                "column is a tensor of one shape (no Ragged or strings), a dataset of single "
                "records with rank=0, world_size=1."
            )

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has neither a process group to ask, nor its parent's call stack.
        if not starting_a_process():
            return {**vars(self), "_parents_guess": None}
        self.refuse_second_sharding()
        return {**vars(self), "_parents_guess": self._guess()}


def data_parallel_size() -> int:
    """1 if nothing says what it is."""
    with contextlib.suppress(ValueError):
        return (guess().place or (0, 1))[1]
    return 1
