"""`ResidentLoader`."""

from collections.abc import Callable, Generator, Mapping
from typing import Any

from tf2torch.device.default import DeviceLike, as_device, choose_device
from tf2torch.device.transfer import move_now
from tf2torch.engine.source import Items, Setup
from tf2torch.loader.base_loader import BaseLoader
from tf2torch.loader.resident.resident_source import ResidentSource
from tf2torch.loader.sampler import LoaderProgress
from tf2torch.runtime.arguments import flag, integer, optional_callable


class ResidentLoader(BaseLoader):
    """Serves data that is already in memory, on any device, with one indexing a batch.

    No table of indices is made, so billions of items start at once. Epochs and state work as in
    `Loader`, and sharding as in `TFRecordDataset`.

    >>> for x, y in ResidentLoader((inputs, targets), 50_000, shuffle=True):
    ...     loss = model(x, y)

    Args:
        data: A tensor, a tuple or dict of tensors, a `TFRecordDataset` (loaded onto the device,
            and again for each epoch if it draws at random), or a map-style dataset whose
            `__getitem__` accepts a CPU tensor of int64 indices. A `Subset` of a dataset will do
            too. A `TFRecordDataset`'s own `shuffle`, `seed`, `drop_last`, `even`, `rank` and
            `world_size` are the defaults here.
        batch_size: The rows in one rank's batch.
        shuffle: Whether each epoch has a random order of its own. False by default.
        seed: With the epoch, decides the order. 0 by default.
        drop_last: Yield only full batches. False by default.
        even: Give every rank the same number of steps. True by default.
        device: Where batches are moved. By default this rank's accelerator, or else the CPU.
        transform: Called on each batch, on the device.
        rank: By default from torch.distributed, then the environment.
        world_size: Likewise. `rank=0, world_size=1` serves everything.
    """

    def __init__(
        self,
        data: Any,
        batch_size: int,
        *,
        shuffle: bool | None = None,
        seed: int | None = None,
        drop_last: bool | None = None,
        even: bool | None = None,
        device: DeviceLike = None,
        transform: Callable[[Any], Any] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self.device = as_device(device)
        self._transform = optional_callable("transform", transform)
        flags = {"shuffle": shuffle, "drop_last": drop_last, "even": even}
        given: dict[str, Any] = {
            k: flag(k, value) for k, value in flags.items() if value is not None
        }
        if seed is not None:
            given["seed"] = integer("seed", seed)
        size = integer("batch_size", batch_size, 1)
        self._source = ResidentSource(data, size, given, rank, world_size)
        self.sampler = LoaderProgress(self._source, self._source.leader)

    def __repr__(self) -> str:
        device = "" if self.device is None else f", device='{self.device}'"
        return f"ResidentLoader(epoch={self.epoch}{device}) of {self._source}"

    def state_dict(self) -> dict[str, Any]:
        """A small, JSON-able record of the batches handed over so far."""
        return self.sampler.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration continue from `state`, which `state_dict` returned."""
        self.sampler.load_state_dict(state)

    def __iter__(self) -> Generator[Any, None, None]:
        device = choose_device(self.device)
        self._source.home = device
        start = self.sampler.next_start()
        current = self._source.open(start.position, Setup())

        def on_device() -> Items:
            for step, batch in current.items:
                batch = move_now(batch, device)
                batch = self._transform(batch) if self._transform else batch
                yield step, batch

        yield from self.sampler.hand_over(start, current, on_device())
