"""Trains on classes of very different sizes as if they were equal, and validates on all records."""

import tempfile
from pathlib import Path

import torch
from torch import nn

import tf2torch

CLASSES = 4


def datasets(path):
    dataset = tf2torch.TFRecordDataset(path, batch_size=64, shuffle=True, drop_last=True)
    train, validation = dataset.random_split([0.8, 0.2])
    everything = train.with_options(drop_last=False, rank=0, world_size=1)
    sizes = sum(batch["label"].bincount(minlength=CLASSES) for batch in everything)
    counts = sizes.sum() / CLASSES / sizes  # so an epoch is as long as before
    train = train.resample(lambda batch: counts[batch["label"]], keys="label")
    return train, validation.with_options(shuffle=False, drop_last=False, even=False)


def main(folder):
    torch.manual_seed(0)
    write_points(folder / "points")
    train, validation = (tf2torch.Loader(x, device="cpu") for x in datasets(folder / "points"))
    model = nn.Linear(CLASSES, CLASSES)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for batch in train:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch["x"]), batch["label"]).backward()
        optimizer.step()
    pairs = [(model(batch["x"]).argmax(1), batch["label"]) for batch in validation]
    guesses, labels = map(torch.cat, zip(*pairs, strict=True))
    recalls = labels[guesses == labels].bincount(minlength=CLASSES) / labels.bincount()
    print(f"Mean recall of the classes: {recalls.mean():.1%}")


# The rest makes the sample data.


def write_points(path):
    labels = torch.arange(CLASSES).repeat_interleave(torch.tensor([4000, 800, 150, 50]))
    points = 4 * nn.functional.one_hot(labels) + torch.randn(len(labels), CLASSES)
    with tf2torch.TFRecordWriter(path) as writer:
        writer.write_batch({"x": points, "label": labels})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
