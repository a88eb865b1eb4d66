import gc
import gzip
import os

import numpy as np
import pytest
import torch

from tests.support.helpers import frames, ids_of, plain, write
from tf2torch import TFRecordDataset, TFRecordWriter

VALUES = {
    "int": (-(2**63), "int64_list", [-(2**63)]),
    "bool": ([True, False], "int64_list", [1, 0]),
    "mixed": ([1, 2.5], "float_list", [1.0, 2.5]),
    "matrix": (np.arange(4, dtype=np.uint8).reshape(2, 2).T, "int64_list", [0, 2, 1, 3]),
    "nested": ([[1, 2], [3, 4]], "int64_list", [1, 2, 3, 4]),
    "tensor": (torch.tensor([1.5], dtype=torch.bfloat16, requires_grad=True), "float_list", [1.5]),
    "infinite": (float("inf"), "float_list", [float("inf")]),
    "text": ("é", "bytes_list", ["é".encode()]),
    "strings": ([b"a\0", "b"], "bytes_list", [b"a\0", b"b"]),
    "rows": ([[b"a\0"], [b"b"]], "bytes_list", [b"a\0", b"b"]),
    "empty": (np.zeros(0, np.float32), "float_list", []),
    "untyped": ([], None, None),
    "none": (None, None, None),
}


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_tensorflow_reads_what_we_write(tf, tmp_path, compression):
    records = [
        {key: value[0] for key, value in VALUES.items()},
        b"raw" * 200_000,
        ({"n": 1}, {"steps": [[1, 2], [3]]}),
    ]
    path = write(tmp_path / "new" / "data", records, compression)
    first, raw, sequence = (
        r.numpy() for r in tf.data.TFRecordDataset(str(path), (compression or "").upper())
    )
    for key, feature in tf.train.Example.FromString(first).features.feature.items():
        kind = feature.WhichOneof("kind")
        assert (kind, kind and list(getattr(feature, kind).value)) == VALUES[key][1:]
    assert raw == records[1]
    context, lists = tf.io.parse_single_sequence_example(
        sequence,
        {"n": tf.io.FixedLenFeature([], tf.int64)},
        {"steps": tf.io.RaggedFeature(tf.int64)},
    )
    assert (context["n"], lists["steps"].to_list()) == (1, [[1, 2], [3]])


@pytest.mark.parametrize(
    "value",
    [
        2**63,
        [1, 2**64],
        np.array([2**63], np.uint64),
        1e39,
        [1, "a"],
        {},
        1j,
        [[1], [2, 3]],
        object(),
    ],
)
def test_a_value_that_would_change_is_refused_and_the_rest_is_kept(tmp_path, value):
    with TFRecordWriter(tmp_path / "data") as writer:
        writer.write(b"kept")
        with pytest.raises((TypeError, ValueError), match="feature 'x'"):
            writer.write({"x": value})
    assert (tmp_path / "data").stat().st_size == 20


def test_an_error_leaves_no_partial_file_and_spares_the_old_one(tmp_path):
    old = write(tmp_path / "data", [b"old"]).read_bytes()
    with pytest.raises(KeyError), TFRecordWriter(tmp_path / "data") as writer:
        writer.write(bytes(1_000_000))
        raise KeyError
    assert (os.listdir(tmp_path), (tmp_path / "data").read_bytes()) == (["data"], old)
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"late")


def test_a_writer_that_is_never_closed_says_where_its_records_are(tmp_path):
    with pytest.warns(UserWarning, match="never closed") as warned:
        TFRecordWriter(tmp_path / "data").write(b"kept")
        gc.collect()
    (kept,) = tmp_path.iterdir()
    assert (kept.name[0], kept.stat().st_size, str(kept) in str(warned[0].message)) == (
        ".",
        20,
        True,
    )


def test_a_feature_keeps_its_type_and_a_refused_record_changes_nothing(tmp_path):
    with TFRecordWriter(tmp_path / "a") as writer:
        writer.write({"x": 0.5, "n": [1]}, {"steps": [0, 0.5]})
        for record, message in [
            ({"new": 1, "n": 0.5}, "no spec reads both"),
            ({"x": "text"}, "no spec reads both"),
            ({"x": 2**24 + 1}, "would round it"),
        ]:
            with pytest.raises(TypeError, match=message):
                writer.write(record)
        writer.write({"x": 3, "n": np.zeros(0), "new": b"ok"}, {"steps": [2]})
    (batch,) = TFRecordDataset(tmp_path / "a", batch_size=2)
    found = {"x": [0.5, 3], "n": [[1], []], "new": [[], [b"ok"]], "steps": [[0, 0.5], [2]]}
    assert plain(batch) == found


def test_a_compressed_name_is_compressed(tmp_path):
    for name in ("a.gz", "b.tfrecord.GZ-00000-of-00002"):
        assert gzip.decompress(write(tmp_path / name, [b"x"]).read_bytes()) == frames([b"x"])


def write_shards(path, count, **options):
    """Three records fit in a shard."""
    with TFRecordWriter(path, shard_mb=1 / 1024, **options) as writer:
        for number in range(count):
            writer.write({"id": number, "pad": bytes(280)})
    return writer.paths


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".index"}


@pytest.mark.parametrize(("suffix", "compression"), [("", None), (".gz", "gzip")])
def test_shards_are_numbered_and_replace_an_older_set(tf, tmp_path, suffix, compression):
    write(tmp_path / f"data2-00000-of-00001{suffix}", [], compression)
    for count, shards in [(10, 4), (4, 2), (0, 1)]:
        paths = write_shards(tmp_path / f"data{suffix}", count, compression=compression)
        names = [f"data-{n:05}-of-{shards:05}{suffix}" for n in range(shards)]
        assert sorted(contents(tmp_path)) == [*names, f"data2-00000-of-00001{suffix}"]
        assert paths == [str(tmp_path / name) for name in names]
        assert ids_of(TFRecordDataset(tmp_path / f"data@{shards}{suffix}")) == list(range(count))
        theirs = tf.data.TFRecordDataset(paths[0], (compression or "").upper())
        assert len(list(theirs)) == min(count, 3)


def test_a_set_of_shards_appears_whole_or_not_at_all(tmp_path):
    write_shards(tmp_path / "data", 4)
    before = contents(tmp_path)
    with pytest.raises(KeyError), TFRecordWriter(tmp_path / "data", shard_mb=0.001) as writer:
        for _ in range(5):
            writer.write(bytes(2000))  # each too large for a shard, so alone in one
        assert [name for name in sorted(contents(tmp_path)) if name[0] != "."] == sorted(before)
        assert len(contents(tmp_path)) == 2 + 5
        raise KeyError
    assert contents(tmp_path) == before
    (obstacle := tmp_path / "data-00002-of-00003").mkdir()
    with pytest.raises(IsADirectoryError):
        write_shards(tmp_path / "data", 9)
    obstacle.rmdir()
    assert contents(tmp_path) == before


def test_an_empty_array_does_not_turn_later_integers_into_floats(tmp_path):
    with pytest.raises(TypeError, match=r"\[\] has none"):
        write(tmp_path / "a", [{"x": np.array([])}, {"x": np.array([1, 2])}])
