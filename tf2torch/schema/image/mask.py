"""The spec for images of class ids."""

import warnings
from dataclasses import dataclass

import torch

from tf2torch.schema.context import Context
from tf2torch.schema.image.codecs import EncodedImage
from tf2torch.schema.image.crops import Box, Crop, Size
from tf2torch.schema.image.picture import Picture
from tf2torch.schema.image.resize import Pixels


@dataclass(frozen=True, init=False)
class Mask(Picture):
    """Class ids, as int64 [B, H, W]: a palette image's indices, or a grey image's values.

    `size` is a side or (height, width). Resizing takes the nearest pixel, so it makes no new id.
    Given the `crop` of an `Image` in the same record or window, it gets the same box and flip.

    >>> crop = RandomCrop(area=(0.5, 1), flip=True)
    >>> {"image": Image(256, crop), "classes": Mask(256, crop)}
    """

    size: Size | None
    crop: Crop | None

    @property
    def follows(self) -> bool:
        return True

    @property
    def _resample(self) -> str:
        return "nearest"

    def last_sizes(self) -> list[int | None]:
        return list(self.size or (None, None))

    def _format(self, image: EncodedImage | None) -> tuple[int | None, torch.dtype]:
        return None, torch.int64

    def _decode(self, image: EncodedImage, box: Box, item: int, context: Context) -> Pixels:
        if image.data[:2] == b"\xff\xd8":
            warnings.warn(
                f"The mask {context.name!r} is stored as JPEG, which blurs class ids into others "
                "at their borders. Store masks as PNG.",
                stacklevel=1,
            )
        pixels: Pixels = image.decode_ids()
        colours = pixels[..., : 3 if pixels.shape[2] > 2 else 1]
        alpha = pixels[..., colours.shape[2] :]
        # Tools often save ids as opaque grey in three or four channels.
        is_grey = pixels.shape[2] == 1 or (
            (colours == colours[..., :1]).all() and (alpha == alpha[:1, :1]).all()
        )
        if pixels.dtype.kind == "f" or not is_grey:
            raise context.error(
                item,
                f"has {pixels.shape[2]} channel(s) of {pixels.dtype}, which are no class ids.",
                "Read it with Image(mode=None, resample='nearest'), and map its values to ids in "
                "a transform.",
            )
        return pixels[..., :1]
