"""`write_batch` and `features=`: what is written reads back equal, here and by protobuf."""

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given, settings, strategies as st

from tests.support.helpers import plain, raw_bytes
from tests.support.images import picture
from tf2torch import (
    FeatureList,
    Fixed,
    Hashed,
    Image,
    Lookup,
    Mask,
    Ragged,
    Raw,
    RecordId,
    Serialized,
    TFRecordDataset,
    TFRecordWriter,
    VarLen,
)

EDGES = [sign * 2**bits + d for bits in range(0, 63, 7) for d in (-1, 0) for sign in (1, -1)]
VALUES = {
    "int64_list": st.sampled_from(EDGES) | st.integers(-(2**63), 2**63 - 1),
    "float_list": st.floats(width=32, allow_nan=False),
    "bytes_list": st.binary(max_size=3) | st.sampled_from([bytes(n) for n in (120, 128, 16_380)]),
}
DTYPES = {"int64_list": torch.int64, "float_list": torch.float32, "bytes_list": bytes}


def written(path, *batches, **options):
    with TFRecordWriter(path, **options) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return writer.paths


@st.composite
def columns(draw):
    """By name: a kind, and for each row its list of values or, for a feature list, of steps."""
    rows, found = draw(st.sampled_from([1, 3, 17])), {}
    for name in draw(st.sets(st.text(max_size=3) | st.just("n" * 130), min_size=1, max_size=3)):
        kind, is_list = draw(st.sampled_from(list(VALUES))), draw(st.booleans())
        row = st.lists(VALUES[kind], max_size=3) | st.lists(VALUES[kind], max_size=1).map(
            lambda x: x * 40
        )
        row = st.lists(row, max_size=2) if is_list else row
        pattern = draw(st.lists(row, min_size=1, max_size=3))
        found[name] = kind, is_list, (pattern * rows)[:rows]
    return found


@settings(max_examples=120)
@given(columns())
def test_protobuf_and_our_parser_read_any_columns_as_they_were_given(tf, tmp_path, columns):
    specs = {name: VarLen(DTYPES[kind]) for name, (kind, _, _) in columns.items()}
    specs |= {name: FeatureList(specs[name]) for name, column in columns.items() if column[1]}
    batch = {name: rows for name, (_, _, rows) in columns.items()}
    (path,) = written(tmp_path / "a", batch, features=specs)
    (read,) = TFRecordDataset(path, specs, batch_size=99)
    assert plain(read) == batch
    for row, payload in enumerate(payloads := list(TFRecordDataset(path, bytes))):
        message = tf.train.SequenceExample.FromString(payload)
        assert message.ByteSize() == len(payload)
        for name, (kind, is_list, rows) in columns.items():
            if is_list:
                steps = message.feature_lists.feature_list[name].feature
                assert [list(getattr(step, kind).value) for step in steps] == rows[row]
            else:
                assert list(getattr(message.context.feature[name], kind).value) == rows[row]

    with TFRecordWriter(tmp_path / "b", features=specs) as writer:
        for record in TFRecordDataset(path, specs):
            writer.write(record)
    assert list(TFRecordDataset(tmp_path / "b", bytes)) == payloads


def ragged(rows, dim=0):
    return Ragged.from_rows(rows, dim)


def noise(*shape, dtype=torch.uint8, most=256):
    return torch.randint(most, shape, generator=torch.Generator().manual_seed(0)).to(dtype)


