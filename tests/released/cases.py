"""Saves states, and the batches that follow them, with whichever tf2torch is installed.

bfd8804.json is this program's output under that release:

    python -m tests.released.cases > tests/released/NAME.json
"""

import gzip
import itertools
import json
import os
import sys
import tempfile
from pathlib import Path

import torch

import tf2torch
from tests.support.helpers import entry, example, field, frames, ints, steps_of, strings

SAVED_AS = (2, 5)  # world size, batch size
RESUMED_AS = [SAVED_AS, (3, 4)]


def write_data(folder):
    """By hand, and with gzip's stored blocks, so that no library's version changes a byte."""

    def record(i):
        return example(id=ints(i), pad=strings(b"%040d" % i))

    def episode(n):
        timesteps = b"".join(field(1, ints(100 * n + t)) for t in range(2 + n % 7))
        return example(episode=ints(n)) + field(2, entry("id", timesteps))

    def save(name, payloads, compressed=False):
        data = frames(payloads)
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(data, 0, mtime=0) if compressed else data)

    for shard, ids in enumerate([range(50), range(50, 81), range(81, 101)]):
        save(f"plain/{shard}", map(record, ids))
        save(f"gzip/{shard}", (record(1000 + i) for i in ids), compressed=True)
        save(f"toy/1.0.0/toy-train.tfrecord-{shard:05}-of-00003", map(record, ids))
    for shard, numbers in enumerate([range(12), range(12, 21)]):
        save(f"episodes/{shard}", map(episode, numbers))
        save(f"gzip_episodes/{shard}", map(episode, numbers), compressed=True)
    split = {"name": "train", "shardLengths": ["50", "31", "20"]}
    info = {"name": "toy", "version": "1.0.0", "splits": [split]}
    Path(folder, "toy/1.0.0/dataset_info.json").write_text(json.dumps(info))
    scalar = {"type": "Tensor", "content": {"shape": [], "dtype": "int64"}}
    features = {"type": "FeaturesDict", "content": {"id": scalar}}
    Path(folder, "toy/1.0.0/features.json").write_text(json.dumps(features))


def loaders(folder, rank, world_size, batch_size):
    """For each case, a function that makes one rank's loader."""
    shared = {"rank": rank, "world_size": world_size, "shuffle": True, "seed": 3}
    options = {**shared, "batch_size": batch_size, "shuffle_buffer_mb": 0.004}

    def read(name, **changes):
        return tf2torch.TFRecordDataset(Path(folder, name), **options | changes)

    datasets = {
        "plain": lambda: read("plain"),
        "plain, in order": lambda: read("plain", shuffle=False, even=False),
        "plain, in blocks": lambda: read("plain", shuffle="block", drop_last=True),
        "gzip": lambda: read("gzip"),
        "gzip, global": lambda: read("gzip", shuffle="global"),
        "windows": lambda: read("episodes", shuffle_buffer_mb=0.001).windows(2),
        "windows, gzip": lambda: read("gzip_episodes").windows(3, stride=2, pad=True),
        "mix": lambda: tf2torch.mix([read("plain"), read("gzip")], [3, 1], steps=9, seed=1),
        "mix of windows": lambda: tf2torch.mix(
            [read(name).windows(2) for name in ("episodes", "gzip_episodes")], [1, 2], steps=7
        ),
        "tfds": lambda: tf2torch.from_tfds(Path(folder, "toy"), "train", **options),
        "tfds, sliced": lambda: tf2torch.from_tfds(
            Path(folder, "toy"), "train[60%:]+train[:30]", **options
        ),
    }

    def resident(data):
        return tf2torch.ResidentLoader(data, batch_size, **shared)

    return {
        **{name: lambda make=make: tf2torch.Loader(make()) for name, make in datasets.items()},
        "resident": lambda: resident({"id": torch.arange(101)}),
        "resident dataset": lambda: resident(read("plain")),
        "resident, wrapped": lambda: tf2torch.Loader(resident({"id": torch.arange(101)})),
    }


def state_in_the_second_epoch(loader):
    list(loader)
    list(itertools.islice(loader, 3))
    return loader.state_dict()


def batches_after(folder, name, state):
    """For each shape and rank, the rest of the state's epoch and the whole of the next."""
    found = []
    for world_size, batch_size in RESUMED_AS:
        for rank in range(world_size):
            loader = loaders(folder, rank, world_size, batch_size)[name]()
            loader.load_state_dict(state)
            found.append([steps_of(loader), steps_of(loader)])
    return found


# The folder, the workers, and whether the dataset or the DataLoader makes the batches.
STATEFUL = {
    "no workers": ("plain", 0, True),
    "whole batches": ("gzip", 2, True),
    "single records": ("plain", 3, False),
}


def stateful_loader(folder, name):
    from torchdata.stateful_dataloader import StatefulDataLoader

    data, workers, batched = STATEFUL[name]
    dataset = tf2torch.TFRecordDataset(
        Path(folder, data), ["id"], batch_size=7 if batched else None, shuffle=True
    )
    dataset.set_epoch(2)
    return StatefulDataLoader(dataset, batch_size=None if batched else 7, num_workers=workers)


def pin(folder):
    pinned = {}
    for name, make in loaders(folder, 0, *SAVED_AS).items():
        state = state_in_the_second_epoch(make())
        pinned[name] = {"state": state, "batches": batches_after(folder, name, state)}
    for name in STATEFUL:
        loader, resumed = stateful_loader(folder, name), stateful_loader(folder, name)
        list(itertools.islice(loader, 4))
        state = json.loads(json.dumps(loader.state_dict()))
        resumed.load_state_dict(state)
        pinned[name] = {"state": state, "batches": steps_of(resumed)}
    return pinned


def print_pins(write_data, pin):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TF2TORCH_CACHE"] = f"{folder}/.cache"
        write_data(folder)
        lines = [
            f"{json.dumps(name)}:{json.dumps(case, separators=(',', ':'))}"
            for name, case in pin(folder).items()
        ]
    sys.stdout.write("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    print_pins(write_data, pin)
