"""Chooses the TFDS feature for each key that is written, and describes them as features.json."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from tf2torch.schema.dtypes import bare_name
from tf2torch.schema.image.spec import CHANNELS, Image
from tf2torch.schema.specs import Fixed, Repeated, Spec, innermost
from tf2torch.schema.tensors import Raw
from tf2torch.schema.words import Hashed, Lookup
from tf2torch.tfds.saving.observing import BYTES, TEXT, Seen
from tf2torch.tfds.tree import Leaf, is_under

_CLASSES = {
    "FeaturesDict": ("features_dict", "featuresDict"),
    "Sequence": ("sequence_feature", "sequence"),
    "Dataset": ("dataset_feature", "sequence"),
    "Tensor": ("tensor_feature", "tensor"),
    "Scalar": ("scalar", "tensor"),
    "Text": ("text_feature", "text"),
    "ClassLabel": ("class_label_feature", "classLabel"),
    "Image": ("image_feature", "image"),
}
# What a Feature's own lists hold exactly. TensorFlow cannot read the last two from bytes.
_LISTED = {
    "bool",
    "float32",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
}
_ONLY_LISTED = {"uint32", "uint64"}
_AS_BYTES = {"float16", "bfloat16", "float64", "complex64", "complex128"}


def can_declare(leaf: Leaf) -> bool:
    return leaf.kind in _CLASSES and not leaf.options.get("use_encoder")


def leaf_for(key: str, dataset: str, seen: Seen, encoding: str | None = None) -> Leaf:
    """Arrays are stored as bytes, so that any one of their sizes may still turn out to vary."""
    if seen.dtype not in {TEXT, BYTES, *_LISTED, *_AS_BYTES}:
        raise TypeError(f"TFDS has no feature of {seen.dtype}")
    is_string = seen.dtype in (TEXT, BYTES)
    while seen.shape and (is_string or (-1 in seen.shape and seen.depth > bool(dataset))):
        seen = seen.deeper()  # only a Dataset's items may differ in shape
    leaf = Leaf(key, lengths=(-1,) * seen.depth, dataset=dataset, kind="Text")
    if seen.dtype == TEXT:
        return leaf
    is_flat = len(seen.shape) < 2 and not (seen.depth and -1 in seen.shape)
    is_listed = is_string or seen.dtype in _ONLY_LISTED or (is_flat and seen.dtype in _LISTED)
    options = {"shape": list(seen.shape), "dtype": seen.dtype}
    options["encoding"] = encoding or ("none" if is_listed else "bytes")
    return replace(leaf, kind="Tensor", options=options)


def seen_in(leaf: Leaf) -> Seen | None:
    """What a tensor's values have in common. None for another kind of leaf."""
    is_tensor = leaf.kind in ("Tensor", "Scalar") and leaf.dtype != BYTES
    return Seen(len(leaf.lengths), leaf.dtype, leaf.shape) if is_tensor else None


def loosened(leaf: Leaf, shape: tuple[int, ...]) -> Leaf | None:
    """With more sizes that vary, if what is already written can be read so too."""
    if shape == leaf.shape:
        return leaf
    if str(leaf.options.get("encoding") or "none").lower() == "none":
        can_vary = not leaf.lengths and -1 not in shape[1:]
    else:
        is_dynamic = [sizes.count(-1) > 1 for sizes in (shape, leaf.shape)]
        can_vary = len(leaf.lengths) <= bool(leaf.dataset) and is_dynamic[0] == is_dynamic[1]
    return replace(leaf, options={**leaf.options, "shape": list(shape)}) if can_vary else None


def leaf_of_spec(key: str, dataset: str, spec: Spec) -> Leaf:
    """In a Dataset, a spec describes one step, unless it is a `VarLen` of them."""
    item, depth, inner = innermost(spec), 0, spec
    while isinstance(inner, Repeated):
        inner, depth = inner.item, depth + 1
    depth = max(depth, bool(dataset))
    leaf = Leaf(key, lengths=(-1,) * depth, dataset=dataset)
    if isinstance(item, Image) and item.mode:
        options = {"shape": [-1, -1, CHANNELS[item.mode]], "dtype": "uint8"}
        return replace(leaf, kind="Image", options=options)
    if isinstance(item, Lookup) and not item.vocabulary.buckets:
        return replace(leaf, kind="ClassLabel", options={"num_classes": len(item.vocabulary.words)})
    if not isinstance(item, (Fixed, Raw)) or isinstance(item, (Hashed, Lookup)):
        raise TypeError(
            f"to_tfds takes Fixed, VarLen, Raw, an Image with a mode, and Lookup without buckets, "
            f"but not {spec!r:.200}. Leave it out of features="
        )
    shape = tuple(-1 if size is None else size for size in item.last_sizes())
    if not isinstance(item.dtype, torch.dtype):
        return leaf_for(key, dataset, Seen(depth, TEXT if item.dtype is str else BYTES, shape))
    dtype = bare_name(item.dtype)
    if isinstance(item, Raw):
        return leaf_for(key, dataset, Seen(depth, dtype, shape), "bytes")
    if depth == 1 and not dataset:
        depth, shape = 0, (-1, *shape)
    return leaf_for(key, dataset, Seen(depth, dtype, shape), "none" if dtype in _LISTED else None)


def describe(leaves: Sequence[Leaf], prefix: str = "") -> dict[str, Any]:
    """The leaves under `prefix`, which is empty or ends in a slash, as a FeaturesDict."""
    children: dict[str, Any] = {}
    own = {leaf.key for leaf in leaves}
    for leaf in sorted(leaves, key=lambda leaf: leaf.key):
        name, slash, _ = leaf.key.removeprefix(prefix).partition("/")
        if not (name and slash) or prefix + name in own:  # "image/id" can stand beside "image"
            children[leaf.key.removeprefix(prefix)] = _describe_leaf(leaf)
        elif name not in children:
            inner = [each for each in leaves if is_under(each.key, prefix + name)]
            children[name] = describe(inner, f"{prefix}{name}/")
            if leaf.dataset == prefix + name:
                children[name] = _node("Dataset", feature=children[name], length="-1")
    return _node("FeaturesDict", features=children)


def _describe_leaf(leaf: Leaf) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if leaf.kind == "ClassLabel" and (count := leaf.options.get("num_classes")):
        options = {"numClasses": str(count)}
    elif leaf.kind in ("Tensor", "Scalar", "Image"):
        shape = {"dimensions": list(map(str, leaf.shape))} if leaf.shape else {}
        options = {"shape": shape, "dtype": leaf.dtype}
        names = {
            "encoding": "encoding",
            "encoding_format": "encodingFormat",
            "optional": "optional",
        }
        options |= {names[k]: value for k, value in leaf.options.items() if k in names and value}
    node = _node(leaf.kind, **options)
    for level, length in reversed(list(enumerate(leaf.lengths))):
        if level or not leaf.dataset or leaf.dataset == leaf.key:
            kind = "Dataset" if leaf.dataset and not level else "Sequence"
            node = _node(kind, feature=node, length=str(length))
    return node


def _node(kind: str, **options: Any) -> dict[str, Any]:
    module, field = _CLASSES[kind]
    return {"pythonClassName": f"tensorflow_datasets.core.features.{module}.{kind}", field: options}
