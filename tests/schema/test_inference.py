import pytest
import torch

from tests.support.helpers import example, floats, ints, plain, write
from tf2torch import FeatureList, Fixed, SchemaError, TFRecordDataset, VarLen, to_torch

RECORDS = [
    (
        {"one": 1, "pair": [1.0, 2.0], "some": [b"a"], "rare": 5, "both": 1},
        {"both": [1.0], "steps": [[1], [2, 3]]},
    ),
    ({"one": 2, "pair": [3.0, 4.0], "some": [b"b", b"c"], "both": 2}, {"both": [2.0, 3.0]}),
]


def test_inference_follows_the_lengths_and_serves_another_dataset(tmp_path):
    path = write(tmp_path / "data", RECORDS)
    train = TFRecordDataset(path, batch_size=2)
    assert train.features == {
        "one": Fixed(torch.int64),
        "pair": Fixed(torch.float32, (2,)),
        "some": VarLen(bytes),
        "rare": VarLen(torch.int64),
        "both": Fixed(torch.int64),
        "feature_lists/both": FeatureList(torch.float32),
        "steps": FeatureList(VarLen(torch.int64), allow_missing=True),
    }
    (batch,) = TFRecordDataset(path, train.features, batch_size=2)
    assert plain(batch) == plain(next(iter(train)))
    assert plain(batch)["feature_lists/both"] == [[1.0], [2.0, 3.0]]
    assert (
        TFRecordDataset(path, ["pair"]).features
        == TFRecordDataset(path, {"pair": "float"}).features
        == {"pair": Fixed(float, 2)}
    )


def test_a_late_contradiction_gives_the_spec_to_write_and_a_late_feature_warns(tmp_path):
    bulk = [{"x": 1, "pad": bytes(100_000)}] * 90
    path = write(
        tmp_path / "data", [*bulk, {"x": 1, "pad": b"", "new": 1}, {"x": [1, 2], "pad": b""}]
    )
    advice = r"record 91 .* features=\{\*\*dataset.features, 'x': VarLen\(torch.int64\)\}"
    with pytest.warns(UserWarning, match="'new'"), pytest.raises(SchemaError, match=advice):
        list(TFRecordDataset(path))


def test_a_misspelt_feature_lists_the_near_names(tmp_path):
    path = write(tmp_path / "data", [{"label": 1, "tokens": [1, 2]}])
    for features in [["lable"], {"lable": "int"}, {"lable": Fixed(int)}]:
        with pytest.raises(SchemaError, match="Did you mean 'label'"):
            list(TFRecordDataset(path, features))
    with pytest.warns(UserWarning, match="Did you mean 'tokens'"):
        TFRecordDataset(path, {"Token": VarLen(int)})


@pytest.mark.parametrize("payload", [b"hello world", b"\x18\x01", b""])
def test_a_payload_that_is_no_example_suggests_bytes(tmp_path, payload):
    path = write(tmp_path / "data", [payload])
    with pytest.raises(SchemaError, match="features=bytes"):
        TFRecordDataset(path)
    assert list(TFRecordDataset(path, bytes, batch_size=2)) == [[payload]]


def test_a_feature_of_two_types_or_in_the_other_part_is_explained(tmp_path):
    with pytest.raises(SchemaError, match="both float and int64"):
        TFRecordDataset(write(tmp_path / "mixed", [example(x=ints(1)), example(x=floats(1))]))
    path = write(tmp_path / "data", RECORDS)
    with pytest.raises(SchemaError, match=r"is a feature list. Use FeatureList\(torch.int64\)"):
        list(TFRecordDataset(path, {"steps": Fixed(int)}))
    with pytest.raises(SchemaError, match=r"record 1 .*allow_missing=True"):
        list(TFRecordDataset(path, {"steps": FeatureList(VarLen(int))}))


def test_tensorflows_specs_give_what_tensorflow_gives(tf, tmp_path):
    records = [
        {
            "n": 1,
            "v": [1, 2, 3, 4],
            "w": [1.0, 2.0],
            "s": [b"a", b"b"],
            "len": [3, 1],
            "split": [0, 1, 4],
            "id": [0, 0, 2, 2],
        },
        {"w": [3.0, 4.0, 5.0, 6.0], "s": [b"c"], "split": [0]},
    ]
    path, io, ragged = write(tmp_path / "data", records), tf.io, tf.io.RaggedFeature
    specs = {
        "n": io.FixedLenFeature([1], tf.int64, tf.constant([7], tf.int64)),
        "w": io.FixedLenSequenceFeature([2], tf.float32, allow_missing=True, default_value=-1.0),
        "s": io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
        "v": ragged(tf.int64),
        "by_length": ragged(tf.int64, "v", [ragged.RowLengths("len")]),
        "by_split": ragged(tf.int64, "v", [ragged.RowSplits("split")]),
        "by_id": ragged(tf.int64, "v", [ragged.UniformRowLength(3), ragged.ValueRowIds("id")]),
    }
    expected = to_torch(io.parse_example(list(TFRecordDataset(path, bytes)), specs))
    assert plain(next(iter(TFRecordDataset(path, specs, batch_size=2)))) == plain(expected)


def test_tensorflows_specs_find_feature_lists(tf, tmp_path):
    specs = {
        "steps": tf.io.VarLenFeature(tf.int64),
        "rare": tf.io.VarLenFeature(tf.int64),
        "feature_lists/both": tf.io.FixedLenSequenceFeature([], tf.float32),
    }
    (batch,) = TFRecordDataset(write(tmp_path / "data", RECORDS), specs, batch_size=2)
    assert plain(batch) == {
        "steps": [[[1], [2, 3]], []],
        "rare": [[5], []],
        "feature_lists/both": [[1.0], [2.0, 3.0]],
    }
