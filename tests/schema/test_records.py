"""Sizes from the record, TensorFlow's rarer specs, records in memory, and other messages."""

import json
import struct
import warnings

import numpy as np
import pytest
import torch

import tf2torch
from tests.support.helpers import (
    PUBLIC,
    example,
    field,
    ints,
    needs_public_data,
    plain,
    strings,
    write,
)
from tests.support.images import encoded, picture
from tests.support.protos import INNER, RANKING
from tf2torch import (
    FeatureList,
    Fixed,
    Image,
    Loader,
    Ragged,
    Raw,
    RecordId,
    SchemaError,
    Serialized,
    TFRecordDataset,
    VarLen,
    collate,
    parse,
)

ARRAYS = [np.arange(h * w * 3, dtype="<u2").reshape(h, w, 3) for h, w in [(2, 4), (2, 4), (3, 1)]]


def arrays(tmp_path):
    records = [{"x": x.tobytes(), "h": x.shape[0], "w": x.shape[1]} for x in ARRAYS]
    return write(tmp_path / "arrays", records)


@pytest.mark.parametrize("shape", [("h", "w", 3), (-1, "w", 3)])
@pytest.mark.parametrize("beside", [{}, {"w": Fixed(int)}, {"w": Fixed(torch.uint8, 1, [0])}])
def test_raw_takes_sizes_from_its_own_record(tmp_path, shape, beside):
    path, features = arrays(tmp_path), {"x": Raw(torch.uint16, shape), **beside}
    alike, _ = TFRecordDataset(path, features, batch_size=2)
    (unlike,) = TFRecordDataset(path, features, batch_size=3)
    assert (alike["x"].shape, list(alike)) == ((2, 2, 4, 3), list(features))
    assert plain(unlike["x"]) == plain(ARRAYS)
    assert len({x.untyped_storage().data_ptr() for x in unlike["x"]}) == 3
    assert plain(collate(list(TFRecordDataset(path, features)))) == plain(unlike)


def test_one_named_size_is_ragged_and_a_video_can_be_cut_into_windows(tmp_path):
    path = write(tmp_path / "a", [{"x": bytes(range(4 * n)), "n": n, "two": 2} for n in (2, 3)])
    (batch,) = TFRecordDataset(path, {"x": Raw(torch.uint8, ("n", 4))}, batch_size=2)
    assert isinstance(batch["x"], Ragged) and batch["x"].lengths.tolist() == [2, 3]
    video = TFRecordDataset(path, {"x": Raw(torch.uint8, ("n", "two", 2))}, batch_size=3)
    (batch,) = video.windows(2, keys=["x"])
    assert batch["x"].shape == (3, 2, 2, 2) and batch["x"][:, 0, 0, 0].tolist() == [0, 0, 4]


def test_sizes_that_do_not_account_for_the_bytes_are_explained(tmp_path):
    path = arrays(tmp_path)
    with pytest.raises(SchemaError, match=r"record 0 .* 48 bytes, .* shape \(2, 4, 3\)"):
        list(TFRecordDataset(path, {"x": Raw(torch.uint8, ("h", "w", 3))}))
    with pytest.raises(SchemaError, match=r"'rows' is missing. It is needed for 'x'.*'h', 'w'"):
        list(TFRecordDataset(path, {"x": Raw(torch.uint16, ("rows", "w", 3))}))
    with pytest.raises(ValueError, match="must be a Fixed of integers"):
        TFRecordDataset(path, {"x": Raw(torch.uint16, ("h", "w", 3)), "h": VarLen(int)})
    negative = write(tmp_path / "b", [{"x": b"abcd", "h": -2, "w": -2}])
    with pytest.raises(SchemaError, match=r"shape \(-2, -2\)"):
        list(TFRecordDataset(negative, {"x": Raw(torch.uint8, ("h", "w"))}))


