"""Runs a user's TensorFlow function on what a dataset parsed."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from tf2torch.hosts.tensorflow.seeds import seeded
from tf2torch.runtime.callables import Portable
from tf2torch.runtime.slots import in_worker, worker_seed
from tf2torch.schema.specs import Fixed, Repeated, Spec, innermost
from tf2torch.tf.confine import tensorflow
from tf2torch.tf.convert import strings_to_tensorflow, to_tensorflow, to_torch


class TracedTransform:
    """Traces once: the specs say which sizes can change from batch to batch."""

    def __init__(self, function: Callable[[Any], Any], batched: bool) -> None:
        self.portable = Portable("tf_transform", function)
        self._batched = batched
        self._traces: dict[Any, Any] = {}

    def for_batches(self) -> "TracedTransform":
        return TracedTransform(self.portable.function, batched=True)

    @property
    def is_random(self) -> bool:
        """Whether a trace has shown that it can give other results for the same input."""
        for trace in self._traces.values():
            graph = trace.graph.as_graph_def()
            inner = (node for function in graph.library.function for node in function.node_def)
            if any("seed2" in node.attr for node in (*graph.node, *inner)):
                return True
        return False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_traces": {}}

    def __call__(self, item: Any, specs: Mapping[str, Spec] | None) -> Any:
        tf = tensorflow()
        with tf.device("/CPU:0"):
            if specs is None:
                inputs = to_tensorflow(item)
                signature = tf.TensorSpec([None] if self._batched else [], tf.string)
            else:
                inputs = {k: _convert(tf, v, specs.get(k), self._batched) for k, v in item.items()}
                signature = {k: _signature(tf, v, specs.get(k)) for k, v in inputs.items()}
            form = tuple(tf.nest.flatten(signature))
            if form not in self._traces:
                traced = tf.function(self.portable.function, input_signature=[signature])
                # Each worker traces anew, and under one global seed all would draw alike.
                with seeded(tf, worker_seed()) if in_worker() else contextlib.nullcontext():
                    self._traces[form] = traced.get_concrete_function()
            # A result may be a constant of the graph, which an in-place edit would change for good.
            return to_torch(self._traces[form](inputs), copy=True)


def _convert(tf: Any, value: Any, spec: Spec | None, batched: bool) -> Any:
    leaf = spec and innermost(spec)
    if not (isinstance(leaf, Fixed) and leaf.dtype in (bytes, str)):
        return to_tensorflow(value)
    ragged = []
    while isinstance(spec, Repeated):
        ragged.append(getattr(spec, "pad", None) is None)
        spec = spec.item
    ragged += [False] * len(leaf.shape)
    return strings_to_tensorflow(tf, value, ragged if batched else ragged[1:])


def _signature(tf: Any, value: Any, spec: Spec | None) -> Any:
    if isinstance(value, list):
        raise ValueError(f"tf_transform needs tensors, but {spec!r} gave a list. Give it a size.")
    rank = value.shape.rank
    known = innermost(spec).last_sizes() if spec else []
    # A window is cut along a spec's first dimension, which then has another size.
    sizes = zip(value.shape[::-1], known[::-1], strict=False)
    shape = [size if size == wanted else None for size, wanted in sizes][::-1]
    shape = [None] * (rank - len(shape)) + shape
    if isinstance(value, tf.RaggedTensor):
        shape[: value.ragged_rank + 1] = [None] * (value.ragged_rank + 1)
        return tf.RaggedTensorSpec(shape, value.dtype, value.ragged_rank)
    kind = tf.SparseTensorSpec if isinstance(value, tf.SparseTensor) else tf.TensorSpec
    return kind(shape, value.dtype)
