"""Has Pillow judge an image by its pixels alone, whatever else in the process has set."""

import struct
import threading
from typing import Any

_PNG = b"\x89PNG\r\n\x1a\n"
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")

_thread = threading.local()


def without_metadata(data: bytes) -> bytes:
    """Pillow refuses a sound PNG whose text or colour profile is large or damaged."""
    if not data.startswith(_PNG):
        return data
    view, at, dropped = memoryview(data), len(_PNG), False
    kept = [view[:at]]
    while at + 8 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        # A name that starts with a small letter marks a chunk that a reader may pass over.
        if kind in _PIXEL_CHUNKS or not kind[:1].islower():
            kept.append(view[at : at + size + 12])
        else:
            dropped = True
        at += size + 12
    return b"".join(kept) if dropped else data


class _LenientElsewhere:
    """Stands for True in Pillow's flag, except in a thread while it loads one of our images."""

    def __bool__(self) -> bool:
        return not getattr(_thread, "is_loading", False)


def load_strictly(image: Any) -> None:
    """Some libraries set LOAD_TRUNCATED_IMAGES, after which a cut image ends in grey rows.

    Clearing it for a moment would make their own threads fail.
    """
    import PIL.ImageFile

    if PIL.ImageFile.LOAD_TRUNCATED_IMAGES:
        vars(PIL.ImageFile)["LOAD_TRUNCATED_IMAGES"] = _LenientElsewhere()
    _thread.is_loading = True
    try:
        image.load()
    finally:
        _thread.is_loading = False
