"""Copies batches to a device while the device computes."""

import copy
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tf2torch.device.choose import device_module
from tf2torch.schema.nest import is_plain, leaves, map_leaves

# Smaller columns are quicker to pack together than to pin and copy one by one.
WORTH_PINNING = 64 << 10


@dataclass
class InFlight:
    batch: Any
    event: Any
    copies: list[Any]  # what the side stream allocated


class Transfer:
    """`start` runs in the background thread, and `finish` in the consumer's.

    A device without streams gets its batches in `finish`.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._module = device_module(device)
        self.overlaps = device.type != "cpu" and hasattr(self._module, "Stream")
        self._stream = self._module.Stream(device) if self.overlaps else None

    def enter_thread(self) -> None:
        # A new thread starts on device 0, and pinning memory would make a context there.
        if self.overlaps:
            self._module.set_device(self.device)

    def pinned(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        # Always a fresh tensor: torch's host allocator reuses one only after its copy is done.
        return torch.empty(shape, dtype=dtype, pin_memory=True)

    def start(self, batch: Any) -> Any:
        if not self.overlaps:
            return batch
        found = {id(leaf): leaf for leaf in leaves(batch)}
        with self._module.stream(self._stream):
            copies = self._copy_small({k: t for k, t in found.items() if _is_small(t)})
            for key, leaf in found.items():
                if key not in copies and _can_overlap(leaf):
                    # PyG's pin_memory and to work in place.
                    own = leaf if isinstance(leaf, Tensor) else copy.copy(leaf)
                    copies[key] = own.pin_memory().to(self.device, non_blocking=True)
            event = self._module.Event()
            event.record(self._stream)
        moved = map_leaves(lambda leaf: copies.get(id(leaf), leaf), batch)
        return InFlight(moved, event, list(copies.values()))

    def _copy_small(self, tensors: dict[int, Tensor]) -> dict[int, Any]:
        """One copy for each dtype, split on the device into tensors with storage of their own."""
        by_dtype: defaultdict[torch.dtype, dict[int, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            by_dtype[tensor.dtype][key] = tensor
        copies = {}
        for dtype, members in by_dtype.items():
            if len(members) < 2:
                continue
            sizes = [tensor.numel() for tensor in members.values()]
            packed = self.pinned((sum(sizes),), dtype)
            torch.cat([tensor.reshape(-1) for tensor in members.values()], out=packed)
            moved = packed.to(self.device, non_blocking=True)
            parts: Any = torch.split_with_sizes_copy(moved, sizes)  # type: ignore[func-returns-value]
            for (key, tensor), part in zip(members.items(), parts, strict=True):
                copies[key] = part if tensor.ndim == 1 else part.view(tensor.shape)
        return copies

    def finish(self, started: Any) -> Any:
        if not self.overlaps:
            return move_now(started, self.device)
        stream = self._module.current_stream(self.device)
        # Without the wait, compute reads a half-made copy. Without record_stream, the allocator
        # gives a freed batch's memory to the next copy while compute still reads it.
        stream.wait_event(started.event)
        for moved in started.copies:
            moved.record_stream(stream)
        done = {id(moved) for moved in started.copies}
        return map_leaves(lambda x: x if id(x) in done else _move(x, self.device), started.batch)


def move_now(batch: Any, device: torch.device) -> Any:
    """On the caller's stream."""
    return map_leaves(lambda leaf: _move(leaf, device), batch)


def _move(leaf: Any, device: torch.device) -> Any:
    if isinstance(leaf, Tensor):
        return leaf.to(device)
    if not callable(getattr(leaf, "to", None)):
        return leaf
    return (leaf if device.type == "cpu" else copy.copy(leaf)).to(device)


def _is_small(leaf: Any) -> bool:
    return is_plain(leaf) and leaf.nbytes < WORTH_PINNING


def _can_overlap(leaf: Any) -> bool:
    if isinstance(leaf, Tensor):
        return is_plain(leaf)
    return all(hasattr(leaf, name) for name in ("pin_memory", "to", "record_stream"))
