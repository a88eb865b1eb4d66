"""Moves one dense tensor between TensorFlow and torch, around the inputs that would crash."""

import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]

_ALIGNMENT = 64
_QUANTIZED = {
    "qint8": "int8",
    "quint8": "uint8",
    "qint16": "int16",
    "quint16": "uint16",
    "qint32": "int32",
}
_EXPORTABLE = {
    *("bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}


def dense_to_torch(tf: Any, tensor: Any, copy: bool) -> Any:
    if not hasattr(tensor, "numpy"):
        raise TypeError("to_torch needs eager tensors; call it outside tf.function and Dataset.map")
    name = tensor.dtype.name
    if name == "string":  # exporting one kills the process
        strings = tensor.numpy()
        return strings if isinstance(strings, bytes) else strings.tolist()
    if name in ("variant", "resource"):
        raise TypeError(f"a tf.{name} tensor is a handle to something inside TensorFlow, not data")
    if name in _QUANTIZED:
        return dense_to_torch(tf, tf.bitcast(tensor, getattr(tf, _QUANTIZED[name])), copy)
    if name not in _EXPORTABLE:
        return _through_numpy(tensor.numpy(), name)
    on_gpu = "GPU" in tensor.backing_device
    if on_gpu or "GPU" in tensor.device:
        # TensorFlow keeps int32 on the host, even where it calls the tensor's device a GPU.
        number = tf.DeviceSpec.from_string(tensor.backing_device).device_index
        if not (on_gpu and number < _gpus_in_common(tf)):
            with tf.device("/CPU:0"):
                return dense_to_torch(tf, tf.identity(tensor), copy)
        tf.test.experimental.sync_devices()  # it offers no stream to wait on
    result = from_dlpack(tf.experimental.dlpack.to_dlpack(tensor))
    if on_gpu:
        _keep_until_idle(tensor, result)
    # TensorFlow keeps one tensor for each Python number, and hands it out again and again.
    return _copy(result) if copy or result.numel() <= 1 else result


def _copy(tensor: Tensor) -> Tensor:
    if not tensor.is_cpu or tensor.dtype == torch.bfloat16:
        return tensor.clone()
    # clone() would wake torch's thread pool, which then spins on the cores that TensorFlow needs.
    return torch.from_numpy(tensor.numpy().copy())


def _through_numpy(array: Any, name: str) -> Tensor:
    if name in ("int2", "uint2", "int4", "uint4"):
        return torch.from_numpy(np.array(array, np.uint8 if name[0] == "u" else np.int8))
    if name.startswith("float8") and hasattr(torch, name):
        return torch.from_numpy(np.array(array).view(np.uint8)).view(getattr(torch, name))
    return torch.from_numpy(np.array(array, np.float32))  # which holds every smaller float exactly


def dense_to_tensorflow(tf: Any, tensor: Tensor) -> Any:
    if tensor.is_meta:
        raise TypeError("a meta tensor has no data")
    tensor = tensor.detach()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor
    # DLPack drops the bits that mark a lazy negation or conjugate.
    tensor = tensor.resolve_conj().resolve_neg()
    name = str(tensor.dtype).removeprefix("torch.")
    if name not in _EXPORTABLE:
        if twin := getattr(tf.dtypes.experimental, name, None):
            data = tensor.cpu().contiguous().view(torch.uint8).numpy()
            return tf.constant(data.view(twin.as_numpy_dtype))
        return dense_to_tensorflow(
            tf, tensor.to(torch.complex64 if tensor.is_complex() else torch.float32)
        )
    if not tensor.numel():
        return tf.reshape(tf.constant([], getattr(tf, name)), tensor.shape)
    # A capsule from a GPU that TensorFlow cannot see kills the process.
    if not (tensor.is_cuda and name != "int32" and tensor.get_device() < _gpus_in_common(tf)):
        tensor = tensor.cpu()
    # So does, at the next op, memory that is not aligned.
    dense = tensor
    if not tensor.is_contiguous() or tensor.data_ptr() % _ALIGNMENT:
        dense = tensor.clone(memory_format=torch.contiguous_format)
    dense = dense.view(-1).view(dense.shape)  # resets the strides of dimensions of size 1
    if dense.is_cuda:
        torch.cuda.synchronize(dense.device)
        # A storage of its own, which ends when TensorFlow lets go of the memory.
        owner, dense = dense, from_dlpack(to_dlpack(dense))
        _keep_until_idle(owner, dense)
    # Tensor.__dlpack__ would refuse a tensor that is not on the current device.
    return tf.experimental.dlpack.from_dlpack(to_dlpack(dense))


def _keep_until_idle(owner: Any, borrower: Tensor) -> None:
    """When `borrower`'s storage ends, waits for its GPU before letting go of `owner`.

    Each library reuses freed memory at once, since it knows only of the work on its own streams.
    The other may still have a kernel queued that reads it, if only a clone.
    """
    arguments = borrower.device, owner
    weakref.finalize(borrower.untyped_storage(), _wait_for, *arguments).atexit = False


def _wait_for(device: torch.device, _owner: Any) -> None:
    torch.cuda.synchronize(device)  # every stream of the device, TensorFlow's too


def _gpus_in_common(tf: Any) -> int:
    """How many GPUs, from the first, have the same number in TensorFlow and in torch."""
    visible = tf.config.get_visible_devices("GPU")
    in_order = visible == tf.config.list_physical_devices("GPU")[: len(visible)]
    undivided = len(visible) == len(tf.config.list_logical_devices("GPU"))
    return min(len(visible), torch.cuda.device_count()) if in_order and undivided else 0
