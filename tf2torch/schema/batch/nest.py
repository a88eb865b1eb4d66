"""Walks the containers that batches are made of."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tf2torch.schema.ragged import Ragged

# The keys and positions that lead to a leaf.
Path = tuple[Any, ...]


def walk(
    function: Callable[[Sequence[Any], Path], Any],
    nests: Sequence[Any],
    columns: bool = False,
    strict: bool = False,
    path: Path = (),
) -> Any:
    """A nest like the first, with `function` applied to the leaves that the nests have there.

    A list of strings is one leaf, and so is a tuple or dataclass with a `to` method of its own.
    So is a mapping that also has a `device`, as a TensorDict does: only its `to` can change that.
    With `columns`, only mappings and tuples are entered, as a list then holds a batch's rows.
    With `strict`, mappings must all have the same keys.
    """
    first = nests[0]
    if isinstance(first, Tensor):
        return function(nests, path)

    def enter(key: Any, inner: Sequence[Any]) -> Any:
        return walk(function, inner, columns, strict, (*path, key))

    if isinstance(first, Mapping) and (columns or not _keeps_a_device(first)):
        if strict and (odd := {key for nest in nests for key in nest.keys() ^ first.keys()}):
            raise ValueError(f"cannot join batches of which only some have the keys {odd}")
        values = {key: enter(key, [nest[key] for nest in nests]) for key in first}
        if columns or type(first) is dict or not isinstance(first, MutableMapping):
            return values
        mapping = copy.copy(first)
        for key, value in values.items():  # not `update`, with which a Counter adds
            mapping[key] = value
        return mapping
    is_leaf = not isinstance(first, tuple) if columns else hasattr(first, "to") or is_strings(first)
    if not is_leaf and isinstance(first, (list, tuple)):
        items = [enter(*pair) for pair in enumerate(zip(*nests, strict=True))]
        return type(first)(*items) if hasattr(first, "_fields") else type(first)(items)
    if is_leaf or not dataclasses.is_dataclass(first) or isinstance(first, type):
        return function(nests, path)
    changed = copy.copy(first)
    for name in (field.name for field in dataclasses.fields(first)):
        object.__setattr__(changed, name, enter(name, [getattr(nest, name) for nest in nests]))
    return changed


def _keeps_a_device(mapping: Mapping[Any, Any]) -> bool:
    return type(mapping) is not dict and hasattr(mapping, "to") and hasattr(type(mapping), "device")


def map_leaves(function: Callable[[Any], Any], nest: Any, into_ragged: bool = True) -> Any:
    def on_leaf(found: Sequence[Any], _: Path) -> Any:
        (leaf,) = found
        inside = into_ragged and isinstance(leaf, Ragged)
        return leaf.map_tensors(function) if inside else function(leaf)

    return walk(on_leaf, [nest])


def leaves(nest: Any, into_ragged: bool = True) -> list[Any]:
    found: list[Any] = []
    map_leaves(lambda leaf: found.append(leaf) or leaf, nest, into_ragged)  # type: ignore[func-returns-value]
    return found


def is_plain(leaf: Any) -> bool:
    """Whether a leaf is a tensor that is nothing but bytes in host memory."""
    return (
        type(leaf) is Tensor
        and leaf.is_cpu
        and leaf.layout == torch.strided
        and not (leaf.requires_grad or leaf.is_quantized or leaf.is_nested)
    )


def is_strings(node: Any) -> bool:
    """Whether `node` is a list, or lists in a list, of nothing but bytes or str."""
    if type(node) is not list:
        return False
    kinds = set(map(type, node))
    return all(map(is_strings, node)) if kinds == {list} else kinds <= {bytes, str}
