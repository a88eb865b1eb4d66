import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from tests.support.helpers import plain, write
from tf2torch import (
    FeatureList,
    Fixed,
    Ragged,
    Raw,
    SchemaError,
    Serialized,
    TFRecordDataset,
    VarLen,
    collate,
)


def batch_of(tmp_path, spec, values):
    """The batch, after checking that each single record is its row and collates back to it."""
    path = write(
        tmp_path / "data",
        [({}, {"x": v}) if isinstance(spec, FeatureList) else {"x": v} for v in values],
    )
    ((batch,), rows) = (
        TFRecordDataset(path, {"x": spec}, batch_size=99),
        TFRecordDataset(path, {"x": spec}),
    )
    (collated,) = DataLoader(rows, batch_size=99, collate_fn=collate)
    if spec.padding is None:
        assert [plain(row["x"]) for row in rows] == plain(batch["x"])
    if not isinstance(spec, FeatureList) or spec.padding is None:
        assert (type(collated["x"]), plain(collated)) == (type(batch["x"]), plain(batch))
    return batch["x"]


@pytest.mark.parametrize(
    ("spec", "values", "kind", "expected"),
    [
        (Fixed(torch.uint8, (2, 1)), [[0, 255]], torch.Tensor, [[[0], [255]]]),
        (Fixed(torch.bool), [1, 0], torch.Tensor, [True, False]),
        (Fixed(torch.float16, default=2), [0.5, None], torch.Tensor, [0.5, 2.0]),
        (Fixed(torch.int64, (0,)), [np.zeros(0, int)], torch.Tensor, [[]]),
        (Fixed(str, default="?"), ["é", None], list, ["é", "?"]),
        (Fixed(bytes, (2, 1)), [[b"a", b"\0"]], list, [[[b"a"], [b"\0"]]]),
        (VarLen(torch.int32), [[1, 2], [3, 4]], Ragged, [[1, 2], [3, 4]]),
        (VarLen(torch.int64, pad=-1), [[1, 2], None], torch.Tensor, [[1, 2], [-1, -1]]),
        (VarLen(torch.uint16, pad=9), [[1], [2, 3]], torch.Tensor, [[1, 9], [2, 3]]),
        (VarLen(Fixed(float, (2,))), [[1.0, 2.0], None], Ragged, [[[1.0, 2.0]], []]),
        (VarLen(bytes), [[b"a", b"b"], None], list, [[b"a", b"b"], []]),
        (Raw(torch.int16, (2,)), [b"\1\0\2\0"], torch.Tensor, [[1, 2]]),
        (Raw(torch.bfloat16, ()), [b"\x80\x3f"], torch.Tensor, [1.0]),
        (Raw(torch.uint8, (-1, 2)), [b"\1\2\3\4", b""], Ragged, [[[1, 2], [3, 4]], []]),
        (Raw(torch.uint8, (2, -1)), [b"\1\2\3\4", b"\5\6"], Ragged, [[[1, 2], [3, 4]], [[5], [6]]]),
        (VarLen(Raw(torch.uint8, (-1,))), [[b"\1", b"\2\3"], None], Ragged, [[[1], [2, 3]], []]),
        (FeatureList(torch.int64), [[1, 2], []], Ragged, [[1, 2], []]),
        (FeatureList(Fixed(int, default=7)), [[1, None]], Ragged, [[1, 7]]),
        (FeatureList(VarLen(int)), [[[1], [2, 3]], [None]], Ragged, [[[1], [2, 3]], [[]]]),
        (
            FeatureList(VarLen(int, pad=0)),
            [[[1], [2, 3]], [[4]]],
            Ragged,
            [[[1, 0], [2, 3]], [[4, 0]]],
        ),
        (FeatureList(VarLen(str)), [[["a"], ["b", "c"]]], list, [[["a"], ["b", "c"]]]),
    ],
    ids=repr,
)
def test_each_spec_gives_its_type_and_values(tmp_path, spec, values, kind, expected):
    batch = batch_of(tmp_path, spec, values)
    assert (type(batch), plain(batch)) == (kind, expected)


@pytest.mark.parametrize(
    ("spec", "values", "message"),
    [
        (Fixed(torch.int8), [1, 128], "128, which torch.int8 cannot hold"),
        (Fixed(torch.uint64), [1, -1], "cannot hold"),
        (VarLen(torch.bool), [[1, 0, 1], [2]], "cannot hold"),
        (Fixed(torch.float16), [float("inf"), 1e5], "cannot hold"),
        (Fixed(str), [b"a", b"\xff"], "not UTF-8"),
        (
            Fixed(int, (2,)),
            [[1, 2], [1]],
            r"has 1 values, but Fixed\(torch.int64, \(2,\)\) needs 2.*VarLen\(torch.int64\)",
        ),
        (VarLen(Fixed(int, (2,))), [[1, 2], [1]], "a multiple of 2"),
        (Raw(torch.int32, (2,)), [bytes(8), bytes(7)], "has 7 bytes"),
        (Raw(torch.bool, (-1,)), [b"\1", b"\0\2"], "no bool"),
        (FeatureList(int), [[1], [2, [3, 4]]], "at step 1 has 2 values"),
    ],
    ids=repr,
)
def test_a_value_that_does_not_fit_names_its_record_even_when_skipping(
    tmp_path, spec, values, message
):
    path = write(
        tmp_path / "data",
        [({}, {"x": v}) if isinstance(spec, FeatureList) else {"x": v} for v in values],
    )
    with pytest.raises(SchemaError, match=message) as caught:
        list(TFRecordDataset(path, {"x": spec}, batch_size=2, on_error="skip"))
    assert (caught.value.record, caught.value.feature) == (1, "x")


