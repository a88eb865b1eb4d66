"""Which epoch comes next, whoever iterates."""

import copy
import itertools
import json

import pytest
import torch
from hypothesis import given, settings, strategies as st
from torch.utils.data import ChainDataset, DataLoader, Dataset, IterableDataset, Subset
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.support.helpers import at_epoch, flat, ids_of, numbered, steps_of, write
from tf2torch import Fixed, Loader, ResidentLoader, SchemaError, Seed, TFRecordDataset, collate, mix

STEPS, BATCH = 5, 4


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("epochs"), [13, 7])


def shuffled(data, batch_size=BATCH):
    return TFRecordDataset(data, ["id"], batch_size=batch_size, shuffle=True)


class Model:
    """The manual's table. A place is (epoch, step)."""

    def __init__(self):
        self.go_to((0, 0))

    def go_to(self, place):
        self.next, self.saved, self.has_peeked = place, place, False

    def run(self, count):
        epoch, first = self.next
        stop = min(first + count, STEPS)
        is_peek = stop == first + 1 < STEPS
        self.saved = (epoch, stop) if stop < STEPS else (epoch + 1, 0)
        self.next = self.next if is_peek and not self.has_peeked else (epoch + 1, 0)
        self.has_peeked = is_peek
        return [(epoch, step) for step in range(first, stop)]


# Each gives what to iterate over, and what takes an epoch or a state.
READERS = {
    "dataset": lambda data: (d := shuffled(data), d),
    "Loader": lambda data: (loader := Loader(shuffled(data)), loader),
    "Loader, told through its dataset": lambda data: (Loader(d := shuffled(data)), d),
    "a new Loader each time": lambda data: (NewLoaders(d := shuffled(data)), d),
    "ResidentLoader": lambda data: (loader := ResidentLoader(shuffled(data), BATCH), loader),
    "mix": lambda data: (d := mix([shuffled(data)] * 2, [3, 1], steps=STEPS), d),
    "DataLoader": lambda data: (DataLoader(d := shuffled(data, None), BATCH), d),
    "collate_fn": lambda data: (
        DataLoader(d := shuffled(data, None), BATCH, collate_fn=lambda rows: collate(rows)),
        d,
    ),
    "Loader of a loader": lambda data: (x := Loader(ResidentLoader(shuffled(data), BATCH)), x),
    "workers": lambda data: (DataLoader(d := shuffled(data), None, num_workers=2), d),
    "persistent workers": lambda data: (
        DataLoader(d := shuffled(data, None), BATCH, num_workers=2, persistent_workers=True),
        d,
    ),
}
EVENTS = st.one_of(
    st.tuples(st.just("run"), st.sampled_from([1, 1, 2, 3, 9])),
    st.tuples(st.just("run, with a pass inside"), st.sampled_from([1, 2, 9])),
    st.tuples(st.sampled_from(["set_epoch", "save", "load"]), st.integers(0, 3)),
)


class NewLoaders:
    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        return iter(Loader(self.dataset))


