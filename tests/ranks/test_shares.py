"""Which records and how many steps each rank gets."""

import pytest
import torch

from tests.support.helpers import damaged, flat, ids_of, numbered, steps_of
from tf2torch import TFRecordDataset


def ranks(folder, world, **options):
    each = (TFRecordDataset(folder, rank=r, world_size=world, **options) for r in range(world))
    return list(map(steps_of, each))


def test_a_process_group_comes_after_the_arguments_and_before_the_environment(
    tmp_path, monkeypatch
):
    dataset = TFRecordDataset(numbered(tmp_path, [6]))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        assert ids_of(dataset) == list(range(6))
        assert ids_of(TFRecordDataset(tmp_path, rank=2, world_size=3)) == [4, 5]
    finally:
        torch.distributed.destroy_process_group()
    assert ids_of(dataset) == [3, 4, 5]


@pytest.mark.parametrize("drop_last", [False, True])
def test_uneven_steps_differ_by_one(tmp_path, drop_last):
    steps = ranks(
        numbered(tmp_path, [7]), 2, batch_size=3 + drop_last, even=False, drop_last=drop_last
    )
    assert steps == ([[[0, 1, 2, 3]], []] if drop_last else [[[0, 1, 2], [3]], [[4, 5, 6]]])


@pytest.mark.parametrize("count", range(1, 8))
def test_batches_of_two_repeat_a_record_only_if_there_are_fewer_than_ranks(tmp_path, count):
    assert len(flat(flat(ranks(numbered(tmp_path, [count]), 3, batch_size=2)))) == max(count, 3)


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize(
    ("world", "even", "sizes"), [(1, True, [3, 4, 4]), (2, False, [3]), (2, True, [3, 4])]
)
def test_skipping_shrinks_a_batch_and_a_lost_one_is_replaced_only_for_equal_steps(
    tmp_path, world, even, sizes
):
    options = {"batch_size": 4, "drop_last": True, "on_error": "skip", "even": even}
    first, *_ = ranks(damaged(tmp_path, 16, range(3, 8)), world, **options)
    assert list(map(len, first)) == sizes


@pytest.mark.filterwarnings("ignore:Skipped")
def test_without_drop_last_one_sound_record_stands_in_for_a_lost_batch(tmp_path):
    first, _ = ranks(damaged(tmp_path, 16, range(4, 8)), 2, batch_size=4, on_error="skip")
    assert list(map(len, first)) == [4, 1]


@pytest.mark.filterwarnings("error")
def test_without_an_index_even_false_accepts_unequal_steps(tmp_path):
    steps = ranks(numbered(tmp_path, [1, 3]), 2, index=False, even=False)
    assert steps == [[[0]], [[1], [2], [3]]]
