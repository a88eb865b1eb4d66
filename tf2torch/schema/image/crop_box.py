"""The spec that tells which part of an image its crop kept."""

import contextlib
import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tf2torch.native import Column
from tf2torch.schema.context import Context
from tf2torch.schema.image.codecs import BadImageError, EncodedImage
from tf2torch.schema.image.crops import Size
from tf2torch.schema.image.picture import Picture
from tf2torch.schema.inference.survey import suggest
from tf2torch.schema.specs import Spec, in_decoding_order, innermost, set_fields


@dataclass(frozen=True)
class CropBox(Spec):
    """The crop of the `Image` or `Mask` at `key`, as float32 [B, 4]: ymin, xmin, ymax, xmax.

    These are fractions of the stored image, with xmin > xmax if it was flipped, so a point at x
    moves to (x - xmin) / (xmax - xmin). For a sequence, it is the crop of the record's first frame.

    >>> {"image": Image(512, RandomCrop(flip=True)), "crop": CropBox("image")}
    """

    key: str
    # The pictures that decide the box, in the order in which they draw. The last is `key`.
    _sources: Mapping[str, Spec] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def among(self, specs: Mapping[str, Spec]) -> Spec:
        leaves = {key: innermost(specs[key]) for key in in_decoding_order(specs)}
        pictures = {key: leaf for key, leaf in leaves.items() if isinstance(leaf, Picture)}
        if self.key not in pictures:
            raise ValueError(
                f"{self!r} needs an Image or a Mask, or a sequence of them, under that key. "
                + (suggest(self.key, pictures) if pictures else "These features have none.")
            )
        own, keys = pictures[self.key], list(pictures)
        earlier = keys[: keys.index(self.key)] if own.follows and own.is_random else []
        sources = [key for key in earlier if pictures[key].crop == own.crop] + [self.key]
        bound = copy.copy(self)
        set_fields(bound, _sources={key: specs[key] for key in sources})
        return bound

    def columns(self, key: str) -> dict[str, Column]:
        each = (spec.columns(name).items() for name, spec in self._sources.items())
        return {name: column for columns in each for name, column in columns}

    def build(self, stored: Mapping[str, Any], rows: int, context: Context) -> Any:
        """[rows, sources, 2]: stored sizes. Only headers are read, so `derive` need not decode."""
        sizes = np.zeros((rows, len(self._sources), 2), np.int64)
        for number, (key, spec) in enumerate(self._sources.items()):
            for row, encoded in enumerate(spec.build(stored, rows, context.of(key))):
                sizes[row, number] = _first_size(encoded)
        return torch.from_numpy(sizes)

    def finish(self, value: Tensor, context: Context) -> Any:
        pictures: list[Any] = [innermost(spec) for spec in self._sources.values()]
        context = context._replace(crops={})
        boxes = np.tile(np.array([0, 0, 1, 1], np.float32), (len(value), 1))
        for row, sizes in enumerate(value.tolist()):
            height, width = sizes[-1]
            if not height:
                continue
            *_, box = (
                picture.box(tuple(size), row, context)
                for picture, size in zip(pictures, sizes, strict=True)
                if size[0]
            )
            left, right = box.left / width, (box.left + box.width) / width
            left, right = (right, left) if box.flipped else (left, right)
            boxes[row] = box.top / height, left, (box.top + box.height) / height, right
        return torch.from_numpy(boxes)

    @property
    def is_random(self) -> bool:
        return any(innermost(spec).is_random for spec in self._sources.values())

    @property
    def has_timesteps(self) -> bool:
        return False

    def last_sizes(self) -> list[int | None]:
        return [4]


def _first_size(encoded: Any) -> Size:
    """(0, 0) if there is no usable image. The picture's own spec reports a damaged one."""
    if isinstance(encoded, list):
        return next((size for size in map(_first_size, encoded) if size[0]), (0, 0))
    if isinstance(encoded, EncodedImage):
        return encoded.shape
    with contextlib.suppress(BadImageError):
        return EncodedImage(encoded).shape
    return 0, 0
