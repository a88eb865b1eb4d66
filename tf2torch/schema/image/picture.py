"""What `Image` and `Mask` share: a size, a crop, and the making of a batch."""

import copy
import functools
import itertools
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import torch

from tf2torch.native import Column, Kind
from tf2torch.schema.context import Context, Stored
from tf2torch.schema.dtypes import as_shape, numeric_dtype
from tf2torch.schema.image import jpeg
from tf2torch.schema.image.canvas import Canvas
from tf2torch.schema.image.codecs import BadImageError, EncodedImage, require_codecs
from tf2torch.schema.image.crops import NAMED, Box, CenterCrop, Crop, RandomCrop, Size, by_name
from tf2torch.schema.image.resize import Pixels
from tf2torch.schema.image.stored_pixels import StoredPixels
from tf2torch.schema.specs import Simple, Spec, set_fields

Layout = tuple[tuple[int, ...], torch.dtype]  # of one decoded picture, channels first

_torch_dtype = functools.cache(numeric_dtype)  # NumPy is slow to name a dtype


class Picture(Simple):
    size: Size | None
    crop: Crop | None
    # Where the pixels are a tensor rather than a file: its spec, and whether channels come first.
    stored = cast(Spec | None, None)
    is_planar = False

    def __init__(self, size: int | Size | None = None, crop: Crop | None = None) -> None:
        sides = None if size is None else as_shape(size, 1)
        if sides is not None and len(sides) not in (1, 2):
            raise ValueError(f"size must be one number or (height, width), not {size!r}")
        set_fields(self, size=sides and (sides[0], sides[-1]), crop=by_name(crop))
        if crop and not sides:
            raise ValueError("crop needs a size")

    @abstractmethod
    def _format(self, image: EncodedImage | None) -> tuple[int | None, torch.dtype]:
        """The channels and dtype that an `EncodedImage`, or None, comes as.

        Channels are None if there is no dimension for them.
        """

    @abstractmethod
    def _decode(self, image: EncodedImage, box: Box, item: int, context: Context) -> Pixels:
        """The whole picture. It may be shrunk, as far as `box` still has enough pixels."""

    @property
    @abstractmethod
    def _resample(self) -> str: ...

    def _shrink(self, box: Box) -> int:
        """How many times smaller a JPEG may be decoded."""
        return 1

    def _takes_as_decoded(self, image: EncodedImage) -> bool:
        """Whether `_decode` would only decode this JPEG, to the channels of `_format`."""
        return False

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

    def over(self, stored: Spec, is_planar: bool) -> "Picture":
        """This spec, for pixels that are the uint8 tensors which `stored` reads."""
        set_fields(bound := copy.copy(self), stored=stored, is_planar=is_planar)
        return bound

    def column(self) -> Column:
        if isinstance(self.stored, Simple):
            return self.stored.column()
        require_codecs()
        return Column(Kind.BYTES)

    def columns(self, key: str) -> dict[str, Column]:
        return self.stored.columns(key) if self.stored else super().columns(key)

    def build(self, stored: Mapping[str, Any], rows: int, context: Context) -> Any:
        if self.stored:
            return self._as_images(self.stored.build(stored, rows, context), context)
        return super().build(stored, rows, context)

    def assemble(self, stored: Stored, count: int, context: Context) -> Any:
        if isinstance(self.stored, Simple):
            return self._as_images(self.stored.assemble(stored, count, context), context)
        return stored.values

    def _as_images(self, value: Any, context: Context) -> list[StoredPixels]:
        assert self.stored
        tensors = self.stored.finish(value, context)
        arrays = tensors.numpy() if isinstance(tensors, torch.Tensor) else map(np.asarray, tensors)
        return [StoredPixels(array, self.is_planar) for array in arrays]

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
        return drawn.setdefault(stored, crop.box(stored, context.salt_of(row)))

    def finish(self, value: "list[bytes | Pixels]", context: Context) -> Any:
        """An item that is no bytes is one that was noted in `context.made` earlier."""
        headers = _read_headers(value, context)
        batch, targets = self._allocate(headers, len(value), context)
        # Overlapping windows hold the same image several times. The first use decodes it.
        uses: dict[int, list[int]] = {}
        is_reusable, copies = self.is_reusable, Canvas(self._resample)
        for item, image in headers.items():
            if isinstance(image, EncodedImage):
                uses.setdefault(id(image) if is_reusable else item, []).append(item)
            else:
                copies.copy(image, targets[item])
        copies.finish()
        boxes = {
            first: self.box(headers[first].shape, first, context) for first, *_ in uses.values()
        }
        context.share(
            functools.partial(self._draw_all, headers, boxes, targets, context), [*uses.values()]
        )
        return batch

    def _draw_all(
        self,
        headers: dict[int, Any],
        boxes: dict[int, Box],
        targets: Any,
        context: Context,
        uses: list[list[int]],
    ) -> None:
        """Each of `uses` has the items that show one image."""
        canvas = Canvas(self._resample)
        drawn = self._draw_jpegs(headers, {first: boxes[first] for first, *_ in uses}, targets)
        for first, *others in uses:
            try:
                if first not in drawn:
                    self._draw(headers[first], boxes[first], targets[first], canvas, first, context)
            except BadImageError as error:
                for item in (first, *others):
                    context.undecodable(item, f"is not a usable image: {error}")
                continue
            for item in others:
                canvas.copy(targets[first], targets[item])
            if context.made is not None:  # a copy, since the batch is the user's to change
                context.made[first] = np.empty_like(targets[first])
                canvas.copy(targets[first], context.made[first])
        canvas.finish()

    def _layout(self, image: EncodedImage | Pixels | None) -> Layout:
        if isinstance(image, np.ndarray):
            return image.shape, _torch_dtype(image.dtype)
        channels, dtype = self._format(image)
        size = self.size or ((0, 0) if image is None else image.shape)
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

    def _draw_jpegs(self, headers: dict[int, Any], boxes: dict[int, Box], targets: Any) -> set[int]:
        """Decodes what it can straight into the batch, and returns those items."""
        jobs = {}
        for item, box in boxes.items():
            image = headers[item]
            if image.is_usual_jpeg and self._takes_as_decoded(image):
                if (shrink := self._shrink(box)) > 1:
                    box = box.shrunk(shrink)
                jobs[item] = jpeg.JpegJob(image.data, shrink, box, targets[item])
        return set(itertools.compress(jobs, jpeg.decode_all(list(jobs.values()), self._resample)))

    def _draw(
        self,
        image: EncodedImage,
        box: Box,
        target: Any,
        canvas: Canvas,
        item: int,
        context: Context,
    ) -> None:
        pixels = self._decode(image, box, item, context)
        shape = (*(self.size or pixels.shape[:2]), pixels.shape[2])
        *channels, height, width = target.shape
        if shape != (height, width, *(channels or [1])):
            raise context.error(item, f"is an image of shape {shape}, unlike {self!r}.")
        if pixels.shape[:2] != image.shape:
            box = box.shrunk(self._shrink(box))
        canvas.draw(pixels, box, target)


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
