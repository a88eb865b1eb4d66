"""Saves states of shaped and mixed datasets, and the batches that follow them.

cac7989.json is this program's output under that release:

    python -m tests.released.shaped_cases > tests/released/NAME.json
"""

import itertools
import json
from pathlib import Path

import tf2torch
from tests.released import cases
from tests.support.helpers import example, frames, ints, plain

# World size and batch size: the state is saved in the first, and resumed in each.
SHAPES = [(2, 5), (3, 4)]


def write_data(folder):
    cases.write_data(folder)
    for shard, numbers in enumerate([range(45), range(45, 71)]):
        records = (example(tokens=ints(*range(10 * n, 10 * n + 1 + 3 * n % 7))) for n in numbers)
        path = Path(folder, "documents", str(shard))
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(frames(records))


def loaders(folder, rank, world_size, batch_size):
    """For each case, a function that makes one rank's loader."""
    place = {"rank": rank, "world_size": world_size}
    options = {**place, "shuffle": True, "seed": 3, "batch_size": batch_size}

    def read(name, features=None, **changes):
        return tf2torch.TFRecordDataset(Path(folder, name), features or ["id"], **options | changes)

    def documents(**changes):
        return read("documents", {"tokens": tf2torch.VarLen(int)}, **changes)

    def in_runs():
        """Only 128 MiB of data choose runs by themselves, but a state keeps them on any."""
        loader = tf2torch.Loader(read("plain"))
        runs = {"mode": "runs", "block": 3, "window": 34, "lanes": 1}
        loader.load_state_dict({**loader.state_dict(), "shuffles": [runs]})
        return loader

    datasets = {
        "subset": lambda: read("plain").subset(range(10, 90, 2)),
        "split": lambda: read("gzip").random_split([0.6, 0.4], seed=5)[0],
        "offset windows": lambda: documents().windows({"tokens": [-1, 2]}, stride=2),
        "packs": lambda: documents().pack("tokens", 4),
        "whole packs": lambda: documents().pack("tokens", 7, whole=True),
        "buckets": lambda: documents(batch_size=None).bucket("tokens", 14),
        "mix of three": lambda: tf2torch.mix(
            [read("plain").subset(range(13)), read("gzip"), read("plain").subset(range(50, 57))],
            [5, 3, 2],
            steps=6,
        ),
        "mix of packs": lambda: tf2torch.mix(
            [documents().subset(part).pack("tokens", 4) for part in (range(9), range(9, 71))],
            [1, 2],
            steps=5,
        ),
    }
    return {
        **{name: lambda make=make: tf2torch.Loader(make()) for name, make in datasets.items()},
        "runs": in_runs,
        "resident, of a shuffled dataset": lambda: tf2torch.ResidentLoader(
            read("plain", drop_last=True), batch_size, **place
        ),
    }


def values(loader):
    return [plain(batch["id" if "id" in batch else "tokens"]) for batch in loader]


def batches_after(folder, name, state):
    """For each shape and rank, the rest of the state's epoch and the whole of the next."""
    found = []
    for world_size, batch_size in SHAPES:
        for rank in range(world_size):
            loader = loaders(folder, rank, world_size, batch_size)[name]()
            loader.load_state_dict(state)
            found.append([values(loader), values(loader)])
    return found


# The workers of a StatefulDataLoader that makes the batches itself, and its dataset's rank of 2.
STATEFUL = {"stateful": (0, 0), "stateful, workers": (2, 0), "stateful, second rank": (2, 1)}


def stateful_loader(folder, name):
    from torchdata.stateful_dataloader import StatefulDataLoader

    workers, rank = STATEFUL[name]
    dataset = tf2torch.TFRecordDataset(
        Path(folder, "plain"), ["id"], shuffle=True, rank=rank, world_size=2
    ).subset(range(100))
    return StatefulDataLoader(dataset, batch_size=7, num_workers=workers)


def pin(folder):
    pinned = {}
    for name, make in loaders(folder, 0, *SHAPES[0]).items():
        state = cases.state_in_the_second_epoch(make())
        pinned[name] = {"state": state, "batches": batches_after(folder, name, state)}
    for name in STATEFUL:
        loader, resumed = stateful_loader(folder, name), stateful_loader(folder, name)
        loader.dataset.set_epoch(2)
        list(itertools.islice(loader, 3))
        state = json.loads(json.dumps(loader.state_dict()))
        resumed.load_state_dict(state)
        pinned[name] = {"state": state, "batches": values(resumed)}
    return pinned


if __name__ == "__main__":
    cases.print_pins(write_data, pin)
