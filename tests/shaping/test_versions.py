"""What is measured through functions with a version is measured once, and never goes stale."""

import os
import shutil
import threading

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from tests.support.documents import FEATURES, write_documents
from tests.support.helpers import ROOT, flip, plain, write
from tests.support.server import Server
from tf2torch import Seed, TFRecordDataset, VarLen, from_tfds, mix, to_tfds

LENGTHS = [3 + n % 7 for n in range(2000)]


@pytest.fixture
def folder(tmp_path):
    for path in write_documents(tmp_path / "data", LENGTHS, files=4).iterdir():
        os.utime(path, (10**9, 10**9))  # which the test server also gives as the ETag
    return tmp_path / "data"


def chain(paths, seen, least=5, factor=2, version=1):
    """The statistics, and the first windows, of a filtered and derived dataset."""

    def is_long(batch):
        seen.extend(["filter"] * len(batch["tokens"]))
        return batch["tokens"].lengths >= least

    def scaled(record):
        seen.append("derive")
        return {"x": record["tokens"] % 1000 * factor, "even": record["tokens"] % 2 == 0}

    dataset = TFRecordDataset(paths, FEATURES, batch_size=3, shuffle=True)
    dataset = dataset.filter(is_long, keys="tokens", version=version)
    dataset = dataset.derive(scaled, keys="tokens", version=version)
    statistics = dataset.statistics("x")["x"]
    windows = dataset.windows(2, keys=["x"], where="even")
    return windows, [len(windows), statistics.count, statistics.mean.item(), statistics.q99.item()]


