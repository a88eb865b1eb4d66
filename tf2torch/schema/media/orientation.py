"""How a video's stored frames are turned to be shown. A phone held upright films sideways."""

import re
import struct
from typing import Any, NamedTuple

from tf2torch.schema.media.media_file import MATROSKA

# An MP4 has a matrix for the movie, and one for each track. This one turns nothing.
_IDENTITY = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
_POSE = re.compile(rb"\x76[\x73-\x75][\x84\x88]")  # Matroska's yaw, pitch or roll, as a float
_MATROSKA_HEADER = 1 << 16


class Orientation(NamedTuple):
    transposes: bool = False
    down: int = 1  # -1 reverses the rows that then result
    across: int = 1

    def upright(self, pixels: Any) -> Any:
        """Of [height, width, 3]."""
        if self == Orientation():
            return pixels
        turned = pixels.swapaxes(0, 1) if self.transposes else pixels
        return turned[:: self.down, :: self.across].copy()


def orientation_of(data: bytes, decoder: Any, packets: list[Any]) -> Orientation:
    """To the nearest quarter turn. `decoder` is the stream's own, which knows its matrix.

    PyAV shows that matrix only on a decoded frame, so files that plainly have none are spared this.
    """
    if data.startswith(MATROSKA):
        may_turn = bool(_POSE.search(data, 0, _MATROSKA_HEADER))
    else:
        tracks = data.count(b"tkhd")
        may_turn = tracks > 0 and data.count(_IDENTITY) < 1 + tracks
    if not may_turn:
        return Orientation()
    frames = (frame for packet in [*packets, None] for frame in decoder.decode(packet))
    if not (first := next(frames, None)) or not (matrix := first.side_data.get("DISPLAYMATRIX")):
        return Orientation()
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    transposes = abs(b) > abs(a)
    down, across = (b, c) if transposes else (d, a)
    return Orientation(transposes, -1 if down < 0 else 1, -1 if across < 0 else 1)
