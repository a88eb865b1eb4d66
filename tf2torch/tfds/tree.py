"""Flattens any of the three formats of features.json into a list of leaves. Imports no torch."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

DEEPEST = 32

_TEXT = {"type": "Text", "content": {}}
_FORMS = {"ClassLabel": ("int64", ()), "Text": ("string", ()), "BBoxFeature": ("float32", (4,))}


@dataclass(frozen=True)
class Leaf:
    key: str = ""
    file_stem: str = ""  # how TFDS names this feature's own files
    lengths: tuple[int, ...] = ()  # of the sequences around it, outermost first; -1 varies
    dataset: str = ""  # the key of the outermost, if that is a Dataset such as RLDS's steps
    kind: str = ""  # the TFDS class
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.options.get("shape") or ()
        sizes = shape.get("dimensions", ()) if isinstance(shape, dict) else shape
        return tuple(-1 if size is None else int(size) for size in sizes)

    @property
    def dtype(self) -> str:
        name = str(self.options.get("dtype") or ("uint8" if self.is_image else ""))
        return "string" if name in ("object", "str", "object_", "str_") else name.removesuffix("_")

    @property
    def is_image(self) -> bool:
        return self.kind in ("Image", "LabeledImage")

    @property
    def channels(self) -> int | None:
        """Of an image. None if each has its own."""
        channels = self.shape[-1] if self.shape else 3
        return channels if channels > 0 else None

    @property
    def returned(self) -> tuple[str, list[int | None]] | None:
        """The dtype and the shape of a record's value, for the command, which imports no torch.

        None for a type that is not known. A test holds this to `features.spec_of`.
        """
        dtype, shape = self.dtype, self.shape
        if self.is_image:
            shape = (self.channels or -1, *(shape[:2] or (-1, -1)))
        elif self.kind == "Text" and self.options.get("use_encoder"):
            dtype, shape = "int64", (-1,)
        elif self.kind == "Audio" and self.options.get("lazy_decode"):
            dtype, shape = "string", ()
        elif self.kind in _FORMS:
            dtype, shape = _FORMS[self.kind]
        elif self.kind not in ("Tensor", "Scalar", "Audio"):
            return None
        sizes = [None if size == -1 else size for size in (*self.lengths, *shape)]
        return "bytes" if dtype == "string" else dtype, sizes

    @property
    def holds_classes(self) -> bool:
        """Whether it is an image of class ids, which TFDS shows through a colour map."""
        is_mapped = bool(self.options.get("use_colormap")) and self.dtype != "float32"
        return self.kind == "LabeledImage" or (self.is_image and is_mapped)


def is_under(key: str, prefix: str) -> bool:
    return prefix in ("", key) or key.startswith(prefix.rstrip("/") + "/")


def flatten(description: Any) -> list[Leaf]:
    return list(_walk(description, Leaf(), 0))


def _kind_and_options(node: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The oldest format nests dicts, the newest protos as JSON, and the other JSON in strings."""
    fields = _in_snake_case(node)
    if name := fields.get("python_class_name"):
        options = next((value for value in node.values() if isinstance(value, dict)), {})
        is_proto = "json_feature" not in fields
        options = options if is_proto else json.loads(fields["json_feature"]["json"])
    else:
        name, options = node["type"], node["content"]
        is_proto = isinstance(options, str)
        options = json.loads(options) if is_proto else options
    kind = name.rpartition(".")[2]
    if kind == "FeaturesDict":
        return kind, options.get("features", {}) if is_proto else options
    return kind, _in_snake_case(options)


def _in_snake_case(fields: dict[str, Any]) -> dict[str, Any]:
    return {re.sub("[A-Z]", lambda m: f"_{m[0].lower()}", k): v for k, v in fields.items()}


def _walk(node: dict[str, Any], outer: Leaf, depth: int) -> Iterator[Leaf]:
    if depth > DEEPEST:
        raise ValueError(f"features nest more than {DEEPEST} deep, which is the limit")
    kind, options = _kind_and_options(node)
    here = replace(outer, kind=kind, options=options)
    children: dict[str, Any]
    if kind in ("Sequence", "Dataset"):
        length = -1 if options.get("length") is None else int(options["length"])
        # A proto leaves out a length of 0, and no one declares that.
        lengths = (*outer.lengths, length or -1)
        dataset = outer.key if kind == "Dataset" and not outer.lengths else outer.dataset
        yield from _walk(
            options["feature"], replace(outer, lengths=lengths, dataset=dataset), depth + 1
        )
        return
    if kind == "Video":
        frames, *frame = here.shape or (-1, -1, -1, 3)
        yield replace(
            here,
            kind="Image",
            lengths=(*outer.lengths, frames),
            options={**options, "shape": frame},
        )
        return
    if kind == "FeaturesDict":
        children = options
    elif kind == "Translation":
        text = {"type": "Text", "content": {"use_encoder": options.get("use_encoder")}}
        children = dict.fromkeys(options["languages"], text)
    elif kind == "TranslationVariableLanguages":
        children = dict.fromkeys(("language", "translation"), _TEXT)
        outer = replace(outer, lengths=(*outer.lengths, -1))
    else:
        yield here
        return
    for name, inner in sorted(children.items()):
        key = f"{outer.key}/{name}" if outer.key else name
        stem = "-".join(filter(None, [outer.file_stem, name.replace("/", ".")]))
        yield from _walk(inner, replace(outer, key=key, file_stem=stem), depth + 1)
