import pytest
import torch
from torch.utils.data import DataLoader

from tests.support.helpers import at_epoch, ids_of, numbered, plain, steps_of, write
from tf2torch import (
    Fixed,
    Loader,
    TFDataset,
    TFRecordDataset,
    VarLen,
    WorkerSafetyError,
    worker_init_fn,
)


def numbers(shard):
    import tensorflow as tf

    return (
        tf.data.Dataset.range(40)
        .shuffle(40, shard.seed)
        .shard(shard.count, shard.index)
        .map(lambda i: {"id": i})
    )


def test_ranks_and_workers_each_get_their_own_shard_after_tensorflow_has_run(tf):
    tf.constant(1) + 1
    loaders = [
        Loader(TFDataset(numbers, rank=rank, world_size=2), num_workers=2) for rank in range(2)
    ]
    first, second = ([ids_of(loader) for loader in loaders] for _ in range(2))
    assert sorted(first[0] + first[1]) == sorted(second[0] + second[1]) == list(range(40))
    assert first != second


def test_a_pipeline_that_ignores_its_shard_never_duplicates_data(tf):
    ready = tf.data.Dataset.range(3)
    assert (
        plain(list(TFDataset(ready)))
        == plain(list(Loader(TFDataset(lambda shard: ready))))
        == [0, 1, 2]
    )
    for source in [
        TFDataset(lambda shard: ready, rank=0, world_size=2),
        TFDataset(ready, rank=0, world_size=2),
        Loader(TFDataset(ready), num_workers=2),
    ]:
        with pytest.raises(WorkerSafetyError, match=r"shard\(shard.count, shard.index\)"):
            list(source)


def test_steps_is_each_ranks_length_and_running_short_raises(tf):
    loader = Loader(
        TFDataset(numbers, steps=7, transform=lambda item: {"id": -item["id"]}), num_workers=2
    )
    assert (len(loader), len(ids_of(loader)), loader.state_dict()["epoch"]) == (7, 7, 1)
    with pytest.raises(ValueError, match="ended after 40 of its 41"):
        list(TFDataset(numbers, steps=41))


@pytest.mark.parametrize("copy", [True, False])
def test_an_edit_reaches_a_later_epoch_only_without_copy(tf, copy):
    dataset = TFDataset(tf.data.Dataset.range(1, 5).batch(2).cache(), copy=copy)
    for batch in dataset:
        batch.zero_()
    assert plain(list(dataset)) == ([[1, 2], [3, 4]] if copy else [[0, 0], [0, 0]])


def test_old_parsing_code_keeps_the_datasets_order_and_is_traced_once(tf, tmp_path):
    traces = []

    def parse(serialized):
        traces.append(1)
        return tf.io.parse_example(serialized, {"id": tf.io.FixedLenFeature([], tf.int64)})

    options = {"batch_size": 8, "shuffle": True, "rank": 1, "world_size": 2}
    dataset = TFRecordDataset(numbered(tmp_path, [50, 31]), bytes, tf_transform=parse, **options)
    assert (
        steps_of(dataset)
        == steps_of(Loader(at_epoch(dataset), num_workers=2))
        == steps_of(TFRecordDataset(tmp_path, **options))
    )
    assert len(traces) == 1


@pytest.mark.parametrize("batch_size", [None, 2])
def test_tf_transform_is_traced_once_whatever_the_lengths_and_runs_first(tf, tmp_path, batch_size):
    path = write(
        tmp_path / "data",
        [
            {"n": [i] * (i // 2), "words": ["w"] * (i // 2), "pair": [i, i], "name": "x"}
            for i in range(5)
        ],
    )
    traces = []

    def function(item):
        traces.append(item["pair"].shape[-1])
        return {
            "sum": tf.reduce_sum(item["n"], -1),
            "text": tf.strings.reduce_join(item["words"], -1) + item["name"],
        }

    features = {
        "n": VarLen(int),
        "words": VarLen(bytes),
        "pair": Fixed(int, (2,)),
        "name": Fixed(str),
    }
    items = list(
        TFRecordDataset(
            path,
            features,
            batch_size=batch_size,
            tf_transform=function,
            transform=lambda item: (torch.neg(item["sum"]), item["text"]),
        )
    )
    expected = (
        [[[0, 0], [b"x"] * 2], [[-2, -3], [b"wx"] * 2], [[-8], [b"wwx"]]]
        if batch_size
        else [[0, b"x"], [0, b"x"], [-2, b"wx"], [-3, b"wx"], [-8, b"wwx"]]
    )
    assert (plain(items), traces) == (expected, [2])


def test_a_forking_dataloader_raises_with_the_fix_instead_of_hanging(tf, tmp_path):
    existing = tf.ones([200, 200])
    numbered(tmp_path, [8])

    def forked(dataset, **options):
        return list(
            DataLoader(
                dataset,
                batch_size=None,
                num_workers=1,
                multiprocessing_context="fork",
                timeout=60,
                **options,
            )
        )

    for attempt in [
        lambda: forked(TFDataset(numbers)),
        lambda: forked(TFRecordDataset(tmp_path, tf_transform=lambda item: item)),
        lambda: forked(TFRecordDataset(tmp_path, transform=lambda item: tf.constant([1, 2]) * 2)),
        lambda: forked(
            TFRecordDataset(tmp_path, transform=lambda item: tf.matmul(existing, existing))
        ),
        lambda: forked([1], worker_init_fn=worker_init_fn),
    ]:
        with pytest.raises(WorkerSafetyError, match="forkserver"):
            attempt()
    assert ids_of(forked(TFRecordDataset(tmp_path))) == list(range(8))
    assert sorted(
        ids_of(Loader(DataLoader(TFDataset(numbers), batch_size=None, num_workers=2)))
    ) == list(range(40))


def test_tf_transform_runs_on_windows_and_a_bare_pipeline_is_pointed_to_tfdataset(tf, tmp_path):
    path = write(tmp_path / "data", [{"x": [1, 2, 3], "s": ["a", "b", "c"]}])
    (batch,) = TFRecordDataset(path, batch_size=2, tf_transform=lambda b: b).windows(
        2, keys=["x", "s"]
    )
    assert plain(batch) == {"x": [[1, 2], [2, 3]], "s": [[b"a", b"b"], [b"b", b"c"]]}
    with pytest.raises(TypeError, match="TFDataset"):
        Loader(tf.data.Dataset.range(2))
