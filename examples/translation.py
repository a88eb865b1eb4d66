"""DDP on sentence pairs, in batches of similar length under a token budget.

torchrun --nproc-per-node 2 examples/translation.py FOLDER
"""

import gc
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.nn  # see distributed.py
from torch import nn

import tf2torch

WORDS, LONGEST, MAX_TOKENS = 20, 30, 256


def are_short(batch):
    return (batch["source"].lengths <= LONGEST) & (batch["target"].lengths <= LONGEST)


def pairs_in_buckets(path):
    sentence = tf2torch.VarLen(torch.int64)
    features = {"id": tf2torch.RecordId(), "source": sentence, "target": sentence}
    pairs = tf2torch.TFRecordDataset(path, features, shuffle=True)
    pairs = pairs.filter(are_short, keys=["source", "target"])
    return pairs.bucket(["source", "target"], MAX_TOKENS)


def train(path):
    if dist.get_rank() == 0:
        write_pairs(path)
    dist.barrier()

    loader = tf2torch.Loader(pairs_in_buckets(path), device="cpu")
    model = nn.parallel.DistributedDataParallel(nn.Embedding(WORDS, WORDS))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.3)
    for _ in range(3):
        seen = []  # the ids in each of this epoch's steps
        for batch in loader:
            target = batch["target"].to_padded()
            source = batch["source"].to_padded(length=target.shape[1])
            real = batch["target"].mask()  # False for padding
            scores = model(source)[real]
            loss = nn.functional.cross_entropy(scores, target[real])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            seen.append(batch["id"].tolist())

    report(seen, accuracy=(scores.argmax(1) == target[real]).float().mean())


def report(seen, accuracy):
    seen_by_rank = [None] * dist.get_world_size()
    dist.all_gather_object(seen_by_rank, seen)
    ids, step_counts = [], []
    for steps in seen_by_rank:
        step_counts.append(len(steps))
        for step in steps:
            ids += step
    if dist.get_rank() == 0:
        print(f"{len(ids)} pairs, {len(set(ids))} different, in {step_counts} steps")
        print(f"Words translated: {accuracy:.1%}")


# The rest makes the sample data.


def make_pairs():
    """A language in which each word has its own translation, and sentences end with a 1."""
    rng = np.random.default_rng(0)
    for length in rng.integers(1, 36, 505):
        source = rng.integers(2, WORDS, length)
        yield source, np.append(WORDS + 1 - source, 1)


def write_pairs(path):
    with tf2torch.TFRecordWriter(path) as writer:
        for source, target in make_pairs():
            writer.write({"source": source, "target": target})


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(Path(sys.argv[1], "pairs"))
    gc.collect()  # the model holds the group too
    dist.destroy_process_group()
