"""Makes our loaders known to Hugging Face Accelerate."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader

from tf2torch.hosts.accelerate import active, mark_as_prepared
from tf2torch.integrations.gather import Step, gather_exactly
from tf2torch.loader.base_loader import BaseLoader, as_dataloader, behind_dataloader

__all__ = ["prepare"]


def prepare(accelerator: Any, loader: Any) -> Any:
    """`loader`, with all of its members, as one of the `accelerator`'s own.

    `save_state` and `load_state` then keep its position, `accumulate` syncs gradients at each
    epoch's last batch, and `gather_for_metrics` gives each record's results once.

    >>> loader = prepare(accelerator, tf2torch.Loader(dataset))
    """
    loader = unwrap(loader)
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
    if not loader.sampler.source.has_state:
        accelerator.register_save_state_pre_hook(_warn_of_no_position)
    if not isinstance(accelerator.gather_for_metrics, _GatherForMetrics):
        accelerator.gather_for_metrics = _GatherForMetrics(accelerator)
    return accelerator.prepare_data_loader(PreparedLoader(loader, accelerator))


def unwrap(data: Any) -> Any:
    """The loader behind what `prepare` or `as_dataloader` returned, or else `data`."""
    data = behind_dataloader(data)
    return data.loader if isinstance(data, PreparedLoader) else data


def _warn_of_no_position(*_: Any) -> None:
    warnings.warn(
        "This checkpoint holds no position for a prepared Loader, because its source has no state, "
        "so it will not resume where it is now. Give the Loader a tf2torch dataset with a "
        "batch_size, or torchdata's StatefulDataLoader.",
        stacklevel=3,
    )


class _GatherForMetrics:
    """Replaces that method of one accelerator, and leaves its other loaders to the stock one."""

    def __init__(self, accelerator: Any) -> None:
        self._accelerator, self._stock = accelerator, accelerator.gather_for_metrics
        self.last_pass = Step()  # taken as one batch, for a gather after the loop

    def __call__(self, input_data: Any, use_gather_object: bool = False) -> Any:
        step = self._accelerator.gradient_state.active_dataloader
        if step is None or isinstance(step, Step):
            step = step or self.last_pass
            return gather_exactly(self._accelerator, input_data, use_gather_object, step)
        return self._stock(input_data, use_gather_object)


class PreparedLoader:
    """Tells Accelerate where each pass stands, and leaves all else to the loader."""

    loader: BaseLoader

    def __init__(self, loader: BaseLoader, accelerator: Any) -> None:
        vars(self)["loader"] = loader
        mark_as_prepared(self)
        self._accelerator = accelerator
        self.use_stateful_dataloader = loader.sampler.source.has_state
        loader.sampler.finds_last = True
        if (ranks := accelerator.num_processes) > 1 and loader.sampler.source.count_shares() == 1:
            warnings.warn(
                f"With world_size=1, each of the {ranks} ranks reads all of this data, and nothing "
                f"here divides it, so every record counts {ranks} times. Leave out rank= and "
                "world_size=, unless each rank has files of its own or all are tensor-parallel.",
                stacklevel=1,
            )

    @property
    def dataset(self) -> Any:
        """Checkpoints look here for a sampler to save."""
        return getattr(self.loader, "dataset", None)

    def __getattr__(self, name: str) -> Any:
        if name == "loader":  # not yet set, while it is being copied
            raise AttributeError(name)
        return getattr(self.loader, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(self.loader, name) and not hasattr(type(self), name):
            setattr(self.loader, name, value)
        else:
            super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self.loader)

    def __repr__(self) -> str:
        return f"A prepared {self.loader!r}"

    def as_dataloader(self) -> DataLoader[Any]:
        return as_dataloader(self)

    def __iter__(self) -> Iterator[Any]:
        step, whole, progress, count = Step(), Step(), self.loader.sampler, 0
        try:
            with active(self._accelerator, step), contextlib.closing(iter(self.loader)) as batches:
                for batch in batches:
                    step.end_of_dataloader = progress.handed_last
                    if repeat := progress.handed_repeat:
                        step.rows_with_repeat = repeat.last_batch_size
                        whole.rows_with_repeat = count * repeat.batch_size + repeat.last_batch_size
                    count += 1  # enumerate would hold on to the batch
                    yield batch
                    del batch  # or the device would hold one more
        finally:
            if isinstance(gather := self._accelerator.gather_for_metrics, _GatherForMetrics):
                gather.last_pass = whole
