"""Calls the function that chooses a window's steps, and checks what it gives."""

import contextlib
from collections.abc import Callable

import numpy as np
import torch

from tf2torch.errors import Place, SchemaError
from tf2torch.order.permutation import Ids
from tf2torch.runtime.callables import Portable

_TRIED_AGAIN = 8  # windows


def choose_steps(
    name: str,
    function: Portable,
    arguments: tuple[Ids, Ids, Ids],
    may_leave: bool,
    place_of: Callable[[int], Place],
) -> Ids:
    """[windows, k], from each window's anchor, its record's length and its seed.

    With `may_leave`, steps can lie outside their record.
    """
    steps, lengths = _call(name, function, arguments), arguments[1]
    # Which windows are asked about together differs with the ranks, and after resuming.
    again = _call(name, function, tuple(each[: -_TRIED_AGAIN - 1 : -1] for each in arguments))
    if not np.array_equal(again, steps[: -_TRIED_AGAIN - 1 : -1]):
        raise ValueError(
            f"windows' function for {name!r} gave a window other steps when asked again. A row of "
            "its result must follow from that row's anchor, length and seed alone. Draw from the "
            "seed, as in anchor + seed % (length - anchor)."
        )
    if not may_leave and (outside := (steps < 0) | (steps >= lengths[:, None])).any():
        window = int(outside.any(1).argmax())
        raise SchemaError(
            f"windows' function for {name!r} gives the step {steps[outside][0]} at the anchor "
            f"{arguments[0][window]}, but the record has {lengths[window]} steps.",
            "Keep its steps from 0 to length - 1, or pass pad=True or pad='edge'.",
            place=place_of(window),
        )
    return steps


def _call(name: str, function: Portable, arguments: tuple[Ids, ...]) -> Ids:
    count, steps = len(arguments[0]), None
    result = function(*(torch.from_numpy(each.astype(np.int64)) for each in arguments))
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        steps = np.asarray(result)
    if (
        steps is None
        or steps.dtype.kind not in "iu"
        or steps.ndim != 2
        or steps[:, :1].size != count
    ):
        found = f"a {type(result).__name__}" if steps is None else f"{steps.dtype} {steps.shape}"
        raise TypeError(
            f"For {count} windows, the function for {name!r} returned {found}. It must return "
            f"integers of shape ({count}, k) on the CPU, as anchor[:, None] + torch.arange(k) does."
        )
    return steps.astype(np.int64)
