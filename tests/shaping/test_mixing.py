"""On sorted data, the default shuffle mixes every kind of unit well, and reads about once."""

import gzip
import itertools
import threading

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from tests.support.helpers import COMPRESS, example, flat, ints, strings
from tests.support.server import Server
from tf2torch import Fixed, Loader, TFRecordDataset, VarLen, mix
from tf2torch.formats.tfrecord import cursor
from tf2torch.native import _core
from tf2torch.order.groups import deal
from tf2torch.order.sequences import ShuffledClusters, edges_of
from tf2torch.order.shuffle import Grouping

SPECS = {"t": VarLen(torch.int64), "y": Fixed(int)}


def write_sorted(folder, files, compression, classes=100, each=200, padding=400):
    """Each record's 16 tokens are its class plus 1."""
    frames = flat(
        [_core.frame(example(y=ints(y), t=ints(*[y + 1] * 16), x=strings(bytes(padding))))] * each
        for y in range(classes)
    )
    for number, part in enumerate(np.array_split(np.arange(len(frames)), files)):
        data = b"".join(frames[part[0] : part[-1] + 1])
        (folder / f"part-{number:05}").write_bytes(COMPRESS[compression](data))
    return sum(path.stat().st_size for path in folder.iterdir())


def urls(server, files):
    return f"{server.url}/part-{{00000..{files - 1:05}}}"


STORES = [(1, "gzip", False), (8, "gzip", False), (70, "zlib", False), (64, "gzip", True)]


@pytest.mark.parametrize(("files", "compression", "is_remote"), [*STORES, (2, None, True)])
def test_a_batch_of_records_or_windows_has_45_of_100_classes(
    tmp_path, files, compression, is_remote
):
    write_sorted(tmp_path, files, compression)
    with Server(tmp_path) as server:
        paths = urls(server, files) if is_remote else tmp_path
        dataset = TFRecordDataset(paths, SPECS, batch_size=256, shuffle=True, shuffle_buffer_mb=1)
        for source in (dataset, dataset.windows(16, keys=["t"]))[: 2 if compression else 1]:
            batches = [batch["y"] for batch in source]
            assert torch.cat(batches).bincount().tolist() == [200] * 100
            assert np.mean([len(batch.unique()) for batch in batches]) >= 45


@pytest.mark.parametrize(
    ("files", "compression", "is_remote"), [*STORES, (2, None, False), (2, None, True)]
)
def test_a_pack_or_bucket_has_most_of_ten_languages(tmp_path, files, compression, is_remote):
    write_sorted(tmp_path, files, compression, classes=10, each=2000)
    with Server(tmp_path) as server:
        paths = urls(server, files) if is_remote else tmp_path
        dataset = TFRecordDataset(paths, SPECS, shuffle=True, shuffle_buffer_mb=8)
        packs = [row["t"][row["t"] > 0] for row in dataset.pack("t", 1024, whole=True)]
        for units in (packs, [batch["t"].values for batch in dataset.bucket("t", 1024)]):
            assert torch.cat(units).bincount().tolist() == [0] + [32_000] * 10
            assert np.mean([len(unit.unique()) for unit in units]) > 8


def test_one_files_lanes_lie_elsewhere_in_each_epoch(tmp_path):
    write_sorted(tmp_path, 1, "gzip")
    dataset = TFRecordDataset(tmp_path, SPECS, batch_size=999, shuffle=True, shuffle_buffer_mb=0.1)
    first, second = (set(next(iter(Loader(at)))["y"].tolist()) for at in epochs_of(dataset))
    assert first != second


def epochs_of(dataset):
    for epoch in range(2):
        dataset.set_epoch(epoch)
        yield dataset


@pytest.mark.parametrize(("files", "compression"), [(2, None), (32, "gzip")])
@pytest.mark.parametrize("padding", [1000, 30_000])
def test_a_rank_downloads_under_twice_its_share_of_buckets(
    tmp_path, monkeypatch, files, compression, padding
):
    monkeypatch.setitem(COMPRESS, "gzip", lambda data: gzip.compress(data, 0))
    size = write_sorted(tmp_path, files, compression, 10, 2_000_000 // padding, padding)
    with Server(tmp_path) as server:
        options = {"shuffle": True, "shuffle_buffer_mb": 4, "rank": 2, "world_size": 4}
        buckets = TFRecordDataset(urls(server, files), SPECS, **options).bucket("t", 128)
        steps, server.sent = len(buckets), 0
        assert sum(1 for _ in buckets) == steps and server.sent < 2 * size / 4


def test_windows_that_straddle_lots_do_not_restart_their_stream(tmp_path, monkeypatch):
    write_sorted(tmp_path, 1, "gzip", classes=10, each=20)
    opened, stream = [], cursor.RecordStream
    with Server(tmp_path) as server:
        options = {"batch_size": 7, "shuffle": True, "shuffle_buffer_mb": 0.011}
        windows = TFRecordDataset(urls(server, 1), SPECS, **options).windows(2, keys=["t"])
        steps = len(windows)
        monkeypatch.setattr(
            cursor, "RecordStream", lambda *a, **k: opened.append(1) or stream(*a, **k)
        )
        assert sum(1 for _ in windows) == steps and len(opened) == 1


def test_a_mixtures_members_share_their_threads_and_download_what_the_pass_needs(tmp_path):
    size = write_sorted(tmp_path, 1, None, classes=2, each=500, padding=20_000)
    with Server(tmp_path) as server:
        rows = TFRecordDataset(urls(server, 1), SPECS, batch_size=100)
        members = [rows.subset(range(50 * n, 50 * n + 50)) for n in range(20)]
        for steps, most in [(2, 0.4), (10, 1.2), (50, 1.2)]:
            server.sent, threads = 0, []
            for _ in mix(members, [1] * 20, steps=steps):
                threads += [sum("tf2torch" in each.name for each in threading.enumerate())]
            assert server.sent < most * size and max(threads) <= 66


@given(
    st.lists(st.integers(0, 50), min_size=1, max_size=12).map(edges_of),
    st.builds(Grouping, run=st.integers(0, 3), band=st.integers(0, 5), lanes=st.integers(0, 9)),
)
def test_a_deal_has_each_record_once_and_never_goes_back_in_a_whole_file(edges, grouping):
    ids = deal(edges, grouping).take(np.arange(edges[-1]))
    assert sorted(ids) == list(range(edges[-1]))
    for start, stop in itertools.pairwise(edges) if not grouping.run + grouping.lanes else ():
        assert ids[(start <= ids) & (ids < stop)].tolist() == list(range(start, stop))


def test_many_clusters_are_shuffled_whole():
    lengths = np.random.default_rng(0).integers(0, 4, 5000)
    shuffled = ShuffledClusters(edges := edges_of(lengths), 7)
    ids = shuffled.take(np.arange(edges[-1]))
    assert sorted(ids) == list(range(edges[-1]))
    assert set(ids[1:][np.diff(ids) != 1]) <= set(edges)
    assert np.array_equal(shuffled.take(scattered := np.array([7000, 3, 4500])), ids[scattered])
