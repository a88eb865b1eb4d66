"""tf2torch on each workload, at its default settings."""

import torch

import tf2torch
from benchmarks.measure import count_rows, median_rate, peak_memory_mb
from benchmarks.workloads import (
    ACTIONS,
    BUCKETS,
    CATEGORIES,
    DENSE,
    NUMBERS,
    STRINGS,
    WINDOW,
    WORKLOADS,
    files_of,
)
from tf2torch import Fixed, Image, VarLen
from tf2torch.schema.image import jpeg


def dataset(case, **options):
    name = case.removesuffix("_crop")
    features = None
    if name == "irregular":
        features = {key: Fixed(torch.float32, default=0.0) for key in DENSE}
        features |= {key: Fixed(torch.int64, default=-1) for key in CATEGORIES}
    elif name == "padded":
        features = {"tokens": VarLen(torch.int64, pad=0)}
    elif name == "clicks":
        features = dict.fromkeys(NUMBERS, Fixed(torch.float32))
        features |= dict.fromkeys(STRINGS, tf2torch.Hashed(BUCKETS))
    elif name == "jpeg":
        features = {"image": Image(224, None if case == name else "random"), "label": Fixed(int)}
    elif name in ("episodes", "robot"):
        features = {"steps/image": VarLen(Image()), "steps/action": VarLen(Fixed(float, (7,)))}
        options = {"shuffle": True, **options}
    options = {"paths": files_of(name), "batch_size": WORKLOADS[name].batch, **options}
    records = tf2torch.TFRecordDataset(features=features, **options)
    if name == "robot":
        return records.windows({"steps/image": [0], "steps/action": range(ACTIONS)})
    return records.windows(WINDOW, keys=features) if name == "episodes" else records


def epoch_of(case, turbo=True, **options):
    """Without `turbo`, this process decodes as an install does that did not find libjpeg-turbo."""
    if not turbo:
        jpeg.IS_AVAILABLE = False
    loader = tf2torch.Loader(dataset(case, **options))
    return lambda: count_rows(loader)


def run(case, options=None):
    before = peak_memory_mb()
    rate = median_rate(epoch_of(case, **options or {}))
    return {"rate": rate, "memory_mb": peak_memory_mb(), "added_mb": peak_memory_mb() - before}
