"""TensorFlow's seeds, and the stages of a tf.data pipeline."""

import contextlib
import itertools
import sys
import threading
from collections.abc import Iterator
from typing import Any

from tf2torch.hosts.python import callers

_SEEDS = "tensorflow.python.framework.random_seed"
_STAGES = "tensorflow.python.data.ops."
_LIMIT = 2**31 - 1
_ENDINGS = ("_TakeDataset", "_TakeWhileDataset")

_seeding = threading.RLock()


@contextlib.contextmanager
def seeded(tf: Any, own: int, common: int | None = None) -> Iterator[None]:
    """Gives the random ops that this thread makes meanwhile `own` in place of the global seed.

    With `common`, which all shards share, whatever may decide a shard's records gets that instead.
    `tf.random.set_seed` could not tell the two apart, and would stay in force afterwards.
    """
    seeds, thread, unseeded = sys.modules[_SEEDS], threading.get_ident(), itertools.count(1)

    def get_seed(seed: Any) -> Any:
        if threading.get_ident() != thread:
            return stock(seed)
        if isinstance(seed, int) and seed == common:
            return seeds.DEFAULT_GRAPH_SEED, seed  # as where no global seed is set
        key = common if common is not None and _decides_order(tf, seed) else own
        return 1 + key % (_LIMIT - 1), _LIMIT - next(unseeded) if seed is None else seed % _LIMIT

    with _seeding:
        stock = vars(seeds)["get_seed"]
        vars(seeds)["get_seed"] = get_seed
        try:
            yield
        finally:
            vars(seeds)["get_seed"] = stock


def _decides_order(tf: Any, seed: Any) -> bool:
    """Shuffles and eager ops do. Ops in a mapped function augment, as may `Dataset.random()`."""
    for module, _ in itertools.islice(callers(), 2):
        if module.startswith(_STAGES):
            return module != f"{_STAGES}random_op" or seed is not None
    return bool(tf.executing_eagerly())


def is_endless(tf: Any, pipeline: Any) -> bool:
    """A filter or an interleave hides the `repeat()` before it from `cardinality()`."""
    size = int(pipeline.cardinality())
    if size != tf.data.UNKNOWN_CARDINALITY or type(pipeline).__name__ in _ENDINGS:
        return bool(size == tf.data.INFINITE_CARDINALITY)
    inputs = pipeline._inputs()  # noqa: SLF001
    return bool(inputs) and all(is_endless(tf, stage) for stage in inputs)
