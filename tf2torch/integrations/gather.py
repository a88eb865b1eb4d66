"""Gathers results from Accelerate's processes, whose batches may differ in size."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tf2torch.errors import import_extra
from tf2torch.schema.ragged import Ragged
from tf2torch.schema.rows import join_rows

operations = import_extra("accelerate.utils", "accelerate")


@dataclass(eq=False)
class Step:
    """Stands for one of our passes among Accelerate's active loaders, and describes its batch."""

    end_of_dataloader: bool = False
    is_repeat: bool = False  # the batch is there only to even out the ranks' steps
    remainder: int = -1  # Accelerate's count of the real rows in a padded last batch


def gather_exactly(accelerator: Any, data: Any, as_objects: bool = False) -> Any:
    """Every process's rows, in the order of the ranks, with none added and none repeated."""
    if accelerator.num_processes == 1:
        return data
    step = accelerator.gradient_state.active_dataloader or Step()
    ends = accelerator.gather(
        torch.tensor([int(step.end_of_dataloader)], device=accelerator.device)
    )
    if ends.min() != ends.max():
        raise ValueError(
            "Some ranks are at their last batch and others are not, so the next gather would "
            "hang. Leave even=True and index=True; gathering leaves out any repeated record."
        )
    if as_objects:
        return operations.gather_object([] if step.is_repeat else data)
    return _gather(accelerator, data, step.is_repeat)


def _gather(accelerator: Any, data: Any, is_repeat: bool) -> Any:
    inner = functools.partial(_gather, accelerator, is_repeat=is_repeat)
    if isinstance(data, Tensor):
        rows = torch.atleast_1d(data.detach())  # type: ignore[no-untyped-call]
        return _gather_rows(accelerator, rows[:0] if is_repeat else rows)
    if isinstance(data, Ragged):
        parts = operations.gather_object([] if is_repeat else [data.to("cpu")])
        return join_rows(parts).to(data.device)
    if isinstance(data, Mapping):
        return type(data)({key: inner(value) for key, value in data.items()})  # type: ignore[call-arg]
    if isinstance(data, (list, tuple)) and _holds_columns(data):
        return operations.honor_type(data, map(inner, data))
    return operations.gather_object([] if is_repeat else data)


def _holds_columns(data: Any) -> bool:
    """As (logits, labels) does. A list of anything but tensors holds rows."""
    if isinstance(data, Mapping):
        return all(map(_holds_columns, data.values()))
    if isinstance(data, (list, tuple)):
        is_column = isinstance(data, tuple) and any(map(_holds_columns, data))
        return is_column or (bool(data) and all(map(_holds_columns, data)))
    return isinstance(data, (Tensor, Ragged))


def _gather_rows(accelerator: Any, rows: Tensor) -> Tensor:
    own = torch.tensor([[len(rows), rows.shape[1:].numel()]], device=rows.device)
    counts, widths = accelerator.gather(own).T.tolist()
    if len(set(widths)) > 1:
        raise ValueError(
            f"The ranks' rows have {widths} values each, so they cannot be joined. Pad them first "
            "with accelerator.pad_across_processes(tensor, dim=1)."
        )
    most = max(counts)
    padding = rows.new_zeros((most - len(rows), *rows.shape[1:]))
    padded = accelerator.gather(torch.cat([rows, padding]))
    return torch.cat([padded[rank * most :][:count] for rank, count in enumerate(counts)])
