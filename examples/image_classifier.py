"""Tells horizontal stripes from vertical ones, in JPEGs of many sizes. Needs the image extra."""

import io
import tempfile

import numpy as np
import PIL.Image
import torch
from torch import nn

import tf2torch


def write_images(path, count, seed):
    rng = np.random.default_rng(seed)
    with tf2torch.TFRecordWriter(path) as writer:
        for label in rng.integers(2, size=count):
            position = np.indices(rng.integers(64, 128, size=2))[label]
            stripes = (1 + np.sin(position / rng.uniform(2, 4)))[..., None] * rng.uniform(
                50, 127, 3
            )
            PIL.Image.fromarray(stripes.astype(np.uint8)).save(encoded := io.BytesIO(), "JPEG")
            writer.write({"image": encoded.getvalue(), "label": label})


def loader_of(path, crop):
    features = {"image": tf2torch.Image(32, crop), "label": tf2torch.Fixed(torch.int64)}
    dataset = tf2torch.TFRecordDataset(path, features, batch_size=32, shuffle=True)
    # Images cross to the device as uint8, a quarter of the size of floats.
    return tf2torch.Loader(dataset, transform=lambda b: (b["image"] / 127.5 - 1, b["label"]))


def main(folder):
    write_images(f"{folder}/train", 512, seed=0)
    write_images(f"{folder}/test", 128, seed=1)
    train, test = loader_of(f"{folder}/train", "random"), loader_of(f"{folder}/test", "center")
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 5, 2), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(16, 2)
    )
    model.to(next(iter(train))[0].device)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(5):
        for images, labels in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
    right = torch.cat([model(images).argmax(1) == labels for images, labels in test])
    print(f"Accuracy: {right.float().mean():.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
