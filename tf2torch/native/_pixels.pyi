"""Works on decoded images, many in a call and without the GIL. All arrays are C-contiguous."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

Box = tuple[int, int, int, int, bool, tuple[float, float, float, float]]

def use_portable_code(only: bool, /) -> None:
    """For tests: has this module do without optional CPU instructions."""

def resample(
    images: Sequence[tuple[NDArray[Any], Box, NDArray[Any], bool]], filter: str, /
) -> None:
    """For each (pixels, box, planes, is_planar): crops the pixels, and resizes them to fill planes.

    Those are uint8 [C, h, w], and the pixels [H, W, C], or if planar [C, H, W].
    A box is top, left, height, width, whether to mirror it, and how much of its outermost pixels
    is left out at the top, left, bottom and right.
    """

def copy(pairs: Sequence[tuple[NDArray[Any], NDArray[Any]]], /) -> None:
    """Copies the bytes of each (source, target), in order."""
