import gc
import os

import numpy as np
import pytest
import torch

from tests.helpers import write
from tf2torch import TFRecordWriter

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