@pytest.mark.parametrize(
    "make",
    [
        lambda: Fixed(int, (3,), default=0),
        lambda: Fixed(torch.uint8, default=300),
        lambda: Fixed(int, default=0.5),
        lambda: Fixed(int, (-1,)),
        lambda: Fixed("nonsense"),
        lambda: VarLen(VarLen(int)),
        lambda: VarLen(int, pad="x"),
        lambda: Raw(torch.uint8, (-1, -1)),
        lambda: Raw(bytes, ()),
    ],
)
def test_an_impossible_spec_is_refused_when_it_is_made(make):
    with pytest.raises((TypeError, ValueError)):
        make()


@pytest.mark.parametrize(
    "dtype",
    [
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "int8",
        "int32",
        "int64",
        "uint64",
        "bool",
        "complex64",
    ],
)
def test_serialized_tensors_equal_tensorflows(tf, tmp_path, dtype):
    from tf2torch import to_torch

    tensors = [tf.cast(tf.reshape(tf.range(6 * n), [2, 3 * n]), dtype) for n in (1, 2)]
    spec = Serialized(getattr(torch, dtype))
    stored = [tf.io.serialize_tensor(tensor).numpy() for tensor in tensors]
    assert batch_of(tmp_path, spec, stored[:1] * 2).shape == (2, 2, 3)
    assert plain(batch_of(tmp_path, spec, stored)) == plain(to_torch(tensors))
    one = tf.cast(1, dtype).numpy()
    compact = tf.make_tensor_proto(one, shape=[3]).SerializeToString()
    assert plain(batch_of(tmp_path, spec, [compact])) == [[1] * 3]


def test_serialized_tensors_that_do_not_fit_are_explained(tf, tmp_path):
    stored = [tf.io.serialize_tensor(tf.zeros(shape)).numpy() for shape in [(1, 2), (3, 4)]]
    assert [tuple(row.shape) for row in batch_of(tmp_path, Serialized(torch.float32), stored)] == [
        (1, 2),
        (3, 4),
    ]
    bomb = tf.make_tensor_proto(0.0, shape=[2**20, 2**20]).SerializeToString()
    for spec, values, message in [
        (Serialized(torch.float32, (1, 2)), stored, r"Use Serialized\(torch.float32, \(-1, -1\)\)"),
        (Serialized(torch.int64), stored, "holds float32"),
        (Serialized(torch.int64), [b"\xff"], "not a serialized tensor"),
        (Serialized(torch.float32), [bomb], "limit"),
    ]:
        with pytest.raises(SchemaError, match=message):
            batch_of(tmp_path, spec, values)


def test_ragged_converts_indexes_and_moves():
    ragged = Ragged(torch.arange(5), torch.tensor([0, 2, 2, 5]))
    assert (len(ragged), ragged.lengths.tolist(), ragged[-1].tolist()) == (3, [2, 0, 3], [2, 3, 4])
    assert (
        ragged[1:].tolist() == ragged[torch.tensor([False, True, True])].tolist() == [[], [2, 3, 4]]
    )
    assert ragged.to_padded(-1, 4).tolist() == [[0, 1, -1, -1], [-1] * 4, [2, 3, 4, -1]]
    assert [row.tolist() for row in ragged.to_nested().unbind()] == ragged.tolist()
    assert (ragged.to(torch.float32).dtype, ragged.to(torch.float32).offsets.dtype) == (
        torch.float32,
        torch.int64,
    )
    assert ragged.to("meta").offsets.is_meta
    assert Ragged(ragged, torch.tensor([0, 1, 3])).to_padded().shape == (2, 2, 3)
    across = Ragged.from_rows([torch.ones(2, 1), torch.ones(2, 3)], dim=1)
    assert across.to_padded().shape == (2, 2, 3)
    assert [row.shape for row in across.to_nested().unbind()] == [(2, 1), (2, 3)]
    with pytest.raises(IndexError):
        ragged[3]


def test_tensorflows_padding_may_be_a_list(tf, tmp_path):
    spec = tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True, default_value=[7])
    (batch,) = TFRecordDataset(write(tmp_path / "a", [{"x": [1]}, {}]), {"x": spec}, batch_size=2)
    assert batch["x"].tolist() == [[1], [7]]