@pytest.mark.filterwarnings("ignore:The loaded state is in epoch")
@pytest.mark.parametrize("kind", READERS)
def test_any_sequence_of_events_follows_the_table(data, kind):
    reference, _ = READERS["mix" if kind == "mix" else "Loader"](data)
    batches = [steps_of(reference) for _ in range(16)]
    # A dataset's state rests at the end of a pass, and its workers keep their positions.
    is_dataset = not kind.startswith(("Loader", "Resident", "a new"))

    def state_at(place):
        loader = Loader(at_epoch(READERS["mix" if kind == "mix" else "dataset"](data)[1], place[0]))
        if "workers" in kind and "persistent" in kind:
            loader = Loader(at_epoch(shuffled(data, None), place[0]))
            place = place[0], place[1] * BATCH
        list(itertools.islice(loader, place[1]))
        return loader.state_dict()

    @settings(max_examples=12 if "workers" in kind else 80)
    @given(st.lists(EVENTS, min_size=4, max_size=12))
    def check(events):
        (reader, owner), model, saved = READERS[kind](data), Model(), []
        for event, number in events:
            if event == "set_epoch":
                owner.set_epoch(number)
                model.go_to(model.next if model.next[0] == number else (number, 0))
            elif event == "save":
                is_own = "workers" not in kind and not (is_dataset and model.saved[1] == 0)
                state = owner.state_dict() if is_own else state_at(model.saved)
                if kind in ("DataLoader", "collate_fn") and not is_own:
                    state["history"] = []
                saved.append((json.dumps(state), model.saved))
            elif event == "load" and saved:
                state, place = saved[number % len(saved)]
                owner.load_state_dict(json.loads(state))
                model.go_to(place)
            elif event != "load":
                inside = event != "run" and "persistent" not in kind and model.next[1] < STEPS - 3
                found, count = [], 3 if inside else number
                for batch in itertools.islice(reader, count):
                    found.append(batch["id"].tolist())
                    if inside and len(found) == 2:
                        state = owner.state_dict()
                        list(itertools.islice(reader, number))
                        assert owner.state_dict() == state
                assert found == [batches[epoch][step] for epoch, step in model.run(count)]

    check()


def test_an_iterator_that_is_merely_held_does_not_hold_up_the_epochs(data):
    for taken, epochs in [(1, [1, 2, 3]), (2, [0, 3, 4])]:
        loader, found = Loader(shuffled(data)), []
        held = iter(loader)
        list(itertools.islice(held, taken))
        for _ in range(3):
            list(loader)
            found.append(loader.state_dict()["epoch"])
        assert found == epochs


def test_two_loaders_of_one_dataset_keep_their_own_epochs(data):
    training, evaluating = Loader(dataset := shuffled(data)), Loader(dataset)
    found = []
    while training.epoch < 3:
        found.append(steps_of(itertools.islice(training, 2)))
        list(evaluating), list(evaluating), list(Loader(dataset))
    assert found == [steps_of(at_epoch(dataset, epoch))[:2] for epoch in range(3)]


class Wrapper(IterableDataset):
    def __init__(self, read, unread):
        self.read, self.unread = read, unread

    def __iter__(self):
        yield from self.read


@pytest.mark.filterwarnings("ignore:Each of this DataLoader's")
@pytest.mark.parametrize(
    "options",
    [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}],
)
def test_only_what_is_read_behind_wrappers_moves_on(data, options):
    first, second, unread = (shuffled(data, None) for _ in range(3))
    loader = DataLoader(ChainDataset([Wrapper(first, unread), second]), BATCH, **options)
    next(iter(loader))
    wanted = [ids_of(at_epoch(shuffled(data), epoch)) for epoch in range(3)]
    assert [ids_of(loader) for _ in range(3)] == [ids * 2 for ids in wanted]
    assert ids_of(unread) == wanted[0]


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
)
def test_a_stateful_dataloader_goes_on_from_a_state_of_any_step(data, options):
    def make():
        return StatefulDataLoader(shuffled(data, None), BATCH, **options)

    loader, states, batches = make(), [], []
    for _ in range(4):
        for batch in loader:
            batches.append(batch["id"].tolist())
            states.append((len(batches), copy.deepcopy(loader.state_dict())))
        states.append((len(batches), copy.deepcopy(loader.state_dict())))
    assert batches == flat(steps_of(at_epoch(shuffled(data), epoch)) for epoch in range(4))
    for step, state in states[STEPS + 1 : 2 * STEPS + 2]:
        (resumed := make()).load_state_dict(state)
        if 0 < step % STEPS < STEPS - 1:
            assert steps_of(itertools.islice(resumed, 1)) == [batches[step]]
        found = steps_of(resumed) + steps_of(resumed)
        assert len(found) >= STEPS and found == batches[step : step + len(found)]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_dataloader_over_records_resumes_with_its_epochs_seeds(data, workers):
    def make():
        records = TFRecordDataset(data, {"id": Seed()}).records
        return StatefulDataLoader(records, BATCH, num_workers=workers)

    loader, resumed = make(), make()
    list(loader), list(itertools.islice(batches := iter(loader), 2))
    resumed.load_state_dict(loader.state_dict())
    assert ids_of(resumed) == ids_of(batches)


