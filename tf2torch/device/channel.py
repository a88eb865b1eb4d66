"""Messages between `Loader` and its workers. They need no shared memory."""

import io
import pickle
import socket
import struct
from typing import Any

import numpy as np

from tf2torch.dataset.transit import bytes_of, is_plain, tensor_from

_COUNT = struct.Struct("<Q")
_LARGEST_IN_BAND = 32 << 10


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not is_plain(value):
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
