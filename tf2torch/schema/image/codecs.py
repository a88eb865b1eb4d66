"""Decodes one image to an array [height, width, channels]."""

import contextlib
import io
import math
import re
import sys
from typing import Any

import numpy as np

from tf2torch.errors import import_extra
from tf2torch.schema.image import jpeg
from tf2torch.schema.image.pillow import load_strictly, without_metadata

MOST_PIXELS = 80_000_000  # under the size at which Pillow starts to warn
FORMAT_NAMES = "JPEG, PNG, WebP, GIF, BMP or TIFF"

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_TURBO_MODES = {"RGB": "RGB", "L": "GRAY", "RGBA": "RGBA"}
_MODE_OF_CHANNELS = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_CHANNELS = {"1": 1, "L": 1, "I": 1, "F": 1, "LA": 2, "RGBA": 4, "PA": 4}  # others give RGB
_UINT8, _UINT16 = np.dtype(np.uint8), np.dtype(np.uint16)
# Pillow's name for how samples are stored, where it reads only the high byte of 16 bits.
_HALVED = re.compile(r"(RGBA?|LA);16[BLN]")
_BITS, _SAMPLES, _PLANAR, _SAMPLE_FORMAT = 258, 277, 284, 339  # TIFF's tags


class BadImageError(Exception):
    pass


def require_codecs() -> None:
    import_extra("simplejpeg", "image")
    import_extra("PIL.Image", "image")


class EncodedImage:
    """Reads only the header, so that the size is checked before any pixel is allocated.

    `channels` and `dtype` are those of `decode_exactly`. `is_usual_jpeg` says that
    `jpeg.decode_all` can take it.
    """

    def __init__(self, data: bytes) -> None:
        self.data, self._turbo = data, False
        self.dtype: np.dtype[Any] = _UINT8
        self.has_palette = False
        if not data:
            raise BadImageError("it is empty")
        is_jpeg = data.startswith(b"\xff\xd8")
        header = jpeg.read_header(data) if is_jpeg else None
        self.is_usual_jpeg = header is not None
        if header:
            self.height, self.width, self.channels = header
            self._turbo = True
        elif is_jpeg:
            import simplejpeg

            try:
                self.height, self.width, space, _ = simplejpeg.decode_jpeg_header(data)
                self._turbo = space not in ("CMYK", "YCCK")
                self.channels = 1 if space == "Gray" else 3
            except (KeyError, ValueError):
                pass  # Pillow reads some that this refuses, and explains the others
        if not self._turbo:
            image = self.opened()
            self.width, self.height = image.size
            self.channels, self.dtype = _format_of(image)
            self.has_palette = image.mode == "P"
        if self.height * self.width > MOST_PIXELS:
            raise BadImageError(
                f"it is {self.width}x{self.height}, over the limit of {MOST_PIXELS:,} pixels"
            )

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    def opened(self) -> Any:
        """As Pillow's image, which is not yet decoded."""
        import PIL.Image

        try:
            return PIL.Image.open(io.BytesIO(without_metadata(self.data)), formats=_FORMATS)
        except PIL.Image.DecompressionBombError:
            raise BadImageError(f"it is over the limit of {MOST_PIXELS:,} pixels") from None
        except PIL.UnidentifiedImageError:
            if self.data[:4] in (b"II*\0", b"MM\0*"):
                raise _unreadable_tiff() from None
            raise BadImageError(
                f"it is no {FORMAT_NAMES}. If its {len(self.data):,} bytes are plain pixels, "
                "read them with Raw(torch.uint8, (height, width, channels))"
            ) from None
        except Exception as error:
            raise BadImageError(f"{error!s:.200}") from None

    def decode(self, mode: str, shrink: int = 1) -> Any:
        """uint8 pixels. A JPEG comes out `shrink` (1, 2, 4 or 8) times smaller, and sooner."""
        import simplejpeg

        if self._turbo:
            height, width = jpeg.shrunk(self.shape, shrink)
            scaling = {"min_height": height, "min_width": width} if shrink > 1 else {}
            # It also refuses harmless faults that are common in scraped data.
            with contextlib.suppress(ValueError):
                pixels = simplejpeg.decode_jpeg(self.data, _TURBO_MODES[mode], **scaling)
                if pixels.shape[:2] == (height, width):  # a tiny image can get another scale
                    return pixels
        import PIL.Image

        image = _loaded(self.opened())
        if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip
            image = PIL.Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if "transparency" in image.info:
            image = image.convert("RGBA")
        return np.atleast_3d(np.array(image if image.mode == mode else image.convert(mode)))

    def decode_exactly(self, shrink: int = 1) -> Any:
        """The stored channels and depth. A palette gives its colours, and CMYK gives RGB."""
        if self.dtype == _UINT8:
            return self.decode(_MODE_OF_CHANNELS[self.channels], shrink)
        image = self.opened()
        if not _HALVED.fullmatch(storage := _storage_of(image)):
            return np.atleast_3d(np.array(_loaded(image))).astype(self.dtype)
        # Pillow keeps only the high bytes of these, but can be told to take the others.
        if storage == "LA;16B":
            return _read_as(image, "RGBA").view(">u2").astype(np.uint16)
        is_big = storage[-1] == "B" or (storage[-1] == "N" and sys.byteorder == "big")
        low = _read_as(image, storage[:-1] + ("L" if is_big else "B"))
        return np.array(_loaded(self.opened())).astype(np.uint16) << 8 | low

    def decode_ids(self) -> Any:
        """As `decode_exactly`, but a palette gives its indices, and few bits are not scaled up."""
        if self._turbo:
            return self.decode_exactly()
        image = self.opened()
        if image.mode in ("P", "1"):
            return np.atleast_3d(np.array(_loaded(image))).astype(np.uint8)
        step = {"L;2": 85, "L;4": 17}.get(_storage_of(image))
        return self.decode_exactly() // step if step else self.decode_exactly()


