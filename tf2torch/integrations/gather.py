"""Gathers results from Accelerate's processes, whose batches may differ in size."""

import functools
import warnings
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tf2torch.errors import import_extra
from tf2torch.schema.batch.rows import join_rows
from tf2torch.schema.ragged import Ragged

operations = import_extra("accelerate.utils", "accelerate")


@dataclass(eq=False)
class Step:
    """Stands for one of our passes among Accelerate's active loaders, and describes its batch."""

    end_of_dataloader: bool = False
    rows_with_repeat: int = 0  # the batch's records, if the last only evens out the ranks' steps
    remainder: int = -1  # Accelerate's count of the real rows in a padded last batch


def gather_exactly(
    accelerator: Any, data: Any, as_objects: bool = False, step: Step | None = None
) -> Any:
    """Every process's rows, in the order of the ranks, with none added and none repeated.

    `step` describes the data, which by default is from the active loader's batch.
    """
    if accelerator.num_processes == 1:
        return data
    step = step or accelerator.gradient_state.active_dataloader
    ends = accelerator.gather(
        torch.tensor([int(step.end_of_dataloader)], device=accelerator.device)
    )
    if ends.min() != ends.max():
        raise ValueError(
            "Some ranks are at their last batch and others are not, so the next gather would "
            "hang. Leave even=True and index=True; gathering leaves out any repeated record."
        )
    if as_objects:
        return operations.gather_object(_without_repeat(data, step))
    return _gather(accelerator, data, step)


def _without_repeat(rows: Any, step: Step) -> Any:
    if not step.rows_with_repeat:
        return rows
    can_slice = hasattr(rows, "__getitem__") and not isinstance(rows, Mapping)
    if step.rows_with_repeat == 1:  # so everything comes from that record
        return rows[:0] if can_slice else []
    if can_slice and len(rows) == step.rows_with_repeat:
        return rows[:-1]
    warnings.warn(
        "This rank's last record is a repeat that evens out the ranks' steps. It cannot be left "
        "out of what is gathered here, which has not one row for each record. Gather such rows, "
        "or give the tf2torch dataset itself a batch_size, and gather inside the loop.",
        stacklevel=1,
    )
    return rows


def _gather(accelerator: Any, data: Any, step: Step) -> Any:
    inner = functools.partial(_gather, accelerator, step=step)
    if isinstance(data, Tensor):
        rows = torch.atleast_1d(data.detach())  # type: ignore[no-untyped-call]
        return _gather_rows(accelerator, _without_repeat(rows, step))
    if isinstance(data, Ragged):
        parts = operations.gather_object([_without_repeat(data, step).to("cpu")])
        return join_rows([part for part in parts if len(part)] or parts[:1]).to(data.device)
    if isinstance(data, Mapping):
        return type(data)({key: inner(value) for key, value in data.items()})  # type: ignore[call-arg]
    if isinstance(data, (list, tuple)) and _holds_columns(data):
        return operations.honor_type(data, map(inner, data))
    return operations.gather_object(_without_repeat(data, step))


def _holds_columns(data: Any) -> bool:
    """As (logits, labels) does. A list of anything but tensors holds rows."""
    if isinstance(data, Mapping):
        return all(map(_holds_columns, data.values()))
    if isinstance(data, (list, tuple)):
        is_column = isinstance(data, tuple) and any(map(_holds_columns, data))
        return is_column or (bool(data) and all(map(_holds_columns, data)))
    return isinstance(data, (Tensor, Ragged))


def _gather_rows(accelerator: Any, rows: Tensor) -> Tensor:
    kind = f"{rows.dtype} {tuple(rows.shape[1:])}"
    own = torch.tensor([[len(rows), zlib.crc32(kind.encode())]], device=rows.device)
    counts, kinds = accelerator.gather(own).T.tolist()
    if len(set(kinds)) > 1:
        raise ValueError(
            f"The ranks' rows are {operations.gather_object([kind])}, so they cannot be joined. "
            "Give them one dtype, and pad them with accelerator.pad_across_processes(tensor, "
            "dim=d) in each dimension that differs."
        )
    most = max(counts)
    padding = rows.new_zeros((most - len(rows), *rows.shape[1:]))
    padded = accelerator.gather(torch.cat([rows, padding]))
    return torch.cat([padded[rank * most :][:count] for rank, count in enumerate(counts)])
