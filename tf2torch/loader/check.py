"""Finds what in a dataset would break a worker process, before one starts."""

import itertools
import pickle
import re
import types
import warnings
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from tf2torch.engine.source import Source
from tf2torch.errors import SHARDED_PIPELINE, WorkerSafetyError
from tf2torch.loader.attributes import children, is_live_tensorflow, walk
from tf2torch.loader.start_method import ContextLike, as_context, default_method
from tf2torch.runtime.callables import Portable

_ON_DEVICE = (
    "Keep it on the CPU and do GPU work in a Loader's transform, which runs in the main process: "
    "Loader(DataLoader(dataset, ...), transform=...), or for a tf2torch dataset "
    "Loader(dataset, transform=...). Or serve GPU-resident data with ResidentLoader, which needs "
    "no workers."
)
_CUDA_FAILURE = re.compile(
    r"Cannot re-initialize CUDA|CUDA error: initialization error|CUDA_ERROR_NOT_INITIALIZED"
    r"|CUDA driver initialization failed|No CUDA GPUs are available"
)


def check(dataset: Any, *, multiprocessing_context: ContextLike = None) -> None:
    """Raises `WorkerSafetyError`, naming each attribute that would break a worker, and the fix.

    It looks in `dataset` for tensors on an accelerator, live TensorFlow objects and, unless workers
    are forked, whatever cannot be pickled. An accelerator's `torch.device` only gets a warning.
    `multiprocessing_context` is how workers will start, by default the global start method.
    Given a DataLoader, it checks that loader's dataset and `collate_fn` for its start method.
    """
    context = as_context(multiprocessing_context)
    roots = {"dataset": dataset}
    if isinstance(dataset, DataLoader):
        context = context or dataset.multiprocessing_context
        roots = {"dataset": dataset.dataset, "collate_fn": dataset.collate_fn}
    method = context.get_start_method() if context else default_method()
    problems, doubts = [], []
    for path, value in walk(roots):
        if isinstance(value, Tensor) and _is_accelerator(value.device):
            problems.append(
                f"{path} is a tensor on {value.device}, which no worker can use. {_ON_DEVICE}"
            )
        elif is_live_tensorflow(value):
            problems.append(
                f"{path} is a live TensorFlow {type(value).__name__}, which hangs a forked worker "
                "and starts TensorFlow in any other. Keep a tensor as a NumPy array. For a "
                f"pipeline, replace the dataset with {SHARDED_PIPELINE}, which makes its own "
                "part in each worker."
            )
        elif _names_accelerator(path, value):
            doubts.append(
                f"{path} is the device {value}. A worker that moves data there will fail."
            )
    if method != "fork" and not problems:
        problems += [
            f"{path} cannot be pickled ({reason}), which the {method!r} start method needs. Create "
            "it on first use in the worker, or define it at the top level of a module."
            for name, root in roots.items()
            for path, reason in unpicklable(name, root)
        ]
    if problems:
        listed = "".join(f"\n- {problem}" for problem in problems[:10])
        more = f"\n- and {len(problems) - 10} more" if len(problems) > 10 else ""
        raise WorkerSafetyError(f"This dataset cannot run in worker processes:{listed}{more}")
    if doubts:
        warnings.warn(f"{' '.join(doubts[:10])} {_ON_DEVICE}", stacklevel=2)


def explain_worker_failure(error: BaseException) -> None:
    """Raises a clearer error if a worker failed because it used the GPU."""
    if not isinstance(error, WorkerSafetyError) and (found := _CUDA_FAILURE.search(str(error))):
        raise WorkerSafetyError(
            f'A worker process tried to use the GPU ("{found[0]}"), '
            "which only the main process can.",
            "Look for .to(device), .cuda() or a CUDA tensor in the dataset or its transform. "
            + _ON_DEVICE,
        ) from error


def _is_accelerator(device: torch.device) -> bool:
    return device.type not in ("cpu", "meta")


def _names_accelerator(path: str, value: Any) -> bool:
    if isinstance(value, str):
        return "device" in path.rpartition(".")[2] and bool(
            re.fullmatch(r"(cuda|xpu|mps)(:\d+)?", value)
        )
    return isinstance(value, torch.device) and _is_accelerator(value)


class _Sink:
    def write(self, data: Any) -> None:
        pass


def _skip_bulk(value: Any) -> Any:
    """Arrays always pickle, as do multiprocessing's objects while a process is starting."""
    bulky = isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype != object)
    shared = type(value).__module__.startswith(("multiprocessing", "ctypes"))
    if isinstance(value, Source):  # of ours, only what the user gave can fail
        return dict, (value.given(),)
    return (int, ()) if bulky or shared else NotImplemented


class _DryPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return _skip_bulk(value)


def _pickling_error(value: Any, by_value: bool) -> str | None:
    try:
        (cloudpickle.Pickler if by_value else _DryPickler)(_Sink()).dump(value)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def unpicklable(
    path: str, value: Any, by_value: bool = False, depth: int = 0
) -> list[tuple[str, str]]:
    """The innermost attributes that keep `value` from being pickled, with the reasons."""
    reason = _pickling_error(value, by_value)
    if reason is None:
        return []
    by_value = by_value or isinstance(value, Portable)
    is_leaf = depth > 8 or (isinstance(value, types.FunctionType) and not by_value)
    parts = () if is_leaf else children(path, value)
    inner = (found for child in parts for found in unpicklable(*child, by_value, depth + 1))
    return list(itertools.islice(inner, 10)) or [(path, reason)]
