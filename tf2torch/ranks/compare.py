"""Has the ranks compare what decides their shares, without ever waiting for one another.

The first rank to get a pass under way leaves its terms in the process group's store, and each
later one holds its own against those. Ranks need not run the same passes: one may peek or evaluate
alone. So passes are paired by where the program made the dataset, where it loops over it, and how
often it has done so. A pass that no other rank runs is compared with nothing.
"""

import collections
import contextlib
import hashlib
import json
import time
from collections.abc import Callable, Mapping
from typing import Any

from tf2torch.hosts.python import place_in_program
from tf2torch.ranks.meeting import group_store
from tf2torch.runtime.launchers import started_distributed

_PASSES_KEPT = 16  # in the store, for each loop

_ADVICE = {
    "files": (
        "Give every rank the same list of files in the same order, such as sorted(glob(...)): "
        "the dataset divides them. If each rank is meant to have files of its own, pass rank=0, "
        "world_size=1."
    ),
    "subset": "Choose the same records on every rank, as by giving random_split one seed on all.",
    "seed": "Give every rank the same seed: the dataset gives each its own share of one order.",
    "epoch": (
        "Call set_epoch(n) with the same number on every rank, and load the same state on all. "
        "For a pass that one rank runs alone, make a second dataset."
    ),
    "arguments": "Give every rank the same arguments.",
}
_TOPICS = {
    **dict.fromkeys(["files", "records", "fingerprint"], "files"),
    **dict.fromkeys(["epoch", "history"], "epoch"),
    "seed": "seed",
    "subset": "subset",
}
_NAMES = {
    "files": "count of files",
    "records": "count of records",
    "fingerprint": "fingerprint of the files' names, order and contents",
    "history": "position",
}

# A job that torchrun restarts can find the last attempt's terms in the store.
_started = time.time()
_made: collections.Counter[str] = collections.Counter()  # datasets, by the place that made them
_compared_places: set[str] = set()
_passes: collections.Counter[str] = collections.Counter()  # by loop


class Origin:
    """What tells a dataset from the program's others, and is the same on every rank."""

    def __init__(self) -> None:
        self.place = _digest(place_in_program())
        # Where one line makes dataset after dataset, a rank may have made one more than the others.
        self.number = None if self.place in _compared_places else _made[self.place]
        _made[self.place] += 1


def refuse_differences(origin: Origin, find_terms: Callable[[], Mapping[str, Any]]) -> None:
    """Raises `ValueError` if another rank has begun this pass on other terms."""
    distributed, store = started_distributed(), group_store()
    if store is None or origin.number is None:
        return
    _compared_places.add(origin.place)
    loop = _digest(f"{origin.place} {origin.number} {place_in_program()}")
    _passes[loop] += 1
    terms = {name: _brief(value) for name, value in find_terms().items()}
    own = json.dumps({"rank": distributed.get_rank(), "time": time.time(), "terms": terms})
    key, first = f"tf2torch/{loop}/{_passes[loop]}", own
    with contextlib.suppress(RuntimeError):  # the rank that serves the store may have finished
        first = store.compare_set(key, "", own).decode()
        if json.loads(first)["time"] < _started:
            first = store.compare_set(key, first, own).decode()
        if first == own and _passes[loop] > _PASSES_KEPT:
            store.delete_key(f"tf2torch/{loop}/{_passes[loop] - _PASSES_KEPT}")
    other = json.loads(first)
    if other["time"] >= _started and other["terms"] != terms:
        raise ValueError(_describe(terms, other["terms"], distributed.get_rank(), other["rank"]))


def _describe(own: dict[str, str], theirs: dict[str, str], rank: int, other: int) -> str:
    names = [name for name in {**own, **theirs} if own.get(name) != theirs.get(name)]
    differences = "; ".join(
        f"the {_NAMES.get(name, name)} is {own.get(name)} on rank {rank}, but {theirs.get(name)} "
        f"on rank {other}"
        for name in names
    )
    topics = {_TOPICS.get(name.rpartition(" ")[2], "arguments") for name in names}
    advice = next(advice for topic, advice in _ADVICE.items() if topic in topics)
    return f"The ranks would repeat some records and miss others: {differences}. {advice}"


def _brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 100 else f"{text[:70]}... ({_digest(text)})"


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
