"""Hugging Face's `Trainer`, for datasets that make their own batches."""

import contextlib
import copy
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from tf2torch.dataset.base import BaseDataset
from tf2torch.errors import import_extra
from tf2torch.hosts.transformers import TrainerHooks
from tf2torch.integrations.accelerate import PreparedLoader, unwrap
from tf2torch.integrations.evaluation import RESULTS, Evaluation
from tf2torch.loader.base_loader import BaseLoader
from tf2torch.loader.foreign import ForeignSource
from tf2torch.loader.loader import Loader
from tf2torch.loader.sampler import LoaderProgress
from tf2torch.order.epochs import Start
from tf2torch.runtime.sized import length_or_none
from tf2torch.schema.ragged import Ragged

__all__ = ["Trainer"]

transformers = import_extra("transformers", "transformers")

_STATE_FILE = "tf2torch_state.pt"


class _Inputs(PreparedLoader):
    """A loader whose batches are a model's arguments."""

    def __init__(self, loader: BaseLoader, accelerator: Any, adapt: Callable[[Any], Any]) -> None:
        super().__init__(loader, accelerator)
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


class Trainer(TrainerHooks, transformers.Trainer):  # type: ignore[name-defined,misc]
    """`transformers.Trainer`, which also takes batched tf2torch datasets and our loaders.

    Their own batch size counts, not `per_device_train_batch_size`. Checkpoints hold the position
    within the epoch, each record counts once in a metric, and predictions come in the dataset's
    order on any number of ranks. Any other dataset is treated as usual.

    >>> Trainer(model, args, train_dataset=TFRecordDataset(paths, batch_size=8, shuffle=True))
    """

    _train_inputs: _Inputs | None = None

    def get_train_dataloader(self) -> Any:
        self._train_inputs = self._inputs_of(self.train_dataset)
        if self._train_inputs is None:
            return super().get_train_dataloader()
        held = self.eval_dataset
        if self.args.eval_strategy != "no":  # now, rather than at the first evaluation
            for data in held.values() if isinstance(held, dict) else [held]:
                if unwrap(data) is self._train_inputs.loader:
                    _refuse_second_reader(self._train_inputs.loader)
        self.reported_batch_size(getattr(self.train_dataset, "batch_size", None))
        return self._train_inputs

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        inputs = self._inputs_to_evaluate(
            self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        )
        return super().get_eval_dataloader(eval_dataset) if inputs is None else inputs

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        inputs = self._inputs_to_evaluate(test_dataset)
        return super().get_test_dataloader(test_dataset) if inputs is None else inputs

    def _inputs_to_evaluate(self, data: Any) -> _Inputs | None:
        training = self._train_inputs
        if self.is_in_train and training is not None and unwrap(data) is training.loader:
            data = _second_reader(training.loader)
        return self._inputs_of(data)

    def _inputs_of(self, data: Any) -> _Inputs | None:
        data = unwrap(data)
        if isinstance(data, DataLoader):
            raise TypeError("The Trainer takes no DataLoader. Give it tf2torch.Loader(dataloader).")
        if isinstance(data, BaseDataset):
            source = data.__tf2torch__.source
            if not source.yields_records:
                context = getattr(self.args, "dataloader_multiprocessing_context", None)
                workers = self.args.dataloader_num_workers
                data = Loader(data, num_workers=workers, multiprocessing_context=context)
            elif self.args.world_size > 1 and (source.count_shares() or 1) > 1:
                raise ValueError(
                    "This dataset yields single records, which the Trainer would divide among the "
                    "ranks a second time. Give the dataset a batch_size."
                )
        if not isinstance(data, BaseLoader):
            return None
        if data.device is None:  # a collator of the user's is written for the CPU
            data.device = torch.device("cpu") if self._has_own_collator() else self.args.device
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
            batch = {key: batch[key] for key in batch if key in self.model_arguments()}
        is_ragged = any(isinstance(column, Ragged) for column in batch.values())
        can_pad = self.data_collator is not transformers.default_data_collator
        if self._has_own_collator() or (is_ragged and can_pad):
            rows = zip(*batch.values(), strict=True)
            return self.data_collator([dict(zip(batch, row, strict=True)) for row in rows])
        if is_ragged:
            self._refuse_unpadded(batch)
        return {"labels" if key in ("label", "label_ids") else key: batch[key] for key in batch}

    def _refuse_unpadded(self, batch: Mapping[str, Any]) -> None:
        """A model of the user's may take a `Ragged`, but none of the library's does."""
        model = self.model.get_base_model() if hasattr(self.model, "get_base_model") else self.model
        if type(model).forward.__module__.startswith("transformers."):
            key = next(key for key in batch if isinstance(batch[key], Ragged))
            raise TypeError(
                f"{key!r} is a Ragged, but {type(model).__name__} needs a tensor. Pad it in the "
                f"dataset's transform, with batch[{key!r}].to_padded(pad), and add an "
                "attention_mask from .mask(). The pad for labels is -100."
            )

    def num_examples(self, dataloader: Any) -> int:
        if not isinstance(dataloader, _Inputs):
            return int(super().num_examples(dataloader))
        units = dataloader.sampler.source.count_units()
        estimate = len(dataloader) * self.reported_batch_size() * self.args.world_size
        return int(estimate if units is None else units)

    def save_position(self, folder: str) -> None:
        inputs = self._train_inputs
        if inputs is not None and inputs.use_stateful_dataloader and self.args.should_save:
            saved = {"state": inputs.state_dict(), "steps": length_or_none(inputs)}
            torch.save(saved, Path(folder, _STATE_FILE))

    def load_position(self, folder: str | None) -> None:
        inputs = self._train_inputs
        if inputs is None or folder is None or self.args.ignore_data_skip:
            return
        if not (path := Path(folder, _STATE_FILE)).exists():
            return
        saved = torch.load(path, weights_only=True)
        inputs.load_state_dict(saved["state"])
        inputs.is_restored = True
        if saved["steps"] != (steps := length_or_none(inputs)):
            warnings.warn(
                f"An epoch had {saved['steps']} steps, and now has {steps}. The unseen "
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
        # Accelerate has padded what it prepared itself, and knows how to gather that.
        if not isinstance(dataloader, _Inputs) or dataloader.sampler.source.is_in_step:
            return super().evaluation_loop(dataloader, *arguments, **options)
        run, compute, args = Evaluation(self), self.compute_metrics, self.args

        def compute_in_order(found: Any) -> Any:
            parts = {name: run.in_order(name, getattr(found, name, None)) for name in RESULTS}
            return compute(transformers.EvalPrediction(**parts))

        with contextlib.ExitStack() as stack:
            replace = functools.partial(_replace, stack)
            replace(self, "gather_function", run.gather)
            replace(self, "prediction_step", run.step)
            # With it a rank's loss is a share of all ranks', and cannot be weighted by its rows.
            replace(args, "average_tokens_across_devices", False)
            if compute and not args.batch_eval_metrics:
                replace(self, "compute_metrics", compute_in_order)
            output = super().evaluation_loop(dataloader, *arguments, **options)
        return output._replace(
            predictions=run.in_order("predictions", output.predictions),
            label_ids=run.in_order("label_ids", output.label_ids),
            num_samples=run.rows,
        )


def _second_reader(loader: BaseLoader) -> BaseLoader:
    """The same batches from the epoch's start, for a pass that leaves `loader` where it is."""
    _refuse_second_reader(loader)
    second = copy.copy(loader)
    second.sampler = LoaderProgress(loader.sampler.source)
    start = loader.sampler.source.epoch_start(loader.epoch, loader.sampler.epochs.rest.position)
    second.sampler.epochs.move_to(Start(start))
    return second


def _refuse_second_reader(loader: BaseLoader) -> None:
    if isinstance(loader.sampler.source, ForeignSource):
        raise ValueError(
            "This Loader is being trained on, and its source has only one position, which "
            "evaluating would move. Evaluate on a second Loader, over a source of its own."
        )


def _replace(stack: contextlib.ExitStack, owner: Any, name: str, value: Any) -> None:
    """Sets an attribute until the stack closes."""
    if name in vars(owner):
        stack.callback(setattr, owner, name, getattr(owner, name))
    else:
        stack.callback(delattr, owner, name)
    setattr(owner, name, value)
