"""Hugging Face's `Trainer`, for datasets that make their own batches."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tf2torch.dataset.base import BaseDataset
from tf2torch.errors import import_extra
from tf2torch.integrations.accelerate import PreparedLoader
from tf2torch.integrations.gather import gather_exactly
from tf2torch.loader.base import BaseLoader
from tf2torch.loader.loader import Loader
from tf2torch.schema.nest import map_leaves
from tf2torch.schema.ragged import Ragged

__all__ = ["Trainer"]

transformers = import_extra("transformers", "transformers")

_STATE_FILE = "tf2torch_state.pt"


class _Inputs(PreparedLoader):
    """A loader whose batches are a model's arguments."""

    def __init__(self, loader: BaseLoader, accelerator: Any, adapt: Callable[[Any], Any]) -> None:
        super().__init__(loader, accelerator.gradient_state)
        self._adapt = adapt
        self.is_restored = False
        self.skipped = 0  # batches of the next pass to read and drop, for want of a state
        self._epochs_ahead: int | None = None  # of the Trainer's count

    def set_epoch(self, epoch: int) -> None:
        # The Trainer works the epoch out from the step, which fails if it has no len() to go by.
        if self._epochs_ahead is None:
            self._epochs_ahead = self.loader.epoch - epoch if self.is_restored else 0
        self.loader.set_epoch(epoch + self._epochs_ahead)

    def __iter__(self) -> Iterator[Any]:
        skipped, self.skipped = self.skipped, 0
        return map(self._adapt, itertools.islice(super().__iter__(), skipped, None))


