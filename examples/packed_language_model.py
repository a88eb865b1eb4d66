"""Trains a tiny Transformers model on documents packed into rows. Needs `transformers`."""

import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

import tf2torch

VOCABULARY, LENGTH = 32, 64


def packed_documents(path, whole=True):
    def for_the_model(batch):
        # Transformers keeps the documents of a row apart by their positions, but only if it gets
        # no attention_mask and no cache. No document's first token is predicted, nor is padding.
        tokens, positions = batch["tokens"], batch["position_ids"]
        labels = tokens.masked_fill(positions == 0, -100)
        return {"input_ids": tokens, "position_ids": positions, "labels": labels}

    features = {"tokens": tf2torch.VarLen(torch.int64)}
    options = {"batch_size": 8, "shuffle": True, "transform": for_the_model}
    return tf2torch.TFRecordDataset(path, features, **options).pack("tokens", LENGTH, whole=whole)


def make_documents(count):
    """Each counts upwards from a random token."""
    rng = np.random.default_rng(0)
    lengths, firsts = rng.integers(2, 40, count), rng.integers(VOCABULARY, size=count)
    return [(first + np.arange(n)) % VOCABULARY for first, n in zip(firsts, lengths, strict=True)]


def make_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, num_hidden_layers=1, use_cache=False, **sizes
    )
    return transformers.LlamaForCausalLM(config)


def main(folder):
    with tf2torch.TFRecordWriter(folder / "documents") as writer:
        for tokens in make_documents(1000):
            writer.write({"tokens": tokens})
    loader = tf2torch.Loader(packed_documents(folder / "documents"))
    model = make_model().to(next(iter(loader))["labels"].device)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for batch in loader:
        output = model(**batch)
        optimizer.zero_grad()
        output.loss.backward()
        optimizer.step()
    labels = batch["labels"][:, 1:]
    right = (output.logits[:, :-1].argmax(-1) == labels)[labels >= 0]
    print(f"Next tokens predicted: {right.float().mean():.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