def expected(least=5, factor=2):
    kept = [length for length in LENGTHS if length >= least]
    values = factor * np.concatenate(list(map(np.arange, kept)))
    steps = -(-sum(length // 2 for length in kept) // 3)
    return pytest.approx([steps, len(values), values.mean(), np.quantile(values, 0.99)])


def test_a_second_start_runs_only_its_trials(folder):
    first, second, unversioned = [], [], []
    assert chain(folder, first)[1] == chain(folder, second)[1] == expected()
    assert len(first) > 4000 and 0 < second.count("filter") < 40 and len(second) < 150
    for _ in range(2):
        unversioned.clear()
        assert chain(folder, unversioned, version=None)[1] == expected()
        assert len(unversioned) > 4000


@pytest.mark.parametrize("change", [{"least": 6}, {"least": 4}, {"factor": 3}])
def test_a_stale_version_is_refused_and_a_new_one_works(folder, change):
    chain(folder, [])
    with pytest.raises(ValueError, match=r"record \d+.* under version '1' .*Give a new version"):
        chain(folder, [], **change)
    assert chain(folder, [], **change, version="2")[1] == expected(**change)
    assert chain(folder, [])[1] == expected()


def test_a_filter_that_keeps_few_is_tried_on_those_too(folder):
    dataset = TFRecordDataset(folder, FEATURES)
    dataset.filter(lambda batch: batch["n"] == 1234, keys="n", version=1)
    with pytest.raises(ValueError, match="under version '1'"):
        dataset.filter(lambda batch: batch["n"] == 1235, keys="n", version=1)


def test_a_version_stands_for_the_function_but_not_for_the_data_or_the_seed(folder):
    def ids(paths, fn, key, **options):
        dataset = TFRecordDataset(paths, {**FEATURES, "seed": Seed()}, **options)
        found = [dataset.filter(fn, keys=key, version=version) for version in (key, None)]
        versioned, plainly = ([int(record["n"]) for record in each] for each in found)
        assert versioned == plainly
        return versioned

    paths = sorted(folder.iterdir())
    for listed in (paths, paths[::-1], paths[1:]):
        ids(listed, lambda batch: batch["id"] % 777 == 0, "id")
    assert ids(paths, is_drawn, "seed") != ids(paths, is_drawn, "seed", seed=1)
    ids(paths, lambda batch: batch["n"] % 400 == 0, "n")
    write(paths[1], [{"n": 0, "tokens": [1]}] * 3)
    assert ids(paths, lambda batch: batch["n"] % 400 == 0, "n") == [0, 400, 0, 0, 0, 1200, 1600]


def is_drawn(batch):
    return batch["seed"] % 100 == 0


def test_saved_measurements_spare_another_machine_its_scans(folder, cache, command):
    windows, _ = chain(folder, [])
    written = mix([windows], [1], steps=1).save_measurements()
    assert len(written) == 3 and sorted(written) == sorted(map(str, folder.glob("*.index")))
    command("index", folder)
    shutil.rmtree(cache)
    with Server(folder) as server:
        urls, seen = f"{server.url}/part-{{00000..00003}}", []
        assert chain(urls, seen)[1] == expected() and len(seen) < 150
        shutil.rmtree(cache)
        with pytest.raises(ValueError, match="under version '1'"):
            chain(urls, [], least=6)
    assert chain(folder, [])[1] == expected()  # nothing of the refused one was kept
    shutil.rmtree(cache)
    flip(written[0], 20)
    with pytest.warns(UserWarning, match="Ignoring .*Write it again with save_measurements"):
        assert chain(folder, [])[1] == expected()


def test_what_was_saved_is_not_used_for_a_file_with_a_few_other_values(tmp_path):
    def mean():
        dataset = TFRecordDataset(path)
        return dataset.statistics("x")["x"].mean.item(), dataset.save_measurements()

    path = write(tmp_path / "a", [{"x": 1}] * 1000)
    assert mean()[0] == 1
    write(path, [{"x": 101 if n == 555 else 1} for n in range(1000)])
    with pytest.warns(UserWarning, match="modification times or ETags"):
        assert mean()[0] == pytest.approx(1.1)


@pytest.mark.parametrize("changed", [lambda x: 1e-8 * x.flip(0), lambda x: 3e-8 * x])
def test_statistics_notice_swapped_positions_and_tiny_scales(tmp_path, changed):
    dataset = TFRecordDataset(write(tmp_path / "a", [{"x": [6.0, 1.0]}] * 9))
    dataset.derive(lambda r: {"y": 1e-8 * r["x"]}, keys="x", version=1).statistics("y")
    with pytest.raises(ValueError, match="under version '1'"):
        dataset.derive(lambda r: {"y": changed(r["x"])}, keys="x", version=1).statistics("y")


def test_a_second_start_does_not_download_its_way_to_records_deep_in_a_stream(tmp_path):
    noise = np.random.default_rng(0)
    records = ({"n": n, "t": noise.integers(2**60, size=500)} for n in range(2000))
    size = write(tmp_path / "a", records, "gzip").stat().st_size
    write(tmp_path / "empty", [])
    with Server(tmp_path) as server:
        for _ in range(2):
            server.sent = 0
            late = TFRecordDataset([f"{server.url}/a", f"{server.url}/empty"])
            late = late.filter(lambda batch: batch["n"] > 1800, keys="n", version=1)
            late = late.derive(lambda record: {"u": record["t"][:9]}, keys="t", version=1)
            assert (late.statistics("u")["u"].count, len(late.pack("u", 9))) == (199, 199)
    assert server.sent < 0.15 * size


def test_what_a_release_saved_is_still_found(folder):
    for path in (ROOT / "tests/released/measured").iterdir():
        shutil.copy(path, folder)
    assert chain(folder, seen := [])[1] == expected() and len(seen) < 150


def test_what_lacks_a_version_is_not_saved(folder):
    dataset = TFRecordDataset(folder, FEATURES).filter(lambda b: b["n"] > 5, keys="n")
    with pytest.warns(UserWarning, match="Pass version= to each"):
        assert dataset.save_measurements() == []
    with pytest.raises(TypeError, match="version must be a string or an integer"):
        dataset.derive(dict, keys="n", version=0.1)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_stock_workers_measure_derived_lengths_once(folder, tmp_path, method):
    def shortened(record):
        with open(tmp_path / "log", "ab") as log:
            log.write(b".")
        return {"short": record["tokens"][:3]}

    dataset = TFRecordDataset(folder, FEATURES, batch_size=2, rank=0, world_size=100)
    packs = dataset.derive(shortened, keys="tokens").pack("short", 6)
    loader = DataLoader(packs, None, num_workers=1, multiprocessing_context=method)
    batches = [plain(list(loader)) for _ in range(2 if method == "fork" else 1)]
    assert batches[0] == batches[-1] == plain(list(packs))
    assert 2000 < (tmp_path / "log").stat().st_size < 2200


def test_a_scan_keeps_to_the_datasets_threads(folder, monkeypatch):
    threads = set()

    def noted(record):
        threads.add(threading.get_ident())
        return {"copy": record["tokens"]}

    monkeypatch.setattr("tf2torch.formats.store.thread_budget", lambda: 8)
    dataset = TFRecordDataset(folder, FEATURES, threads=1).derive(noted, keys="tokens")
    threads.clear()
    len(dataset.pack("copy", 8))
    assert len(threads) == 1


def test_quantiles_stay_exact_where_one_file_has_most_of_the_values(tmp_path, monkeypatch):
    values = [np.arange(5000.0) ** 2, *np.arange(30.0)[:, None]]
    paths = [write(tmp_path / str(n), [{"x": x.astype(np.float32)}]) for n, x in enumerate(values)]
    found = []
    for most in (6000, 3000):
        monkeypatch.setattr("tf2torch.shaping.moments._EXACT_NUMBERS", most)
        monkeypatch.setenv("TF2TORCH_CACHE", str(tmp_path / f"cache-{most}"))
        found += [TFRecordDataset(paths, {"x": VarLen(torch.float32)}).statistics("x")["x"].q99]
    exact = np.quantile(np.concatenate(values).astype(np.float32).astype(float), 0.99)
    assert found[0].item() == exact != found[1].item() == pytest.approx(exact, rel=0.01)


@pytest.mark.filterwarnings("error:Ignoring")
def test_statistics_that_were_saved_from_a_disk_serve_a_store_that_is_read_as_streams(tmp_path):
    to_tfds(({"x": n} for n in range(999)), tmp_path, "train")
    (tmp_path / "tf2torch.index").unlink()

    def mean_in(folder):
        dataset = from_tfds(folder, "train").derive(lambda r: {"y": r["x"]}, keys="x", version=1)
        return dataset.statistics("y")["y"].mean, dataset

    mean_in(tmp_path)[1].save_measurements()
    with Server(tmp_path) as server:
        assert mean_in(server.url)[0] == 499
