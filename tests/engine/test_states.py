"""Which states a dataset takes, and what it says of the others."""

import fsspec
import pytest

from tests.support.helpers import ids_of, numbered, steps_of
from tf2torch import Loader, TFRecordDataset, mix
from tf2torch.runtime.slots import Slot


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
    monkeypatch.setattr("tf2torch.engine.sources.task_source.worker_slot", lambda: Slot(0, 2))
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
