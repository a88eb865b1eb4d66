"""Classifies graphs that are stored as TF-GNN stores them, with PyG. Needs `torch_geometric`."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Batch
from torch_geometric.nn import GraphConv, global_mean_pool

import tf2torch
from tf2torch import Fixed, VarLen

NODES, LABEL = "nodes/atom.features", "context/label"
SOURCES, TARGETS = "edges/bond.#source", "edges/bond.#target"


def to_pyg(batch):
    """Each graph's edges are shifted by the number of nodes before it."""
    nodes, sources, targets = batch[NODES], batch[SOURCES], batch[TARGETS]
    edges = torch.stack([sources.values, targets.values]) + nodes.offsets[sources.row_ids()]
    graph = {"x": nodes.values, "edge_index": edges, "y": batch[LABEL]}
    return Batch(**graph, batch=nodes.row_ids(), ptr=nodes.offsets)


def graphs(path, **options):
    features = {NODES: VarLen(Fixed(torch.float32, (3,))), LABEL: Fixed(torch.int64)}
    features |= {SOURCES: VarLen(torch.int64), TARGETS: VarLen(torch.int64)}
    return tf2torch.TFRecordDataset(path, features, batch_size=32, transform=to_pyg, **options)


def make_graphs():
    """Each is (nodes, edges, label). The label says whether it has more edges than nodes."""
    rng = np.random.default_rng(0)
    for size, label in zip(rng.integers(3, 12, 600), rng.integers(2, size=600), strict=True):
        edges = rng.integers(size, size=(2, 3 * size if label else rng.integers(size)))
        yield rng.uniform(0.5, 1, (size, 3)).astype(np.float32), edges, label


def write_graphs(path):
    with tf2torch.TFRecordWriter(path) as writer:
        for nodes, edges, label in make_graphs():
            sizes = {"nodes/atom.#size": len(nodes), "edges/bond.#size": edges.shape[1]}
            writer.write(
                {**sizes, NODES: nodes, SOURCES: edges[0], TARGETS: edges[1], LABEL: label}
            )


def main(folder):
    torch.manual_seed(0)
    write_graphs(folder / "graphs")
    train, test = map(
        tf2torch.Loader, graphs(folder / "graphs", shuffle=True).random_split([0.8, 0.2])
    )
    layer = GraphConv(3, 2).to(next(iter(train)).x.device)
    optimizer = torch.optim.Adam(layer.parameters(), 0.05)

    def scores(batch):
        return global_mean_pool(layer(batch.x, batch.edge_index), batch.batch, batch.num_graphs)

    for _ in range(4):
        for batch in train:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores(batch), batch.y).backward()
            optimizer.step()
    right = torch.cat([scores(batch).argmax(1) == batch.y for batch in test])
    print(f"Held-out graphs classified: {right.float().mean():.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
