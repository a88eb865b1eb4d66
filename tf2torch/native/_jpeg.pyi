"""Decodes the usual kinds of JPEG. It is built only where libjpeg-turbo is found."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from tf2torch.native._pixels import Box

def header(data: bytes, /) -> tuple[int, int, int] | None:
    """The height, width and channels, or None if `decode` would give up."""

def decode(images: Sequence[tuple[bytes, int, Box, NDArray[Any]]], filter: str, /) -> list[bool]:
    """As `_pixels.resample`, from each (JPEG, shrink, box of the shrunk image, planes).

    False for one that is unusual or damaged, whose planes then hold anything.
    """