class Trainer(transformers.Trainer):  # type: ignore[name-defined,misc]
    """`transformers.Trainer`, which also takes batched tf2torch datasets and our loaders.

    Their own batch size counts, not `per_device_train_batch_size`. Checkpoints hold the position
    within the epoch, each record counts once in a metric, and predictions come in the dataset's
    order on any number of ranks. Any other dataset is treated as usual.

    >>> Trainer(model, args, train_dataset=TFRecordDataset(paths, batch_size=8, shuffle=True))
    """

    _train_inputs: _Inputs | None = None
    _step_rows = 0  # in the batch that is being evaluated
    _loss_is_next = False  # the evaluation loop gathers a step's loss before all else

    def get_train_dataloader(self) -> Any:
        self._train_inputs = self._inputs_of(self.train_dataset)
        if self._train_inputs is None:
            return super().get_train_dataloader()
        size = getattr(self.train_dataset, "batch_size", None)
        self._train_batch_size: int = size or self._train_batch_size  # for what is logged
        return self._train_inputs

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        inputs = self._inputs_of(
            self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        )
        return super().get_eval_dataloader(eval_dataset) if inputs is None else inputs

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        inputs = self._inputs_of(test_dataset)
        return super().get_test_dataloader(test_dataset) if inputs is None else inputs

    def _inputs_of(self, data: Any) -> _Inputs | None:
        if isinstance(data, BaseDataset) and not data.__tf2torch__.source.yields_records:
            # A collator of the user's is written for the CPU.
            data = Loader(
                data,
                device="cpu" if self._has_own_collator() else self.args.device,
                num_workers=self.args.dataloader_num_workers,
                multiprocessing_context=getattr(
                    self.args, "dataloader_multiprocessing_context", None
                ),
            )
        if not isinstance(data, BaseLoader):
            return None
        return _Inputs(data, self.accelerator, self._as_arguments)

    def _has_own_collator(self) -> bool:
        """Rather than one of the two that the Trainer chooses by itself."""
        is_padding = type(self.data_collator) is transformers.DataCollatorWithPadding
        return not (is_padding or self.data_collator is transformers.default_data_collator)

    def _as_arguments(self, batch: Any) -> Any:
        if not isinstance(batch, Mapping):
            raise TypeError(
                f"The Trainer needs each batch as a dict of the model's arguments, not a "
                f"{type(batch).__name__}. Return one from the transform."
            )
        if self.args.remove_unused_columns:
            self._set_signature_columns_if_needed()
            batch = {key: batch[key] for key in batch if key in self._signature_columns}
        is_ragged = any(isinstance(column, Ragged) for column in batch.values())
        can_pad = self.data_collator is not transformers.default_data_collator
        if self._has_own_collator() or (is_ragged and can_pad):
            rows = zip(*batch.values(), strict=True)
            return self.data_collator([dict(zip(batch, row, strict=True)) for row in rows])
        return {"labels" if key in ("label", "label_ids") else key: batch[key] for key in batch}

    def num_examples(self, dataloader: Any) -> int:
        if not isinstance(dataloader, _Inputs):
            return int(super().num_examples(dataloader))
        units = dataloader.sampler.source.count_units()
        estimate = len(dataloader) * self._train_batch_size * self.args.world_size
        return int(estimate if units is None else units)

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        inputs = self._train_inputs
        if inputs is not None and inputs.use_stateful_dataloader and self.args.should_save:
            saved = {"state": inputs.state_dict(), "steps": _length(inputs)}
            torch.save(saved, Path(output_dir, _STATE_FILE))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        inputs = self._train_inputs
        if inputs is None or checkpoint is None or self.args.ignore_data_skip:
            return
        if not (path := Path(checkpoint, _STATE_FILE)).exists():
            return
        saved = torch.load(path, weights_only=True)
        inputs.load_state_dict(saved["state"])
        inputs.is_restored = True
        if saved["steps"] != _length(inputs):
            warnings.warn(
                f"An epoch had {saved['steps']} steps, and now has {_length(inputs)}. The unseen "
                "records come next, but the Trainer counts epochs by the new length, so it may "
                "end this one early. Resume with the same ranks and batch size to avoid that.",
                stacklevel=1,
            )

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not isinstance(dataloader, _Inputs):
            return super().get_resumed_dataloader(dataloader, num_batches)
        dataloader.skipped = 0 if dataloader.is_restored else num_batches
        return dataloader

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **options: Any) -> Any:
        if not isinstance(dataloader, _Inputs):
            return super().evaluation_loop(dataloader, *arguments, **options)
        self._ranks_of_rows: list[int] = []  # for each row that has been gathered
        compute, args = self.compute_metrics, self.args
        with contextlib.ExitStack() as stack:
            replace = functools.partial(_replace, stack)
            replace(self, "gather_function", self._gather)
            replace(self, "prediction_step", functools.partial(self._step, self.prediction_step))
            # With it a rank's loss is a share of all ranks', and cannot be weighted by its rows.
            replace(args, "average_tokens_across_devices", False)
            if compute and not args.batch_eval_metrics:
                replace(self, "compute_metrics", lambda found: compute(self._sorted(found)))
            output = super().evaluation_loop(dataloader, *arguments, **options)
        return output._replace(
            predictions=self._in_order(output.predictions),
            label_ids=self._in_order(output.label_ids),
            num_samples=len(self._ranks_of_rows),
        )

    def _step(
        self, step: Callable[..., Any], model: Any, inputs: Any, *more: Any, **named: Any
    ) -> Any:
        self._step_rows = _count_rows(inputs)
        own = torch.full((self._step_rows,), self.args.process_index, device=self.args.device)
        self._ranks_of_rows += gather_exactly(self.accelerator, own).tolist()
        loss, *rest = step(model, inputs, *more, **named)
        self._loss_is_next = loss is not None
        return loss, *rest

    def _gather(self, data: Any) -> Any:
        if self._loss_is_next:  # it comes repeated per_device_eval_batch_size times
            self._loss_is_next, data = False, data[:1].repeat(self._step_rows)
        return gather_exactly(self.accelerator, data)

    def _sorted(self, found: Any) -> Any:
        names = ("predictions", "label_ids", "inputs", "losses")
        parts = {name: self._in_order(getattr(found, name, None)) for name in names}
        return transformers.EvalPrediction(**parts)

    def _in_order(self, arrays: Any) -> Any:
        """Rows arrive a step at a time, but each rank reads one stretch of the dataset."""
        if self.args.world_size == 1 or not self.args.eval_do_concat_batches:
            return arrays
        order = np.argsort(self._ranks_of_rows, kind="stable")
        return map_leaves(lambda x: x[order] if np.shape(x)[:1] == order.shape else x, arrays)


def _replace(stack: contextlib.ExitStack, owner: Any, name: str, value: Any) -> None:
    """Sets an attribute until the stack closes."""
    if name in vars(owner):
        stack.callback(setattr, owner, name, getattr(owner, name))
    else:
        stack.callback(delattr, owner, name)
    setattr(owner, name, value)


def _count_rows(inputs: Mapping[str, Any]) -> int:
    columns = (value for value in inputs.values() if isinstance(value, (torch.Tensor, Ragged)))
    return next((len(value) for value in columns if getattr(value, "ndim", 1)), 1)


def _length(loader: Any) -> int | None:
    try:
        return len(loader)
    except TypeError:
        return None
