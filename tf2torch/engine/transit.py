"""Carries tasks and batches between processes, a whole one in each message.

Torch passes each tensor as a shared-memory file of its own, which for a batch of many small
tensors costs far more than copying their bytes, and containers often have little shared memory.
"""

import io
import os
import pickle
import socket
import struct
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tf2torch.schema.batch.nest import is_plain

_COUNT = struct.Struct("<Q")
_LARGEST_IN_BAND = 32 << 10
_LARGEST_UNSHARED = 256 << 10


def bytes_of(tensor: Tensor) -> memoryview:
    try:
        array = tensor.contiguous().numpy()
    except (TypeError, RuntimeError):  # a dtype that NumPy lacks, or a lazy conjugate
        array = (
            tensor.resolve_conj().resolve_neg().reshape(-1).contiguous().view(torch.uint8).numpy()
        )
    return array.reshape(-1).view("u1").data


def tensor_from(data: Any, dtype: torch.dtype, shape: tuple[int, ...], marks: Any = None) -> Tensor:
    """Takes over `data`, a writable buffer."""
    if not len(data):
        tensor = torch.empty(shape, dtype=dtype)
    else:
        tensor = torch.frombuffer(data, dtype=dtype)
        tensor = tensor if len(shape) == 1 else tensor.view(shape).detach()
    if marks:
        vars(tensor).update(marks)
    return tensor


class _Pickler(pickle.Pickler):
    """Pickles a tensor as its bytes."""

    def _leaves_to_torch(self, tensor: Tensor) -> bool:
        return False

    def reducer_override(self, value: Any) -> Any:
        if not is_plain(value) or self._leaves_to_torch(value):
            return NotImplemented
        data = pickle.PickleBuffer(bytes_of(value))
        return tensor_from, (data, value.dtype, (*value.shape,), vars(value))


def encode(message: Any) -> list[Any]:
    """The pickle, and the large buffers that are sent as they are."""
    stream = io.BytesIO()
    parts: list[Any] = []

    def in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes > _LARGEST_IN_BAND:
            parts.append(buffer.raw())
        return buffer.raw().nbytes <= _LARGEST_IN_BAND

    _Pickler(stream, 5, buffer_callback=in_band).dump(message)
    return [stream.getbuffer(), *parts]


def send(connection: socket.socket, parts: list[Any]) -> None:
    connection.sendall(struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts)))
    for part in parts:
        connection.sendall(part)


def receive(connection: socket.socket) -> list[Any]:
    """Raises EOFError once the other end has gone."""
    (count,) = _COUNT.unpack(_read(connection, _COUNT.size))
    return [_read(connection, size) for (size,) in _COUNT.iter_unpack(_read(connection, 8 * count))]


def decode(parts: list[Any]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


def _read(connection: socket.socket, size: int) -> Any:
    data = np.empty(size, np.uint8)
    rest = data.data
    while len(rest):
        try:
            count = connection.recv_into(rest, 0, socket.MSG_WAITALL)
        except ConnectionError:
            count = 0
        if not count:
            raise EOFError
        rest = rest[count:]
    return data


class Packed(dict[str, Any]):
    """A dict that leaves a stock DataLoader's worker in one piece, and arrives as a plain one."""


class _SharingPickler(ForkingPickler, _Pickler):
    """Lets torch put large tensors in shared memory, which a stock DataLoader's pipe needs."""

    def _leaves_to_torch(self, tensor: Tensor) -> bool:
        # Running out of shared memory loses the batch or kills the worker, so leave a wide margin.
        if tensor.nbytes <= _LARGEST_UNSHARED:
            return False
        return shared_memory_free() > 32 * tensor.nbytes or bool(tensor.is_shared())  # type: ignore[no-untyped-call]


def shared_memory_free() -> float:
    try:
        status = os.statvfs("/dev/shm")
    except OSError:
        return float("inf")
    return status.f_bavail * status.f_frsize


ForkingPickler.register(
    Packed, lambda batch: (pickle.loads, (bytes(_SharingPickler.dumps(dict(batch), 5)),))
)
