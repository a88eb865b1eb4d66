import json
import shutil

import pytest
from hypothesis import given, settings, strategies as st
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.support.helpers import flat, ids_of, numbered, plain, steps_of, write
from tf2torch import Loader, ResidentLoader, TFRecordDataset, mix


def take(source, count):
    batches = iter(source)
    return steps_of(next(batches) for _ in range(count))


def through_json(loader):
    return json.loads(json.dumps(loader.state_dict()))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    numbered(folder / "plain", [50, 31, 20], padding=50)
    numbered(folder / "gzip", [50, 31, 20], "gzip", padding=50)
    write(folder / "episodes", [({}, {"id": list(range(n * n, n * n + n))}) for n in range(9)])
    return folder


def sources(data, **options):
    options = {"batch_size": 7, "shuffle": True, "shuffle_buffer_mb": 0.01, **options}
    return {
        "plain": lambda: TFRecordDataset(data / "plain", **options),
        "block": lambda: TFRecordDataset(data / "plain", **{**options, "shuffle": "block"}),
        "gzip": lambda: TFRecordDataset(data / "gzip", **options),
        "windows": lambda: TFRecordDataset(data / "episodes", **options).windows(2),
        "mix": lambda: mix(
            [TFRecordDataset(data / n, **options) for n in ("plain", "gzip")], [3, 1], steps=11
        ),
    }


