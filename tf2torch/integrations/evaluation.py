"""Makes one run of the Transformers evaluation loop exact, and puts its rows in order."""

import collections
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tf2torch.integrations.gather import gather_exactly
from tf2torch.schema.batch.nest import leaves, map_leaves, walk
from tf2torch.schema.ragged import Ragged

# What the loop gathers after each step, in its order, and by their names in `EvalPrediction`.
RESULTS = ("losses", "inputs", "predictions", "label_ids")


class Evaluation:
    """Stands in for the Trainer's `prediction_step` and `gather_function`.

    Rows arrive a step at a time, but each rank reads one stretch of the dataset. So it notes the
    rank that each row came from. It does so for each tensor, as one may have a row for each graph
    and another a row for each node.
    """

    def __init__(self, trainer: Any) -> None:
        self._accelerator, self._args = trainer.accelerator, trainer.args
        self._label_names: list[str] = trainer.label_names
        self._predict: Callable[..., Any] = trainer.prediction_step
        self._sorts = self._args.world_size > 1 and self._args.eval_do_concat_batches
        self.rows = 0  # of all ranks and steps so far
        self._step_rows = 0
        self._coming: list[str] = []  # those of this step's RESULTS that are yet to be gathered
        self._ranks: dict[str, list[Any]] = collections.defaultdict(list)  # a nest for each step

    def step(self, model: Any, inputs: Any, *more: Any, **named: Any) -> Any:
        self._cut_repeat(inputs)
        # The loss is a mean over the labels. A model may pop them, so they are counted first.
        counts = _lengths([inputs.get(name) for name in self._label_names])[:1] or _lengths(inputs)
        self._step_rows = counts[0] if counts else 1
        own = torch.zeros(self._step_rows, device=self._args.device)
        self.rows += len(gather_exactly(self._accelerator, own))
        loss, logits, labels = self._predict(model, inputs, *more, **named)
        if loss is not None and len(set(counts)) > 1:
            warnings.warn(
                "These batches have no labels, and their tensors differ in length, so each step's "
                "loss is weighted by the length of the first. For an exact mean, list a tensor "
                "with one row for each record in the TrainingArguments' label_names.",
                stacklevel=1,
            )
        kept = inputs if "inputs" in self._args.include_for_metrics else None
        results = zip(RESULTS, (loss, kept, logits, labels), strict=True)
        self._coming = [name for name, result in results if result is not None]
        return loss, logits, labels

    def _cut_repeat(self, inputs: Any) -> None:
        """A repeated record that shares its batch with others would stay in their mean loss."""
        step = self._accelerator.gradient_state.active_dataloader
        if step.rows_with_repeat > 1 and set(_lengths(inputs)) == {step.rows_with_repeat}:
            cut = map_leaves(lambda x: x[:-1] if _has_rows(x) else x, inputs, into_ragged=False)
            inputs.update(cut)
            step.rows_with_repeat = 0

    def gather(self, data: Any) -> Any:
        name = self._coming.pop(0)
        if name == "losses":  # one number, repeated per_device_eval_batch_size times
            data = data[:1].repeat(self._step_rows)
        if self._sorts:
            own = map_leaves(self._rank_of_each_row, data)
            self._ranks[name].append(map_leaves(_to_numpy, gather_exactly(self._accelerator, own)))
        return gather_exactly(self._accelerator, data)

    def _rank_of_each_row(self, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        return torch.full(leaf.shape[:1], self._args.process_index, device=leaf.device)

    def in_order(self, name: str, arrays: Any) -> Any:
        """One of the `RESULTS`, as the loop has joined it, with each rank's rows together."""

        def sort(found: Sequence[Any], _: Any) -> Any:
            array, *ranks = found
            if not isinstance(array, np.ndarray):
                return array
            return array[np.argsort(np.concatenate(ranks), kind="stable")]

        return walk(sort, [arrays, *self._ranks[name]]) if self._sorts else arrays


def _has_rows(leaf: Any) -> bool:
    return isinstance(leaf, (Tensor, Ragged)) and bool(leaf.shape)


def _lengths(nest: Any) -> list[int]:
    return [len(leaf) for leaf in leaves(nest, into_ragged=False) if _has_rows(leaf)]


def _to_numpy(leaf: Any) -> Any:
    return leaf.cpu().numpy() if isinstance(leaf, Tensor) else leaf
