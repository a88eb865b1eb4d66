"""Which part of an image to keep."""

import math
import random

Box = tuple[int, int, int, int]  # top, left, height, width


def centred_box(height: int, width: int, ratio: float) -> Box:
    """The largest box whose width is `ratio` times its height."""
    box_height = max(1, min(height, round(width / ratio)))
    box_width = max(1, min(width, round(height * ratio)))
    return (height - box_height) // 2, (width - box_width) // 2, box_height, box_width


def random_box(height: int, width: int, key: int) -> Box:
    """8% to 100% of the area, with an aspect ratio from 3/4 to 4/3."""
    draw = random.Random(key).random  # the one method whose sequence Python keeps stable
    for _ in range(10):
        area = height * width * (0.08 + 0.92 * draw())
        ratio = (4 / 3) ** (2 * draw() - 1)
        box_height, box_width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < box_height <= height and 0 < box_width <= width:
            top = int(draw() * (height - box_height + 1))
            return top, int(draw() * (width - box_width + 1)), box_height, box_width
    return centred_box(height, width, min(max(width / height, 3 / 4), 4 / 3))
