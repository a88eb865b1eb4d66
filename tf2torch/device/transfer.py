"""Copies batches to a device while the device computes."""

import copy
import functools
import gc
import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tf2torch.device.default import device_module
from tf2torch.device.pinned import PinnedBudget, block_of
from tf2torch.device.slab import LaidBatch, Place, filled
from tf2torch.native import _core
from tf2torch.schema.batch.nest import is_plain, leaves, map_leaves
from tf2torch.schema.dtypes import dtype_of

# Packing takes three device calls: the copy, a table of the parts, and the kernel that splits them.
_FEWEST_TO_PACK = 4
# Torch moves these dtypes between devices, but can neither join nor copy them on the host.
_PLACEHOLDERS = {
    dtype
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype) and re.fullmatch(r"torch\.(bits.*|u?int[1-7])", str(dtype))
}


@dataclass
class InFlight:
    batch: Any
    copied: Any  # an event on the side stream
    copies: list[Any]  # what the side stream allocated
    # Makes the batch from its copies, on the consumer's stream, if `batch` is not it already.
    unpack: Callable[[], Any] | None = None


@functools.cache
def side_stream(device: torch.device) -> Any:
    """The one stream that copies to `device`.

    Torch keeps freed memory for the stream that allocated it, so each further stream would
    strand a few more batches.
    """
    # Freeing a batch that two streams used calls CUDA, which aborts a forked worker. So no worker
    # may collect the garbage that it inherits.
    os.register_at_fork(after_in_child=gc.freeze)
    # Torch deals out 32 streams of each priority in turn. Among the ordinary ones, ours could be
    # the very stream on which the user captures a CUDA graph.
    options = {"priority": -1} if device.type == "cuda" else {}
    return device_module(device).Stream(device, **options)


class Transfer:
    """`start` runs some batches early, in any thread, and `finish` in the consumer's.

    `start` queues the copies that can overlap with compute. Whatever it leaves, which is
    everything on a device without streams, `finish` moves with a plain `.to(device)`.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._module = device_module(device)
        self.overlaps = device.type != "cpu" and hasattr(self._module, "Stream")
        self._stream = side_stream(device) if self.overlaps else None
        self._callers_stream = self._module.current_stream(device) if self.overlaps else None
        self.budget = PinnedBudget(self._on_device)
        self._hand_overs: deque[Any] = deque()  # events on the consumer's stream

    def _on_device(self) -> Any:
        """Pinning, and leaving a stream, make a context on whichever GPU is current."""
        return self._module.device(self.device)

    def enter_thread(self) -> None:
        if self.overlaps:
            # A new thread starts on device 0, and pinning memory would make a context there.
            self._module.set_device(self.device)
            # A source that computes on the device stays in order with the loop that reads it.
            self._module.set_stream(self._callers_stream)

    def start(self, batch: Any) -> Any:
        if not self.overlaps:
            return batch
        # A loop that never reads a result only queues its steps, and would draw batches far
        # faster than the device frees them.
        while len(self._hand_overs) > 1:
            self._hand_overs.popleft().synchronize()
        if type(batch) is LaidBatch:
            return self._start_laid(batch)
        parts = _parts_of(batch)
        tensors = {
            key: part
            for key, part in parts.items()
            if is_plain(part) and part.dtype not in _PLACEHOLDERS
        }
        self.budget.note_batch(sum(block_of(tensor.nbytes) for tensor in tensors.values()))
        with self._on_device(), self._module.stream(self._stream):
            copies = self._copy_small(tensors)
            source_pinned = False
            for key, part in parts.items():
                if key in copies:
                    continue
                if key in tensors:
                    is_pinned = part.is_pinned()
                    source_pinned |= is_pinned and not self.budget.owns(part)
                    pinned = part if is_pinned else _stage(part)
                    copies[key] = pinned.to(self.device, non_blocking=True)
                elif (moved := self._copy_object(part)) is not None:
                    copies[key], source_pinned = moved, True  # for all that we can tell
            copied = self._record(self._stream)
        if source_pinned:
            # The copy reads the source's own memory, which it may refill for its next batch.
            copied.synchronize()
        moved = _map_parts(lambda part: copies.get(id(part), part), batch)
        return InFlight(moved, copied, list(copies.values()))

    def _start_laid(self, laid: LaidBatch) -> InFlight:
        """One copy for each large tensor, and one for all the small ones."""
        if not self.budget.owns(laid.slab):
            with self._on_device():
                laid = laid._replace(slab=_stage(laid.slab))
        small = {n: p for n, p in enumerate(laid.places) if 0 < p[1] - p[0] < _core.LARGE}
        small = small if len(small) >= _FEWEST_TO_PACK else {}
        tensors: list[Any] = [None] * len(laid.places)
        with self._on_device(), self._module.stream(self._stream):
            for number, place in enumerate(laid.places):
                if number not in small:
                    tensors[number] = laid.view(place).to(self.device, non_blocking=True)
            copies = [tensor for tensor in tensors if tensor is not None]
            if small:
                first, last = min(small.values())[0], max(small.values())[1]
                copies.append(laid.slab[first:last].to(self.device, non_blocking=True))
            copied = self._record(self._stream)
        columns = laid.columns  # and not the slab, which can be used again once it is copied

        def unpack() -> Any:
            # Tensors that the consumer's own stream allocates need no `record_stream`.
            for number, tensor in _unpacked(copies[-1], first, small) if small else ():
                tensors[number] = tensor
            return filled(columns, tensors)

        return InFlight(None, copied, copies, unpack)

    def finish(self, started: Any) -> Any:
        if not self.overlaps:
            return move_now(started, self.device)
        stream = self._module.current_stream(self.device)
        # Without the wait, compute reads a half-made copy. Without record_stream, the allocator
        # gives a freed batch's memory to the next copy while compute still reads it.
        stream.wait_event(started.copied)
        for moved in started.copies:
            moved.record_stream(stream)
        self._hand_overs.append(self._record(stream))
        if started.unpack:
            return started.unpack()
        done = {id(moved) for moved in started.copies}
        return map_leaves(lambda x: x if id(x) in done else _move(x, self.device), started.batch)

    def _copy_small(self, tensors: dict[int, Tensor]) -> dict[int, Any]:
        """One copy for each dtype, split on the device into tensors with storage of their own."""
        by_dtype: defaultdict[torch.dtype, dict[int, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            if 0 < tensor.nbytes < _core.LARGE and tensor.is_contiguous():
                by_dtype[tensor.dtype][key] = tensor
        copies: dict[int, Any] = {}
        for dtype, members in by_dtype.items():
            if len(members) < _FEWEST_TO_PACK:
                continue
            sizes = [tensor.numel() for tensor in members.values()]
            packed = torch.empty(sum(sizes), dtype=dtype, pin_memory=True)
            torch.cat([_flat(tensor) for tensor in members.values()], out=packed)
            moved = packed.to(self.device, non_blocking=True)
            shapes = [tensor.shape for tensor in members.values()]
            copies.update(zip(members, _split(moved, sizes, shapes), strict=True))
        return copies

    def _copy_object(self, part: Any) -> Any:
        """An object's own asynchronous copy of itself, or None if it cannot make one."""
        methods = ("pin_memory", "to", "record_stream")
        if isinstance(part, Tensor) or not all(hasattr(part, name) for name in methods):
            return None
        try:
            moved = copy.copy(part).pin_memory().to(self.device, non_blocking=True)
            moved.record_stream(self._callers_stream)  # a trial of what `finish` will call
        except Exception:
            # These refuse much that `to` takes, such as sparse or expanded tensors, and those
            # on a GPU. If the object cannot move at all, `finish` raises that.
            return None
        return moved

    def _record(self, stream: Any) -> Any:
        # Waiting for a CUDA event spins on a core, unless the event is a blocking one.
        options = {"blocking": True} if self.device.type == "cuda" else {}
        event = self._module.Event(**options)
        event.record(stream)
        return event


