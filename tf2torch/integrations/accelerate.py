"""Makes our loaders known to Hugging Face Accelerate."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import DataLoader

from tf2torch.integrations.gather import Step, gather_exactly
from tf2torch.loader.base import BaseLoader, as_dataloader

__all__ = ["prepare"]


def prepare(accelerator: Any, loader: Any) -> Any:
    """`loader`, with all of its members, as one of the accelerator's own.

    `save_state` and `load_state` then keep its position, `accumulate` syncs gradients at each
    epoch's last batch, and `gather_for_metrics` gives each record's results once.

    >>> loader = prepare(accelerator, tf2torch.Loader(dataset))
    """
    if isinstance(loader, PreparedLoader):
        loader = loader.loader
    if not isinstance(loader, BaseLoader):
        raise TypeError(
            f"prepare needs a Loader or a ResidentLoader, not {type(loader).__name__}. Give a "
            "tf2torch dataset a batch_size, and wrap it in tf2torch.Loader. Anything else is for "
            "accelerator.prepare()."
        )
    if loader.sampler.source.is_in_step:  # it wraps what the accelerator has prepared already
        return loader
    if loader.device is None and accelerator.device_placement:
        loader.device = accelerator.device
    if not isinstance(vars(accelerator).get("gather_for_metrics"), functools.partial):
        stock = accelerator.gather_for_metrics
        accelerator.gather_for_metrics = functools.partial(_gather_for_metrics, accelerator, stock)
    return accelerator.prepare_data_loader(PreparedLoader(loader, accelerator.gradient_state))


def _gather_for_metrics(
    accelerator: Any, stock: Callable[..., Any], input_data: Any, use_gather_object: bool = False
) -> Any:
    if isinstance(accelerator.gradient_state.active_dataloader, Step | None):
        return gather_exactly(accelerator, input_data, use_gather_object)
    return stock(input_data, use_gather_object)


class PreparedLoader:
    """Tells Accelerate where each pass stands, and leaves all else to the loader."""

    _is_accelerate_prepared = True  # so that it is listed for checkpoints, and not sharded
    dataset = None  # checkpoints look here for a sampler to save

    def __init__(self, loader: BaseLoader, gradient_state: Any) -> None:
        self.loader, self._gradient_state = loader, gradient_state
        self.use_stateful_dataloader = loader.sampler.source.has_state
        loader.sampler.finds_last = True

    def __getattr__(self, name: str) -> Any:
        if name == "loader":  # not yet set, while it is being copied
            raise AttributeError(name)
        return getattr(self.loader, name)

    def __len__(self) -> int:
        return len(self.loader)

    def __repr__(self) -> str:
        return f"A prepared {self.loader!r}"

    def as_dataloader(self) -> DataLoader[Any]:
        return as_dataloader(self)

    def __iter__(self) -> Iterator[Any]:
        step, progress = Step(), self.loader.sampler
        self._gradient_state._add_dataloader(step)  # noqa: SLF001
        try:
            with contextlib.closing(iter(self.loader)) as batches:
                for batch in batches:
                    step.end_of_dataloader = progress.handed_last
                    step.is_repeat = progress.handed_repeat
                    yield batch
                    del batch  # or the device would hold one more
        finally:
            self._gradient_state._remove_dataloader(step)  # noqa: SLF001
