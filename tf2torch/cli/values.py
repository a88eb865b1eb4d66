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
TENSOR = "serialized tensor of "
# Names that say that a feature holds a record's class.
LABEL_NAME = re.compile(r"label|class|categor|target|(^|[/_])y$", re.IGNORECASE)


def content_of(value: bytes) -> str:
    """An image format, TENSOR and a dtype, "text", "binary" or "empty"."""
    if not value:
        return "empty"
    for name, magic in _IMAGES.items():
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
