"""JPEGs that the system's libjpeg-turbo decodes straight into a batch, if we were built with it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tf2torch.schema.image.crops import Box, Size

try:
    from tf2torch.native import _jpeg
except ImportError:  # it was not built, or this machine lacks the library
    IS_AVAILABLE = False
else:
    IS_AVAILABLE = True

_BLOCK = 8


class JpegJob(NamedTuple):
    data: bytes
    shrink: int
    box: Box  # of the shrunk image
    target: Any


def read_header(data: bytes) -> tuple[int, int, int] | None:
    """The height, width and channels of a JPEG that `decode_all` can take."""
    found = _jpeg.header(data) if IS_AVAILABLE else None
    # simplejpeg shrinks a single block by another factor, and pixels must not depend on the build.
    return found if found and max(found[:2]) > _BLOCK else None


def shrunk(size: Size, shrink: int) -> Size:
    return math.ceil(size[0] / shrink), math.ceil(size[1] / shrink)


def decode_all(jobs: Sequence[JpegJob], resample: str) -> list[bool]:
    """Which are done. The others show some damage, and are for `EncodedImage.decode` to judge."""
    return _jpeg.decode(jobs, resample) if jobs else []
