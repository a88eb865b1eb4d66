"""Flattens any of the three formats of features.json into a list of leaves. Imports no torch."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

DEEPEST = 32

_TEXT = {"type": "Text", "content": {}}


@dataclass(frozen=True)
class Leaf:
    key: str = ""
    file_stem: str = ""  # how TFDS names this feature's own files
    lengths: tuple[int, ...] = ()  # of the sequences around it, outermost first; -1 varies
    in_dataset: bool = False  # the outermost is a Dataset, such as RLDS's steps
    kind: str = ""  # the TFDS class
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.options.get("shape") or ()
        sizes = shape.get("dimensions", ()) if isinstance(shape, dict) else shape
        return tuple(-1 if size is None else int(size) for size in sizes)

    @property
    def dtype(self) -> str:
        name = str(self.options.get("dtype", ""))
        return "string" if name in ("object", "str", "object_", "str_") else name.removesuffix("_")


def flatten(description: Any) -> list[Leaf]:
    return list(_walk(description, Leaf(), 0))


def _kind_and_options(node: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The oldest format nests dicts, the newest protos as JSON, and the other JSON in strings."""
    if "pythonClassName" in node:
        name = node["pythonClassName"]
        options = next((value for value in node.values() if isinstance(value, dict)), {})
        options = json.loads(node["jsonFeature"]["json"]) if "jsonFeature" in node else options
        is_proto = "jsonFeature" not in node
    else:
        name, options = node["type"], node["content"]
        is_proto = isinstance(options, str)
        options = json.loads(options) if is_proto else options
    kind = name.rpartition(".")[2]
    if kind == "FeaturesDict":
        return kind, options.get("features", {}) if is_proto else options
    return kind, {re.sub("[A-Z]", lambda m: f"_{m[0].lower()}", k): v for k, v in options.items()}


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
        in_dataset = outer.in_dataset or (kind == "Dataset" and not outer.lengths)
        yield from _walk(
            options["feature"], replace(outer, lengths=lengths, in_dataset=in_dataset), depth + 1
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
