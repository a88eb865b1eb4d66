"""Packs and buckets."""

import os

import numpy as np
import pytest
import torch

from tests.support.documents import FEATURES, small_groups, tokens_of, write_documents
from tests.support.helpers import flat, flip, plain, write
from tests.support.server import Server
from tf2torch import Fixed, Loader, ResidentLoader, SchemaError, Seed, TFRecordDataset, VarLen, mix
from tf2torch.order import bucketing, packing
from tf2torch.order.groups import Groups


def test_records_are_joined_end_to_end_with_positions_and_segments(tmp_path):
    records = [[1, 2, 3], [], [4], [5, 6, 7, 8, 9, 10]]
    path = write(
        tmp_path / "data",
        [{"a": x or None, "b": [v / 2 for v in x for _ in "ab"] or None, "n": 1} for x in records],
    )
    features = {"a": VarLen(torch.int16), "b": VarLen(Fixed(float, (2,)), pad=9), "n": Fixed(int)}
    (batch,) = TFRecordDataset(path, features, batch_size=9).pack(["a", "b"], 4)
    rows = [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 0, 0]]
    assert plain(batch) == {
        "a": rows,
        "b": [[[v / 2] * 2 for v in row] for row in rows],
        "position_ids": [[0, 1, 2, 0], [0, 1, 2, 3], [0, 1, 0, 0]],
        "segment_ids": [[1, 1, 1, 2], [1, 1, 1, 1], [1, 1, 0, 0]],
    }
    assert batch["a"].dtype == torch.int16
    assert len({value.untyped_storage().data_ptr() for value in batch.values()}) == 4


LENGTHS = [1 + (n * n) % 11 for n in range(200)]


@pytest.mark.parametrize("whole", [False, True])
def test_rows_change_with_the_epoch_but_not_with_the_ranks(tmp_path, monkeypatch, whole):
    small_groups(monkeypatch)
    folder = write_documents(tmp_path, LENGTHS, 2)

    def rows(epoch, world=1):
        found = []
        for rank in range(world):
            options = {"shuffle": True, "even": False, "rank": rank, "world_size": world}
            dataset = TFRecordDataset(folder, FEATURES, **options).pack("tokens", 32, whole=whole)
            dataset.set_epoch(epoch)
            found += plain(list(dataset))
        return sorted(found, key=str)

    first, second = rows(0), rows(1)
    assert first == rows(0, 3) and len(first) == len(second)
    assert sum(row in second for row in first) < len(first) / 2
    assert whole or sum(0 in row["tokens"] for row in first) == 1
    for row in first:
        for segment in range(1, max(row["segment_ids"]) + 1):
            places = [i for i, own in enumerate(row["segment_ids"]) if own == segment]
            piece, n = [row["tokens"][i] for i in places], row["tokens"][places[0]] // 1000 - 1
            assert [row["position_ids"][i] for i in places] == list(range(len(piece)))
            assert piece == list(range(piece[0], piece[0] + len(piece)))
            assert not whole or piece == tokens_of(n, LENGTHS[n])


def test_packs_and_buckets_of_a_long_tailed_corpus_are_full():
    lengths = np.random.default_rng(0).lognormal(np.log(500), 1, 100_000)
    lengths = np.clip(lengths, 1, 4096).astype(np.uint32)
    packs = packing.Packing(Groups(lengths, packing.usual_group(4096)), 4096, True)
    buckets = bucketing.Buckets(Groups(lengths, bucketing.usual_group(lengths, 16384)), 16384)
    assert lengths.sum() / (packs.edges[-1] * 4096) > 0.97
    assert lengths.sum() / (buckets.count * 16384) > 0.9


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("kind", ["pack", "whole", "bucket"])
def test_an_epoch_downloads_the_data_about_once(tmp_path, monkeypatch, kind, compression):
    monkeypatch.setattr("tf2torch.order.packing._FEWEST_TOKENS", 1)
    monkeypatch.setattr("tf2torch.order.bucketing._MOST_BATCHES", 32)
    rng = np.random.default_rng(0)
    records = [{"tokens": rng.integers(2**60, size=n)} for n in rng.integers(1, 200, 4000)]
    paths = [write(tmp_path / str(n), records[n::2], compression) for n in range(2)]
    with Server(tmp_path) as server:
        dataset = TFRecordDataset(
            [f"{server.url}/{n}" for n in range(2)],
            {"tokens": VarLen(int)},
            shuffle=True,
            shuffle_buffer_mb=0.5,
        )
        if kind == "bucket":
            dataset = dataset.bucket("tokens", 400)
        else:
            dataset = dataset.pack("tokens", 200, whole=kind == "whole")
        steps, server.sent = len(dataset), 0
        assert sum(1 for _ in dataset) == steps
        assert server.sent < 1.15 * sum(path.stat().st_size for path in paths)


