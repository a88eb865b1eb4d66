"""Keras, with its torch backend."""

import sys

from tf2torch.hosts.python import callers


def is_peeking() -> bool:
    """It builds a model from the first batches, and then starts again."""
    return "keras" in sys.modules and any(
        module.startswith("keras.") and frame.f_code.co_name == "_symbolic_build"
        for module, frame in callers()
    )


def end_epoch() -> None:
    """A resumed epoch is shorter than len(), which Keras survives only between its executions.

    Within one, it drops its iterator, and then fails on drawing from it for the steps it expects.
    """
    for module, frame in callers():
        if module == "keras.src.trainers.epoch_iterator" and frame.f_code.co_name == "__next__":
            epoch = frame.f_locals["self"]
            if expected := getattr(epoch, "_num_batches", None):
                epoch._steps_seen = expected  # noqa: SLF001
            return
