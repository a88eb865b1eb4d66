"""A saved state stands for an order, so the arithmetic behind each kind of unit must not change."""

import hashlib
import json

import pytest

from tests.support.documents import FEATURES, write_documents
from tests.support.helpers import plain
from tf2torch import Loader, Seed, TFRecordDataset

# Kind: (how to make it, a digest of a state and of the batches that follow it after a resize)
PINNED = {
    "split": (lambda d: d.random_split([0.3, 0.7], seed=5)[0], "b6fc54897b9e7492"),
    "offsets": (
        lambda d: d.subset(range(30)).windows({"tokens": [-1, 2]}, stride=9),
        "4177ea600d4b6a14",
    ),
    "packs": (lambda d: d.pack("tokens", 1024), "0d0c83fae361ae17"),
    "whole packs": (lambda d: d.pack("tokens", 1024, whole=True), "82fc725d736f7a8f"),
    "buckets": (lambda d: d.bucket("tokens", 4096), "937385072d95ac34"),
    "dealt in runs": (lambda d: d.pack("tokens", 1024), "daa70fe16f741d05"),
    "dealt from bands": (lambda d: d.pack("tokens", 1024, whole=True), "34a0cb155119832e"),
    "lanes": (lambda d: d, "5c730d108781f339"),
}
# As they were saved, where a new run may choose another.
SHUFFLES = {
    "packs": {"mode": "block", "block": 0, "window": 3690, "lanes": 1},
    "whole packs": {"mode": "block", "block": 0, "window": 3711, "lanes": 1},
    "buckets": {"mode": "global", "block": 0, "window": 0, "lanes": 1},
    "dealt in runs": {"mode": "block", "block": 0, "window": 50, "lanes": 1}
    | {"grouping": {"tokens": 20_000, "run": 5, "band": 0, "lanes": 0}},
    "dealt from bands": {"mode": "block", "block": 0, "window": 9, "lanes": 1}
    | {"is_staggered": True, "splits_clusters": True}
    | {"grouping": {"tokens": 20_000, "run": 0, "band": 2, "lanes": 7}},
    "lanes": {"mode": "block", "block": 0, "window": 90, "lanes": 64}
    | {"is_staggered": True, "splits_clusters": True, "ramps": True},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    lengths = [n * n % 997 for n in range(700)]  # more than one group of packs or buckets
    return write_documents(tmp_path_factory.mktemp("documents"), lengths, files=3)


@pytest.mark.parametrize("kind", PINNED)
def test_a_state_and_the_batches_after_it_stay_the_same(folder, kind):
    shape, pinned = PINNED[kind]

    def loader(rank, world):
        options = {"shuffle": True, "seed": 3, "rank": rank, "world_size": world}
        size = None if kind == "buckets" else 8
        features = {**FEATURES, "seed": Seed()}
        return Loader(
            shape(TFRecordDataset(folder, features, batch_size=size, **options)), device="cpu"
        )

    before, after = loader(0, 2), loader(1, 3)
    before.set_epoch(1)
    next(iter(before))
    state = before.state_dict()
    state["shuffles"] = [SHUFFLES.get(kind) or state["shuffles"][0]]
    after.load_state_dict(state)
    # The packs that were pinned had no seed.
    batches = [{k: v for k, v in b.items() if k != "seed" or "segment_ids" not in b} for b in after]
    found = json.dumps([state, plain(batches)], sort_keys=True)
    assert hashlib.sha256(found.encode()).hexdigest()[:16] == pinned


def test_the_length_follows_a_loaded_states_groups(folder):
    loader = Loader(TFRecordDataset(folder, FEATURES, shuffle=True).bucket("tokens", 4096))
    fresh, state = len(loader), loader.state_dict()
    loader.load_state_dict({**state, "shuffles": [SHUFFLES["dealt in runs"]]})
    assert len(loader) == sum(1 for _ in loader) == len(loader) != fresh
