"""The order depends on the data and the arguments, and on nothing that a machine has or suffers."""

import contextlib
import json
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings, strategies as st

from tests.support.helpers import flat, plain, write
from tests.support.server import Server
from tf2torch import Fixed, Loader, TFRecordDataset, VarLen, from_tfds, mix
from tf2torch.cli.main import app
from tf2torch.storage.access import Storage

SHARDS, EACH = 3, 40
NAMES = [f"x-train.tfrecord-{n:05}-of-{SHARDS:05}" for n in range(SHARDS)]
FEATURES = {"id": Fixed(int), "x": VarLen(int)}
SHAPES = {
    "records": lambda dataset: dataset,
    "filtered": lambda dataset: dataset.filter(lambda batch: batch["id"] % 3 > 0, keys="id"),
    "windows": lambda dataset: dataset.windows(2, keys=["x"]),
    "packs": lambda dataset: dataset.pack("x", 16),
    "mixed": lambda dataset: mix([dataset], [1], steps=9),
}
# What one machine can have or suffer, and another not.
ACCIDENTS = ["has scanned", "has run before", "keeps a copy", "cannot write", "misses the index"]


def write_tfds(folder, compression):
    for number, name in enumerate(NAMES):
        ids = range(number * EACH, (number + 1) * EACH)
        write(folder / name, ({"id": i, "x": [i] * (1 + i % 5)} for i in ids), compression)
    splits = [{"name": "train", "shardLengths": [EACH] * SHARDS}]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "x", "splits": splits}))
    leaves = {
        key: {"type": "Tensor", "content": {"shape": shape, "dtype": "int64"}}
        for key, shape in [("id", []), ("x", [None])]
    }
    (folder / "features.json").write_text(json.dumps({"type": "FeaturesDict", "content": leaves}))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for compression in (None, "gzip"):
        for kind in ("bare", "indexed"):
            write_tfds(root / f"{kind}-{compression}", compression)
        with mock.patch.dict("os.environ", TF2TORCH_CACHE=str(root / "cache")):
            app(
                ["index", str(root / f"indexed-{compression}"), "--lengths", "x"],
                standalone_mode=False,
            )
    with Server(root) as server:
        yield {"local": str(root), "remote": server.url}


def refusing_indexes():
    real = Storage.stat

    def stat(storage, path):
        if path.endswith(".index"):
            raise PermissionError(path)
        return real(storage, path)

    return mock.patch.object(Storage, "stat", stat)


@pytest.mark.parametrize("place", ["local", "remote"])
@pytest.mark.parametrize("is_tfds", [True, False], ids=["tfds", "paths"])
@settings(max_examples=12)
@given(
    folder=st.sampled_from(["bare-None", "bare-gzip", "indexed-None", "indexed-gzip"]),
    shape=st.sampled_from(list(SHAPES)),
    accidents=st.sets(st.sampled_from(ACCIDENTS), min_size=2),
    threads=st.integers(1, 4),
)
def test_no_cache_request_or_machine_reaches_the_order(
    root, place, is_tfds, folder, shape, accidents, threads
):
    paths = [f"{root[place]}/{folder}/{name}" for name in NAMES]

    def epoch(**options):
        options |= {"batch_size": 8, "shuffle": True, "shuffle_buffer_mb": 0.004}
        options |= {"features": FEATURES, "rank": 1, "world_size": 2}
        if is_tfds:
            dataset = from_tfds(f"{root[place]}/{folder}", "train", **options)
        else:
            dataset = TFRecordDataset(paths, **options)
        loader = Loader(SHAPES[shape](dataset), device="cpu")
        return loader.state_dict(), flat(plain(batch["x"]) for batch in loader)

    @contextlib.contextmanager
    def machine(can_write=True):
        with tempfile.TemporaryDirectory() as home, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            Path(home, "file").touch()
            cache = f"{home}/cache" if can_write else f"{home}/file/cache"
            with mock.patch.dict("os.environ", TF2TORCH_CACHE=cache):
                yield

    with machine():
        expected = epoch(threads=2)
    with machine("cannot write" not in accidents), contextlib.ExitStack() as stack:
        if "misses the index" in accidents:
            stack.enter_context(refusing_indexes())
        if "has scanned" in accidents:
            len(TFRecordDataset(paths[1:], bytes))
        if "has run before" in accidents:
            epoch()
        assert (
            epoch(threads=threads, cache_mb=5 if "keeps a copy" in accidents else None) == expected
        )


def test_skipping_does_not_guess_whether_an_index_would_count_otherwise(tmp_path, monkeypatch):
    data = bytearray(write(tmp_path / "a", [{"id": i, "x": [1]} for i in range(9)]).read_bytes())

    def stat(storage, path, real=Storage.stat):
        if path.endswith(".index"):
            raise OSError("no answer")
        return real(storage, path)

    monkeypatch.setattr(Storage, "stat", stat)
    dataset = TFRecordDataset(tmp_path / "a", FEATURES, on_error="skip")
    assert len(dataset) == 9
    with pytest.raises(OSError, match="no answer"):
        len(dataset.pack("x", 4))
    data[len(data) // 9] ^= 1  # the second header
    (tmp_path / "b").write_bytes(data)
    with pytest.raises(OSError, match="no answer"):
        len(TFRecordDataset(tmp_path / "b", FEATURES, on_error="skip"))
