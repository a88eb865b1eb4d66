import collections

import pytest
import torch

from tests.support.helpers import plain
from tf2torch import Ragged, to_tensorflow, to_torch

DTYPES = ["bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_crosses_both_ways_without_a_copy(tf, name):
    tensor = torch.arange(6).reshape(2, 3).to(getattr(torch, name))
    crossed = to_tensorflow(tensor)
    assert (crossed.dtype.name, crossed.numpy().tolist()) == (name, tensor.tolist())
    back = to_torch(crossed)
    assert (back.dtype, back.data_ptr()) == (tensor.dtype, tensor.data_ptr())
    assert to_torch(crossed, copy=True).data_ptr() != tensor.data_ptr()


@pytest.mark.filterwarnings("ignore")
def test_tensors_that_would_crash_or_change_arrive_with_their_values(tf):
    base, waves = torch.arange(12.0), torch.tensor([1 + 2j, 3 - 1j])
    awkward = [
        base[1:],
        base.reshape(3, 4).T,
        base[::2],
        base[:1].expand(3),
        base[:0],
        base[5],
        base[None, :3].T,
        waves.conj(),
        waves.conj().imag,
    ]
    awkward += [
        base.clone().requires_grad_() * 2,
        base.to(torch.float8_e4m3fn),
        torch.frombuffer(bytearray(range(9)), dtype=torch.uint8, offset=1),
        waves.to(torch.complex32),
    ]
    for tensor in awkward:
        crossed = to_tensorflow(tensor)
        tf.reduce_sum(tf.cast(crossed, tf.complex64) * 2) if tensor.itemsize > 1 else tf.identity(
            crossed
        )
        assert to_torch(crossed).tolist() == tensor.tolist()
    assert (
        to_tensorflow(torch.quantize_per_tensor(base, 0.5, 0, torch.qint8)).numpy().tolist()
        == base.tolist()
    )
    assert to_torch(tf.bitcast(tf.constant([-3, 4], tf.int8), tf.qint8)).tolist() == [-3, 4]


def test_handles_are_refused_rather_than_exported(tf):
    for handle in [
        tf.Variable(1).handle,
        tf.data.experimental.to_variant(tf.data.Dataset.range(2)),
        tf.data.Dataset.range(2).repeat(),
    ]:
        with pytest.raises((TypeError, ValueError), match=r"handle|endless"):
            to_torch(handle)


def test_editing_a_variable_or_number_does_not_reach_tensorflow(tf):
    variable = tf.Variable([1.0, 2.0])
    for tensor in to_torch([variable, tf.constant(12345.0), tf.constant(12345.0, shape=[1])]):
        tensor.zero_()
    assert (variable.numpy().tolist(), tf.constant(12345.0).numpy()) == ([1.0, 2.0], 12345.0)


def test_nests_ragged_sparse_and_strings_make_the_round_trip(tf):
    Pair = collections.namedtuple("Pair", "a b")
    nest = {
        "ragged": tf.ragged.constant([[[1], [2, 3]], []], row_splits_dtype=tf.int32),
        "pair": Pair(tf.constant([[b"a\0", b"b"]]), tf.ragged.constant([[b"x"], [b"y", b""]])),
        "sparse": tf.SparseTensor([[1, 0], [0, 2]], [5.0, 6.0], [2, 3]),
        "scalar": tf.constant(b"s"),
        "other": 3,
    }
    ours = to_torch(nest)
    assert (type(ours["ragged"]), ours["ragged"].tolist()) == (Ragged, [[[1], [2, 3]], []])
    assert (ours["pair"], ours["scalar"], ours["other"]) == (
        Pair([[b"a\0", b"b"]], [[b"x"], [b"y", b""]]),
        b"s",
        3,
    )
    assert ours["sparse"].to_dense().tolist() == [[0, 0, 6], [5, 0, 0]]
    back = to_tensorflow(ours)
    assert (back["ragged"].to_list(), back["pair"].b.to_list()) == (
        nest["ragged"].to_list(),
        nest["pair"].b.to_list(),
    )
    assert back["pair"].a.numpy().tolist() == [[b"a\0", b"b"]]
    assert tf.sparse.to_dense(back["sparse"]).numpy().tolist() == [[0, 0, 6], [5, 0, 0]]
    across = Ragged.from_rows([torch.arange(2).reshape(2, 1), torch.arange(6).reshape(2, 3)], dim=1)
    assert (
        to_tensorflow(across).to_list()
        == to_tensorflow(across.to_nested()).to_list()
        == across.tolist()
    )
    assert to_torch(tf.SparseTensor([[0, 0], [0, 1]], [b"a", b"b"], [2, 2])) == [[b"a", b"b"], []]
    with pytest.raises(ValueError, match="outside"):
        to_torch(tf.SparseTensor([[9]], [1], [2]))


def test_an_episodes_steps_are_stacked(tf):
    steps = tf.data.Dataset.from_tensor_slices({"action": [[1, 2], [3, 4]], "text": ["a", "b"]})
    uneven = tf.data.Dataset.range(3).map(tf.range)
    episode = to_torch({"steps": steps, "none": steps.take(0), "uneven": uneven})
    assert plain(episode) == {
        "steps": {"action": [[1, 2], [3, 4]], "text": [b"a", b"b"]},
        "none": {"action": [], "text": []},
        "uneven": [[], [0], [0, 1]],
    }
