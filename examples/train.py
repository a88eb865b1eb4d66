"""Trains a small classifier on any TFRecord table, and scores it on records held out.

python examples/train.py                      # on sample data that it writes
python examples/train.py PATH --label KEY
"""

import argparse
import tempfile
import zlib
from pathlib import Path

import torch
from rich.progress import track
from torch import nn

import tf2torch

BUCKETS = 4096


def write_sample(folder):
    generator = torch.Generator().manual_seed(0)
    for shard in range(4):
        with tf2torch.TFRecordWriter(folder / f"sample-{shard}.tfrecord") as writer:
            for point in torch.randn(2500, 2, generator=generator):
                colour = "red" if point[0] > 0 else "blue"
                label = "outside" if point.norm() > 1.2 else "inside"
                writer.write({"point": point, "colour": colour, "label": label})


def as_matrix(value):
    """Numbers as [B, n]. A variable-length feature gives its first value, or NaN for none."""
    if isinstance(value, tf2torch.Ragged):
        value = value.to(torch.float32).to_padded(float("nan")).flatten(1)
        return value[:, :1] if value.shape[1] else torch.full((len(value), 1), float("nan"))
    return value.float().reshape(len(value), -1)


def first(row):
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
            numbers += [self.numbers(batch)] if len(numbers) < 100 else []
        self.classes = {name: i for i, name in enumerate(sorted(labels, key=repr))}
        sample = torch.cat(numbers)
        self.mean = sample.nanmean(0)
        self.scale = (sample - self.mean).square().nanmean(0).sqrt().clamp(min=1e-6)

    def labels(self, batch):
        value = batch[self.label]
        return [first(row) for row in (value if isinstance(value, list) else value.tolist())]

    def numbers(self, batch):
        inputs = [v for k, v in batch.items() if k != self.label and not isinstance(v, list)]
        return torch.cat([torch.zeros(len(batch[self.label]), 1), *map(as_matrix, inputs)], 1)

    def __call__(self, batch):
        numbers = self.numbers(batch)
        strings = [[0] * len(numbers)] + [
            [zlib.crc32(repr((key, first(row))).encode()) % BUCKETS for row in value]
            for key, value in batch.items()
            if key != self.label and isinstance(value, list)
        ]
        strings = torch.tensor(strings).T
        # A hash of the inputs holds out the same fifth of the records in every epoch.
        inputs = zip(numbers.tolist(), strings.tolist(), strict=True)
        return {
            "numbers": ((numbers - self.mean) / self.scale).nan_to_num(0, 0, 0),
            "strings": strings,
            "label": torch.tensor([self.classes[name] for name in self.labels(batch)]),
            "held_out": torch.tensor([zlib.crc32(repr(row).encode()) % 5 == 0 for row in inputs]),
        }


class Model(nn.Module):
    def __init__(self, numbers, classes, width=64):
        super().__init__()
        self.numbers, self.strings = nn.Linear(numbers, width), nn.EmbeddingBag(BUCKETS, width)
        self.head = nn.Sequential(
            nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, classes)
        )

    def forward(self, batch):
        return self.head(self.numbers(batch["numbers"]) + self.strings(batch["strings"]))


def train(path, label, epochs):
    dataset = tf2torch.TFRecordDataset(path, batch_size=1024)
    if label not in dataset.features:
        raise ValueError(f"--label must be one of {', '.join(dataset.features)}")
    encoder = Encoder(dataset, label)
    if len(encoder.classes) > 1000:
        raise ValueError(f"{label} has {len(encoder.classes)} values, too many to be classes")
    loader = tf2torch.Loader(
        tf2torch.TFRecordDataset(
            path, dataset.features, batch_size=128, shuffle=True, transform=encoder
        )
    )

    torch.manual_seed(0)
    model = Model(len(encoder.mean), len(encoder.classes)).to(next(iter(loader))["label"].device)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    batches = (batch for _ in range(epochs) for batch in loader)
    for batch in track(batches, "Training", total=epochs * len(loader)):
        losses = nn.functional.cross_entropy(model(batch), batch["label"], reduction="none")
        optimizer.zero_grad()
        (losses * ~batch["held_out"]).mean().backward()
        optimizer.step()

    with torch.no_grad():
        right = torch.cat([(model(b).argmax(1) == b["label"])[b["held_out"]] for b in loader])
    print(f"Accuracy on {len(right):,} held-out records: {right.float().mean():.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", help="a file, glob or folder of TFRecords")
    parser.add_argument("--label", default="label", help="the feature to predict")
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.path is None:
            write_sample(Path(folder))
        try:
            train(arguments.path or folder, arguments.label, arguments.epochs)
        except (tf2torch.Tf2TorchError, OSError, ValueError) as error:
            parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
