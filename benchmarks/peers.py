"""The `tfrecord` package, our drop-in for it, and DALI's CPU reader."""

import importlib
import itertools
import tempfile

import torch

from benchmarks.measure import count_rows, median_rate, peak_memory_mb
from benchmarks.workloads import CATEGORIES, DENSE, WORKLOADS, files_of

TABLE = dict.fromkeys(DENSE, "float") | dict.fromkeys(CATEGORIES, "int")
DESCRIPTIONS = {
    "tabular": TABLE,
    "gzip": TABLE,
    "tokens": {"tokens": "int"},
    "vectors": {"vector": "float"},
}


def text_index(path, folder):
    from tf2torch.compat.tfrecord.tools import create_index

    create_index(path, index := f"{folder}/{path[-14:]}.idx")
    return index


def tfrecord(name, package="tfrecord"):
    """The package's own recipe, with two workers, on the start of one shard. It checks no CRC."""
    datasets = importlib.import_module(f"{package}.torch.dataset")
    workload, path = WORKLOADS[name], files_of(name)[0]
    with tempfile.TemporaryDirectory() as folder:
        index = None if workload.compressed else text_index(path, folder)
        compression = "gzip" if workload.compressed else None
        dataset = datasets.TFRecordDataset(
            path, index, DESCRIPTIONS[name], compression_type=compression
        )
        loader = torch.utils.data.DataLoader(dataset, workload.batch, num_workers=2)
        rate = median_rate(lambda: count_rows(itertools.islice(loader, 24)), seconds=0, least=1)
    return {"rate": rate, "memory_mb": peak_memory_mb()}


def dali(name):
    from nvidia import dali
    from nvidia.dali import tfrecord as kinds

    width = [] if name == "tabular" else [1024]
    features = {
        key: kinds.FixedLenFeature(
            width, *((kinds.float32, 0.0) if kind == "float" else (kinds.int64, 0))
        )
        for key, kind in DESCRIPTIONS[name].items()
    }
    with tempfile.TemporaryDirectory() as folder:
        paths = files_of(name)
        pipeline = dali.Pipeline(WORKLOADS[name].batch, num_threads=2, device_id=None)
        with pipeline:
            indexes = [text_index(path, folder) for path in paths]
            columns = dali.fn.readers.tfrecord(path=paths, index_path=indexes, features=features)
            pipeline.set_outputs(*columns.values())
        pipeline.build()

        def batch():
            return {
                i: torch.from_numpy(column.as_array()) for i, column in enumerate(pipeline.run())
            }

        rate = median_rate(lambda: count_rows(batch() for _ in range(20)), seconds=1)
    return {"rate": rate, "memory_mb": peak_memory_mb()}
