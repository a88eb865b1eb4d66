"""The `tfrecord` package, our drop-in for it, and DALI's CPU reader."""

import importlib
import itertools
import os
import tempfile

import torch

from benchmarks.measure import count_rows, median_rate, peak_memory_mb, spell
from benchmarks.workloads import CATEGORIES, DENSE, WORKLOADS, files_of

TABLE = dict.fromkeys(DENSE, "float") | dict.fromkeys(CATEGORIES, "int")
DESCRIPTIONS = {
    "tabular": TABLE,
    "gzip": TABLE,
    "tokens": {"tokens": "int"},
    "vectors": {"vector": "float"},
}
# DALI reads no gzip, and hashes no strings.
DALI_CASES = ("tabular", "tokens", "padded", "vectors", "jpeg", "jpeg_crop")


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


def dali(case, shuffled):
    """On the CPU, with as many threads as there are cores. It checks no CRC."""
    from nvidia import dali
    from nvidia.dali import fn, tfrecord as kinds

    name = case.removesuffix("_crop")
    width = [] if name == "tabular" else [1024]
    typed = {"float": (kinds.float32, 0.0), "int": (kinds.int64, 0)}
    if name == "padded":
        features = {"tokens": kinds.VarLenFeature(*typed["int"])}
    elif name == "jpeg":
        features = {"image": kinds.FixedLenFeature([], kinds.string, "")}
        features["label"] = kinds.FixedLenFeature([], *typed["int"])
    else:
        described = DESCRIPTIONS[name].items()
        features = {key: kinds.FixedLenFeature(width, *typed[kind]) for key, kind in described}
    with tempfile.TemporaryDirectory() as folder:
        paths = files_of(name)
        pipeline = dali.Pipeline(WORKLOADS[name].batch, os.cpu_count(), device_id=None)
        with pipeline:
            columns = fn.readers.tfrecord(
                path=paths,
                index_path=[text_index(path, folder) for path in paths],
                features=features,
                random_shuffle=shuffled,
                initial_fill=10_000 if shuffled and name != "jpeg" else 1024,
                tensor_init_bytes=4096,  # or it reserves 1 MB for each record in its buffer
            )
            if name == "padded":
                columns["tokens"] = fn.pad(columns["tokens"])
            elif name == "jpeg":
                decode = fn.decoders.image if case == name else fn.decoders.image_random_crop
                columns["image"] = fn.resize(decode(columns["image"]), size=(224, 224))
            pipeline.set_outputs(*columns.values())
        pipeline.build()

        def batches():
            while True:
                yield {i: torch.from_numpy(one.as_array()) for i, one in enumerate(pipeline.run())}

        rate = median_rate(spell(batches()))
    return {"rate": rate, "memory_mb": peak_memory_mb()}
