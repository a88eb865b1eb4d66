"""Hides the GPUs from TensorFlow without starting the CUDA driver.

Every public way to hide them first lists them, and that calls `cuInit`. In a main process, no
child forked afterwards can then use CUDA. In a worker the call fails, and TensorFlow prints
"failed call to cuInit". It lists its devices only once, so we answer that one question ourselves.
A TensorFlow that lacks the internals for that is hidden in the public way.
"""

import sys
from typing import Any

from tf2torch.hosts.tensorflow.fork import internal, tensorflow_has_run

_CPU = b"/physical_device:CPU:0"
_NEEDED = [
    ("eager.context", "context"),
    ("eager.context", "Context.reinitialize_physical_devices"),
    ("pywrap_tfe", "TF_ListPhysicalDevices"),
    ("pywrap_tfe", "TF_ListPluggablePhysicalDevices"),
]

_gpus_left_out = False  # whether TensorFlow's list of devices is ours


def _context() -> Any:
    return internal("eager.context", "context")()


def _c_api() -> Any:
    return sys.modules["tensorflow.python.pywrap_tfe"]


def devices_are_unlisted() -> bool:
    """Whether TensorFlow is known not to have looked for its devices yet."""
    has_internals = all(internal(module, name) for module, name in _NEEDED)
    return has_internals and getattr(_context(), "_physical_devices", ()) is None


def hide_gpus(tf: Any) -> None:
    """Raises RuntimeError if TensorFlow has started with a GPU."""
    global _gpus_left_out
    if devices_are_unlisted():
        api = _c_api()
        list_all = api.TF_ListPhysicalDevices
        api.TF_ListPhysicalDevices = lambda: [_CPU, *api.TF_ListPluggablePhysicalDevices()]
        try:
            tf.config.list_physical_devices()
        finally:
            api.TF_ListPhysicalDevices = list_all
        _gpus_left_out = True
    # The driver reads CUDA_VISIBLE_DEVICES once, so setting that would blind torch too.
    tf.config.set_visible_devices([], "GPU")


def find_hidden_gpus() -> None:
    """Lists the GPUs that `hide_gpus` left out. Raises RuntimeError if it is too late for them."""
    global _gpus_left_out
    if not _gpus_left_out:
        return
    if not tensorflow_has_run():
        _context().reinitialize_physical_devices()
        _gpus_left_out = False
    elif any(b":GPU:" in name for name in _c_api().TF_ListPhysicalDevices()):
        raise RuntimeError("TensorFlow has started without its GPUs")
