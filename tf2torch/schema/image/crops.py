"""Which part of an image to keep."""

import math
import numbers
import random
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from tf2torch.runtime.arguments import flag

Size = tuple[int, int]  # height, width


class Box(NamedTuple):
    """In pixels."""

    top: int
    left: int
    height: int
    width: int
    flipped: bool = False
    # How much of its outermost pixels is left out, at the top, left, bottom and right.
    insets: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)

    def shrunk(self, shrink: int) -> "Box":
        """Exactly the same part of a JPEG that is decoded that many times smaller."""
        top, above = divmod(self.top, shrink)
        left, before = divmod(self.left, shrink)
        below, after = -(self.top + self.height) % shrink, -(self.left + self.width) % shrink
        height = (above + self.height + below) // shrink
        width = (before + self.width + after) // shrink
        insets = above / shrink, before / shrink, below / shrink, after / shrink
        return Box(top, left, height, width, self.flipped, insets)

    def scaled(self, before: Size, after: Size) -> "Box":
        """The same part of the same picture, at another size."""
        top, height = _scaled_span(self.top, self.height, after[0] / before[0], after[0])
        left, width = _scaled_span(self.left, self.width, after[1] / before[1], after[1])
        return Box(top, left, height, width, self.flipped)

    def of(self, pixels: Any) -> Any:
        return pixels[self.top : self.top + self.height, self.left : self.left + self.width]


def _scaled_span(start: int, length: int, factor: float, limit: int) -> tuple[int, int]:
    first = min(round(start * factor), limit - 1)
    return first, max(1, round((start + length) * factor) - first)


@dataclass(frozen=True)
class CenterCrop:
    """The largest centred box with the aspect ratio of the size, its sides times `fraction`.

    >>> Image(224, CenterCrop(0.875))  # ImageNet's evaluation crop
    """

    fraction: float = 1.0

    def __post_init__(self) -> None:
        if not (isinstance(self.fraction, numbers.Real) and 0 < float(self.fraction) <= 1):
            raise ValueError(f"fraction must be above 0 and at most 1, not {self.fraction!r}")

    def box(self, stored: Size, ratio: float) -> Box:
        """A box whose width is `ratio` times its height."""
        height, width = stored
        box_height = max(1, round(self.fraction * min(height, width / ratio)))
        box_width = max(1, round(self.fraction * min(width, height * ratio)))
        return Box((height - box_height) // 2, (width - box_width) // 2, box_height, box_width)


@dataclass(frozen=True)
class RandomCrop:
    """A box with a random share of the `area` and a random `ratio` of width to height.

    `flip` mirrors half of the results, left to right. All of this is decided by the seed, the
    epoch and the record or window. If ten draws do not fit, the box is the largest centred one
    with an allowed ratio.

    >>> Image(224, RandomCrop(flip=True))  # ImageNet's training crop
    """

    area: tuple[float, float] = (0.08, 1)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip: bool = False

    def __post_init__(self) -> None:
        area, ratio = _range("area", self.area), _range("ratio", self.ratio)
        if area[1] > 1:
            raise ValueError(f"area is a share of the image, so at most 1, not {self.area!r}")
        vars(self).update(area=area, ratio=ratio, flip=flag("flip", self.flip))

    def box(self, stored: Size, salt: int) -> Box:
        (height, width), (least, most), (narrowest, widest) = stored, self.area, self.ratio
        flipped = self.flip and bool(salt & 1)
        draw = random.Random(salt).random  # the one method whose sequence Python keeps stable
        for _ in range(10):
            area = height * width * (least + (most - least) * draw())
            ratio = narrowest * (widest / narrowest) ** draw()
            box_height, box_width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < box_height <= height and 0 < box_width <= width:
                top = int(draw() * (height - box_height + 1))
                left = int(draw() * (width - box_width + 1))
                return Box(top, left, box_height, box_width, flipped)
        allowed = min(max(width / height, narrowest), widest)
        return CenterCrop().box(stored, allowed)._replace(flipped=flipped)


def _range(name: str, value: Any) -> tuple[float, float]:
    try:
        least, most = map(float, value)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be two numbers, (least, most), not {value!r}") from None
    if not 0 < least <= most < math.inf:
        raise ValueError(f"{name} must be (least, most) with 0 < least <= most, not {value!r}")
    return least, most


Crop = CenterCrop | RandomCrop | Literal["center", "random"]

NAMED: dict[Any, CenterCrop | RandomCrop] = {"center": CenterCrop(), "random": RandomCrop()}


def by_name(crop: Any) -> Any:
    """A crop that has a name is held as that name, so that equal specs compare equal."""
    if isinstance(crop, (CenterCrop, RandomCrop)):
        return next((name for name, named in NAMED.items() if named == crop), crop)
    if crop not in (None, *NAMED):
        raise ValueError(
            f"crop must be None, 'center', 'random', CenterCrop(...) or RandomCrop(...), "
            f"not {crop!r}"
        )
    return crop
