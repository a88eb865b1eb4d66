"""Decodes one image to an array [height, width, channels]."""

import io
import math
from typing import Any

import numpy as np

from tf2torch.errors import import_extra

MOST_PIXELS = 80_000_000  # under the size at which Pillow starts to warn

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP")
_TURBO_MODES = {"RGB": "RGB", "L": "GRAY", "RGBA": "RGBA"}


class BadImageError(Exception):
    pass


def require_codecs() -> None:
    import_extra("simplejpeg", "image")
    import_extra("PIL.Image", "image")


class EncodedImage:
    """Reads only the header, so that the size is checked before any pixel is allocated."""

    def __init__(self, data: bytes) -> None:
        import simplejpeg

        self._data, self._turbo = data, False
        if not data:
            raise BadImageError("it is empty")
        if data.startswith(b"\xff\xd8"):
            try:
                self.height, self.width, space, _ = simplejpeg.decode_jpeg_header(data)
                self._turbo = space not in ("CMYK", "YCCK")
            except (KeyError, ValueError):
                pass  # Pillow reads some that this refuses, and explains the others
        if not self._turbo:
            self.width, self.height = self._open().size
        if self.height * self.width > MOST_PIXELS:
            raise BadImageError(
                f"it is {self.width}x{self.height}, over the limit of {MOST_PIXELS:,} pixels"
            )

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    def _open(self) -> Any:
        import PIL.Image

        try:
            return PIL.Image.open(io.BytesIO(self._data), formats=_FORMATS)
        except PIL.Image.DecompressionBombError:
            raise BadImageError(f"it is over the limit of {MOST_PIXELS:,} pixels") from None
        except PIL.UnidentifiedImageError:
            raise BadImageError("it is no JPEG, PNG, WebP, GIF or BMP") from None
        except Exception as error:
            raise BadImageError(str(error)) from None

    def decode(self, mode: str, shrink: int = 1) -> Any:
        """uint8 pixels. A JPEG comes out `shrink` (1, 2, 4 or 8) times smaller, and sooner."""
        import simplejpeg

        if self._turbo:
            height, width = math.ceil(self.height / shrink), math.ceil(self.width / shrink)
            scaling = {"min_height": height, "min_width": width} if shrink > 1 else {}
            try:
                return simplejpeg.decode_jpeg(self._data, _TURBO_MODES[mode], **scaling)
            except ValueError:
                pass  # it also refuses harmless faults that are common in scraped data
        import PIL.Image

        image = _loaded(self._open())
        if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip
            image = PIL.Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if "transparency" in image.info:
            image = image.convert("RGBA")
        return np.atleast_3d(np.array(image if image.mode == mode else image.convert(mode)))

    def decode_exactly(self) -> Any:
        """A PNG's own channels, as uint16 if that is how they are stored."""
        image = self._open()
        layout = image.tile[0][3] if image.format == "PNG" and image.tile else ""
        if layout not in ("RGB;16B", "RGBA;16B", "LA;16B"):
            pixels = np.atleast_3d(np.array(_loaded(image)))
            return pixels.astype(np.uint16) if image.mode.startswith("I") else pixels
        # Pillow keeps only the high bytes of these, but can be told to take the others.
        tile = image.tile[0]
        other = (*tile[:3], "RGBA" if layout == "LA;16B" else layout.replace("16B", "16L"))
        image.tile = [type(tile)(*other) if hasattr(tile, "_fields") else other]
        low = np.array(_loaded(image))
        if layout == "LA;16B":
            return low.view(">u2").astype(np.uint16)
        return np.array(_loaded(self._open())).astype(np.uint16) << 8 | low


def _loaded(image: Any) -> Any:
    try:
        image.load()
    except MemoryError:
        raise
    except Exception as error:  # Pillow's plug-ins raise many types for damaged data
        raise BadImageError(str(error) or type(error).__name__) from None
    return image