def _storage_of(image: Any) -> str:
    """Pillow's raw mode, which only an image that is not yet loaded has."""
    arguments = image.tile[0][3] if image.tile else None
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _read_as(image: Any, storage: str) -> Any:
    def changed(tile: Any) -> Any:
        arguments = (storage, *tile.args[1:]) if isinstance(tile.args, tuple) else storage
        return tile._replace(args=arguments)

    image.tile = list(map(changed, image.tile))
    return np.array(_loaded(image))


def _format_of(image: Any) -> tuple[int, np.dtype[Any]]:
    """The channels and dtype."""
    mode, storage = image.mode.partition(";")[0], _storage_of(image)
    channels = 4 if mode == "P" and "transparency" in image.info else _CHANNELS.get(mode, 3)
    if image.format == "TIFF":
        return channels, _dtype_of_tiff(image)
    if mode == "I" or (";16" in storage and _HALVED.fullmatch(storage)):
        return 2 if storage == "LA;16B" else channels, _UINT16
    return channels, _UINT8


def _dtype_of_tiff(image: Any) -> np.dtype[Any]:
    """Raises if Pillow would leave out some bands, or some bits that it cannot be asked for."""
    tags, bands = image.tag_v2, len(image.getbands())
    bits, form = (tags.get(tag, (1,))[0] for tag in (_BITS, _SAMPLE_FORMAT))
    is_plain = tags.get(_PLANAR, 1) == 1 and _HALVED.fullmatch(_storage_of(image))
    if (
        tags.get(_SAMPLES, 1) > bands
        or image.mode == "RGBX"
        or (bands > 1 and bits > 8 and not is_plain)
    ):
        raise _unreadable_tiff()
    kind = {2: "i", 3: "f"}.get(form, "u")
    return np.dtype(f"{kind}{math.ceil(bits / 8)}")


def _unreadable_tiff() -> BadImageError:
    return BadImageError(
        "it is a TIFF that is damaged, or whose bands Pillow cannot read whole. Read it with "
        "Fixed(bytes), and decode it in a transform, such as with tifffile"
    )


def _loaded(image: Any) -> Any:
    try:
        load_strictly(image)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's plug-ins raise many types for damaged data
        raise BadImageError(f"{error!s:.200}" or type(error).__name__) from None
    return image
