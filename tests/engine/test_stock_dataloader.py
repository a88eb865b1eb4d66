"""Single records in a stock DataLoader. `make torch-versions` runs this on other releases."""

import gc
import itertools
import json
import os

import pytest
import torch
from hypothesis import given, settings, strategies as st
from torch.utils.data import DataLoader, IterableDataset, Subset, default_collate, random_split
from torch.utils.data._utils.collate import default_collate_fn_map
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.support.helpers import (
    at_epoch,
    drain,
    flat,
    flip,
    ids_of,
    numbered,
    plain,
    steps_of,
    stop_workers,
    write,
)
from tests.support.images import encoded, picture
from tf2torch import FeatureList, Fixed, Image, TFRecordDataset, VarLen, collate, mix
from tf2torch.dataset import view
from tf2torch.engine.stock import iteration
from tf2torch.engine.tasks import cut_tasks
from tf2torch.formats.records import NUMBER, Records
from tf2torch.runtime.slots import Slot
from tf2torch.schema.batch.nest import leaves, map_leaves

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("single")
    numbered(folder / "plain", [50, 31, 20], padding=3)
    numbered(folder / "gzip", [50, 31, 20], "gzip", padding=3)
    write(folder / "episodes", [({}, {"id": list(range(n * n, n * n + n))}) for n in range(12)])
    return folder


def make(data, kind):
    def read(name, **options):
        return TFRecordDataset(data / name, shuffle=True, shuffle_buffer_mb=0.01, **options)

    return {
        "plain": lambda: read("plain"),
        "gzip, one rank of two": lambda: read("gzip", rank=1, world_size=2),
        "transform": lambda: read("plain", transform=dict),
        "windows": lambda: read("episodes").windows(2),
        "packs": lambda: read("episodes").pack("id", 3),
        "mix": lambda: mix([read("plain"), read("gzip")], [3, 1], steps=45),
    }[kind]()


def chunks(dataset, size):
    records = steps_of(dataset)
    return [flat(records[at : at + size]) for at in range(0, len(records), size)]


def own_collate(records):
    assert {type(record) for record in records} == {dict}
    return default_collate(records)


@pytest.mark.parametrize(
    "kind", ["plain", "gzip, one rank of two", "transform", "windows", "packs", "mix"]
)
def test_there_are_len_batches_and_the_same_ones_for_any_number_of_workers(data, kind):
    dataset = make(data, kind)
    wanted = chunks(dataset, 7)
    if "rank" in kind:  # 50 records make as many batches as the other rank's 51
        assert wanted[-1].pop() == wanted[-1][-1]
    for workers, collate_fn in [(0, None), (3, None), (2, own_collate)]:
        loader = DataLoader(at_epoch(dataset), 7, num_workers=workers, collate_fn=collate_fn)
        assert (steps_of(loader), len(loader)) == (wanted, len(wanted))


def test_drop_last_and_persistent_workers_keep_that_in_every_epoch(data):
    dataset, reference = make(data, "plain"), make(data, "plain")
    loader = DataLoader(dataset, 10, num_workers=2, drop_last=True, persistent_workers=True)
    for epoch in range(2):
        dataset.set_epoch(epoch)
        reference.set_epoch(epoch)
        assert steps_of(loader) == chunks(reference, 10)[: len(loader)]


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="PyG 2.8 cannot be imported without")
def test_pygs_loader_is_as_exact(data):
    from torch_geometric.data import Data
    from torch_geometric.loader import DataLoader as GraphLoader

    dataset = TFRecordDataset(data / "plain", transform=lambda r: Data(id=r["id"], num_nodes=1))
    loader = GraphLoader(dataset, 8, num_workers=3)
    assert (steps_of(loader), len(loader)) == (chunks(dataset, 8), 13)


@settings(max_examples=60)
@given(st.integers(0, 60), st.integers(1, 4), st.integers(1, 9), st.integers(1, 12), st.data())
def test_workers_take_turns_at_the_steps_however_the_tasks_are_cut(count, total, turn, most, draw):
    done, ids = draw.draw(st.integers(0, turn - 1)), torch.arange(count).numpy()
    owners = [number for _ in range(count + 1) for number in range(total) for _ in range(turn)]
    for slot in (Slot(number, total, turn, done) for number in range(total)):
        own = [step for step, owner in enumerate(owners[done:]) if owner == slot.number]
        lots = iter([Records.of(0, ids, 0, 1)])
        tasks = list(cut_tasks(lots, itertools.repeat(1, count), 0, most, slot))
        wanted = [step for step in own if step < count]
        assert flat(steps for _, steps, _ in tasks) == wanted
        assert flat(records.table[NUMBER].tolist() for records, _, _ in tasks) == wanted
        assert [slot.next_own(n) for n in range(count)] == [
            next(step for step in own if step >= n) for n in range(count)
        ]


def resumed(make_loader, state):
    loader = make_loader()
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