def test_a_new_resident_loader_starts_where_its_dataset_stands(data):
    wanted = [steps_of(at_epoch(shuffled(data), epoch)) for epoch in (4, 5)]
    dataset = at_epoch(shuffled(data), 4)
    assert [steps_of(ResidentLoader(dataset, BATCH)) for _ in "ab"] == wanted


class ByIndex(Dataset):
    """It also forwards `__getitems__`, which torch would call in place of its `__getitem__`."""

    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return {**self.inner[index], "wrapped": True}

    def __getattr__(self, name):
        return getattr(self.inner, name)


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
)
@pytest.mark.parametrize("wrap", [lambda view: view, lambda view: Subset(ByIndex(view), range(20))])
def test_each_pass_over_records_has_the_next_epochs_seeds(data, wrap, options):
    dataset = TFRecordDataset(data, {"id": Seed()})
    wanted = [ids_of(dataset) for _ in range(3)]
    loader = DataLoader(wrap(at_epoch(dataset).records), BATCH, **options)
    assert ("wrapped" in next(iter(loader))) == (loader.dataset is not dataset.records)
    assert [ids_of(loader), ids_of(loader), ids_of(dataset.records)] == wanted
    dataset.set_epoch(1)
    assert ids_of(loader) == wanted[1] != wanted[0]


@pytest.mark.parametrize("error", [IndexError, StopIteration])
@pytest.mark.parametrize("place", ["transform", "derive"])
def test_no_error_of_the_users_passes_for_the_end_of_the_data(tmp_path, error, place):
    def fail_late(record):
        if record["id"].max() >= 200:
            raise error
        return {"copy": record["id"]}

    path = write(tmp_path / "a", [{"id": n, "t": [0, 1]} for n in range(300)])
    dataset = TFRecordDataset(path, transform=fail_late if place == "transform" else None)
    if place == "derive":
        dataset = dataset.derive(fail_late, keys=["id"]).windows(2, keys=["t"])
    records = dataset.records
    for source in (dataset, DataLoader(dataset, 9), records, Subset(records, range(300))):
        with pytest.raises(SchemaError if place == "derive" else (RuntimeError, IndexError)):
            list(source)


def test_a_dataloader_that_would_batch_batches_again_is_refused_unless_it_collates_itself(data):
    for options in ({}, {"batch_size": 2, "collate_fn": collate}):
        with pytest.raises(ValueError, match="Give it batch_size=None"):
            list(DataLoader(shuffled(data), **options))
    own = DataLoader(shuffled(data), collate_fn=lambda batches: batches[0])
    assert steps_of(own) == steps_of(DataLoader(shuffled(data), batch_size=None))


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("size", [1, 2, 3, 4, 6, 7])
@pytest.mark.parametrize("collate_fn", [None, lambda rows: collate(rows)])
def test_a_record_is_repeated_only_to_even_out_a_dataloaders_steps(
    data, size, drop_last, collate_fn
):
    def batches(rank, even=True):
        dataset = TFRecordDataset(
            data, {"id": Fixed(torch.int64)}, rank=rank, world_size=3, even=even
        )
        loader = DataLoader(dataset, size, drop_last=drop_last, collate_fn=collate_fn)
        found = steps_of(loader)
        assert len(found) == len(loader)
        return found, dataset.state_dict()

    (ranks, states), bare = zip(*map(batches, range(3)), strict=True), batches(2, even=False)[0]
    assert len(set(map(len, ranks))) == 1 and states[0] == states[2]
    assert (ranks[2] == bare) == (len(bare) == len(ranks[0]))


def test_an_epoch_that_drop_last_empties_is_warned_of(data):
    for make in (Loader, lambda dataset: ResidentLoader(dataset, 21)):
        with pytest.warns(UserWarning, match="has no batch"):
            assert not list(make(TFRecordDataset(data, batch_size=21, drop_last=True)))
