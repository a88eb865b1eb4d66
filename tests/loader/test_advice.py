"""Each test provokes an error, and then does what its message says."""

import warnings

import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.support.helpers import drain, flat, ids_of, numbered
from tests.support.on_gpu import OnGpu
from tf2torch import (
    Loader,
    ResidentLoader,
    TFDataset,
    TFRecordDataset,
    WorkerSafetyError,
    check,
    worker_init_fn,
)
from tf2torch.errors import SHARDED_PIPELINE

TEN = list(range(10))


def message_of(call, *arguments, **options):
    with pytest.raises((TypeError, ValueError, WorkerSafetyError)) as caught:
        call(*arguments, **options)
    return str(caught.value)


def numbers(batches):
    return flat(torch.as_tensor(batch).reshape(-1).tolist() for batch in batches)


class Shifted(Dataset):
    def __init__(self, shift=0):
        self.x, self.shift = torch.arange(10), shift

    def __len__(self):
        return 10

    def __getitem__(self, index):
        return self.x[index] + self.shift


def test_gpu_work_moves_to_the_loaders_transform_or_to_a_resident_loader(tmp_path):
    shift = torch.tensor(5).as_subclass(OnGpu)
    message, shifted = message_of(check, Shifted(shift)), list(range(5, 15))
    assert "Loader(DataLoader(dataset, ...), transform=...)" in message
    stock = DataLoader(Shifted(), 4, num_workers=2)
    assert numbers(Loader(stock, transform=lambda x: x + shift)) == shifted
    assert "for a tf2torch dataset Loader(dataset, transform=...)" in message
    ours = TFRecordDataset(numbered(tmp_path, [10]), batch_size=4)
    assert numbers(Loader(ours, num_workers=2, transform=lambda b: b["id"] + shift)) == shifted
    assert "ResidentLoader" in message
    assert numbers(ResidentLoader(Shifted(5), 4)) == shifted


class OwnPipeline(IterableDataset):
    def __init__(self, pipeline):
        self.pipeline = pipeline

    def __iter__(self):
        return self.pipeline.as_numpy_iterator()


def test_a_tensorflow_dataset_of_the_users_is_sent_to_what_yields_each_record_once(tf):
    def make_pipeline():
        import tensorflow

        return tensorflow.data.Dataset.range(10)

    own = OwnPipeline(make_pipeline())
    forked = DataLoader(
        own, num_workers=1, worker_init_fn=worker_init_fn, multiprocessing_context="fork"
    )
    messages = [
        message_of(Loader, own, num_workers=2),
        message_of(list, Loader(DataLoader(own, num_workers=2))),
        message_of(drain, forked),
        message_of(Loader, own.pipeline),
    ]
    assert all(SHARDED_PIPELINE in message for message in messages)
    replaced = eval(SHARDED_PIPELINE, {"TFDataset": TFDataset, "make_pipeline": make_pipeline})
    assert sorted(numbers(Loader(replaced, num_workers=2))) == numbers(Loader(replaced)) == TEN
    assert "Leave out num_workers" in messages[0]
    assert numbers(Loader(own)) == TEN
    assert "Keep a tensor as a NumPy array" in message_of(check, Shifted(tf.constant(0)))
    assert numbers(Loader(DataLoader(Shifted(tf.constant(0).numpy()), 4, num_workers=1))) == TEN


class Divided(IterableDataset):
    def __iter__(self):
        info = get_worker_info()
        return iter(TEN[info.id :: info.num_workers] if info else TEN)


def test_workers_go_to_the_dataloader():
    assert "unless __iter__ divides them" in message_of(Loader, Divided(), num_workers=2)
    assert "to the DataLoader instead" in message_of(Loader, DataLoader(Divided()), num_workers=2)
    assert sorted(numbers(Loader(DataLoader(Divided(), num_workers=2)))) == TEN


def test_a_source_that_a_loader_refuses_fits_the_one_that_it_names(tmp_path):
    one_at_a_time = "Loader(DataLoader(dataset, batch_size=...))"
    concatenated = TensorDataset(torch.arange(4)) + TensorDataset(torch.arange(4, 10))
    assert one_at_a_time in message_of(Loader, concatenated)
    assert one_at_a_time in warned_by(list, ResidentLoader(concatenated, 4))[0]
    assert numbers(x for (x,) in Loader(DataLoader(concatenated, batch_size=4))) == TEN
    assert one_at_a_time in message_of(ResidentLoader, Divided(), 4)
    assert numbers(Loader(DataLoader(Divided(), batch_size=4))) == TEN
    path = str(numbered(tmp_path, [10]))
    assert "TFRecordDataset(path)" in message_of(ResidentLoader, path, 4)
    assert ids_of(ResidentLoader(TFRecordDataset(path), 4)) == TEN


def test_a_loader_gets_state_from_a_stateful_dataloader():
    assert "StatefulDataLoader" in message_of(lambda: Loader(DataLoader(TEN)).state_dict())
    assert not hasattr(Loader(DataLoader(TEN)).as_dataloader(), "state_dict")
    loader, resumed = (Loader(StatefulDataLoader(TEN, 4)) for _ in range(2))
    next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    assert numbers(resumed) == TEN[4:]


def warned_by(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        call(*arguments, **options)
    return [str(warning.message) for warning in warned]


@pytest.mark.parametrize("kind", ["loader", "resident", "dataset"])
def test_going_back_from_a_loaded_state_warns_and_starting_at_its_epoch_does_not(tmp_path, kind):
    path = numbered(tmp_path, [10])

    def make(kind):
        dataset = TFRecordDataset(path, batch_size=4)
        makers = {"loader": Loader, "resident": lambda data: ResidentLoader(data, 4)}
        return makers.get(kind, lambda data: data)(dataset)

    def resume(reader, first):
        for epoch in range(first, 2):
            reader.set_epoch(epoch)
            seen.extend(ids_of(reader))

    loader = make(kind.replace("dataset", "loader"))
    *_, state = (loader.state_dict() for _ in loader)
    for first, count in [(0, 1), (loader.epoch, 0)]:
        seen, resumed = [], make(kind)
        resumed.load_state_dict(state)
        warned = warned_by(resume, resumed, first)
        assert ["range(loader.epoch, epochs)" in message for message in warned] == [True] * count
        assert seen == TEN * (2 - first)


def test_as_dataloader_is_a_stock_one_whose_workers_belong_to_the_loader(tmp_path):
    dataset = TFRecordDataset(numbered(tmp_path, [10]), batch_size=4)
    stock = Loader(dataset).as_dataloader()
    assert (type(stock), len(stock)) == (DataLoader, 3)
    stock.num_workers, stock.prefetch_factor = 1, 2
    assert "give num_workers to the Loader" in message_of(drain, stock)
    assert ids_of(Loader(dataset, num_workers=2).as_dataloader()) == TEN
