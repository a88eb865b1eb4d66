import multiprocessing
import threading
import types

import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset

from tests.support.helpers import numbered
from tests.support.on_gpu import OnGpu, holding
from tf2torch import Loader, TFDataset, TFRecordDataset, WorkerSafetyError, check


def test_an_accelerator_tensor_is_found_through_wrappers_before_any_worker_starts(tmp_path):
    tensor = torch.ones(1).as_subclass(OnGpu)
    model = torch.nn.Module()
    model.register_buffer("mean", tensor)
    records = TFRecordDataset(
        numbered(tmp_path, [3]), transform=lambda record: record["id"] - tensor
    )
    for dataset, path in [
        (
            Subset(ConcatDataset([holding(grid={"x": [tensor]})]), [0]),
            r"dataset.dataset.datasets\[0\].grid\['x'\]\[0\]",
        ),
        (holding(config=types.SimpleNamespace(model=model)), "dataset.config.model.mean"),
        (records, "dataset.transform.<variable tensor>"),
    ]:
        with pytest.raises(
            WorkerSafetyError, match=f"{path} is a tensor on cuda:0.*ResidentLoader"
        ):
            list(Loader(DataLoader(dataset, num_workers=1)))
    with pytest.raises(WorkerSafetyError):
        list(Loader(records, num_workers=1))
    assert (
        len(
            list(
                Loader(
                    DataLoader(
                        holding(unused=tensor), num_workers=1, multiprocessing_context="fork"
                    ),
                    check=False,
                )
            )
        )
        == 3
    )


@pytest.mark.parametrize("device", [torch.device("cuda"), "cuda:1"])
def test_a_device_only_warns(device):
    with pytest.warns(UserWarning, match="dataset.device is the device cuda"):
        check(holding(device=device))


@pytest.mark.filterwarnings("error")
def test_what_cannot_be_pickled_matters_only_without_fork(tmp_path):
    lock = threading.Lock()
    dataset = Subset(
        holding(
            parts=[lock],
            scale=lambda x: x,
            counter=multiprocessing.Value("i"),
            device=torch.device("cpu"),
        ),
        [0],
    )
    dataset.dataset.itself = dataset
    check(dataset, multiprocessing_context="fork")
    with pytest.raises(
        WorkerSafetyError, match=r"dataset.parts\[0\] cannot be pickled(.|\n)*dataset.scale cannot"
    ) as caught:
        check(dataset, multiprocessing_context="spawn")
    assert "counter" not in str(caught.value)
    check(
        TFRecordDataset(numbered(tmp_path, [1]), transform=lambda record: record),
        multiprocessing_context="spawn",
    )
    with pytest.raises(WorkerSafetyError, match="<variable lock> cannot be pickled"):
        check(
            TFRecordDataset(tmp_path, transform=lambda record: lock),
            multiprocessing_context="spawn",
        )


def test_live_tensorflow_objects_are_found(tf):
    check(
        holding(spec=tf.io.FixedLenFeature([], tf.int64), dtype=tf.int64),
        multiprocessing_context="fork",
    )
    pipeline = tf.data.Dataset.range(3)
    for dataset in [
        holding(source=pipeline),
        holding(source=iter(pipeline)),
        holding(mean=tf.constant(1.0)),
        TFDataset(lambda shard: pipeline),
    ]:
        with pytest.raises(WorkerSafetyError, match="is a live TensorFlow"):
            check(dataset)


@pytest.mark.parametrize(("length", "seen"), [(11, 11), (1999, 1999), (2000, 1000), (5000, 1000)])
def test_check_names_ten_problems_and_samples_a_long_container(length, seen):
    tensors = [torch.empty(0).as_subclass(OnGpu) for _ in range(length)]
    with pytest.raises(WorkerSafetyError, match=f"and {seen - 10} more$") as caught:
        check(holding(tensors=tensors))
    assert str(caught.value).count("is a tensor on cuda:0") == 10


def test_check_tries_pickling_only_once_nothing_else_is_wrong():
    dataset = holding(lock=threading.Lock(), mean=torch.ones(1).as_subclass(OnGpu))
    with pytest.raises(WorkerSafetyError, match=r"dataset\.mean") as caught:
        check(dataset, multiprocessing_context="spawn")
    assert "dataset.lock" not in str(caught.value)
