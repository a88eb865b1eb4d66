"""Tells horizontal stripes from vertical ones, in JPEGs of many sizes. Needs the image extra."""

import io
import tempfile

import numpy as np
import PIL.Image
import torch
from torch import nn

import tf2torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def normalize(batch):
    """Runs on the device, so images cross to it as uint8, a quarter of the size of floats."""
    return batch["image"] / 127.5 - 1, batch["label"]


def loader_of(path, crop):
    features = {"image": tf2torch.Image(32, crop), "label": tf2torch.Fixed(torch.int64)}
    dataset = tf2torch.TFRecordDataset(path, features, batch_size=32, shuffle=True)
    return tf2torch.Loader(dataset, device=DEVICE, transform=normalize)


def main(folder):
    write_images(f"{folder}/train", 512, seed=0)
    write_images(f"{folder}/test", 128, seed=1)
    train = loader_of(f"{folder}/train", crop="random")
    test = loader_of(f"{folder}/test", crop="center")

    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 5, 2), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(16, 2)
    )
    model.to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(5):
        for images, labels in train:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    right = total = 0
    with torch.no_grad():
        for images, labels in test:
            right += (model(images).argmax(1) == labels).sum()
            total += len(labels)
    print(f"Accuracy: {right / total:.1%}")


# The rest makes the sample data.


def write_images(path, count, seed):
    rng = np.random.default_rng(seed)
    with tf2torch.TFRecordWriter(path) as writer:
        for label in rng.integers(2, size=count):
            rows, columns = np.indices(rng.integers(64, 128, size=2))
            position = columns if label else rows
            brightness = 1 + np.sin(position / rng.uniform(2, 4))
            colour = rng.uniform(50, 127, 3)
            pixels = (brightness[..., None] * colour).astype(np.uint8)
            encoded = io.BytesIO()
            PIL.Image.fromarray(pixels).save(encoded, "JPEG")
            writer.write({"image": encoded.getvalue(), "label": label})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
