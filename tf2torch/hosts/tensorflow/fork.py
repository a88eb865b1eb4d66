"""Whether TensorFlow has run here, learned without importing or starting it."""

import contextlib
import operator
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

# TensorFlow has no public way to ask or to stop it, so the guard needs these internals.
_CONTEXT = "eager.context"
_ASKED = [(_CONTEXT, "context_safe")]
# Every op starts in one of these. Those on existing tensors go straight to the last two.
_OP_ENTRIES = [
    (_CONTEXT, "Context.ensure_initialized"),
    ("client.session", "BaseSession.run"),
    ("pywrap_tfe", "TFE_Py_FastPathExecute"),
    ("pywrap_tfe", "TFE_Py_Execute"),
]

_ran_before_fork = False
_inherited = False


def internal(module: str, name: str) -> Any:
    """That attribute of a module under tensorflow.python, or None."""
    with contextlib.suppress(KeyError, AttributeError):
        return operator.attrgetter(name)(sys.modules[f"tensorflow.python.{module}"])
    return None


def _context() -> Any:
    current = internal(*_ASKED[0])
    return current() if current else None


def _has_context() -> bool:
    return getattr(_context(), "_context_handle", None) is not None


def _missing_internals() -> list[str]:
    if not hasattr(sys.modules.get("tensorflow"), "data"):  # not imported, or not yet whole
        return []
    missing = [name for module, name in _ASKED + _OP_ENTRIES if internal(module, name) is None]
    if _context() is not None and not hasattr(_context(), "_context_handle"):
        missing.append("Context._context_handle")
    return missing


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


def fork_may_hang() -> bool:
    return tensorflow_has_run() or bool(_missing_internals())


def forked_after_tensorflow_ran() -> bool:
    # The second test covers a child that imported tf2torch only after the fork.
    return _inherited or (_imported_with_dead_context and _has_threads() is False)


def replace_ops(refuse: Callable[..., NoReturn]) -> None:
    for module, path in _OP_ENTRIES:
        if internal(module, path) is not None:  # the parent has warned of any that is missing
            owner, _, name = path.rpartition(".")
            whole = sys.modules[f"tensorflow.python.{module}"]
            setattr(internal(module, owner) if owner else whole, name, refuse)


def _before_fork() -> None:
    global _ran_before_fork
    if missing := _missing_internals():
        # Said in the parent, as a worker that hangs reports nothing.
        warnings.warn(
            f"This TensorFlow has no {', '.join(missing)}, so tf2torch cannot be sure to keep it "
            "from hanging in a forked worker. Pass multiprocessing_context='forkserver'.",
            stacklevel=2,
        )
    _ran_before_fork = _inherited or fork_may_hang()


def _in_child() -> None:
    global _inherited
    _inherited = _ran_before_fork


_imported_with_dead_context = _has_context() and _has_threads() is False
os.register_at_fork(before=_before_fork, after_in_child=_in_child)