@pytest.mark.parametrize(("kind", "workers"), [("plain", 0), ("plain", 3), ("mix", 2)])
def test_a_stateful_dataloader_resumes_from_every_step_and_again(data, kind, workers):
    def loader():
        return StatefulDataLoader(make(data, kind), 20, num_workers=workers)

    wanted, running = chunks(make(data, kind), 20), loader()
    states = [running.state_dict(), *(running.state_dict() for _ in running)]
    for step, state in enumerate(states[:-1]):
        once = resumed(loader, state)
        first = steps_of(itertools.islice(once, 1))
        assert first + steps_of(resumed(loader, once.state_dict())) == wanted[step:]


def test_a_workers_state_is_refused_for_another_batch_size(data):
    loader = StatefulDataLoader(make(data, "plain"), 7, num_workers=2)
    next(iter(loader))
    other = resumed(
        lambda: StatefulDataLoader(make(data, "plain"), 5, num_workers=2), loader.state_dict()
    )
    stop_workers(loader)
    with pytest.raises(ValueError, match="batch_size=7, not 5"):
        drain(other)


@pytest.mark.filterwarnings("ignore:Skipped")
def test_resuming_loses_nothing_where_a_skipped_record_has_shifted_the_batches(tmp_path):
    path = numbered(tmp_path, [40], start=1) / "part-00000"
    flip(path, path.stat().st_size // 40 * 2 + 20)

    def loader():
        return StatefulDataLoader(TFRecordDataset(path, on_error="skip"), 4, num_workers=2)

    running = loader()
    first = steps_of(itertools.islice(running, 3))
    assert first + steps_of(resumed(loader, running.state_dict())) == steps_of(loader())
    assert sorted(ids_of(loader())) == [1, 2, *range(4, 41)]


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    def record(i):
        context = {
            "id": i,
            "matrix": [float(i)] * 6,
            "name": f"n{i}",
            "pair": [b"a", b"%d" % i],
            "even": [i] * 2,
            "some": [i] * (i % 3),
            "words": [b"w"] * (i % 3),
            "image": encoded(picture(8, 8)),
            "images": encoded(picture(4 + i // 6, 6)),
        }
        return context, {"timesteps": [[i] * (1 + t) for t in range(1 + i % 2)]}

    return write(tmp_path_factory.mktemp("varied") / "data", map(record, range(10)))


STACKABLE = {
    "id": Fixed(torch.int32),
    "matrix": Fixed(torch.float32, (2, 3)),
    "name": Fixed(str),
    "pair": Fixed(bytes, (2,)),
    "even": VarLen(torch.int64),
    "image": Image(4, "random"),
}
UNEQUAL = {
    "padded": {"some": VarLen(torch.int64, pad=-1), "words": VarLen(bytes)},
    "ragged": {"some": VarLen(torch.int64), "timesteps": FeatureList(VarLen(torch.int64))},
    "images": {"images": Image()},
}


def described(batches):
    def kind(leaf):
        return type(leaf), getattr(leaf, "dtype", None)

    return [(type(b), list(b), plain(b), map_leaves(kind, b, False)) for b in batches]


@pytest.fixture
def joins(monkeypatch):
    """The batches that were handed over whole."""
    seen = []
    for module in (iteration, view):
        original = module.as_rows
        monkeypatch.setattr(module, "as_rows", lambda b, f=original: seen.append(b) or f(b))
    return seen


@pytest.mark.parametrize(
    ("features", "collate_fn"),
    [(STACKABLE, default_collate), (STACKABLE, collate), *((f, collate) for f in UNEQUAL.values())],
)
def test_finished_batches_are_those_that_collating_the_records_makes(
    varied, joins, features, collate_fn
):
    dataset = TFRecordDataset(varied, features)
    records = list(dataset)
    wanted = described(collate_fn(records[at : at + 4]) for at in (0, 4, 8))
    nested = Subset(Subset(dataset.records, range(9, -1, -1)), range(9, -1, -1))
    for source in (
        dataset,
        dataset.records,
        nested,
        TFRecordDataset(varied, features, index=False),
    ):
        dataset.set_epoch(0)
        batches = list(DataLoader(source, 4, collate_fn=collate_fn))
        assert described(batches) == wanted
        tensors = [leaf for leaf in leaves(batches) if torch.is_tensor(leaf) and leaf.numel()]
        assert len({tensor.untyped_storage().data_ptr() for tensor in tensors}) == len(tensors)
    assert len(joins) == 12
    dataset.set_epoch(0)
    assert described(DataLoader(dataset, 4, collate_fn=collate_fn, num_workers=2)) == wanted


def with_derived(dataset):
    def derived(record):
        return {"twice": record["some"].repeat(2), "sum": record["some"].sum()}

    return dataset.filter(lambda batch: batch["id"] != 3, keys="id").derive(derived, keys="some")


SHAPED = {
    "derived": with_derived,
    "packs": lambda dataset: with_derived(dataset).pack("twice", 2),
    "windows": lambda dataset: dataset.windows({"some": [0, 1]}, pad=True),
}


@pytest.mark.parametrize("kind", SHAPED)
def test_shaped_units_are_handed_over_as_the_batches_that_the_dataset_would_make(
    varied, joins, kind
):
    def shaped(**options):
        features = {"id": Fixed(int), "even": VarLen(int, pad=-1), "some": VarLen(torch.int64)}
        return SHAPED[kind](TFRecordDataset(varied, features, **options))

    batched = shaped(batch_size=4)
    wanted = described(batched)
    for source in (shaped(), shaped().records, batched.records):
        assert described(DataLoader(source, 4, collate_fn=collate)) == wanted
        assert described(DataLoader(source, 4, collate_fn=lambda rows: collate(rows))) == wanted
    assert len(joins) == 3 * len(wanted) > 3


@pytest.mark.parametrize("options", [{}, {"batch_size": 4, "collate_fn": collate}])
def test_buckets_are_not_batched_again_and_the_advice_works(data, options):
    buckets = TFRecordDataset(data / "episodes", {"id": FeatureList(Fixed(int))}).bucket("id", 24)
    with pytest.raises(ValueError, match="Give it batch_size=None"):
        list(DataLoader(buckets, **options))
    loader, wanted = DataLoader(buckets, None, num_workers=2), plain(list(buckets))
    assert (plain(list(loader)), len(loader)) == (wanted, len(wanted))
    assert plain(flat(DataLoader(buckets, 2, collate_fn=list))) == wanted


def test_the_default_collate_still_refuses_rows_of_unequal_lengths(varied):
    with pytest.raises(RuntimeError, match="stack expects each tensor to be equal size"):
        list(DataLoader(TFRecordDataset(varied, UNEQUAL["ragged"]), 4))


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="open files cannot be listed")
def test_a_views_files_stay_open_for_one_pass_of_a_dataloader(tmp_path):
    def count_open():
        paths = (os.path.realpath(entry) for entry in os.scandir("/proc/self/fd"))
        return sum(path.startswith(str(tmp_path.resolve())) for path in paths)

    records = TFRecordDataset(numbered(tmp_path, [3, 3])).records
    loader = DataLoader(records, 2, sampler=[0, -1, 4, -5])
    assert [(batch["id"].tolist(), count_open()) for batch in loader] == [([0, 5], 2), ([4, 1], 2)]
    next(iter(loader)), records[0]
    assert count_open() == 0


def checked(record):
    assert type(record) is dict
    return {"id": record["id"]}


class Wrapper(IterableDataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __iter__(self):
        return map(checked, self.inner)  # which leaves no frame on the stack


class Subclass(TFRecordDataset):
    def __iter__(self):
        return map(checked, super().__iter__())


class OwnSubset(Subset):
    def __getitems__(self, indices):
        return list(map(checked, super().__getitems__(indices)))


@pytest.mark.filterwarnings("ignore:Each of this DataLoader's")
@pytest.mark.parametrize("workers", [0, 1])
def test_any_code_of_the_users_gets_plain_dicts(data, workers):
    dataset = TFRecordDataset(data / "plain")
    for source, options in [
        (Wrapper(dataset), {}),
        (Subclass(data / "plain"), {}),
        (OwnSubset(dataset.records, range(101)), {}),
        (TFRecordDataset(data / "plain", transform=checked), {}),
        (dataset, {"collate_fn": own_collate}),
        (dataset.records, {"collate_fn": own_collate}),
        (dataset, {"collate_fn": checked, "batch_size": None}),
    ]:
        loader = DataLoader(source, num_workers=workers, **{"batch_size": 50, **options})
        assert ids_of(loader) == list(range(101))


def test_a_function_that_the_user_has_registered_with_torch_still_runs(data, monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, torch.Tensor, lambda rows, **_: len(rows))
    dataset = TFRecordDataset(data / "plain", ["id"])
    for source in (dataset, random_split(dataset.records, [101])[0]):
        assert list(DataLoader(source, 60)) == [{"id": 60}, {"id": 41}]


def test_a_wrapper_gives_the_batches_that_len_promises(data):
    dataset = TFRecordDataset(data / "plain")
    loader = DataLoader(Wrapper(dataset), 8, num_workers=2)
    assert len(loader) == 13 and steps_of(loader) == chunks(dataset, 8)


def test_with_a_fetcher_that_hides_the_batch_size_the_records_are_still_right(data, monkeypatch):
    monkeypatch.setattr(iteration, "batch_being_fetched", lambda: None)
    dataset = TFRecordDataset(data / "plain")
    assert steps_of(DataLoader(dataset, 8)) == chunks(dataset, 8)
    assert sorted(ids_of(DataLoader(dataset, 8, num_workers=2))) == list(range(101))


@pytest.mark.parametrize("batch_size", [None, 1])
def test_an_abandoned_pass_ends_at_once_and_is_no_part_of_a_later_state(data, batch_size):
    def loader():
        return StatefulDataLoader(make(data, "plain"), batch_size)

    running = loader()
    gc.disable()
    try:
        list(itertools.islice(running, 3))
        first = steps_of(itertools.islice(running, 1))
        state = running.state_dict()
    finally:
        gc.enable()
    rest = steps_of(resumed(loader, state))
    assert first + rest == steps_of(at_epoch(make(data, "plain"), 1))
