"""Fills a batch's images, many in one native call, since each call ends by waiting for the GIL."""

from typing import Any

import numpy as np

from tf2torch.native import _pixels
from tf2torch.schema.image.crops import Box
from tf2torch.schema.image.resize import Pixels, mirror, resize

_MOST_WAITING_BYTES = 1 << 20
# Each row is widened before any are joined, so a tiny file with more could take tens of GB. The
# rows of such an image are resized first. No JPEG has that many.
_MOST_ROWS = 65_535


class Canvas:
    """A target is one image's memory, [channels, height, width] or [height, width]."""

    def __init__(self, resample: str) -> None:
        self._resample = resample
        self._waiting: list[tuple[Pixels, Box, Any, bool]] = []
        self._waiting_bytes = 0
        self._copies: list[tuple[Any, Any]] = []

    def draw(self, pixels: Pixels, box: Box, target: Any) -> None:
        """Resizes the box to fill the target."""
        if box.height > _MOST_ROWS and box.height > target.shape[-2]:
            pixels = resize(box.of(pixels), (target.shape[-2], box.width), self._resample)
            box = Box(0, 0, len(pixels), box.width, box.flipped)
        if not pixels.dtype == target.dtype == np.uint8:
            resized = resize(box.of(pixels), target.shape[-2:], self._resample)
            target[...] = (mirror(resized) if box.flipped else resized).transpose(2, 0, 1)
            return
        is_planar = not pixels.flags.c_contiguous and pixels.transpose(2, 0, 1).flags.c_contiguous
        laid_out = pixels.transpose(2, 0, 1) if is_planar else np.ascontiguousarray(pixels)
        self._waiting.append((laid_out, box, target, is_planar))
        self._waiting_bytes += pixels.nbytes
        if self._waiting_bytes >= _MOST_WAITING_BYTES:
            self._draw_waiting()

    def copy(self, source: Any, target: Any) -> None:
        """The source may be a target that is still to be drawn."""
        self._copies.append((source, target))

    def finish(self) -> None:
        self._draw_waiting()
        if self._copies:
            _pixels.copy(self._copies)

    def _draw_waiting(self) -> None:
        if self._waiting:
            _pixels.resample(self._waiting, self._resample)
        self._waiting, self._waiting_bytes = [], 0
