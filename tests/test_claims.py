"""What the manual states without exception, and no test of a feature already holds."""

import io
import json
import os
import struct
import threading
import time
import zlib

import PIL.Image
import pytest
import torch
from torch.utils.data import DataLoader

from tests.cli.test_command import command  # noqa: F401
from tests.helpers import ids_of, numbered, write
from tf2torch import (
    CorruptRecordError,
    Fixed,
    Image,
    Loader,
    SchemaError,
    Seed,
    Serialized,
    StepId,
    TFRecordDataset,
    VarLen,
    from_tfds,
)

SIDECAR_SUFFIXES = [".crc", ".json", ".idx", ".index", ".tfindex", ".spec", ".pbtxt", ".txt"]
SIDECAR_SUFFIXES += [".md", ".yaml", ".md5", ".sha256", ".log", ".py", ".html"]


@pytest.mark.filterwarnings("error")
def test_sidecars_are_left_out_in_silence_and_a_named_file_is_read_as_often_as_named(tmp_path):
    numbered(tmp_path, [2])
    suffixed = [f"other{suffix}" for suffix in SIDECAR_SUFFIXES]
    for name in [".hidden", "_SUCCESS", "README", "other_stats.pb", *suffixed]:
        write(tmp_path / name, [{"id": 9}])
    assert ids_of(TFRecordDataset(tmp_path)) == [0, 1]
    assert ids_of(TFRecordDataset([tmp_path / "README"] * 2)) == [9, 9]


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


@pytest.mark.parametrize(
    ("magic", "name"), [(b"\x28\xb5\x2f\xfd", "Zstandard"), (b"\x04\x22\x4d\x18", "LZ4")]
)
def test_a_compression_that_is_not_read_is_named(tmp_path, magic, name):
    (tmp_path / "a").write_bytes(magic + bytes(50))
    with pytest.raises(CorruptRecordError, match=name):
        TFRecordDataset(tmp_path / "a")


@pytest.mark.parametrize("wrap", [iter, Loader])
def test_a_transform_is_called_once_at_a_time_whatever_the_threads(tmp_path, wrap):
    busy = threading.Lock()

    def alone(batch):
        assert busy.acquire(blocking=False)
        time.sleep(0.001)  # lets another thread in, if there is one
        busy.release()
        return batch

    numbered(tmp_path, [60], padding=100_000)  # several tasks
    dataset = TFRecordDataset(tmp_path, batch_size=2, threads=4, transform=alone)
    assert ids_of(wrap(dataset)) == list(range(60))


def test_derive_may_change_its_input_in_place(tmp_path):
    path = write(tmp_path / "a", [{"x": [n] * n} for n in (1, 2, 3)])
    dataset = TFRecordDataset(path, batch_size=3)
    derived = dataset.derive(lambda record: {"y": record["x"].mul_(2)}, keys=["x"])
    for _ in range(2):
        (batch,) = derived
        assert batch["x"].tolist() == [[1], [2, 2], [3, 3, 3]]
        assert batch["y"].tolist() == [[2], [4, 4], [6, 6, 6]]


def png(side):
    """One pixel's data, under a header that says `side` x `side`."""
    encoded = io.BytesIO()
    PIL.Image.new("RGB", (1, 1)).save(encoded, "PNG")
    data = encoded.getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize("spec", [Seed(), StepId(), Image(1, "random")], ids=repr)
def test_before_windows_derive_refuses_what_differs_between_them(tmp_path, spec):
    path = write(tmp_path / "a", [{"x": [1, 2, 3], "varies": png(1)}])
    dataset = TFRecordDataset(path, {"x": VarLen(torch.int64), "varies": spec})
    derived = dataset.derive(lambda record: {"y": record["varies"]}, keys=["varies"])
    with pytest.raises(ValueError, match="differs between units"):
        derived.windows(2, keys=["x"])


def test_an_image_of_over_80_million_pixels_is_refused_from_its_header(tmp_path):
    path = write(tmp_path / "a", [{"image": png(9000)}])
    with pytest.raises(CorruptRecordError, match=r"80,?000,?000|80 million"):
        list(TFRecordDataset(path, {"image": Image()}))


def test_a_tensor_that_would_expand_past_1_gib_is_refused(tmp_path):
    # A TensorProto of floats, of 2**28 + 1 values, of which only one is stored.
    tensor = b"\x08\x01\x12\x08\x12\x06\x08\x81\x80\x80\x80\x01\x2a\x04" + bytes(4)
    path = write(tmp_path / "a", [{"x": tensor}])
    with pytest.raises(SchemaError, match=r"limit|1 GiB"):
        list(TFRecordDataset(path, {"x": Serialized(torch.float32, (-1,))}))


def test_tfds_metadata_of_over_64_mib_is_refused(tmp_path):
    with open(tmp_path / "dataset_info.json", "wb") as file:
        file.truncate((64 << 20) + 1)
    with pytest.raises(ValueError, match=f"limit for it is {64 << 20}"):
        from_tfds(tmp_path, "train")


def test_inspect_counts_much_data_only_when_asked(tmp_path, monkeypatch, command):  # noqa: F811
    monkeypatch.setattr("tf2torch.cli.count._LARGEST_COUNTED", 10)
    numbered(tmp_path, [3])
    assert json.loads(command("inspect", tmp_path, "--json")[1])["records"] is None
    assert json.loads(command("inspect", tmp_path, "--json", "--count")[1])["records"] == 3


def test_a_dead_worker_gives_the_words_that_troubleshooting_has(tmp_path):
    path = write(tmp_path / "a", [{"id": 0}])
    dataset = TFRecordDataset(path, {"id": Fixed(torch.int64)}, transform=lambda _: os._exit(1))
    with pytest.raises(RuntimeError, match=r"DataLoader worker \(pid.*\) exited unexpectedly"):
        list(DataLoader(dataset, num_workers=1, multiprocessing_context="fork"))
