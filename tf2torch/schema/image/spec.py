"""The spec for encoded images."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from tf2torch.native import Column, Kind, _core
from tf2torch.schema.context import Context, Stored
from tf2torch.schema.dtypes import as_shape
from tf2torch.schema.image.codecs import BadImageError, EncodedImage, require_codecs
from tf2torch.schema.image.crops import centred_box, random_box
from tf2torch.schema.specs import Simple, set_fields

_CHANNELS = {"RGB": 3, "L": 1, "RGBA": 4}
_PLACED_TOGETHER = 1 << 20

Pixels = NDArray[Any]  # [height, width, channels]


@dataclass(frozen=True, init=False)
class Image(Simple):
    """A JPEG, PNG, WebP, GIF (first frame) or BMP, as uint8 [B, C, H, W].

    `size`, a side or (height, width), resizes with antialiasing; without it, a batch of unequal
    images is a list. `crop="center"` keeps the aspect ratio and cuts off the excess.
    `crop="random"` is ImageNet's random resized crop, decided by the seed, the epoch and the
    record; all images of one record or window get the same one. `mode` is "RGB", "L" or "RGBA".

    >>> Image(224, crop="random")
    """

    size: tuple[int, int] | None
    crop: Literal["center", "random"] | None
    mode: str

    def __init__(
        self,
        size: int | tuple[int, int] | None = None,
        crop: Literal["center", "random"] | None = None,
        mode: str = "RGB",
    ) -> None:
        sides = None if size is None else as_shape(size, 1)
        if sides is not None and len(sides) not in (1, 2):
            raise ValueError(f"size must be one number or (height, width), not {size!r}")
        if crop not in (None, "center", "random"):
            raise ValueError(f"crop must be None, 'center' or 'random', not {crop!r}")
        if crop and not sides:
            raise ValueError("crop needs a size")
        if mode not in _CHANNELS:
            raise ValueError(f"mode must be 'RGB', 'L' or 'RGBA', not {mode!r}")
        set_fields(self, size=sides and (sides[0], sides[-1]), crop=crop, mode=mode)

    @property
    def is_costly(self) -> bool:
        return True

    def column(self) -> Column:
        require_codecs()
        return Column(Kind.BYTES)

    def assemble(self, stored: Stored, count: int, context: Context) -> Any:
        return stored.values

    def layout(self) -> tuple[int, torch.dtype, tuple[int, int] | None]:
        """Channels, dtype, and the size that every image has, if that is known."""
        return _CHANNELS[self.mode], torch.uint8, self.size

    @property
    def is_random(self) -> bool:
        return self.crop == "random"

    @property
    def is_reusable(self) -> bool:
        return not self.is_random

    @property
    def is_frame(self) -> bool:
        return True

    def last_sizes(self) -> list[int | None]:
        channels, _, size = self.layout()
        return [channels, *(size or (None, None))]

    def finish(self, value: "list[bytes | Pixels]", context: Context) -> Any:
        headers = _read_headers(value, context)
        batch, targets = self._allocate(headers, len(value), context)
        # Overlapping windows hold the same image several times.
        uses: dict[int, list[int]] = {}
        for item, image in headers.items():
            uses.setdefault(id(image) if self.is_reusable else item, []).append(item)
        placer = _Placer()
        for items in uses.values():
            first = items[0]
            try:
                pixels = headers[first]
                if isinstance(pixels, EncodedImage):
                    pixels = np.ascontiguousarray(self._pixels(pixels, first, context))
            except BadImageError as error:
                for item in items:
                    context.undecodable(item, f"is not a usable image: {error}")
                continue
            channels, height, width = targets[first].shape
            if pixels.shape != (height, width, channels):
                problem = f"is an image of shape {pixels.shape}, unlike {self!r}."
                raise context.error(first, problem)
            for item in items:
                placer.place(pixels, targets[item])
            if context.made is not None:
                context.made[first] = pixels
        placer.flush()
        return batch

    def _allocate(self, headers: dict[int, Any], count: int, context: Context) -> tuple[Any, Any]:
        """The batch, a tensor or a list of them, and the same memory as arrays."""
        channels, dtype, size = self.layout()
        own_sizes = {item: image.shape[:2] for item, image in headers.items()}
        sizes = {size} if size else set(own_sizes.values()) or {(0, 0)}
        if len(sizes) == 1:
            batch = context.allocate((count, channels, *sizes.pop()), dtype)
            return batch, batch.numpy()
        shapes = [own_sizes.get(item, (0, 0)) for item in range(count)]
        images = [torch.empty((channels, *shape), dtype=dtype) for shape in shapes]
        return images, [image.numpy() for image in images]

    def _pixels(self, image: EncodedImage, item: int, context: Context) -> Any:
        if self.size is None:
            return image.decode(self.mode)
        if self.crop == "random":
            key = context.random_key_of(context.row_of(item))
            top, left, height, width = random_box(image.height, image.width, key)
        elif self.crop == "center":
            top, left, height, width = centred_box(
                image.height, image.width, self.size[1] / self.size[0]
            )
        else:
            top, left, height, width = 0, 0, image.height, image.width
        spare = min(height // self.size[0], width // self.size[1])
        pixels = image.decode(self.mode, next(n for n in (8, 4, 2, 1) if n <= max(spare, 1)))
        down, across = pixels.shape[0] / image.height, pixels.shape[1] / image.width
        pixels = pixels[
            round(top * down) : round((top + height) * down),
            round(left * across) : round((left + width) * across),
        ]
        return pixels if pixels.shape[:2] == self.size else _resize(pixels, self.size)


@dataclass(frozen=True, init=False)
class ExactImage(Image):
    """A PNG's own values: uint16, two channels, or float32 stored as the bytes of RGBA."""

    dtype: torch.dtype
    channels: int

    def __init__(self, dtype: torch.dtype, channels: int) -> None:
        super().__init__()
        set_fields(self, dtype=dtype, channels=channels)

    def layout(self) -> tuple[int, torch.dtype, tuple[int, int] | None]:
        return self.channels, self.dtype, None

    def _pixels(self, image: EncodedImage, item: int, context: Context) -> Any:
        if self.dtype == torch.float32:
            return image.decode("RGBA").view("<f4")
        pixels = image.decode_exactly()
        widen = self.dtype == torch.uint16 and pixels.dtype == np.uint8
        return pixels.astype(np.uint16) * 257 if widen else pixels


