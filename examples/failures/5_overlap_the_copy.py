"""Preparing and copying each batch inside the training loop leaves the GPU idle in between.

Loader does both while the previous step computes, and its stats show whether that was enough.
"""

import tempfile
import time

import torch

import tf2torch


def prepare(batch):
    time.sleep(0.02)  # stands for slow Python work, which is what workers are for
    return {"x": batch["x"], "ready_at": time.time()}


def train(name, batches):
    start = step_ended = time.time()
    early = 0
    for batch in batches:
        early += batch["ready_at"] < step_ended
        batch["x"].sum().item()
        time.sleep(0.03)  # stands for a step on the GPU
        step_ended = time.time()
    print(f"{name}: {step_ended - start:.2f} s, {early} batches ready before they were wanted")


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with tempfile.TemporaryDirectory() as folder:
        with tf2torch.TFRecordWriter(f"{folder}/data") as writer:
            for _ in range(20 * 64):
                writer.write({"x": torch.rand(1024)})
        dataset = tf2torch.TFRecordDataset(folder, batch_size=64, transform=prepare)
        train("In the loop", ({**batch, "x": batch["x"].to(device)} for batch in dataset))
        loader = tf2torch.Loader(dataset, device=device, num_workers=2)
        train("With Loader", loader)
    print(f"{loader.stats.batches} batches, waiting {loader.stats.wait_fraction:.0%} of the time")
