"""How tf.data pipelines go on, resume and draw, across epochs, ranks and workers."""

import itertools
import json

import pytest
from torch.utils.data import DataLoader

from tests.support.helpers import flat, numbered, run_script
from tf2torch import Loader, ResidentLoader, TFDataset, TFRecordDataset


def numbers(source):
    return flat(batch.reshape(-1).tolist() for batch in source)


def endless(shard):
    import tensorflow as tf

    records = tf.data.Dataset.range(1000).shard(shard.count, shard.index).repeat()
    return records.filter(lambda i: i >= 0).shuffle(20, seed=shard.seed).batch(2)


@pytest.mark.parametrize("workers", [0, 2])
def test_an_endless_pipeline_goes_on_across_epochs_and_resumes_within_one(tf, workers):
    def make(steps=6):
        return Loader(TFDataset(endless, steps=steps), num_workers=workers)

    whole, loader = numbers(make(24)), make()
    assert numbers(itertools.islice(loader, 1)) == whole[:2]
    assert numbers(loader) + numbers(loader) + numbers(itertools.islice(loader, 3)) == whole[:30]
    (resumed := make()).load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert numbers(resumed) + numbers(resumed) == whole[30:]
    assert numbers(loader) == whole[36:]


def test_it_goes_on_in_a_stock_dataloaders_workers_too(tf):
    whole = numbers(TFDataset(endless, steps=12))
    for keeps in (False, True):
        options = {"multiprocessing_context": "forkserver", "persistent_workers": keeps}
        loader = DataLoader(TFDataset(endless, steps=4), None, num_workers=1, **options)
        assert flat(numbers(loader) for _ in range(3)) == whole


def test_a_pipeline_that_ends_or_reads_the_epoch_is_made_anew_and_skips_what_was_consumed(tf):
    for steps, make, first in [
        (None, lambda shard: tf.data.Dataset.range(4), 0),
        (4, lambda shard: tf.data.Dataset.range(9).repeat().filter(lambda i: i < 9).take(5), 0),
        (4, lambda shard: tf.data.Dataset.range(100 * shard.epoch, 999).repeat(), 100),
    ]:
        loader, resumed = (Loader(TFDataset(make, steps=steps)) for _ in "ab")
        assert numbers(loader) + numbers(itertools.islice(loader, 2)) == [
            0,
            1,
            2,
            3,
            first,
            first + 1,
        ]
        resumed.load_state_dict(loader.state_dict())
        assert numbers(resumed) == [first + 2, first + 3]


def test_a_state_for_other_shards_restarts_its_epoch(tf):
    loader, resumed = (Loader(TFDataset(endless, steps=6, rank=0, world_size=n)) for n in (1, 2))
    list(itertools.islice(loader, 2))
    resumed.load_state_dict(loader.state_dict())
    with pytest.warns(UserWarning, match="epoch 0 restarts"):
        assert len(numbers(resumed)) == 12


def test_a_state_of_cac7989_continues_in_the_pipeline_of_its_own_epoch(tf):
    def make(shard):
        return tf.data.Dataset.range(50).shuffle(50, seed=shard.seed).repeat()

    loader = Loader(TFDataset(make, steps=5))
    state = {"version": 1, "source": "TFDataset", "shuffles": [], "epoch": 3}
    loader.load_state_dict({**state, "history": [[1, 1, 2]]})
    assert numbers(loader) == [32, 7, 13, 34, 14][2:]


@pytest.mark.parametrize("seed", [None, 5, "shard"])
def test_shuffles_agree_between_shards_and_differ_between_epochs(tf, tmp_path, seed):
    numbered(tmp_path, [1] * 20)

    def make(shard):
        index, own = shard.index, shard.seed if seed == "shard" else seed
        names = tf.data.Dataset.list_files(f"{tmp_path}/*", seed=own).shuffle(9, seed=own)
        names = names.shard(shard.count, index)
        return names.map(
            lambda name: tf.strings.to_number(tf.strings.substr(name, -5, 5), tf.int32)
        )

    orders = []
    try:
        for rank in range(2):
            tf.random.set_seed(rank)
            dataset = TFDataset(make, rank=rank, world_size=2)
            orders.append([numbers(dataset), numbers(dataset)])
    finally:
        tf.random.set_seed(None)
    for first, second in zip(*orders, strict=True):
        assert sorted(first + second) == list(range(20))
    assert orders[0][0] != orders[0][1]


@pytest.mark.parametrize("seed", [42, None])
def test_a_fixed_shuffle_divides_the_records_alike_in_every_epoch(tf, seed):
    def whole():
        return tf.data.Dataset.range(100).shuffle(100, seed, reshuffle_each_iteration=False)

    training = TFDataset(lambda _: whole().skip(20).shuffle(80))
    held_out = numbers(TFDataset(lambda _: whole().take(20)))
    epochs = [numbers(training) for _ in range(2)]
    assert sorted(held_out + epochs[0]) == sorted(held_out + epochs[1]) == list(range(100))
    assert epochs[0] != epochs[1]


def test_random_ops_differ_in_each_worker_and_epoch_and_a_seeded_run_repeats(tf, tmp_path):
    folder = numbered(tmp_path, [4])

    def noise(_):
        import tensorflow as tf

        return tf.stack([tf.random.uniform([], seed=1), tf.random.uniform([])])

    def pipeline(shard):
        import tensorflow as tf

        return tf.data.Dataset.range(4).shard(shard.count, shard.index).map(noise)

    for make in (
        lambda: TFDataset(pipeline),
        lambda: TFRecordDataset(folder, bytes, batch_size=1, tf_transform=noise),
    ):
        loader = Loader(make(), num_workers=2)
        drawn = numbers(loader) + numbers(loader)
        assert len(set(drawn)) == 16
        assert numbers(Loader(make(), num_workers=2)) == drawn[:8]
    with pytest.warns(UserWarning, match="again for each epoch"):
        resident = ResidentLoader(make(), 2)
    assert len(set(numbers(resident) + numbers(resident))) == 16


def test_control_flow_is_converted_in_workers_also_where_a_server_imports_the_script(tmp_path):
    code = """
        import json, linecache, multiprocessing, sys, tensorflow as tf, tf2torch

        STEP = tf.constant(1)
        CELL = "def in_a_notebook(n):\\n    if n > 1:\\n        n = n * 10\\n    return n\\n"
        linecache.cache["/cell/1.py"] = len(CELL), None, CELL.splitlines(True), "/cell/1.py"
        exec(compile(CELL, "/cell/1.py", "exec"))

        def flip(batch):
            n = batch["id"]
            if n % 2 == 0:
                n = -n
            return in_a_notebook(n)

        if __name__ == "__main__":
            multiprocessing.set_start_method("forkserver")
            multiprocessing.set_forkserver_preload(["script"])
            dataset = tf2torch.TFRecordDataset(sys.argv[1], ["id"], tf_transform=flip)
            print(json.dumps([int(n) for n in tf2torch.Loader(dataset, num_workers=1)]))
    """
    assert run_script(tmp_path, code, numbered(tmp_path / "data", [4])) == [0, 1, -2, 30]