PLAIN = {
    "scalars": (Fixed(torch.int16), torch.tensor([1, -2], dtype=torch.int16)),
    "matrices": (Fixed(torch.float16, (2, 2)), noise(2, 2, 2, dtype=torch.float16).mT),
    "flags": (Fixed(torch.bool, 3), noise(2, 3, dtype=torch.bool, most=2)),
    "text": (Fixed(str), ["é", ""]),
    "words": (VarLen(bytes), [[], [b"a", b"\0"]]),
    "boxes": (VarLen(Fixed(float, 4)), ragged([torch.ones(0, 4), torch.rand(3, 4)])),
    "padded": (VarLen(int, pad=-1), torch.tensor([[1, -1], [2, 3]])),
    "nested": (
        FeatureList(VarLen(int)),
        Ragged(ragged([torch.arange(2)] * 3), torch.tensor([0, 0, 3])),
    ),
    "sentences": (FeatureList(VarLen(bytes)), [[], [[], [b"a", b"b"]]]),
    "id": (RecordId(), torch.arange(2)),
}
BY_SPEC = {
    "steps": (FeatureList(Fixed(float, 2)), ragged([torch.rand(3, 2), torch.rand(1, 2)])),
    "exact": (Raw(torch.float64, (2,)), torch.rand(2, 2, dtype=torch.float64)),
    "brain": (
        Raw(torch.bfloat16, (2, -1)),
        ragged([torch.rand(2, n).bfloat16() for n in (1, 3)], 1),
    ),
    "sized": (Raw(torch.uint8, ("h", "w", 3)), [noise(2, 3, 3), noise(4, 1, 3)]),
    "frames": (VarLen(Raw(torch.int8, 2)), ragged([noise(n, 2, dtype=torch.int8) for n in (2, 0)])),
    "proto": (
        Serialized(torch.int32, (-1, -1)),
        [noise(n, 3 - n, dtype=torch.int32) for n in (1, 2)],
    ),
    "strings": (Serialized(str, (2,)), [["a", "é"], ["", "b"]]),
    "class": (VarLen(Lookup(["a", "b"])), ragged([torch.tensor([1, 0]), torch.tensor([1])])),
    "photo": (Image((5, 6)), noise(2, 3, 5, 6)),
    "photos": (VarLen(Image(mode="RGBA")), [[noise(4, 2, 3)], [noise(4, 3, 3), noise(4, 1, 1)]]),
    "deep": (Image(mode=None), noise(2, 3, 4, 4, dtype=torch.uint16, most=65_536)),
    "depth": (Image(mode=None), torch.rand(2, 1, 4, 4)),
    "classes": (
        Mask(),
        torch.stack([noise(3, 3, dtype=torch.int64, most=most) for most in (9, 999)]),
    ),
}


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("has_specs", [False, True])
def test_any_batch_survives_a_round_trip(tmp_path, compression, has_specs):
    cases = PLAIN | (BY_SPEC if has_specs else {})
    specs, batch = ({key: case[part] for key, case in cases.items()} for part in (0, 1))
    options = {"features": specs if has_specs else None, "compression": compression}
    for name in "ab":
        (read,) = TFRecordDataset(written(tmp_path / name, batch, **options), specs, batch_size=2)
        assert plain(read) == plain(batch)
        assert [getattr(x, "dtype", 0) for x in read.values()] == [
            getattr(x, "dtype", 0) for x in batch.values()
        ]
        batch = read


def test_tensorflow_reads_what_its_own_specs_describe(tf, tmp_path):
    nested, ragged_feature = [[[1, 2], [], [3]], [], [[4]]], tf.io.RaggedFeature
    kinds = ["RowSplits", "RowLengths", "RowStarts", "RowLimits", "ValueRowIds"]
    features = {
        kind: ragged_feature(
            tf.int64, f"{kind}/values", [getattr(ragged_feature, kind)(f"{kind}/rows")]
        )
        for kind in kinds
    }
    features["sparse"] = tf.io.SparseFeature(["i", "j"], "v", tf.float32, [2, 3])
    dense = torch.tensor([[[0, 1.5, 0], [2, 0, 0]]] * 3) * torch.arange(3.0)[:, None, None]
    batch = {**dict.fromkeys(kinds, nested), "sparse": dense.to_sparse(), "t": dense.double()}
    paths = written(tmp_path / "a", batch, features=features | {"t": Serialized(torch.float64)})
    payloads = list(TFRecordDataset(paths, bytes))
    theirs = tf.io.parse_example(payloads, features | {"t": tf.io.FixedLenFeature([], tf.string)})
    assert all(theirs[kind].to_list() == nested for kind in kinds)
    assert tf.sparse.to_dense(theirs["sparse"]).numpy().tolist() == dense.tolist()
    assert tf.io.parse_tensor(theirs["t"][2], tf.float64).numpy().tolist() == dense[2].tolist()


def test_an_image_is_taken_as_a_file_as_pillows_or_with_its_channels_last(tmp_path):
    pixels = np.array(picture(6, 7))
    with TFRecordWriter(tmp_path / "a", features={"x": Image()}) as writer:
        writer.write({"x": PIL.Image.fromarray(pixels)})
        writer.write({"x": pixels})
    files = [record["x"] for record in TFRecordDataset(writer.paths)]
    paths = written(tmp_path / "b", {"x": files}, features={"x": Image()})
    (batch,) = TFRecordDataset(paths, {"x": Image()}, batch_size=2)
    assert raw_bytes(batch["x"].movedim(1, 3)) == 2 * pixels.tobytes()


