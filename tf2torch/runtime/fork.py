"""Whether TensorFlow has run here, learned without importing or starting it."""

import contextlib
import os
import sys
from pathlib import Path

_ran_before_fork = False
_inherited = False


def _has_context() -> bool:
    module = sys.modules.get("tensorflow.python.eager.context")
    context = module.context_safe() if module and hasattr(module, "context_safe") else None
    return getattr(context, "_context_handle", None) is not None


def _has_threads() -> bool | None:
    """Sessions show only as threads. None where the system does not list threads."""
    try:
        threads = os.listdir("/proc/self/task")
    except OSError:
        return None
    for thread in threads:
        with contextlib.suppress(OSError):
            if Path(f"/proc/self/task/{thread}/comm").read_bytes().startswith(b"tf_Compute"):
                return True
    return False


def tensorflow_has_run() -> bool:
    """If so, TensorFlow hangs in any process forked from this one."""
    return "tensorflow" in sys.modules and (_has_context() or bool(_has_threads()))


def forked_after_tensorflow_ran() -> bool:
    # The second test covers a child that imported tf2torch only after the fork.
    return _inherited or (_imported_with_dead_context and _has_threads() is False)


def _before_fork() -> None:
    global _ran_before_fork
    _ran_before_fork = _inherited or tensorflow_has_run()


def _in_child() -> None:
    global _inherited
    _inherited = _ran_before_fork


_imported_with_dead_context = _has_context() and _has_threads() is False
os.register_at_fork(before=_before_fork, after_in_child=_in_child)
