"""Keeps TensorFlow off the GPU, and out of processes where it would hang."""

import importlib.abc
import importlib.machinery
import os
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NoReturn

from tf2torch.errors import SHARDED_PIPELINE, WorkerSafetyError, import_extra
from tf2torch.hosts.tensorflow import fork
from tf2torch.hosts.tensorflow.devices import devices_are_unlisted, find_hidden_gpus, hide_gpus
from tf2torch.runtime.arguments import flag, megabytes
from tf2torch.runtime.slots import in_worker, thread_budget

_FIRST_LINE = (
    "Call tf2torch.configure_tensorflow() right after your imports, before any other "
    "TensorFlow call; even tf.constant(1) or creating a tf.data.Dataset starts it."
)

_decided = False  # whether this process's use of the GPU has been settled
_confined_pid: int | None = None


def configure_tensorflow(gpu: bool = False, *, memory_limit_mb: float | None = None) -> None:
    """Decides whether TensorFlow may use the GPU. PyTorch keeps it either way.

    By default the GPU is hidden from TensorFlow, without starting CUDA. With `gpu=True` it takes
    memory only as it needs it, or exactly `memory_limit_mb`. Call this before TensorFlow runs
    anything.
    """
    global _decided
    gpu = flag("gpu", gpu)
    if memory_limit_mb is not None:
        megabytes("memory_limit_mb", memory_limit_mb)
        if not gpu:
            raise ValueError("memory_limit_mb needs gpu=True")
    tf = import_extra("tensorflow", "tensorflow")
    try:
        if not gpu:
            hide_gpus(tf)
        else:
            find_hidden_gpus()
            devices = tf.config.get_visible_devices("GPU") or tf.config.list_physical_devices("GPU")
            tf.config.set_visible_devices(devices, "GPU")
            for device in devices:
                if memory_limit_mb is None:
                    tf.config.experimental.set_memory_growth(device, True)
                else:
                    limit = tf.config.LogicalDeviceConfiguration(memory_limit=memory_limit_mb)
                    tf.config.set_logical_device_configuration(device, [limit])
    except RuntimeError:
        held = "holds the GPU" if tf.config.get_visible_devices("GPU") else "has no GPU"
        raise WorkerSafetyError(
            f"TensorFlow has already started and {held}, which cannot be changed now. {_FIRST_LINE}"
        ) from None
    _decided = True


def tensorflow() -> Any:
    """TensorFlow, with the GPU hidden unless the user has chosen otherwise."""
    global _decided
    if fork.forked_after_tensorflow_ran():
        _refuse_fork()
    confine_if_worker(False)
    tf = import_extra("tensorflow", "tensorflow")
    if not _decided and not _user_chose(tf):
        if not fork.tensorflow_has_run():
            configure_tensorflow()
        elif tf.config.get_visible_devices("GPU"):
            warnings.warn(
                "TensorFlow started with the GPU visible and has taken nearly all of its memory, "
                f"so PyTorch will run out. {_FIRST_LINE}",
                stacklevel=3,
            )
    _decided = True
    return tf


def _user_chose(tf: Any) -> bool:
    if os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH") == "true":
        return True
    if devices_are_unlisted():  # any other choice lists them, and asking would start the driver
        return False
    devices = tf.config.list_physical_devices("GPU")
    return (
        tf.config.get_visible_devices("GPU") != devices
        or any(tf.config.experimental.get_memory_growth(device) for device in devices)
        or any(tf.config.get_logical_device_configuration(device) for device in devices)
    )


def worker_init_fn(worker_id: int) -> None:
    """For any DataLoader whose dataset uses TensorFlow: keeps it off the GPU in the workers.

    The DataLoader passes `worker_id`, which makes no difference.

    >>> DataLoader(dataset, num_workers=4, worker_init_fn=tf2torch.worker_init_fn)
    """
    confine_if_worker(True)


def confine_if_worker(uses_tensorflow: bool) -> None:
    """In a worker, hides the GPU from everything, now and once TensorFlow is imported."""
    global _confined_pid
    if not in_worker():
        return
    if uses_tensorflow and fork.forked_after_tensorflow_ran():
        _refuse_fork()
    if _confined_pid == os.getpid():
        return
    _confined_pid = os.getpid()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if fork.forked_after_tensorflow_ran():
        fork.replace_ops(_refuse_fork)  # a worker that never uses its dead TensorFlow is fine
    elif sys.modules.get("tensorflow"):
        _confine(sys.modules["tensorflow"])
    else:
        sys.meta_path.insert(0, _ConfineOnImport())


def _confine(tf: Any) -> None:
    if fork.tensorflow_has_run():
        if tf.config.get_visible_devices("GPU") and not _user_chose(tf):
            raise WorkerSafetyError(
                "TensorFlow took the GPU while this worker was starting: the script's top level, "
                f"or unpickling the dataset, ran an op. {_FIRST_LINE}"
            )
        return
    # A forked worker inherits the devices that its parent listed, whatever the variable says.
    hide_gpus(tf)
    threading = tf.config.threading
    if not threading.get_intra_op_parallelism_threads():
        threading.set_intra_op_parallelism_threads(thread_budget())
    if not threading.get_inter_op_parallelism_threads():
        threading.set_inter_op_parallelism_threads(thread_budget())


def _refuse_fork(*_: Any) -> NoReturn:
    raise WorkerSafetyError(
        "TensorFlow ran in the parent process before this worker was forked, and would hang "
        "here. Give the DataLoader multiprocessing_context='forkserver', if the dataset holds no "
        "TensorFlow object and divides its items among the workers. A tf2torch dataset does, and "
        "tf2torch.Loader(dataset, num_workers=...) chooses that by itself. Replace a dataset of "
        f"your own that runs a pipeline with {SHARDED_PIPELINE}."
    )


class _ConfineOnImport(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name) if name == "tensorflow" else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_confine(module: ModuleType) -> None:
            execute(module)
            _confine(sys.modules[name])

        spec.loader.exec_module = execute_and_confine  # type: ignore[method-assign]
        return spec
