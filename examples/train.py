"""Trains a small classifier on any TFRecord table, and scores it on records held out.

python examples/train.py                      # on sample data that it writes
python examples/train.py PATH --label KEY
torchrun --nproc-per-node 2 examples/train.py PATH --label KEY
"""

import argparse
import os
import tempfile
import zlib
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # imported later, it would keep the process group alive for good
from rich.progress import track
from torch import nn

import tf2torch

BUCKETS = 4096  # that strings are hashed into
SCALING_BATCHES = 100  # that the numbers' mean and scale are taken from


def as_matrix(value):
    """Numbers as [B, n]. A variable-length feature gives its first value, or NaN for none."""
    if not isinstance(value, tf2torch.Ragged):
        return value.float().reshape(len(value), -1)
    padded = value.float().to_padded(torch.nan).flatten(1)
    if padded.shape[1] == 0:
        return torch.full((len(padded), 1), torch.nan)
    return padded[:, :1]


def first(row):
    """A record's first value, or None."""
    while isinstance(row, list):
        row = row[0] if row else None
    return row


class Encoder:
    """Turns a batch into standardised numbers, hashed strings, and class numbers."""

    def __init__(self, dataset, label):
        self.label = label
        labels, numbers = set(), []
        for batch in dataset:
            labels.update(self.labels(batch))
            if len(numbers) < SCALING_BATCHES:
                numbers.append(self.numbers(batch))
        self.classes = {name: i for i, name in enumerate(sorted(labels, key=repr))}
        sample = torch.cat(numbers)
        self.mean = sample.nanmean(0)
        variance = (sample - self.mean).square().nanmean(0)
        self.scale = variance.sqrt().clamp(min=1e-6)

    def labels(self, batch):
        value = batch[self.label]
        rows = value if isinstance(value, list) else value.tolist()
        return [first(row) for row in rows]

    def numbers(self, batch):
        columns = [torch.zeros(len(batch[self.label]), 1)]  # in case the table has no numbers
        for key, value in batch.items():
            if key != self.label and not isinstance(value, list):
                columns.append(as_matrix(value))
        return torch.cat(columns, dim=1)

    def strings(self, batch):
        columns = [[0] * len(batch[self.label])]  # in case the table has no strings
        for key, value in batch.items():
            if key != self.label and isinstance(value, list):
                texts = [repr((key, first(row))) for row in value]
                columns.append([zlib.crc32(text.encode()) % BUCKETS for text in texts])
        return torch.tensor(columns).T

    def __call__(self, batch):
        standardised = (self.numbers(batch) - self.mean) / self.scale
        return {
            "numbers": standardised.nan_to_num(nan=0, posinf=0, neginf=0),
            "strings": self.strings(batch),
            "label": torch.tensor([self.classes[name] for name in self.labels(batch)]),
        }


class Model(nn.Module):
    def __init__(self, numbers, classes, width=64):
        super().__init__()
        self.numbers = nn.Linear(numbers, width)
        self.strings = nn.EmbeddingBag(BUCKETS, width)
        self.head = nn.Sequential(
            nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, classes)
        )

    def forward(self, batch):
        return self.head(self.numbers(batch["numbers"]) + self.strings(batch["strings"]))


def train(path, label, epochs, device):
    # Every rank must encode alike, so each learns the encoding from all of the records.
    table = tf2torch.TFRecordDataset(path, batch_size=1024, rank=0, world_size=1)
    if label not in table.features:
        raise ValueError(f"--label must be one of {', '.join(table.features)}")
    encoder = Encoder(table, label)
    if len(encoder.classes) > 1000:
        raise ValueError(f"{label} has {len(encoder.classes)} values, too many to be classes")

    encoded = tf2torch.TFRecordDataset(
        path, table.features, batch_size=128, shuffle=True, transform=encoder
    )
    training, held_out = encoded.random_split([0.8, 0.2])
    if len(held_out) == 0:
        raise ValueError(f"{path} has too few records to hold some out")
    loader = tf2torch.Loader(training, device=device)
    first_batch = next(iter(loader))  # on the accelerator, if there is one

    torch.manual_seed(0)
    model = Model(len(encoder.mean), len(encoder.classes)).to(first_batch["label"].device)
    trained = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    is_first = not dist.is_initialized() or dist.get_rank() == 0
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for epoch in range(epochs):
        for batch in track(loader, f"Epoch {epoch + 1}", disable=not is_first):
            loss = nn.functional.cross_entropy(trained(batch), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    counts = torch.zeros(2, dtype=torch.int64, device=first_batch["label"].device)
    with torch.no_grad():
        for batch in tf2torch.Loader(held_out, device=device):
            counts[0] += (model(batch).argmax(1) == batch["label"]).sum()
            counts[1] += len(batch["label"])
    if dist.is_initialized():
        dist.all_reduce(counts)
    right, total = counts.tolist()
    if is_first:
        print(f"Accuracy on {total:,} held-out records: {right / total:.1%}")


def write_sample(folder):
    generator = torch.Generator().manual_seed(0)
    for shard in range(4):
        with tf2torch.TFRecordWriter(folder / f"sample-{shard}.tfrecord") as writer:
            for point in torch.randn(2500, 2, generator=generator):
                colour = "red" if point[0] > 0 else "blue"
                label = "outside" if point.norm() > 1.2 else "inside"
                writer.write({"point": point, "colour": colour, "label": label})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", help="a file, glob or folder of TFRecords")
    parser.add_argument("--label", default="label", help="the feature to predict")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--device", help="by default the accelerator, if there is one")
    arguments = parser.parse_args()
    if "RANK" in os.environ:  # set by torchrun
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    with tempfile.TemporaryDirectory() as folder:
        if arguments.path is None:
            write_sample(Path(folder))
        try:
            train(arguments.path or folder, arguments.label, arguments.epochs, arguments.device)
        except (tf2torch.Tf2TorchError, OSError, ValueError) as error:
            parser.exit(2, f"error: {error}\n")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
