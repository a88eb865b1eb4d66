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


def pairs_in_buckets(path):
    def are_short(batch):
        return (batch["source"].lengths <= LONGEST) & (batch["target"].lengths <= LONGEST)

    sentence = tf2torch.VarLen(torch.int64)
    features = {"id": tf2torch.RecordId(), "source": sentence, "target": sentence}
    pairs = tf2torch.TFRecordDataset(path, features, shuffle=True)
    pairs = pairs.filter(are_short, keys=["source", "target"])
    return pairs.bucket(["source", "target"], MAX_TOKENS)


def make_pairs():
    """A language in which each word has its own translation, and sentences end with a 1."""
    rng = np.random.default_rng(0)
    sources = [rng.integers(2, WORDS, length) for length in rng.integers(1, 36, 505)]
    return [(source, np.append(WORDS + 1 - source, 1)) for source in sources]


def train(path):
    if dist.get_rank() == 0:
        with tf2torch.TFRecordWriter(path) as writer:
            for source, target in make_pairs():
                writer.write({"source": source, "target": target})
    dist.barrier()

    loader = tf2torch.Loader(pairs_in_buckets(path), device="cpu")
    model = nn.parallel.DistributedDataParallel(nn.Embedding(WORDS, WORDS))
    optimizer = torch.optim.Adam(model.parameters(), 0.3)
    for _ in range(3):
        seen = []
        for batch in loader:
            target, real = batch["target"].to_padded(), batch["target"].mask()
            scores = model(batch["source"].to_padded(length=target.shape[1]))[real]
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, target[real]).backward()
            optimizer.step()
            seen.append(batch["id"].tolist())

    ranks = [None] * dist.get_world_size()
    dist.all_gather_object(ranks, seen)
    if dist.get_rank() == 0:
        ids = [i for rank in ranks for step in rank for i in step]
        print(f"{len(ids)} pairs, {len(set(ids))} different, in {list(map(len, ranks))} steps")
        print(f"Words translated: {(scores.argmax(1) == target[real]).float().mean():.1%}")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(Path(sys.argv[1], "pairs"))
    gc.collect()  # the model holds the group too
    dist.destroy_process_group()
