"""Trains a tiny Transformers model on documents packed into rows. Needs `transformers`."""

import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

import tf2torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VOCABULARY, LENGTH = 32, 64


def for_the_model(batch):
    # Transformers keeps the documents of a row apart by their positions, but only if it gets
    # no attention_mask and no cache. No document's first token is predicted, nor is padding.
    tokens, positions = batch["tokens"], batch["position_ids"]
    labels = tokens.masked_fill(positions == 0, -100)
    return {"input_ids": tokens, "position_ids": positions, "labels": labels}


def packed_documents(path, whole=True):
    features = {"tokens": tf2torch.VarLen(torch.int64)}
    documents = tf2torch.TFRecordDataset(
        path, features, batch_size=8, shuffle=True, transform=for_the_model
    )
    return documents.pack("tokens", LENGTH, whole=whole)


def make_model():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=64,
        num_attention_heads=2,
        num_hidden_layers=1,
        use_cache=False,
    )
    return transformers.LlamaForCausalLM(config)


def main(folder):
    write_documents(folder / "documents")
    loader = tf2torch.Loader(packed_documents(folder / "documents"), device=DEVICE)
    model = make_model().to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for batch in loader:
        output = model(**batch)
        optimizer.zero_grad()
        output.loss.backward()
        optimizer.step()

    predicted = output.logits[:, :-1].argmax(-1)  # in the last batch
    labels = batch["labels"][:, 1:]
    right = (predicted == labels)[labels != -100]
    print(f"Next tokens predicted: {right.float().mean():.1%}")


# The rest makes the sample data.


def make_documents(count):
    """Each counts upwards from a random token."""
    rng = np.random.default_rng(0)
    documents = []
    for _ in range(count):
        first, length = rng.integers(VOCABULARY), rng.integers(2, 40)
        documents.append((first + np.arange(length)) % VOCABULARY)
    return documents


def write_documents(path):
    with tf2torch.TFRecordWriter(path) as writer:
        for tokens in make_documents(1000):
            writer.write({"tokens": tokens})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