@pytest.mark.parametrize(
    ("spec", "rows", "message"),
    [
        (None, [1, 2], "in row 2: it has 2 rows, but 'n' has 3"),
        (None, 5, "in row 0: it is a single int"),
        (None, [1.0, "a", 2.0], "in row 1: it is bytes here"),
        (None, np.array([1, 2, 2**63], np.uint64), "in row 2: a value is too large"),
        (None, [[0.5], [], [1e39]], "in row 2: a value is too large"),
        (None, torch.tensor([0, 2**24 + 1, 0]), "in row 1: it is int64 here, but float before"),
        (Fixed(torch.uint8), torch.tensor([1, 256, 3]), "in row 1: it has the value 256"),
        (Fixed(torch.uint8), np.array([1, 2, -1], np.int8), "in row 2: it has the value -1"),
        (Fixed(torch.float16), [1.0, 1e6, 0.0], "in row 1: it has the value 1000000"),
        (Fixed(torch.int64), [1, 2.5, 3], "in row 1: it is torch.float64, where torch.int64"),
        (Fixed(torch.float64), [0.5, 0.1, 1.0], "in row 1: a list of floats would round it"),
        (Fixed(float, (2,)), [[1, 2], [1, 2], [1]], r"in row 2: it has the shape \(1,\)"),
        (Fixed(float), [1.0, None, 2.0], "in row 1: it is None"),
        (Fixed(str), [b"a", b"b", b"\xff"], "in row 2: .*utf-8"),
        (VarLen(torch.int8), [[1], [], [2, 300]], "in row 2: it has the value 300"),
        (
            Raw(torch.int8, (-1, 2)),
            [noise(1, 2, most=9), noise(2, 1), []],
            "in row 1: it has the shape",
        ),
        (
            Raw(torch.uint8, ("n",)),
            [noise(0), noise(1), noise(1)],
            "in row 2: it needs another 'n'",
        ),
        (Lookup(["a"]), ["a", "b", "a"], "in row 1: it is not among the words"),
        (Hashed(9), torch.arange(3), "in row 0: its number stands for no one word"),
        (
            Image(4),
            [noise(3, 4, 4), noise(3, 4, 5), b""],
            r"in row 1: it has the shape \(3, 4, 5\)",
        ),
        (Image(), torch.rand(3, 3, 4, 4), "in row 0: it is torch.float32"),
    ],
)
def test_bad_input_names_its_key_and_row_and_leaves_the_file(tmp_path, spec, rows, message):
    with TFRecordWriter(tmp_path / "a", features={"x": spec} if spec else None) as writer:
        writer.write_batch([b"kept"] if spec else {"x": [0.5]})
        with pytest.raises((TypeError, ValueError), match=f"Cannot write feature 'x' {message}"):
            writer.write_batch({"n": [0, 1, 2], "x": rows})
    assert len(TFRecordDataset(writer.paths, bytes)) == 1


def test_a_value_may_be_missing_only_where_its_spec_allows(tmp_path):
    specs = {"x": Fixed(int, default=7), "y": VarLen(int), "z": Fixed(int)}
    with TFRecordWriter(tmp_path / "a", features=specs) as writer:
        writer.write_batch({"x": [None, 1], "y": [[2], None], "z": range(2)})
        writer.write({"z": 2})
        with pytest.raises(ValueError, match="'z': it is missing"):
            writer.write({"x": 1})
    (batch,) = TFRecordDataset(writer.paths, specs, batch_size=9)
    assert plain(batch) == {"x": [7, 1, 7], "y": [[2], [], []], "z": [0, 1, 2]}


def test_a_batch_is_cut_among_shards_as_its_records_would_be(tmp_path):
    batch = {"x": [bytes(n * 37 % 900) for n in range(50)]}
    with TFRecordWriter(tmp_path / "one/a", shard_mb=0.002) as writer:
        for value in batch["x"]:
            writer.write({"x": value})
    paths = written(tmp_path / "all/a", batch, shard_mb=0.002)
    assert [open(p, "rb").read() for p in paths] == [open(p, "rb").read() for p in writer.paths]  # noqa: SIM115
    assert len(paths) > 5


def test_a_frames_integers_stay_exact_beside_a_missing_one(tmp_path):
    import pandas
    import pyarrow

    ids = [123456789, None, 123456791]
    for n, column in enumerate([pandas.Series(ids, dtype="Int64"), pyarrow.array(ids)]):
        paths = written(tmp_path / str(n), {"id": column})
        (batch,) = TFRecordDataset(paths, {"id": Fixed(int, default=-1)}, batch_size=3)
        assert batch["id"].tolist() == [123456789, -1, 123456791]


def test_single_numbers_equal_protobufs_bytes_under_a_name_of_any_length(tf, tmp_path):
    integers = [-1, *(2**bits - 1 for bits in range(0, 64, 3))]
    for size in range(1, 130, 3):
        columns = {"i" * size: torch.tensor(integers), "f" * size: torch.rand(len(integers))}
        for key, column in columns.items():
            found = list(TFRecordDataset(written(tmp_path / "a", {key: column}), bytes))
            expected = [tf.train.Example() for _ in integers]
            for example, value in zip(expected, column.tolist(), strict=True):
                feature = example.features.feature[key]
                (feature.int64_list if "i" in key else feature.float_list).value.append(value)
            assert found == [example.SerializeToString() for example in expected]
