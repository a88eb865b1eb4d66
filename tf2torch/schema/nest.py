"""Walks the containers that batches are made of."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from torch import Tensor

from tf2torch.schema.ragged import Ragged


def map_leaves(function: Callable[[Any], Any], nest: Any, into_ragged: bool = True) -> Any:
    """A nest of the same types, with `function` applied to each leaf.

    A list of strings is one leaf, and so is a tuple or dataclass with a `to` method of its own.
    """
    if isinstance(nest, Tensor):
        return function(nest)
    if isinstance(nest, Ragged):
        return nest.map_tensors(function) if into_ragged else function(nest)
    if isinstance(nest, Mapping):
        values = {key: map_leaves(function, value, into_ragged) for key, value in nest.items()}
        if type(nest) is dict or not isinstance(nest, MutableMapping):
            return values
        mapping = copy.copy(nest)
        mapping.update(values)
        return mapping
    if hasattr(nest, "to") or is_strings(nest):
        return function(nest)
    if isinstance(nest, (list, tuple)):
        return like(nest, [map_leaves(function, item, into_ragged) for item in nest])
    if dataclasses.is_dataclass(nest) and not isinstance(nest, type):
        changed = copy.copy(nest)
        for field in dataclasses.fields(nest):
            value = map_leaves(function, getattr(nest, field.name), into_ragged)
            object.__setattr__(changed, field.name, value)
        return changed
    return function(nest)


def like(template: Any, items: list[Any]) -> Any:
    """A list, tuple or named tuple of the same type as `template`."""
    return type(template)(*items) if hasattr(template, "_fields") else type(template)(items)


def leaves(nest: Any, into_ragged: bool = True) -> list[Any]:
    found: list[Any] = []
    map_leaves(lambda leaf: found.append(leaf) or leaf, nest, into_ragged)  # type: ignore[func-returns-value]
    return found


def is_strings(node: Any) -> bool:
    """Whether `node` is a list, or lists in a list, of nothing but bytes or str."""
    if type(node) is not list:
        return False
    kinds = set(map(type, node))
    return all(map(is_strings, node)) if kinds == {list} else kinds <= {bytes, str}
