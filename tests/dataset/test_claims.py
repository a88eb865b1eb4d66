"""What docs/sharding.md states without exception, and no test of a feature already holds."""

import fsspec
import pytest
import torch

from tests.dataset.test_passes import damaged
from tests.files.test_runs import Described, mode_of
from tests.helpers import flat, ids_of, numbered, steps_of, write
from tf2torch import Loader, TFRecordDataset, VarLen, mix
from tf2torch.dataset.units.records import RecordUnits
from tf2torch.runtime.workers import Slot

MIB = 1 << 20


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


def test_true_chooses_blocks_for_windows_packs_and_remote_files(tmp_path):
    path = write(tmp_path / "a", [{"x": [1, 2, 3]}] * 9)
    dataset = TFRecordDataset(path, {"x": VarLen(torch.int64)}, shuffle=True)
    fsspec.filesystem("memory").put(str(path), url := f"memory:/{path}")
    blocks = (
        dataset.windows(2, keys=["x"]),
        dataset.pack("x", 4),
        TFRecordDataset(url, shuffle=True),
    )
    assert [mode_of(source) for source in blocks] == ["block"] * 3
    assert mode_of(dataset) == mode_of(dataset.bucket("x", 9)) == "global"


@pytest.mark.parametrize(
    ("data_mb", "size", "buffer_mb", "has_runs"),
    [
        (128, 512, 80, True),
        (127, 512, 80, False),
        (10_000, 6000, 80, True),
        (10_000, 6500, 80, False),
        (128, 512, 1, False),
        (128, 512, 129, False),
    ],
)
def test_runs_need_much_data_small_records_and_a_fitting_buffer(data_mb, size, buffer_mb, has_runs):
    runs = RecordUnits(Described(data_mb * MIB // size, size), buffer_mb * MIB).shuffle_of_runs()
    assert (runs is not None) == has_runs
    assert not runs or runs.lot // runs.block >= 1500


@pytest.mark.parametrize(("size", "buffer_mb"), [(100, 80), (MIB, 128), (100 * MIB, 2048)])
def test_the_default_buffer_grows_to_128_records_within_its_limits(size, buffer_mb):
    assert RecordUnits(Described(1000, size), None).buffer_bytes == buffer_mb * MIB


@pytest.fixture
def make(tmp_path):
    folder = numbered(tmp_path / "data", [12])
    return lambda **options: TFRecordDataset(folder, **{"batch_size": 2, **options})


def state_after(dataset, steps):
    batches = iter(loader := Loader(dataset))
    for _ in range(steps):
        next(batches)
    return loader.state_dict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"even": False}, "even is True, but here it is False"),
        ({"drop_last": True}, "drop_last is False, but here it is True"),
        ({"shuffle": "block"}, r"\['global'\], but here it is \['block'\]"),
    ],
)
def test_a_state_of_other_arguments_is_refused_with_both_values(make, options, message):
    with pytest.raises(ValueError, match=message):
        Loader(make(**{"shuffle": True, **options})).load_state_dict(
            state_after(make(shuffle=True), 1)
        )


def test_a_state_follows_data_that_moved_to_a_remote_store(make, tmp_path):
    url = f"memory:/{tmp_path}/moved/part-00000"
    fsspec.filesystem("memory").put(str(tmp_path / "data/part-00000"), url)
    moved = Loader(TFRecordDataset(url, batch_size=2))
    moved.load_state_dict(state_after(make(), 4))
    assert ids_of(moved) == [8, 9, 10, 11]


def test_a_resumed_loader_has_the_length_of_a_whole_epoch(make):
    (loader := Loader(make(batch_size=4))).load_state_dict(state_after(make(), 4))
    assert (len(loader), steps_of(loader)) == (3, [[8, 9, 10, 11]])


def test_a_peek_at_the_only_batch_left_ends_the_epoch(make):
    (loader := Loader(make())).load_state_dict(state_after(make(), 5))
    assert (next(iter(loader))["id"].tolist(), loader.epoch) == ([10, 11], 1)


@pytest.mark.parametrize("other", [{"batch_size": 3}, {"rank": 0, "world_size": 2}])
def test_the_state_of_one_of_two_workers_is_refused_for_another_shape(make, other, monkeypatch):
    """As a StatefulDataLoader's worker loads it. A real one that fails takes seconds to stop."""
    state = {**state_after(make(), 1), "workers": 2}
    with pytest.raises(ValueError, match="one of 2 workers, but here there are 1"):
        make().load_state_dict(state)
    monkeypatch.setattr("tf2torch.dataset.engine.worker_slot", lambda: Slot(0, 2))
    make().load_state_dict(state)
    with pytest.raises(ValueError, match=r"for \(world size, batch size\) \(1, 2\), not"):
        make(**other).load_state_dict(state)


def test_a_shared_transform_gets_the_mixed_batch_and_sources_agree_on_ranks(make):
    def rows(batch):
        return len(batch["id"])

    assert list(mix([make(transform=rows), make(transform=rows)], [1, 1], steps=2)) == [2, 2]
    with pytest.raises(ValueError, match=r"agree on \(rank, world_size\)"):
        mix([make(), make(rank=0, world_size=1)], [1, 1], steps=2)


@pytest.mark.filterwarnings("error")
def test_without_an_index_even_false_accepts_unequal_steps(tmp_path):
    steps = ranks(numbered(tmp_path, [1, 3]), 2, index=False, even=False)
    assert steps == [[[0]], [[1], [2], [3]]]


@pytest.mark.filterwarnings("error")
def test_other_uses_of_several_loaders_get_no_such_warning(tmp_path):
    dataset = TFRecordDataset(numbered(tmp_path, [20]), shuffle=True)
    training, evaluation = Loader(dataset), Loader(dataset)
    start = training.state_dict()
    first = ids_of(training)
    assert ids_of(evaluation) == first
    (resumed := Loader(dataset)).load_state_dict(start)
    assert ids_of(resumed) == first
    (advanced := Loader(dataset)).set_epoch(1)
    second = ids_of(advanced)
    dataset.set_epoch(1)
    assert ids_of(Loader(dataset)) == second != first


def test_a_whole_checkpoint_is_told_from_a_state(tmp_path):
    loader = Loader(TFRecordDataset(numbered(tmp_path, [5])))
    with pytest.raises(ValueError, match=r"keys are \['loader'\].*not a checkpoint around it"):
        loader.load_state_dict({"loader": loader.state_dict()})


def test_torchs_random_split_is_sent_to_the_datasets_own(tmp_path):
    dataset = TFRecordDataset(numbered(tmp_path, [10]))
    part, _ = torch.utils.data.random_split(dataset, [0.9, 0.1])
    with pytest.raises(NotImplementedError, match=r"own subset\(\) or random_split\(\)"):
        next(iter(torch.utils.data.DataLoader(part)))


def test_splits_of_datasets_with_other_options_do_not_overlap(tmp_path):
    folder = numbered(tmp_path, [30, 20])
    train = TFRecordDataset(folder, batch_size=4, shuffle=True, seed=3).random_split([0.9, 0.1])[0]
    valid = TFRecordDataset(folder, batch_size=7, even=False).random_split([0.9, 0.1])[1]
    assert sorted(ids_of(train) + ids_of(valid)) == list(range(50))
