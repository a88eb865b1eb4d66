"""Preparing and copying each batch inside the training loop leaves the GPU idle in between.

Loader does both while the previous step computes, and its stats show whether that was enough.
"""

import time

import torch

import tf2torch


class SlowBatches:
    def __iter__(self):
        for _ in range(20):
            time.sleep(0.02)  # stands for reading and decoding
            yield {"x": torch.rand(256, 1024)}


def train(batches):
    start = time.perf_counter()
    for batch in batches:
        batch["x"].sum().item()
        time.sleep(0.03)  # stands for a step on the GPU
    return time.perf_counter() - start


def copied_in_the_loop(batches, device):
    for batch in batches:
        yield {"x": batch["x"].to(device)}


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(f"In the loop: {train(copied_in_the_loop(SlowBatches(), device)):.2f} s")
    loader = tf2torch.Loader(SlowBatches(), device=device)
    print(f"With Loader: {train(loader):.2f} s")
    print(f"{loader.stats.batches} batches, waiting {loader.stats.wait_fraction:.0%} of the time")
