"""What several passes, peeks and states may and may not do to one another."""

import gc
import itertools
import pickle
import resource

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.support.helpers import damaged, ids_of, numbered, run_script, steps_of, write
from tf2torch import (
    CorruptRecordError,
    Fixed,
    Loader,
    ResidentLoader,
    SchemaError,
    TFRecordDataset,
    WorkerSafetyError,
    mix,
)


@pytest.fixture
def shuffled(tmp_path):
    folder = numbered(tmp_path / "data", [60, 40])
    return lambda **options: TFRecordDataset(folder, batch_size=10, shuffle=True, **options)


@pytest.mark.parametrize("peeked", [1, 3])
@pytest.mark.parametrize("kind", ["dataset", "workers", "resident", "wrapped"])
def test_a_peek_inside_the_loop_moves_neither_the_epoch_nor_the_state(shuffled, kind, peeked):
    def make():
        if kind in ("resident", "wrapped"):
            resident = ResidentLoader(shuffled(), 10, shuffle=True)
            return resident if kind == "resident" else Loader(resident)
        return Loader(shuffled(), num_workers=int(kind == "workers"))

    def run(loader, peeks):
        log = []
        for _ in range(3):
            for step, batch in enumerate(loader):
                if peeks and step == 4:
                    list(itertools.islice(loader, peeked))
                log.append((batch["id"].tolist(), loader.state_dict()))
        return log

    assert run(make(), peeks=True) == run(make(), peeks=False)


def test_a_peek_does_not_move_the_state_of_a_stateful_dataloader(shuffled):
    loader, resumed = (StatefulDataLoader(shuffled(), batch_size=None) for _ in range(2))
    batches = iter(loader)
    first = steps_of(itertools.islice(batches, 4))
    next(iter(loader.dataset))
    resumed.load_state_dict(loader.state_dict())
    assert first + steps_of(resumed) == steps_of(shuffled())


@pytest.mark.parametrize("wrap", [lambda d: d, lambda d: DataLoader(d, batch_size=None)])
def test_setting_the_datasets_epoch_again_replays_it(shuffled, wrap):
    dataset, runs = shuffled(), []
    loader = Loader(wrap(dataset))
    for _ in range(2):
        dataset.set_epoch(5)
        runs.append((ids_of(loader), loader.epoch))
    (untouched := shuffled()).set_epoch(5)
    assert runs[0] == runs[1] == (ids_of(untouched), 6)


def test_a_dataset_gives_the_state_of_the_loader_that_runs_it(shuffled):
    loader = Loader(dataset := shuffled())
    list(loader)
    next(iter(loader))
    assert dataset.state_dict() == loader.state_dict()
    assert (loader.state_dict()["epoch"], loader.state_dict()["history"]) == (1, [[1, 10, 1]])


def test_no_kind_of_dataset_accepts_the_state_of_another(tmp_path):
    path = write(tmp_path / "data", [{"id": i, "s": [1.0] * 2} for i in range(20)])

    def records(**options):
        return TFRecordDataset(path, batch_size=4, **options)

    loaders = [
        Loader(records()),
        Loader(records(index=False)),
        Loader(records().windows(2, keys=["s"])),
        Loader(mix([records()], [1], steps=5)),
        ResidentLoader(records(), 4),
        Loader(ResidentLoader(records(), 4)),
    ]
    for one, other in itertools.permutations(loaders, 2):
        with pytest.raises(ValueError, match="state"):
            one.load_state_dict(other.state_dict())
    loaders[0].load_state_dict({**loaders[0].state_dict(), "the user's own key": 1})


def test_open_files_are_budgeted_for_the_whole_process(tmp_path):
    members = [
        TFRecordDataset(numbered(tmp_path / str(n), [2] * 40), batch_size=50) for n in range(10)
    ]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    gc.collect()
    resource.setrlimit(resource.RLIMIT_NOFILE, (320, limits[1]))
    try:
        assert len(steps_of(Loader(mix(members, [1] * 10, steps=40)))) == 40
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


class Continues(IterableDataset):
    def __init__(self, batches):
        self.batches = batches
        next(batches)

    def __iter__(self):
        return self.batches


@pytest.mark.parametrize("wrap", [lambda dataset: dataset, Loader])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_an_iterator_begun_before_a_fork_raises_in_the_worker(tmp_path, compression, wrap):
    dataset = TFRecordDataset(numbered(tmp_path, [50], compression), batch_size=5, transform=dict)
    options = {"num_workers": 1, "timeout": 60, "multiprocessing_context": "fork"}
    with pytest.raises(WorkerSafetyError, match="started before a fork"):
        list(DataLoader(Continues(iter(wrap(dataset))), batch_size=None, **options))


def test_workers_deliver_what_precedes_an_error(tmp_path):
    seen = []
    with pytest.raises(CorruptRecordError):
        seen.extend(Loader(TFRecordDataset(damaged(tmp_path, 40, [20])), num_workers=1))
    assert ids_of(seen) == list(range(1, 21))


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("workers", [0, 1])
def test_under_drop_last_a_lost_batch_is_replaced_by_a_full_one(tmp_path, workers):
    options = {"drop_last": True, "on_error": "skip", "rank": 0, "world_size": 2}
    dataset = TFRecordDataset(damaged(tmp_path, 24, range(4, 8)), batch_size=4, **options)
    first, stand_in, last = steps_of(Loader(dataset, num_workers=workers))
    assert (first, last) == ([1, 2, 3, 4], [9, 10, 11, 12])
    assert len(set(stand_in) - {5, 6, 7, 8}) == 4


def test_an_error_has_its_place_and_cause_as_fields_whatever_the_file_is_called(tmp_path):
    path = write(tmp_path / "a, record 9 (byte 9): feature 'x'", [{"id": 1}, {"id": [1, 2]}])
    dataset = TFRecordDataset([path], {"id": Fixed(torch.int64)})
    for loader in (dataset, Loader(dataset, num_workers=1)):
        with pytest.raises(SchemaError) as caught:
            list(loader)
        error = pickle.loads(pickle.dumps(caught.value))
        assert (error.path, error.record, error.feature) == (str(path), 1, "id")
        assert error.cause == "feature 'id' has 2 values, but Fixed(torch.int64) needs 1."
        assert error.advice == "If its length varies, use VarLen(torch.int64)."
        assert str(error).endswith(f"{error.cause} {error.advice}")


def test_a_tensorflow_without_the_guards_internals_is_reported_and_refused(tmp_path):
    code = """
        import json, warnings, tensorflow, tf2torch
        from tensorflow.python.eager import context
        from torch.utils.data import DataLoader

        dataset = tf2torch.TFDataset(lambda shard: tensorflow.data.Dataset.range(3))
        del context.context_safe
        with warnings.catch_warnings(record=True) as warned:
            try:
                list(DataLoader(dataset, num_workers=1, multiprocessing_context="fork"))
            except tf2torch.WorkerSafetyError as error:
                said = [str(warning.message) for warning in warned]
                print(json.dumps([any("context_safe" in text for text in said), str(error)]))
    """
    warned, error = run_script(tmp_path, code)
    assert (warned, "forkserver" in error) == (True, True)
