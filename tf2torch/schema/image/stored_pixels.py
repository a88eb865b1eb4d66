"""Pixels that are stored as a uint8 tensor, standing in for an encoded image."""

from typing import Any

import numpy as np

from tf2torch.schema.image.codecs import BadImageError, EncodedImage, require_codecs

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class StoredPixels(EncodedImage):
    def __init__(self, array: Any, is_planar: bool) -> None:
        """`array` is [height, width], [height, width, channels] or, if planar, channels first."""
        self._pixels = array.transpose(1, 2, 0) if is_planar else np.atleast_3d(array)
        self.height, self.width, self.channels = self._pixels.shape
        self.data, self.dtype = b"", self._pixels.dtype
        self.is_usual_jpeg = self.has_palette = False

    def decode(self, mode: str, shrink: int = 1) -> Any:
        pixels = self.decode_exactly()
        if _MODES[self.channels] == mode:
            return pixels
        require_codecs()
        import PIL.Image

        image = PIL.Image.fromarray(pixels[..., 0] if self.channels == 1 else pixels)
        return np.atleast_3d(np.asarray(image.convert(mode)))

    def decode_exactly(self, shrink: int = 1) -> Any:
        if not self._pixels.size:
            raise BadImageError("it is empty")
        return self._pixels

    def decode_ids(self) -> Any:
        return self.decode_exactly()
