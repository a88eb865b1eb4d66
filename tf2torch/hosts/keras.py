"""Keras, with its torch backend."""

import sys

from tf2torch.hosts.python import callers, require


def is_peeking() -> bool:
    """It builds a model from the first batches, and then starts again."""
    require("keras", "src.trainers.trainer", "_symbolic_build")
    return "keras" in sys.modules and any(
        module.startswith("keras.") and frame.f_code.co_name == "_symbolic_build"
        for module, frame in callers()
    )


def end_epoch() -> None:
    """A resumed epoch is shorter than len(), which Keras survives only between its executions.

    Within one, it drops its iterator, and then fails on drawing from it for the steps it expects.
    """
    require("keras", "src.trainers.epoch_iterator", "__next__ _num_batches _steps_seen")
    for module, frame in callers():
        if module == "keras.src.trainers.epoch_iterator" and frame.f_code.co_name == "__next__":
            epoch = frame.f_locals["self"]
            if expected := epoch._num_batches:
                epoch._steps_seen = expected
            return
