"""The cache folder changes no result, is private unless it is shared, and is bounded."""

import functools
import os
import stat
import tempfile

import fsspec
import pytest
import torch
from hypothesis import given, settings, strategies as st

from tests.support.helpers import ids_of, plain, write
from tests.support.stores import Store, records
from tf2torch import FeatureList, Fixed, TFRecordDataset, VarLen

FLAGS = dict.fromkeys(["early", "odd"], FeatureList(Fixed(torch.bool)))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    def record(n):
        steps = range(2 + n % 4)
        context = {
            "n": n if n % 3 else None,
            "m": -n,
            "a": [1] * (1 + n % 3),
            "b": [2] * (6 - n % 5),
        }
        return context, {"early": [t < 2 for t in steps], "odd": [t % 2 for t in steps]}

    return write(tmp_path_factory.mktemp("data") / "a", map(record, range(12)))


def windows(read, where, size, stride, pad):
    return list(read(FLAGS).windows(size, where=where, stride=stride, pad=pad))


def lengths(read, keys, method):
    dataset = read({"a": VarLen(int), "b": VarLen(int)})
    return list(dataset.bucket(keys, 9) if method == "bucket" else dataset.pack(keys[0], 9))


def scalars(read, key, dtype, default):
    return read({key: Fixed(dtype, default=default)}).statistics([key])[key].mean.tolist()


def one_of(function, *choices):
    return st.tuples(st.just(function), *map(st.sampled_from, choices))


USES = st.tuples(
    st.sampled_from([range(12), range(0, 12, 2), range(6)]),
    one_of(windows, list(FLAGS), [1, 2], [1, 2], [False, True])
    | one_of(lengths, [["a"], ["b"], ["a", "b"]], ["bucket", "pack"])
    | one_of(scalars, ["n", "m"], [torch.int8, torch.int64], [0, 7]),
)


def test_what_was_cached_before_changes_no_result(path, monkeypatch):
    def result(ids, use):
        return plain(use[0](lambda specs: TFRecordDataset(path, specs).subset(ids), *use[1:]))

    @functools.cache
    def alone(key):
        with monkeypatch.context() as patch, tempfile.TemporaryDirectory() as empty:
            patch.setenv("TF2TORCH_CACHE", empty)
            return result(*uses[key])

    uses = {}

    @settings(max_examples=150)
    @given(USES)
    def after_all_the_others(use):
        uses[repr(use)] = use
        assert result(*use) == alone(repr(use))

    after_all_the_others()


def test_two_servers_of_one_url_do_not_share_their_blocks():
    for ids in ([1, 2], [3, 4]):  # files of one name, size and ETag
        with Store("s3") as store:
            store.put("a", records(ids))
            assert ids_of(store.dataset("a", cache_mb=1)) == ids


def use_every_section(tmp_path):
    local = write(tmp_path / "a", [{"id": 1}], "gzip")
    fsspec.filesystem("memory").pipe_file(f"/{tmp_path.name}/a", local.read_bytes())
    for source in (local, f"memory://{tmp_path.name}/a"):
        TFRecordDataset(source, cache_mb=1).statistics("id")
        list(TFRecordDataset(source, cache_mb=1, shuffle="global"))


@pytest.mark.parametrize(("mode", "made"), [(0o755, 0o700), (0o2775, 0o770), (0o1777, 0o777)])
def test_entries_are_for_those_who_may_write_to_the_folder(tmp_path, cache, mode, made):
    cache.chmod(mode)
    (cache / "index-1").mkdir(0o755)
    (cache / "sample-1").mkdir()
    (cache / "sample-1" / ("0" * 40)).write_bytes(b"an earlier release's records")
    use_every_section(tmp_path)
    assert {each.name.partition("-")[0] for each in cache.iterdir()} == {
        "index",
        "sample",
        "measured",
        "blocks",
    }
    assert not (cache / "sample-1").exists()
    for entry in cache.rglob("*"):
        assert stat.S_IMODE(entry.stat().st_mode) & 0o777 == made & (
            0o777 if entry.is_dir() else 0o666
        )


def test_samples_are_evicted(tmp_path, cache, monkeypatch):
    monkeypatch.setattr("tf2torch.formats.sample.MOST_CACHED", 50_000)
    for number in range(8):
        fsspec.filesystem("memory").pipe_file(
            url := f"memory://{tmp_path.name}/{number}", records([1], 20_000)
        )
        TFRecordDataset(url)
    assert 20_000 < sum(entry.stat().st_size for entry in cache.glob("sample-*/*")) < 50_100


@pytest.mark.parametrize(("variable", "under"), [("XDG_CACHE_HOME", "."), ("HOME", ".cache")])
def test_reading_writes_to_the_cache_and_nothing_beside_the_data(
    tmp_path, monkeypatch, variable, under
):
    monkeypatch.delenv("TF2TORCH_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv(variable, str(tmp_path / "home"))
    path = write(tmp_path / "data/a", [{"tokens": [1] * n} for n in (1, 2, 3)])
    assert len(list(TFRecordDataset(path.parent).pack("tokens", 2))) == 3
    assert os.listdir(path.parent) == ["a"]
    assert os.listdir(tmp_path / "home" / under / "tf2torch")
