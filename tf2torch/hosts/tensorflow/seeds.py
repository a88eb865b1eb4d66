"""TensorFlow's seeds, and the stages of a tf.data pipeline."""

import contextlib
import itertools
import sys
import threading
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from tf2torch.hosts.python import callers, require

_SEEDS = "tensorflow.python.framework.random_seed"
_STAGES = "tensorflow.python.data.ops."
_LIMIT = 2**31 - 1
_ENDINGS = ("_TakeDataset", "_TakeWhileDataset")

_seeding = threading.RLock()


class ShardSeeds(NamedTuple):
    """The seeds that all shards of a pipeline share."""

    of_epoch: int
    lasting: int


@contextlib.contextmanager
def seeded(tf: Any, own: int, shared: ShardSeeds | None = None) -> Iterator[None]:
    """Gives the random ops that this thread makes meanwhile `own` in place of the global seed.

    Whatever may decide a shard's records gets a `shared` seed instead. That changes with the epoch
    only where tf.data would draw anew: one fixed order may be what divides training from
    validation. `tf.random.set_seed` could not tell these apart, and would stay in force afterwards.
    """
    require("tensorflow", "python.data.ops.shuffle_op", "reshuffle_each_iteration", "")
    require("tensorflow", "python.data.ops.random_op", "rerandomize_each_iteration", "")
    seeds, thread, unseeded = sys.modules[_SEEDS], threading.get_ident(), itertools.count(1)

    def get_seed(seed: Any) -> Any:
        if threading.get_ident() != thread:
            return stock(seed)
        key = own
        if shared:
            role = _role(tf, seed)
            if isinstance(seed, int) and seed == shared.of_epoch:
                return seeds.DEFAULT_GRAPH_SEED, seed  # as where no global seed is set
            is_chosen = seed is not None or seeds.context.global_seed() == shared.of_epoch
            if role == "fixed" and is_chosen:
                return stock(seed)
            key = {"augments": own, "reshuffles": shared.of_epoch, "fixed": shared.lasting}[role]
        return 1 + key % (_LIMIT - 1), _LIMIT - next(unseeded) if seed is None else seed % _LIMIT

    with _seeding:
        stock = vars(seeds)["get_seed"]
        vars(seeds)["get_seed"] = get_seed
        try:
            yield
        finally:
            vars(seeds)["get_seed"] = stock


def _role(tf: Any, seed: Any) -> Literal["augments", "reshuffles", "fixed"]:
    """Of the op or stage that is asking for its seed."""
    for module, frame in itertools.islice(callers(), 2):
        if module == f"{_STAGES}shuffle_op":
            is_fixed = frame.f_locals["reshuffle_each_iteration"] is False
            return "fixed" if is_fixed else "reshuffles"
        if module == f"{_STAGES}random_op" and seed is None:
            return "augments"
        if module == f"{_STAGES}random_op":
            return "reshuffles" if frame.f_locals.get("rerandomize_each_iteration") else "fixed"
    return "fixed" if tf.executing_eagerly() else "augments"


def is_endless(tf: Any, pipeline: Any) -> bool:
    """A filter or an interleave hides the `repeat()` before it from `cardinality()`."""
    require("tensorflow", "python.data.ops.take_op", _ENDINGS[0], "")
    require("tensorflow", "python.data.ops.take_while_op", _ENDINGS[1], "")
    size = int(pipeline.cardinality())
    if size != tf.data.UNKNOWN_CARDINALITY or type(pipeline).__name__ in _ENDINGS:
        return bool(size == tf.data.INFINITE_CARDINALITY)
    inputs = pipeline._inputs()
    return bool(inputs) and all(is_endless(tf, stage) for stage in inputs)
