import collections

import pytest
from torch.utils.data import DataLoader

from tests.support.helpers import at_epoch, flat, ids_of, numbered, steps_of, write
from tf2torch import Fixed, Loader, TFRecordDataset, VarLen, mix


@pytest.fixture
def make(tmp_path):
    numbered(tmp_path / "a", [20, 10])
    numbered(tmp_path / "b", [7], "gzip", start=1000)

    def mixed(batch_size=8, steps=10, seed=0, **options):
        return mix(
            [TFRecordDataset(tmp_path / n, batch_size=batch_size, **options) for n in "ab"],
            [3, 1],
            steps=steps,
            seed=seed,
        )

    return mixed


def passes_are_whole(ids):
    for source in (range(30), range(1000, 1007)):
        counts = collections.Counter(ids)
        assert max(counts[i] for i in source) - min(counts[i] for i in source) <= 1


@pytest.mark.parametrize("batch_size", [None, 8])
def test_sources_track_their_weights_and_cycle_across_epochs(make, batch_size):
    loader = Loader(make(batch_size, steps=10 if batch_size else 80))
    steps = steps_of(loader) + steps_of(loader)
    assert len(steps) == 2 * len(loader)
    for taken in range(len(steps)):
        ids = flat(steps[:taken])
        assert abs(sum(i >= 1000 for i in ids) - len(ids) / 4) <= 1
        passes_are_whole(ids)
    second = [i for i in flat(steps) if i >= 1000]
    assert second[:7] != second[7:14]
    if batch_size:
        assert len({tuple(i >= 1000 for i in step) for step in steps}) > 5


def test_a_mix_is_the_same_under_any_workers_and_set_epoch_is_absolute(make):
    loader = Loader(make())
    epochs = [steps_of(loader) for _ in range(3)]
    dataset = make()
    dataset.set_epoch(2)
    assert (
        steps_of(DataLoader(dataset, batch_size=None, num_workers=2))
        == steps_of(Loader(at_epoch(dataset, 2), num_workers=2))
        == epochs[2]
    )
    assert steps_of(make(seed=1)) != epochs[0]


def test_passes_stay_whole_over_ranks_and_resizes(make):
    state, seen = None, []
    for world, steps in [(3, 3), (2, 2), (9, 5), (1, 10)]:
        loaders = [Loader(make(4, rank=rank, world_size=world)) for rank in range(world)]
        for loader in loaders:
            if state:
                loader.load_state_dict(state)
            seen += ids_of(batch for _, batch in zip(range(steps), loader, strict=False))
        state = loaders[0].state_dict()
        passes_are_whole(seen)
    assert (state["epoch"], len(seen)) == (2, 4 * (9 + 4 + 45 + 10))


def test_rows_stay_together_through_padding_strings_and_own_transforms(tmp_path):
    features = {
        "id": Fixed(int),
        "padded": VarLen(int, pad=-1),
        "ragged": VarLen(int),
        "name": Fixed(str),
    }
    sources = []
    for n in (1, 3):
        path = write(
            tmp_path / str(n), [{"id": n, "padded": [n] * n, "ragged": [n] * n, "name": str(n)}] * 5
        )
        sources.append(
            TFRecordDataset(
                path, features, batch_size=4, transform=lambda b, n=n: {**b, "id": b["id"] * n}
            )
        )
    for batch in mix(sources, [1, 1], steps=3):
        rows = zip(
            batch["id"].tolist(),
            batch["padded"].tolist(),
            batch["ragged"].tolist(),
            batch["name"],
            strict=True,
        )
        assert sorted(rows) == [(1, [1, -1, -1], [1], "1")] * 2 + [(9, [3] * 3, [3] * 3, "3")] * 2


def test_sources_that_disagree_are_refused(tmp_path):
    one = TFRecordDataset(numbered(tmp_path / "a", [3]), batch_size=2)
    empty = TFRecordDataset(numbered(tmp_path / "empty", [0]), one.features, batch_size=2)
    for other, weights, message in [
        (TFRecordDataset(tmp_path / "a", batch_size=3), [1, 1], "batch_size"),
        (TFRecordDataset(tmp_path / "a", ["id"], batch_size=2), [1, 1], "feature 'pad'"),
        (one, [1], "weights"),
        (one, [1, -1], "weights"),
        (empty, [1, 1], "is empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            list(mix([one, other], weights, steps=1))


def test_transforms_that_give_different_keys_are_refused(tmp_path):
    numbered(tmp_path, [4])
    pair = [
        TFRecordDataset(tmp_path, batch_size=2, transform=t)
        for t in (None, lambda b: {**b, "y": b["id"]})
    ]
    with pytest.raises(ValueError, match=r"only some have the keys \{'y'\}"):
        list(mix(pair, [1, 1], steps=1))


@pytest.mark.parametrize("batch_size", [1, 2])
def test_each_global_batch_follows_the_weights(tmp_path, batch_size):
    paths, weights = [write(tmp_path / str(n), [{"id": n}] * 50) for n in range(3)], [5, 2, 1]

    def steps(rank):
        options = {"batch_size": batch_size, "rank": rank, "world_size": 16}
        return steps_of(mix([TFRecordDataset(path, **options) for path in paths], weights, steps=9))

    for batches in zip(*map(steps, range(16)), strict=True):
        counts = [flat(batches).count(n) for n in range(3)]
        assert counts == [2 * batch_size * weight for weight in weights]
