"""Torch's tensors, modules and pytrees."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

# The public wrapper doubles the cost of each tensor, and a batch can have hundreds.
from_dlpack: Callable[[Any], torch.Tensor] = torch._C._from_dlpack

MODULE_TABLES = ("_parameters", "_buffers", "_modules")  # where a Module keeps its attributes


def register_container(kind: type, parts: tuple[str, ...], extra: str, rebuild: Any) -> None:
    """Lets torch.compile and others map over the attributes `parts`, and keep `extra` as it is."""
    pytree.register_pytree_node(
        kind,
        lambda one: ([getattr(one, name) for name in parts], getattr(one, extra)),
        rebuild,
        serialized_type_name=f"tf2torch.{kind.__name__}",
        flatten_with_keys_fn=lambda one: (
            [(pytree.GetAttrKey(name), getattr(one, name)) for name in parts],
            getattr(one, extra),
        ),
    )


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether it is being compiled or traced, or wrapped by vmap, grad or the like."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return True
    is_dual = torch.autograd.forward_ad._current_level >= 0
    return is_dual or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
