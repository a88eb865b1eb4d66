"""The specs for encoded images."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

import numpy as np
import torch

from tf2torch.schema.context import Context
from tf2torch.schema.dtypes import numeric_dtype
from tf2torch.schema.image.codecs import EncodedImage
from tf2torch.schema.image.crops import Box, Crop, Size
from tf2torch.schema.image.picture import Picture
from tf2torch.schema.specs import set_fields

CHANNELS = {"RGB": 3, "L": 1, "RGBA": 4}

Resample = Literal["bilinear", "bicubic", "nearest"]


class _Default(str):
    """Equal to the text, but can be told from one that the user passed. Pickles name it."""


_DEFAULT_MODE = _Default("RGB")


@dataclass(frozen=True, init=False, repr=False)
class Image(Picture):
    """A JPEG, PNG, WebP, GIF (first frame), BMP or TIFF, as [B, C, H, W].

    `size`, a side or (height, width), resizes with antialiasing; without it, a batch of unequal
    images is a list. `crop` is a `CenterCrop` or a `RandomCrop`, or "center" or "random" for their
    defaults. `mode` is "RGB", "L" or "RGBA", for uint8; None keeps the stored channels and depth.
    Without a `mode` it is "RGB", but an image of more than 8 bits is an error.
    `resample` is "bilinear", "bicubic", or "nearest", which blends no pixels.

    >>> Image(224, RandomCrop(flip=True), resample="bicubic")
    >>> Image(mode=None)  # a 16-bit depth map
    """

    size: Size | None
    crop: Crop | None
    mode: str | None
    resample: Resample = "bilinear"  # also that of older pickles
    may_narrow: bool = field(
        default=False, init=False, compare=False
    )  # the user chose a mode of 8 bits

    def __init__(
        self,
        size: int | Size | None = None,
        crop: Crop | None = None,
        mode: str | None = _DEFAULT_MODE,
        *,
        resample: Resample = "bilinear",
    ) -> None:
        super().__init__(size, crop)
        if mode not in (None, *CHANNELS):
            raise ValueError(f"mode must be 'RGB', 'L', 'RGBA' or None, not {mode!r}")
        if resample not in ("bilinear", "bicubic", "nearest"):
            raise ValueError(
                f"resample must be 'bilinear', 'bicubic' or 'nearest', not {resample!r}"
            )
        set_fields(self, mode=mode, resample=resample, may_narrow=type(mode) is not _Default)

    def __repr__(self) -> str:
        shown = [each.name for each in fields(self) if each.compare]
        if self.mode and not self.may_narrow:
            shown.remove("mode")
        arguments = ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
        return f"{type(self).__name__}({arguments})"

    @property
    def follows(self) -> bool:
        return self.mode is None

    @property
    def _resample(self) -> str:
        return self.resample

    def last_sizes(self) -> list[int | None]:
        return [CHANNELS[self.mode] if self.mode else None, *(self.size or (None, None))]

    def _format(self, image: EncodedImage | None) -> tuple[int | None, torch.dtype]:
        if self.mode or image is None:
            return CHANNELS.get(self.mode or "", 0), torch.uint8
        return image.channels, numeric_dtype(image.dtype)

    def _decode(self, image: EncodedImage, box: Box, item: int, context: Context) -> Any:
        if self.mode is None:
            return image.decode_exactly(self._shrink(box))
        if image.dtype != np.uint8:
            advice = "Pass mode=None to Image to keep its values, or use Mask for class ids."
            if image.dtype != np.uint16:
                problem = f"is an image of {image.dtype}, which has no 8-bit form."
                raise context.error(item, problem, advice)
            if not self.may_narrow:
                advice += ' To keep only its high 8 bits, pass mode="RGB" or mode="L".'
                raise context.error(item, "is a 16-bit image, which uint8 cannot hold.", advice)
        return image.decode(self.mode, self._shrink(box))

    def _shrink(self, box: Box) -> int:
        if self.size is None or self.resample == "nearest" or self.stored:
            return 1
        spare = min(box.height // self.size[0], box.width // self.size[1])
        return next(n for n in (8, 4, 2, 1) if n <= max(spare, 1))

    def _takes_as_decoded(self, image: EncodedImage) -> bool:
        return True


@dataclass(frozen=True, init=False, repr=False)
class ExactImage(Image):
    """An image of a type that TFDS declares, which stores float32 as the bytes of RGBA."""

    dtype: torch.dtype = torch.uint8
    channels: int | None = None  # None for each image's own

    def __init__(self, dtype: torch.dtype, channels: int | None, like: Image | None = None) -> None:
        """`like` gives the size, the crop and the resampling."""
        like = like or Image()
        super().__init__(like.size, like.crop, None, resample=like.resample)
        set_fields(self, dtype=dtype, channels=1 if dtype == torch.float32 else channels)

    def last_sizes(self) -> list[int | None]:
        return [self.channels, *super().last_sizes()[1:]]

    def _format(self, image: EncodedImage | None) -> tuple[int | None, torch.dtype]:
        return self.channels or super()._format(image)[0], self.dtype

    def _takes_as_decoded(self, image: EncodedImage) -> bool:
        return self.dtype == torch.uint8 and self.channels in (None, image.channels)

    def _decode(self, image: EncodedImage, box: Box, item: int, context: Context) -> Any:
        if self.dtype == torch.float32:
            return image.decode("RGBA").view("<f4")
        pixels = super()._decode(image, box, item, context)
        if self.dtype == torch.uint16 and pixels.dtype == np.uint8:
            return pixels.astype(np.uint16) * 257  # as TensorFlow widens
        if self.dtype == torch.uint8 and pixels.dtype == np.uint16:
            return (pixels >> 8).astype(np.uint8)  # as TFDS narrows what it declares as uint8
        return pixels
