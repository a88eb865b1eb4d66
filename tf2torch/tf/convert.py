"""Converts nested structures between TensorFlow and torch."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tf2torch.schema.batch.collate import collate
from tf2torch.schema.batch.nest import is_strings, map_leaves
from tf2torch.schema.batch.rows import in_rows, items_of, join_rows
from tf2torch.schema.ragged import Ragged
from tf2torch.tf.confine import tensorflow
from tf2torch.tf.dlpack import dense_to_tensorflow, dense_to_torch

_STEPS_AT_ONCE = 1 << 14


def to_torch(nest: Any, *, copy: bool = False) -> Any:
    """The structure `nest`, with torch values in place of TensorFlow's.

    Ragged tensors become `Ragged`, sparse ones sparse COO, strings lists of bytes, and a nested
    dataset (RLDS's steps) its elements stacked. Variables and single numbers are always copied.

    Without `copy`, other tensors share memory: writing to one in place also changes whatever
    TensorFlow keeps it in, such as a `cache()` or the source of `from_tensor_slices`.
    """
    tf = tensorflow()
    return map_leaves(lambda leaf: _leaf_to_torch(tf, leaf, copy), nest, into_ragged=False)


def _leaf_to_torch(tf: Any, leaf: Any, copy: bool) -> Any:
    if isinstance(leaf, tf.Tensor):
        return dense_to_torch(tf, leaf, copy)
    if isinstance(leaf, tf.Variable):
        return dense_to_torch(tf, tf.convert_to_tensor(leaf), True)
    if isinstance(leaf, tf.RaggedTensor):
        offsets = dense_to_torch(tf, leaf.row_splits, copy).long()
        return in_rows(_leaf_to_torch(tf, leaf.values, copy), offsets)
    if isinstance(leaf, tf.SparseTensor):
        return _sparse_to_torch(tf, leaf, copy)
    if isinstance(leaf, tf.IndexedSlices):
        return dense_to_torch(tf, tf.convert_to_tensor(leaf), copy)
    if isinstance(leaf, tf.data.Dataset):
        return _dataset_to_torch(tf, leaf)
    if isinstance(leaf, tf.experimental.Optional):
        return to_torch(leaf.get_value(), copy=copy) if leaf.has_value() else None
    return leaf


def _sparse_to_torch(tf: Any, sparse: Any, copy: bool) -> Any:
    shape = sparse.dense_shape.numpy().tolist()
    indices = dense_to_torch(tf, sparse.indices, True)
    if ((indices < 0) | (indices >= torch.tensor(shape, device=indices.device))).any():
        raise ValueError(f"a sparse tensor has an index outside its shape {shape}")
    if sparse.dtype != tf.string:
        values = dense_to_torch(tf, sparse.values, copy)
        return torch.sparse_coo_tensor(indices.T, values, shape, check_invariants=True)
    sparse = tf.sparse.reorder(sparse)
    try:  # VarLenFeature's strings are ragged rows
        return _leaf_to_torch(tf, tf.RaggedTensor.from_sparse(sparse), copy)
    except (ValueError, tf.errors.InvalidArgumentError):
        return dense_to_torch(tf, tf.sparse.to_dense(sparse), copy)


def _dataset_to_torch(tf: Any, dataset: Any) -> Any:
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("an endless dataset cannot become tensors; use TFDataset, or take()")
    specs = tf.nest.flatten(dataset.element_spec)
    if all(isinstance(spec, tf.TensorSpec) and spec.shape.is_fully_defined() for spec in specs):
        if parts := [to_torch(part, copy=True) for part in dataset.batch(_STEPS_AT_ONCE)]:
            return join_rows(parts)
    elif steps := [to_torch(step, copy=True) for step in dataset]:
        return collate(steps)

    def empty(spec: Any) -> Any:
        if not isinstance(spec, tf.TensorSpec) or spec.shape.rank is None:
            return []
        return dense_to_torch(
            tf, tf.zeros([0, *(size or 0 for size in spec.shape)], spec.dtype), True
        )

    return tf.nest.map_structure(empty, dataset.element_spec)


def to_tensorflow(nest: Any) -> Any:
    """The structure `nest`, with TensorFlow values in place of tensors, `Ragged`s and strings.

    Contiguous, aligned tensors share memory, so do not write to them while TensorFlow uses them.
    Others are copied, as are tensors on a GPU that is hidden from TensorFlow.
    """
    tf = tensorflow()
    return map_leaves(lambda leaf: _leaf_to_tensorflow(tf, leaf), nest, into_ragged=False)


def _leaf_to_tensorflow(tf: Any, leaf: Any) -> Any:
    if isinstance(leaf, Ragged):
        return _ragged_to_tensorflow(tf, leaf)
    if isinstance(leaf, Tensor) and leaf.is_nested:
        return _ragged_to_tensorflow(tf, collate([row.clone() for row in leaf.unbind()]))
    if isinstance(leaf, Tensor) and leaf.layout != torch.strided:
        return _sparse_to_tensorflow(tf, leaf)
    if isinstance(leaf, Tensor):
        return dense_to_tensorflow(tf, leaf)
    if isinstance(leaf, (bytes, str)) or is_strings(leaf):
        return strings_to_tensorflow(tf, leaf)
    return leaf


def _ragged_to_tensorflow(tf: Any, ragged: Any) -> Any:
    if isinstance(ragged, Tensor):  # nested rows that were all alike
        return tf.RaggedTensor.from_tensor(dense_to_tensorflow(tf, ragged))
    if isinstance(ragged, list):
        return tf.ragged.stack([dense_to_tensorflow(tf, row) for row in ragged])
    if not ragged.dim:
        values = _leaf_to_tensorflow(tf, ragged.values)
        return tf.RaggedTensor.from_row_splits(
            values, dense_to_tensorflow(tf, ragged.offsets.long())
        )
    leading = ragged.values.shape[1 : ragged.dim + 1]
    rows = [row.flatten(0, ragged.dim) for row in ragged] or [ragged.values.flatten(0, ragged.dim)]
    lengths = dense_to_tensorflow(tf, ragged.lengths.repeat_interleave(math.prod(leading)))
    result = tf.RaggedTensor.from_row_lengths(dense_to_tensorflow(tf, torch.cat(rows)), lengths)
    for size in reversed(leading):
        result = tf.RaggedTensor.from_uniform_row_length(result, size)
    return result


def _sparse_to_tensorflow(tf: Any, tensor: Any) -> Any:
    tensor = tensor.detach()
    if tensor.is_mkldnn:
        return dense_to_tensorflow(tf, tensor.to_dense())
    coo = (
        tensor.to_dense().to_sparse() if tensor.dense_dim() else tensor.to_sparse_coo()
    ).coalesce()
    indices, values = (dense_to_tensorflow(tf, part) for part in (coo.indices().T, coo.values()))
    return tf.SparseTensor(indices, values, list(coo.shape))


def strings_to_tensorflow(tf: Any, strings: Any, ragged: list[bool] | None = None) -> Any:
    """`ragged` says which of the lists' inner levels are; by default, the uneven ones."""
    if isinstance(strings, (bytes, str)):
        return tf.constant(strings)
    levels: list[Tensor] = []
    while len(levels) < len(ragged) if ragged is not None else strings and type(strings[0]) is list:
        strings, offsets = items_of(strings)
        levels.append(offsets)
    result = tf.constant(np.array(strings, object), tf.string)
    for level, offsets in reversed(list(enumerate(levels))):
        lengths = set(offsets.diff().tolist())
        uneven = ragged[level] if ragged is not None else len(lengths) > 1
        if uneven or isinstance(result, tf.RaggedTensor):
            result = tf.RaggedTensor.from_row_splits(result, offsets.numpy(), validate=False)
        else:
            result = tf.reshape(
                result, [len(offsets) - 1, max(lengths, default=0), *result.shape[1:]]
            )
    return result
