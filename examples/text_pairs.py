"""T5's packing: several pairs share a row, and each target attends only to its own input."""

import tempfile
from pathlib import Path

import numpy as np
import torch

import tf2torch


def for_t5(batch):
    """The decoder reads each target one token late, starting from a 0."""
    inputs, targets = batch["segment_ids/inputs"], batch["segment_ids/targets"]
    shifted = batch["targets"].roll(1, 1) * (batch["position_ids/targets"] > 0)
    may_attend = (targets[:, :, None] == inputs[:, None, :]) & (targets[:, :, None] > 0)
    return {**batch, "decoder_inputs": shifted, "cross_attention_mask": may_attend}


def packed_pairs(path):
    features = dict.fromkeys(["inputs", "targets"], tf2torch.VarLen(torch.int64))
    pairs = tf2torch.TFRecordDataset(path, features, batch_size=8, shuffle=True, transform=for_t5)
    return pairs.pack({"inputs": 512, "targets": 128}, whole=True)


def main(folder):
    write_pairs(folder / "pairs")
    batches = list(tf2torch.Loader(packed_pairs(folder / "pairs"), device="cpu"))
    for key in ("inputs", "targets"):
        is_real = torch.cat([batch[f"segment_ids/{key}"] for batch in batches]) > 0
        print(f"Tokens in the rows of {key}: {is_real.float().mean():.1%}")


# The rest makes the sample data.


def make_pairs(count=600):
    rng = np.random.default_rng(0)
    for length in rng.integers(8, 200, count):
        inputs = rng.integers(1, 32_000, length)
        yield inputs, inputs[:: rng.integers(3, 7)]


def write_pairs(path):
    with tf2torch.TFRecordWriter(path) as writer:
        for inputs, targets in make_pairs():
            writer.write({"inputs": inputs, "targets": targets})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