def move_now(batch: Any, device: torch.device) -> Any:
    """On the caller's stream."""
    return map_leaves(lambda leaf: _move(leaf, device), batch)


def _move(leaf: Any, device: torch.device) -> Any:
    if isinstance(leaf, Tensor):
        # Even a `to` that does nothing lets go of the GIL, and wakes the background thread.
        return leaf if type(leaf) is Tensor and leaf.device == device else leaf.to(device)
    if not callable(getattr(leaf, "to", None)):
        return leaf
    # Many objects move in place, PyG's among them, and the source may yield them again.
    own = leaf if device.type == "cpu" else copy.copy(leaf)
    moved = own.to(device)
    return own if moved is None else moved


def _split(packed: Tensor, sizes: list[int], shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    """Tensors with storage of their own, from their values end to end."""
    targets = list(map(packed.new_empty, shapes))
    # Only the form with `out` is one kernel. The other copies each part by itself.
    torch.split_with_sizes_copy(packed, sizes, out=list(map(_flat, targets)))
    return targets


def _unpacked(packed: Tensor, first: int, places: dict[int, Place]) -> Iterator[tuple[int, Tensor]]:
    """Each place's number and tensor. `packed` has the slab's bytes from the `first` on."""
    by_type: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for number, place in places.items():
        by_type[place[2:4]].append(number)
    for (code, size), numbers in by_type.items():
        own = [places[number] for number in numbers]
        values = packed[own[0][0] - first : own[-1][1] - first].view(dtype_of(code, size))
        sizes = [(place[1] - place[0]) // size for place in own]
        yield from zip(numbers, _split(values, sizes, [place[4] for place in own]), strict=True)


def _stage(tensor: Tensor) -> Tensor:
    """A pinned copy, laid out as `.to` would. `pin_memory()` fails on an expanded tensor."""
    return torch.empty_like(tensor, pin_memory=True).copy_(tensor)


def _flat(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim == 1 else tensor.view(-1)


def _parts_of(batch: Any) -> dict[int, Any]:
    """The batch's leaves by `id`, with each PyG graph's attributes in place of the graph."""
    parts: dict[int, Any] = {}
    for leaf in leaves(batch):
        if _is_graph(leaf):
            copy.copy(leaf).apply(lambda part: parts.setdefault(id(part), part))
        else:
            parts[id(leaf)] = leaf
    return parts


def _map_parts(function: Callable[[Any], Any], batch: Any) -> Any:
    return map_leaves(
        lambda leaf: copy.copy(leaf).apply(function) if _is_graph(leaf) else function(leaf), batch
    )


def _is_graph(leaf: Any) -> bool:
    """Whether `leaf.to` is PyG's, which only applies `.to` to each attribute.

    Taking a graph apart lets its dense tensors overlap, whatever else it holds.
    """
    if isinstance(leaf, Tensor):
        return False
    return getattr(getattr(leaf, "to", None), "__module__", None) == "torch_geometric.data.data"