@pytest.mark.filterwarnings("ignore:Skipped")
def test_a_record_that_is_damaged_after_it_was_measured_becomes_padding(tmp_path):
    path = write_documents(tmp_path, [2, 3, 2]) / "part-00000"
    dataset = TFRecordDataset(path, FEATURES, on_error="skip", batch_size=1).pack("tokens", 8)
    assert len(dataset) == 1
    stamp = path.stat().st_mtime_ns
    flip(path, path.stat().st_size // 2)
    os.utime(path, ns=(stamp, stamp))
    for source in (dataset, Loader(dataset, num_workers=1)):
        assert plain(list(source)) == [
            {
                "tokens": [[1000, 1001, 0, 0, 0, 3000, 3001, 0]],
                "position_ids": [[0, 1, 0, 0, 0, 0, 1, 0]],
                "segment_ids": [[1, 1, 0, 0, 0, 2, 2, 0]],
            }
        ]


def test_what_cannot_be_packed_or_bucketed_is_named_and_the_advice_works(tmp_path):
    path = write(
        tmp_path / "data", [{"a": [1] * n, "b": [1, 1], "s": ["x"] * n} for n in (2, 9, 1)]
    )
    dataset = TFRecordDataset(path, {"a": VarLen(int), "b": VarLen(int), "s": VarLen(bytes)})
    short = dataset.filter(lambda batch: batch["a"].lengths <= 4, keys="a")
    cut = dataset.derive(lambda record: {"a": record["a"][:4]}, keys="a")
    for shape, steps in [
        (lambda d: d.pack("a", 4, whole=True), 2),
        (lambda d: d.bucket("a", 4), 2),
    ]:
        with pytest.raises(SchemaError, match=r"record 1 .*'a' has 9 values, but \w+ is 4\."):
            len(shape(dataset))
        assert (len(list(shape(short))), len(list(shape(cut)))) == (1, steps)
    with pytest.raises(SchemaError, match=r"record 1 .*'b' has 2 steps, but 'a' has 9"):
        len(dataset.pack(["a", "b"], 4))
    with pytest.raises(TypeError, match="needs numbers"):
        dataset.pack("s", 4)
    with pytest.raises(ValueError, match="batch_size is 2"):
        TFRecordDataset(path, batch_size=2).bucket("a", 9)
    buckets = dataset.bucket("s", 9)
    assert buckets.batch_size is None and sorted(flat(b["s"] for b in buckets))[0] == [b"x"]
    for use in (
        lambda d: d.records,
        lambda d: ResidentLoader(d, 1),
        lambda d: mix([d], [1], steps=1),
    ):
        with pytest.raises(TypeError, match="bucket"):
            use(buckets)


def test_a_derived_length_that_changes_is_caught(tmp_path):
    dataset, size = TFRecordDataset(write_documents(tmp_path, [3, 3]), FEATURES), [2]
    changing = dataset.derive(lambda r: {"x": r["tokens"][: size[0]]}, keys="tokens")
    shaped = [changing.pack("x", 4), changing.bucket("x", 4), changing.windows(1, keys=["x"])]
    assert [len(each) for each in shaped] == [1, 1, 4]
    size[0] = 3
    for each in shaped:
        with pytest.raises(SchemaError, match=r"3 steps, but 2 were measured.*same length each"):
            list(each)


def batches_of(folder, world, **options):
    features = {**FEATURES, "tokens": VarLen(int, pad=0)}
    ranks = (
        TFRecordDataset(folder, features, rank=r, world_size=world, **options) for r in range(world)
    )
    return [list(dataset.bucket("tokens", 40)) for dataset in ranks]


def test_buckets_keep_the_budget_and_change_companions(tmp_path):
    folder = write_documents(tmp_path, LENGTHS)
    epochs = [batches_of(folder, 1, shuffle=True, seed=seed)[0] for seed in (0, 1)]
    assert all(batch["tokens"].numel() <= 40 for batch in flat(epochs))
    assert sum(batch["tokens"].numel() for batch in epochs[0]) < 1.05 * sum(LENGTHS)
    first, second = ({frozenset(b["n"].tolist()) for b in epoch} for epoch in epochs)
    assert len(first) == len(second) > 4 * len(first & second)


def test_buckets_are_divided_dropped_or_left_uneven(tmp_path):
    folder = write_documents(tmp_path, [4] * 50)  # five batches of ten

    def sizes(world, **options):
        return [[len(b["n"]) for b in rank] for rank in batches_of(folder, world, **options)]

    assert sizes(2) == [[10, 10, 10], [10, 5, 5]]
    assert sizes(2, drop_last=True) == [[10, 10], [10, 10]]
    assert sizes(2, even=False) == [[10, 10, 10], [10, 10]]
    assert sorted(flat(sizes(17))) == [2] * 4 + [3] * 10 + [4] * 3


def test_a_pair_has_one_segment_id_even_if_a_side_is_empty_and_a_row_has_a_seed(tmp_path):
    pairs = [{"a": [1, 2, 3], "b": []}, {"a": [4], "b": [5, 6]}, {"a": [7, 8], "b": [9]}]
    features = {"a": VarLen(torch.int64), "b": VarLen(torch.int64), "seed": Seed()}
    dataset = TFRecordDataset(write(tmp_path / "a", pairs), features, batch_size=9)
    packs = dataset.pack({"a": 4, "b": 2}, whole=True)
    (batch,), (again,) = packs, packs
    assert {key: value.tolist() for key, value in batch.items() if key != "seed"} == {
        "a": [[4, 1, 2, 3], [7, 8, 0, 0]],
        "position_ids/a": [[0, 0, 1, 2], [0, 1, 0, 0]],
        "segment_ids/a": [[1, 2, 2, 2], [1, 1, 0, 0]],
        "b": [[5, 6], [9, 0]],
        "position_ids/b": [[0, 1], [0, 0]],
        "segment_ids/b": [[1, 1], [1, 0]],
    }
    assert len({*batch["seed"].tolist(), *again["seed"].tolist()}) == 4
    assert dataset.pack({"a": 6, "b": 5}).records[0]["segment_ids/b"].tolist() == [2, 2, 3, 0, 0]
    with pytest.raises(SchemaError, match=r"record 1 .* 'b' has 2 values, but its length is 1"):
        len(dataset.pack({"a": 4, "b": 1}))
    with pytest.raises(SchemaError, match="give pack a mapping"):
        len(dataset.pack(["a", "b"], 4))