class _Placer:
    """Writes pixels channels first, many images at a time: every native call waits for the GIL."""

    def __init__(self) -> None:
        self._pairs: list[tuple[Pixels, Any]] = []
        self._bytes = 0

    def place(self, pixels: Pixels, target: Any) -> None:
        if pixels.shape[2] != 3 or not pixels.dtype == target.dtype == np.uint8:
            target[...] = pixels.transpose(2, 0, 1)
            return
        self._pairs.append((pixels, target))
        self._bytes += pixels.nbytes
        if self._bytes >= _PLACED_TOGETHER:
            self.flush()

    def flush(self) -> None:
        _core.split_rgb(self._pairs)
        self._pairs, self._bytes = [], 0


def _read_headers(value: list[Any], context: Context) -> dict[int, Any]:
    """An `EncodedImage`, or the pixels given, for each usable item."""
    headers, by_identity = {}, {}
    for item, data in enumerate(value):
        try:
            if id(data) not in by_identity:
                by_identity[id(data)] = EncodedImage(data) if type(data) is bytes else data
            headers[item] = by_identity[id(data)]
        except BadImageError as error:
            context.undecodable(item, f"is not a usable image: {error}")
    return headers


def _resize(pixels: Any, size: tuple[int, int]) -> Any:
    # On contiguous channels-last uint8, torch has a vectorised kernel. NumPy's new axis would
    # have a stride of 0, which torch takes as a request to reorder the result.
    source = torch.from_numpy(np.ascontiguousarray(pixels)).unsqueeze(0).permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(source, size, mode="bilinear", antialias=True)
    return resized.numpy()[0].transpose(1, 2, 0)
