"""Recognises and summarises the values in records."""

import math
import re
from typing import Any

import numpy as np

from tf2torch.native import Kind
from tf2torch.schema.tensor_proto import parse_tensor

_IMAGES = {
    "JPEG": re.compile(rb"\xff\xd8\xff"),
    "PNG": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "GIF": re.compile(rb"GIF8[79]a"),
    "WebP": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "BMP": re.compile(rb"BM....\0\0\0\0", re.DOTALL),
    "TIFF": re.compile(rb"II\*\0|MM\0\*"),
}
IMAGE_FORMATS = frozenset(_IMAGES)
_SOUNDS = {
    "WAV": re.compile(rb"(RIFF|RF64)....WAVE", re.DOTALL),
    "FLAC": re.compile(rb"fLaC"),
    "Ogg": re.compile(rb"OggS\0"),
    "MP3": re.compile(
        rb"ID3[\2-\4]\0|\xff[\xe2\xe3\xf2\xf3\xfa\xfb].{2,40}(Xing|Info|LAME)", re.DOTALL
    ),
}
_VIDEOS = {
    "MP4": re.compile(rb"\0\0..ftyp(?!M4A|avif|heic|mif1)", re.DOTALL),
    "WebM": re.compile(rb"\x1a\x45\xdf\xa3.{,40}webm", re.DOTALL),
    "Matroska": re.compile(rb"\x1a\x45\xdf\xa3"),
    "AVI": re.compile(rb"RIFF....AVI ", re.DOTALL),
}
SOUND_FORMATS, VIDEO_FORMATS = frozenset(_SOUNDS), frozenset(_VIDEOS)
_FILES = _IMAGES | _SOUNDS | _VIDEOS | {"M4A": re.compile(rb"\0\0..ftypM4A", re.DOTALL)}
TENSOR = "serialized tensor of "
# Names that say that a feature holds a record's class.
LABEL_NAME = re.compile(r"label|class|categor|target|(^|[/_])y$", re.IGNORECASE)


def content_of(value: bytes) -> str:
    """The format of an image, sound or video, TENSOR and a dtype, "text", "binary" or "empty"."""
    if not value:
        return "empty"
    for name, magic in _FILES.items():
        if magic.match(value):
            return name
    if value[:1] == b"\x08" and value[2:3] == b"\x12":
        try:
            return TENSOR + parse_tensor(value, expand=False)[0]
        except ValueError:
            pass
    try:
        text = value.decode()
    except UnicodeDecodeError:
        return "binary"
    return "binary" if re.search(r"[\0-\x08\x0e-\x1a\x1c-\x1f]", text) else "text"


def numbers_of(kind: int, values: Any) -> Any:
    return np.frombuffer(values, np.float32 if kind == Kind.FLOAT else np.int64)


def json_number(number: Any) -> Any:
    """float32's shortest spelling. JSON has no NaN or infinity, so those are strings."""
    if not isinstance(number, np.floating):
        return int(number)
    return float(str(number)) if math.isfinite(number) else str(number)
