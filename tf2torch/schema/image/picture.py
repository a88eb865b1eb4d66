"""What `Image` and `Mask` share: a size, a crop, and the making of a batch."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch

from tf2torch.native import Column, Kind, _core
from tf2torch.schema.context import Context, Stored
from tf2torch.schema.dtypes import as_shape
from tf2torch.schema.image.codecs import BadImageError, EncodedImage, require_codecs
from tf2torch.schema.image.crops import NAMED, Box, CenterCrop, Crop, RandomCrop, Size, by_name
from tf2torch.schema.image.resize import Pixels, mirror, resize
from tf2torch.schema.specs import Simple, set_fields

_PLACED_TOGETHER = 1 << 20

Layout = tuple[tuple[int, ...], torch.dtype]  # of one decoded picture, channels first


class Picture(Simple):
    size: Size | None
    crop: Crop | None

    def __init__(self, size: int | Size | None = None, crop: Crop | None = None) -> None:
        sides = None if size is None else as_shape(size, 1)
        if sides is not None and len(sides) not in (1, 2):
            raise ValueError(f"size must be one number or (height, width), not {size!r}")
        set_fields(self, size=sides and (sides[0], sides[-1]), crop=by_name(crop))
        if crop and not sides:
            raise ValueError("crop needs a size")

    @abstractmethod
    def _format(self, image: Any) -> tuple[int | None, torch.dtype]:
        """The channels and dtype that an `EncodedImage`, pixels made earlier or None come as.

        Channels are None if there is no dimension for them.
        """

    @abstractmethod
    def _decode(self, image: EncodedImage, box: Box | None, item: int, context: Context) -> Pixels:
        """The whole picture. It may be shrunk, as far as `box` still has enough pixels."""

    @property
    @abstractmethod
    def _resample(self) -> str: ...

    @property
    def cropping(self) -> CenterCrop | RandomCrop | None:
        return NAMED[self.crop] if isinstance(self.crop, str) else self.crop

    @property
    def is_costly(self) -> bool:
        return True

    @property
    def is_random(self) -> bool:
        return isinstance(self.cropping, RandomCrop)

    @property
    def is_reusable(self) -> bool:
        return not self.is_random

    @property
    def is_frame(self) -> bool:
        return True

    def column(self) -> Column:
        require_codecs()
        return Column(Kind.BYTES)

    def assemble(self, stored: Stored, count: int, context: Context) -> Any:
        return stored.values

    def box(self, stored: Size, item: int, context: Context) -> Box:
        """The part to keep of an item of this size."""
        crop = self.cropping
        if crop is None or self.size is None:
            return Box(0, 0, *stored)
        if isinstance(crop, CenterCrop):
            return crop.box(stored, self.size[1] / self.size[0])
        row = context.row_of(item)
        drawn: dict[Size, Box] = context.crops.setdefault((crop, row), {})
        if stored in drawn:
            return drawn[stored]
        if drawn and self.follows:
            # A draw that just fits at one size can fail at another, and give a different box.
            size, box = next(iter(drawn.items()))
            return box.scaled(size, stored)
        return drawn.setdefault(stored, crop.box(stored, context.random_key_of(row)))

    def finish(self, value: "list[bytes | Pixels]", context: Context) -> Any:
        headers = _read_headers(value, context)
        batch, targets = self._allocate(headers, len(value), context)
        # Overlapping windows hold the same image several times.
        uses: dict[int, list[int]] = {}
        is_reusable = self.is_reusable
        for item, image in headers.items():
            uses.setdefault(id(image) if is_reusable else item, []).append(item)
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
            *channels, height, width = targets[first].shape
            if pixels.shape != (height, width, *(channels or [1])):
                problem = f"is an image of shape {pixels.shape}, unlike {self!r}."
                raise context.error(first, problem)
            for item in items:
                placer.place(pixels, targets[item])
            if context.made is not None:
                context.made[first] = pixels
        placer.flush()
        return batch

    def _layout(self, image: Any) -> Layout:
        channels, dtype = self._format(image)
        size = self.size or ((0, 0) if image is None else image.shape[:2])
        return (size if channels is None else (channels, *size)), dtype

    def _allocate(self, headers: dict[int, Any], count: int, context: Context) -> tuple[Any, Any]:
        """The batch, a tensor or a list of them, and the same memory as arrays."""
        layouts, blank = {i: self._layout(x) for i, x in headers.items()}, self._layout(None)
        if len(distinct := set(layouts.values()) or {blank}) == 1:
            shape, dtype = distinct.pop()
            batch = context.allocate((count, *shape), dtype)
            return batch, batch.numpy()
        each = (layouts.get(item, blank) for item in range(count))
        images = [torch.empty(shape, dtype=dtype, device="cpu") for shape, dtype in each]
        return images, [image.numpy() for image in images]

    def _pixels(self, image: EncodedImage, item: int, context: Context) -> Pixels:
        if self.size is None:
            return self._decode(image, None, item, context)
        box = self.box(image.shape, item, context)
        pixels = self._decode(image, box, item, context)
        if pixels.shape[:2] != image.shape:
            box = box.scaled(image.shape, pixels.shape[:2])
        pixels = resize(box.of(pixels), self.size, self._resample)
        return mirror(pixels) if box.flipped else pixels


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