def test_a_sparse_feature_equals_tensorflows(tf, tmp_path):
    records = [
        {"i": [3, 1, 1], "j": [0, 2, 1], "v": [0.5, 2.0, 3.0]},
        {},
        {"i": 0, "j": 0, "v": 1.0},
    ]
    path = write(tmp_path / "a", [(record, {"t": [1, 2]}) for record in records])
    specs = {"x": tf.io.SparseFeature(["i", "j"], "v", tf.float32, [4, 3])}
    theirs = tf.io.parse_example(list(TFRecordDataset(path, bytes)), specs)["x"]
    dense = tf.sparse.to_dense(theirs).numpy().tolist()
    dataset = TFRecordDataset(
        path, {**specs, "v": VarLen(float), "t": FeatureList(int)}, batch_size=3
    )
    (batch,) = dataset
    assert batch["x"].indices().T.tolist() == theirs.indices.numpy().tolist()
    assert batch["x"].values().tolist() == theirs.values.numpy().tolist()
    for batches in (
        dataset.windows(2),
        Loader(dataset, num_workers=1),
        [collate(list(dataset.records))],
    ):
        assert [batch["x"].cpu().to_dense().tolist() for batch in batches] == [dense]
    derived = dataset.derive(lambda record: {"dense": record["x"].to_dense()}, keys="x")
    assert next(iter(derived))["dense"].tolist() == dense
    traced = TFRecordDataset(
        path, specs, batch_size=3, tf_transform=lambda b: tf.sparse.to_dense(b["x"])
    )
    assert plain(list(traced)) == [dense]
    for bad, message in [
        ({"i": 4, "j": 0, "v": 1.0}, "index 4"),
        ({"i": 0, "v": 1.0}, "0 indices"),
    ]:
        with pytest.raises(SchemaError, match=f"record 1 .*{message}"):
            parse([*TFRecordDataset(write(tmp_path / "b", [records[0], bad]), bytes)], specs)
    with pytest.raises(TypeError, match="each with a VarLen"):
        TFRecordDataset(path, {"x": tf.io.SparseFeature("i", "s", tf.string, 4)})


def test_ragged_feature_lists_equal_tensorflows(tf, tmp_path):
    steps = {"v": [[1, 2, 3, 4], [5, 6]], "s": [list("abcd"), list("ef")], "n": [[3, 1], [2]]}
    steps["w"] = steps["v"]
    path, ragged = write(tmp_path / "a", [({"n": 9}, steps), ({"n": 9}, {})]), tf.io.RaggedFeature
    specs = {
        "renamed": ragged(tf.int64, "v"),
        "rows": ragged(tf.int64, "v", [ragged.RowLengths("n")]),
        "pairs": ragged(tf.int64, "w", [ragged.UniformRowLength(2)]),
        "s": ragged(tf.string, partitions=[ragged.RowLengths("n")]),
    }
    theirs = tf.io.parse_sequence_example(list(TFRecordDataset(path, bytes)), None, specs)[1]
    (batch,) = TFRecordDataset(path, {**specs, "n": Fixed(int)}, batch_size=2)
    assert plain(batch) == {"n": [9, 9], **{key: value.to_list() for key, value in theirs.items()}}
    uneven = write(tmp_path / "b", [({}, steps), ({}, {**steps, "n": [[4]]})])
    with pytest.raises(SchemaError, match=r"record 1 .*another number of steps"):
        list(TFRecordDataset(uneven, specs, batch_size=2))


def test_serialized_strings_equal_tensorflows(tf, tmp_path):
    values = [b"one", [b"a", b""], [["é".encode()], [b"b"]], []]
    tensors = [tf.io.serialize_tensor(tf.constant(value, tf.string)).numpy() for value in values]
    tensors.append(tf.make_tensor_proto(b"x", shape=[3]).SerializeToString())
    path = write(tmp_path / "a", [{"x": tensor} for tensor in tensors])
    (batch,) = TFRecordDataset(path, {"x": Serialized(tf.string)}, batch_size=5)
    assert batch["x"] == [*values, [b"x"] * 3]
    assert TFRecordDataset(path, {"x": Serialized(str)}).records[2]["x"] == [["é"], ["b"]]
    with pytest.raises(SchemaError, match=r"Use Serialized\(bytes\)"):
        list(TFRecordDataset(path, {"x": Serialized(torch.int32)}))


def test_parse_gives_what_a_dataset_gives(tmp_path):
    records = [
        ({"n": n, "v": [1.0] * n, "i": encoded(picture())}, {"t": [n] * 2}) for n in range(3)
    ]
    path = write(tmp_path / "a", records)
    payloads = list(TFRecordDataset(path, bytes))
    for features in (
        None,
        ["v"],
        {"i": Image(4), "v": VarLen(float, pad=0), "t": FeatureList(int)},
    ):
        wanted = plain(next(iter(TFRecordDataset(path, features, batch_size=3))))
        assert plain(parse(map(memoryview, payloads), features)) == wanted

    def crops(seed):
        torch.manual_seed(seed)
        return [parse(payloads, {"i": Image(4, "random")})["i"].tolist() for _ in range(2)]

    assert crops(0) == crops(0) and crops(0)[0] != crops(0)[1]
    with pytest.raises(SchemaError, match=r"<memory>, record 1 .*'v' has 1 values"):
        parse([payloads[2], payloads[1]], {"v": Fixed(float, 2)})
    for bad in (payloads[0], ["text"], [], np.array(payloads)):
        with pytest.raises((TypeError, ValueError), match=r"record"):
            parse(bad, ["n"])
    with pytest.raises(ValueError, match="RecordId"):
        parse(payloads, {"id": RecordId()})


