"""The global random generators of Python, NumPy and torch."""

import contextlib
import pickle
import random
from collections.abc import Iterator

import numpy as np
import torch


def _devices_in_use() -> list[int]:
    return [torch.cuda.current_device()] if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]


def generator_states() -> bytes:
    """Differs once anything has drawn from them."""
    own = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, _devices_in_use())]
    return pickle.dumps((random.getstate(), np.random.get_state(), [s.tolist() for s in own]))


def seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    for device in _devices_in_use():
        torch.cuda.default_generators[device].manual_seed(seed)


@contextlib.contextmanager
def generators_kept() -> Iterator[None]:
    """So that a trial does not change what a seeded program draws next."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(_devices_in_use()):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
