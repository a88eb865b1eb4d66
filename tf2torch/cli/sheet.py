"""The contact sheet of `tf2torch head --images`."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tf2torch.cli.output import complain
from tf2torch.cli.values import IMAGE_FORMATS, LABEL_NAME, content_of, numbers_of
from tf2torch.errors import import_extra
from tf2torch.native import Kind
from tf2torch.schema.image.codecs import FORMAT_NAMES, BadImageError, EncodedImage, require_codecs
from tf2torch.schema.inference.survey import Survey
from tf2torch.storage.publish import replacing
from tf2torch.tfds.described import class_names_of, leaves_of
from tf2torch.tfds.folder import Folder

_TILE, _MARGIN, _LINE, _COLUMNS = 160, 3, 13, 8
_IMAGES_A_FEATURE, _MOST_IMAGES = 8, 400
_MOST_LABELS, _LONGEST_LABEL, _LONGEST_KEY = 3, 60, 200
_DARK = 64  # a lossless grey image with no higher value holds ids, and would look black


class Tile(NamedTuple):
    caption: list[str]
    encoded: bytes
    is_float: bool  # stored as TFDS does, in the bytes of RGBA


class Sheet:
    def __init__(self, tfds: Folder | None) -> None:
        leaves = leaves_of(tfds, lambda: Survey([])) if tfds else []
        self._class_names = class_names_of(tfds, leaves) if tfds else {}
        self._labels = {leaf.key for leaf in leaves if leaf.kind == "ClassLabel"}
        self._floats = {leaf.key for leaf in leaves if leaf.is_image and leaf.dtype == "float32"}
        self.tiles: list[Tile] = []

    def add(self, record: int, features: Mapping[str, Any]) -> None:
        """Takes up to eight evenly spaced images of each feature."""
        if len(self.tiles) >= _MOST_IMAGES:
            return
        steps_of = {key: _steps(feature) for key, feature in features.items()}
        labels = self._labels_of(steps_of)
        for key, steps in steps_of.items():
            found = [(step, x) for step, values in enumerate(steps) for x in values if _is_image(x)]
            is_sequence = len(steps) > 1 or isinstance(features[key], list)
            for step, encoded in found[:: math.ceil(len(found) / _IMAGES_A_FEATURE) or 1]:
                place = f"record {record}" + f", step {step}" * is_sequence
                caption = [place, key[:_LONGEST_KEY]]
                for name, own in labels.items():
                    has_steps = is_sequence and len(own) == len(steps)
                    values = own[step] if has_steps else [x for values in own for x in values]
                    caption += [f"{name}: {self._name(name, values)}"] if values else []
                self.tiles.append(Tile(list(filter(None, caption)), encoded, key in self._floats))
        del self.tiles[_MOST_IMAGES:]

    def _labels_of(self, steps_of: Mapping[str, list[list[Any]]]) -> dict[str, list[list[Any]]]:
        labels = {
            key: steps
            for key, steps in steps_of.items()
            if key in self._labels or (not self._labels and LABEL_NAME.search(key))
            if len(key) <= _LONGEST_KEY and all(_is_label(x) for values in steps for x in values)
        }
        return dict(list(labels.items())[:_MOST_LABELS])

    def _name(self, key: str, values: list[Any]) -> str:
        names = dict(enumerate(self._class_names.get(key, ())))
        distinct = list(dict.fromkeys(values))
        texts = [x.decode() if isinstance(x, bytes) else names.get(x, str(x)) for x in distinct]
        more = len(texts) - _MOST_LABELS
        return ", ".join(texts[:_MOST_LABELS]) + f" and {more} more" * (more > 0)

    def save(self, path: Path) -> None:
        require_codecs()
        if not self.tiles:
            raise ValueError(f"These records hold no {FORMAT_NAMES} image to draw")
        if not os.path.isdir(path.parent):
            raise FileNotFoundError(f"There is no folder {path.parent}")
        with replacing(path) as file:
            _draw(self.tiles).save(file, "PNG")


def _steps(feature: Any) -> list[list[Any]]:
    """The values of each step. Outside a feature list, each value counts as a step."""
    if isinstance(feature, list):
        return [[value for (value,) in _steps(step)] for step in feature]
    kind, values = feature
    return [[x] for x in (numbers_of(kind, values) if kind in (Kind.FLOAT, Kind.INT64) else values)]


def _is_image(value: Any) -> bool:
    return isinstance(value, bytes) and content_of(value) in IMAGE_FORMATS


def _is_label(value: Any) -> bool:
    if not isinstance(value, bytes):
        return True
    return len(value) <= _LONGEST_LABEL and content_of(value) == "text"


def _draw(tiles: list[Tile]) -> Any:
    pillow, drawing = import_extra("PIL.Image", "image"), import_extra("PIL.ImageDraw", "image")
    font = import_extra("PIL.ImageFont", "image").load_default()
    captions = [[x for text in t.caption for x in wrap(text, font.getlength)] for t in tiles]
    rows = [range(len(tiles))[at : at + _COLUMNS] for at in range(0, len(tiles), _COLUMNS)]
    heights = [_TILE + _LINE * max(len(captions[n]) for n in row) + 2 * _MARGIN for row in rows]
    sheet = pillow.new("RGB", (len(rows[0]) * _TILE, sum(heights)), "white")
    pen = drawing.Draw(sheet)
    for number, (tile, caption) in enumerate(zip(tiles, captions, strict=True)):
        left, top = (
            number % _COLUMNS * _TILE + _MARGIN,
            sum(heights[: number // _COLUMNS]) + _MARGIN,
        )
        try:
            image = pillow.fromarray(_visible(tile))
            scale = (_TILE - 2 * _MARGIN) / max(image.size)
            size = [max(1, round(side * scale)) for side in image.size]
            sheet.paste(
                image.resize(size, pillow.NEAREST if scale > 2 else pillow.LANCZOS), (left, top)
            )
            top += size[1] + _MARGIN
        except BadImageError as error:
            complain("warning", f"{', '.join(tile.caption[:2])} cannot be drawn: {error}")
        for line, text in enumerate(caption):
            pen.text((left, top + line * _LINE), text, "black", font)
    return sheet


def wrap(text: str, width_of: Callable[[str], float]) -> Iterator[str]:
    """Lines that fit a tile, broken after a slash or a space where they can be."""
    room, line = _TILE - 2 * _MARGIN, ""
    text = "".join(c if " " <= c <= "~" else ascii(c)[1:-1] for c in text)  # the font has no more
    for word in re.findall(r"[^/ ]*[/ ]?", text):
        for piece in [word] if width_of(word) <= room else word:
            if width_of((line + piece).rstrip()) > room:
                yield line
                line = ""
            line += piece
    yield line


def _visible(tile: Tile) -> Any:
    """uint8 RGB. Depths and ids are stretched to fill that range."""
    image = EncodedImage(tile.encoded)
    if tile.is_float:
        values = image.decode("RGBA").view("<f4")
    elif image.dtype != np.uint8:
        values = image.decode_exactly()
    else:
        values = image.decode("RGB")
        if image.channels > 1 or content_of(tile.encoded) == "JPEG" or values.max() > _DARK:
            return values
    values = values[..., [0, 1, 2] if values.shape[2] > 2 else [0, 0, 0]].astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    shares = (values - low) / (high - low) if high > low else (values != 0) / 2
    return (np.nan_to_num(shares).clip(0, 1) * 255).astype(np.uint8)