@pytest.mark.parametrize("kind", ["plain", "block", "gzip", "windows", "mix", "resident"])
def test_a_loader_restored_from_every_step_continues_identically(data, kind):
    def make():
        if kind == "resident":
            return ResidentLoader(
                TFRecordDataset(data / "plain"), 7, shuffle=True, rank=1, world_size=2
            )
        return Loader(sources(data, rank=1, world_size=2)[kind]())

    loader, states, batches = make(), [], []
    for _ in range(3):
        for batch in loader:
            batches.append(plain(batch))
            states.append(through_json(loader))
    for step, state in enumerate(states[: 2 * len(loader) - 1], 1):
        restored = make()
        restored.load_state_dict(state)
        assert restored.state_dict() == state
        rest = [plain(batch) for _ in range(2) for batch in restored]
        assert rest == batches[step : (step // len(loader) + 2) * len(loader)]


@settings(max_examples=25)
@given(
    st.sampled_from(["plain", "block", "gzip"]),
    st.lists(
        st.tuples(st.integers(1, 4), st.integers(2, 6), st.integers(0, 2)), min_size=3, max_size=3
    ),
)
def test_after_two_resizes_the_rest_is_the_unseen_records_and_later_epochs_are_whole(
    data, kind, legs
):
    state, seen = None, []
    for number, (world, batch_size, steps) in enumerate(legs):
        loaders = [
            Loader(sources(data, rank=r, world_size=world, batch_size=batch_size)[kind]())
            for r in range(world)
        ]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        ranks = [steps_of(loader) if number == 2 else take(loader, steps) for loader in loaders]
        seen += flat(flat(ranks))
        state = through_json(loaders[0])
        assert len({len(rank) for rank in ranks}) == 1
        assert all(loader.state_dict() == state for loader in loaders)
    assert sorted(seen) == sorted(flat(map(ids_of, loaders))) == list(range(101))


def test_state_counts_what_was_consumed_and_ignores_the_workers(data):
    make = sources(data)["gzip"]
    loader = Loader(make(), num_workers=3, prefetch=5)
    first = take(loader, 4)
    resumed = Loader(make(), num_workers=2)
    resumed.load_state_dict(through_json(loader))
    assert first + steps_of(resumed) == steps_of(make())


def test_epochs_peeks_and_set_epoch(data):
    make = sources(data)["plain"]
    loader = Loader(make())
    epochs = [steps_of(loader) for _ in range(3)]
    assert epochs[0] != epochs[1] != epochs[2]
    batches = iter(loader)
    loader.sampler.set_epoch(1)
    assert steps_of([next(batches), next(batches)]) == epochs[1][:2]
    state = loader.state_dict()
    assert steps_of(loader) == epochs[2]
    loader.load_state_dict(state)
    loader.set_epoch(1)
    assert take(loader, 1) + steps_of(loader) == epochs[1][2:3] + epochs[1][2:]
    loader.load_state_dict(state)
    loader.set_epoch(0)
    assert take(loader, len(loader)) == epochs[0]
    assert (loader.state_dict()["epoch"], loader.state_dict()["history"]) == (1, [])


def test_state_follows_moved_data_and_overrides_automatic_choices(data, tmp_path):
    loader = Loader(sources(data)["block"]())
    first, whole = take(loader, 3), steps_of(sources(data)["block"]())
    moved = Loader(
        TFRecordDataset(
            shutil.copytree(data / "plain", tmp_path / "moved"), batch_size=7, shuffle=True
        )
    )
    moved.load_state_dict(through_json(loader))
    assert first + steps_of(moved) == whole


def test_state_of_something_else_is_refused_with_both_values(data, tmp_path):
    state = Loader(sources(data)["plain"]()).state_dict()
    other = numbered(tmp_path, [50, 31, 20], padding=50, start=1)
    for dataset, changes, message in [
        (sources(data, seed=9)["plain"](), {}, "seed is 0, but here it is 9"),
        (
            TFRecordDataset(other, shuffle=True),
            {},
            f"fingerprint is '{state['fingerprint']}', but here it is '",
        ),
        (sources(data, shuffle=False)["plain"](), {}, r"\['global'\], but here it is \['none'\]"),
        (sources(data)["plain"](), {"version": 7}, "version is 7, but here it is 1"),
        (sources(data)["plain"](), {"history": [[0, 1, 1]]}, "damaged"),
    ]:
        with pytest.raises(ValueError, match=message):
            Loader(dataset).load_state_dict({**state, **changes})


def test_a_version_1_state_stays_readable(tmp_path):
    for name, ids in [("a", range(9)), ("b", range(9, 14))]:
        write(tmp_path / name, [{"id": i} for i in ids])
    loader = Loader(TFRecordDataset(tmp_path, batch_size=3, shuffle=True))
    loader.load_state_dict(
        {
            "version": 1,
            "records": 14,
            "files": 2,
            "fingerprint": "6dc60de134d529d0",
            "seed": 0,
            "even": True,
            "drop_last": False,
            "shuffles": [{"mode": "global", "block": 0, "window": 0, "lanes": 1}],
            "epoch": 2,
            "history": [[1, 3, 2]],
        }
    )
    assert steps_of(loader) == [[6, 10, 5], [12, 7, 3], [8, 11]]


@pytest.mark.parametrize(("workers", "batch_size"), [(0, None), (2, None), (2, 4)])
@pytest.mark.parametrize("steps", [0, 3, 15])
def test_stateful_dataloader_resumes_once(data, workers, batch_size, steps):
    def make(epoch):
        dataset = sources(data, batch_size=None if batch_size else 7)["gzip"]()
        dataset.set_epoch(epoch)
        return StatefulDataLoader(dataset, batch_size=batch_size, num_workers=workers)

    loader = make(3)
    first = take(loader, steps)
    resumed = make(3)
    resumed.load_state_dict(loader.state_dict())
    assert first + steps_of(resumed) == steps_of(make(3))
    finished = resumed.state_dict()
    resumed.dataset.set_epoch(4)
    following = make(4)
    following.load_state_dict(finished)
    assert steps_of(resumed) == steps_of(following) == steps_of(make(4))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_state_loaded_into_a_bare_dataset_applies_once(data, workers):
    dataset = sources(data, shuffle=False)["plain"]()
    take(dataset, 10)
    dataset.load_state_dict(dataset.state_dict())
    loader = DataLoader(dataset, batch_size=None, num_workers=workers)
    assert [ids_of(loader), ids_of(loader)] == [list(range(70, 101)), list(range(101))]


def test_a_loader_over_a_stateful_source_counts_what_was_consumed(data):
    def make():
        return Loader(StatefulDataLoader(sources(data)["plain"](), batch_size=None), prefetch=4)

    loader, resumed, reference = make(), make(), Loader(sources(data)["plain"]())
    first = take(loader, 3)
    resumed.load_state_dict(loader.state_dict())
    assert [first + steps_of(resumed), steps_of(resumed)] == [
        steps_of(reference),
        steps_of(reference),
    ]
    with pytest.raises(TypeError, match="its source has none"):
        Loader([1, 2]).state_dict()


def test_index_false_resumes_at_the_start_of_its_epoch_and_says_so(data):
    loader = Loader(sources(data, index=False)["gzip"]())
    list(loader)
    first = take(loader, 2)
    with pytest.warns(UserWarning, match="epoch 1 restarts"):
        loader.load_state_dict(loader.state_dict())
    assert take(loader, 2) == first


def test_a_loader_follows_a_state_or_epoch_given_to_the_dataset(data):
    make = sources(data)["plain"]
    dataset, resumed = make(), make()
    first = take(dataset, 2)
    resumed.load_state_dict(dataset.state_dict())
    assert first + steps_of(Loader(resumed)) == steps_of(make())
    wrapped, reference = Loader(DataLoader(dataset, batch_size=None)), Loader(make())
    dataset.set_epoch(3)
    reference.set_epoch(3)
    assert [steps_of(wrapped) for _ in "ab"] == [steps_of(reference) for _ in "ab"]


@pytest.mark.parametrize("steps", [1, 2, 3])
@pytest.mark.parametrize("kind", ["stateful", "resident"])
def test_a_wrapped_source_survives_peeks_and_a_state_from_its_last_batch(data, kind, steps):
    def make():
        if kind == "resident":
            return Loader(ResidentLoader(TFRecordDataset(data / "plain"), 40, shuffle=True))
        return Loader(StatefulDataLoader(sources(data, batch_size=40)["plain"](), batch_size=None))

    reference, loader, resumed = make(), make(), make()
    expected = flat(steps_of(reference) for _ in range(3))
    take(loader, 1)
    assert take(loader, steps) == expected[:steps]
    resumed.load_state_dict(loader.state_dict())
    if steps < 3:
        assert take(resumed, 1) == expected[steps : steps + 1]
    rest = flat(steps_of(resumed) for _ in range(2))
    assert rest in (expected[steps:6], expected[steps:9])