SCENARIO = b"\x09" + struct.pack("<d", 0.1) + field(2, b"\x08\x05\x10\x01") + field(5, b"id")
ALL_SPELLINGS = [None, ["x"], {"x": Fixed(float)}, {"x": VarLen(float)}, {"x": Fixed(int, (), 0)}]


@pytest.mark.parametrize("payload", [RANKING, SCENARIO, field(1, field(2, b"name"))])
@pytest.mark.parametrize("features", ALL_SPELLINGS)
def test_another_message_is_called_that_with_or_without_specs(tmp_path, payload, features):
    with pytest.raises(SchemaError, match=r"not an Example.*features=bytes"):
        list(TFRecordDataset(write(tmp_path / "a", [payload]), features))


def test_a_ranking_list_among_examples_is_found(tmp_path):
    with pytest.raises(SchemaError, match=r"record 1 .*not an Example"):
        TFRecordDataset(write(tmp_path / "a", [INNER, RANKING]))


@needs_public_data
def test_public_files_of_other_messages_are_called_that_under_any_spec():
    entries = json.loads((PUBLIC / "corpus/manifest.json").read_text())
    others = [e["file"] for e in entries if e.get("records") and e["payload"] == "other"]
    assert len(others) >= 10
    for name in others:
        for features in ALL_SPELLINGS:
            with pytest.raises(SchemaError, match="not an Example"):
                list(TFRecordDataset(PUBLIC / "corpus" / name, features))


def test_a_name_that_no_record_has_is_warned_of_with_the_real_ones(tmp_path):
    path = write(tmp_path / "a", [({"inputs": [1]}, {"steps": [1]})] * 20 + [{"late": 1}])
    with pytest.warns(UserWarning, match="features 'a', 'b'. .* 'inputs', 'late', 'steps'"):
        TFRecordDataset(path, {"a": VarLen(int), "b": Fixed(int, (), 0)})
    with pytest.raises(SchemaError, match="is a feature list"):
        list(TFRecordDataset(path, {"steps": VarLen(int)}))
    with pytest.raises(SchemaError, match="'inputs'"):
        list(TFRecordDataset(path, {"inputs": FeatureList(int, True)}))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        TFRecordDataset(path, {"late": VarLen(int), "steps": FeatureList(int, True)})


def test_messages_stay_short_whatever_the_names(tmp_path):
    names = [f"{n}" + "\1é" * 2000 for n in range(30)] + [f"n{n}" for n in range(3000)]
    path = write(tmp_path / "a", [dict.fromkeys(names, 1), example(**{names[0]: strings(b"text")})])
    few = write(tmp_path / "b", [dict.fromkeys(names[:15], 1)])
    cases = [(path, None), (path, ["x"]), (few, {"x": Fixed(int)}), (few, {names[0]: Fixed(float)})]
    for source, features in cases:
        with pytest.raises(SchemaError) as caught:
            list(TFRecordDataset(source, features))
        assert len(str(caught.value)) < 1000
    with pytest.warns(UserWarning, match="more") as warned:
        TFRecordDataset(path, {"x": VarLen(int)})
    assert len(str(warned[0].message)) < 1000


def test_a_default_device_does_not_move_decoding(tmp_path):
    steps = {"v": [[1], [2, 3]], "i": [encoded(picture(4)), encoded(picture(5))]}
    path = write(tmp_path / "a", [({"p": [1, 2], "r": bytes(2), "n": 1}, steps)] * 2)

    def read():
        features = {
            "p": VarLen(int, pad=0),
            "r": Raw(torch.uint8, ("n", -1)),
            "v": FeatureList(VarLen(int)),
            "i": FeatureList(Image(2, mode=None)),
            "m": tf2torch.CropBox("i"),
            "id": RecordId(),
        }
        dataset = TFRecordDataset(path, features)
        both = [dataset.records, dataset.windows(3, pad=True).records]
        return plain([collate([records[0], records[1]]) for records in both])

    wanted = read()
    with torch.device("meta"):
        assert read() == wanted


def test_another_proto_after_the_sample_is_no_empty_row(tmp_path):
    ranking_list = field(1, example(x=ints(1)))
    path = write(tmp_path / "a", [*[{"x": [1], "pad": bytes(200_000)}] * 50, ranking_list])
    with pytest.raises(SchemaError, match=r"record 50 .* not an Example"):
        list(TFRecordDataset(path, {"x": VarLen(int)}, batch_size=8))


def test_raw_takes_its_sizes_from_one_vector(tmp_path):
    arrays = [np.arange(6 * n, dtype=np.int16).reshape(n, 2, 3) for n in (1, 2)]
    path = write(tmp_path / "a", [{"x": a.tobytes(), "shape": a.shape} for a in arrays])
    (batch,) = TFRecordDataset(path, {"x": Raw(torch.int16, "shape")}, batch_size=2)
    assert [row.tolist() for row in batch["x"]] == [a.tolist() for a in arrays]
