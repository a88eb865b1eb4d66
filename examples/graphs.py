"""Classifies graphs that are stored as TF-GNN stores them, with PyG. Needs `torch_geometric`."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Batch
from torch_geometric.nn import GraphConv, global_mean_pool

import tf2torch
from tf2torch import Fixed, VarLen

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NODES, LABEL = "nodes/atom.features", "context/label"
SOURCES, TARGETS = "edges/bond.#source", "edges/bond.#target"


def to_pyg(batch):
    """Each graph's edges are shifted by the number of nodes before it."""
    nodes, sources, targets = batch[NODES], batch[SOURCES], batch[TARGETS]
    nodes_before = nodes.offsets[sources.row_ids()]
    edges = torch.stack([sources.values, targets.values]) + nodes_before
    return Batch(
        x=nodes.values, edge_index=edges, y=batch[LABEL], batch=nodes.row_ids(), ptr=nodes.offsets
    )


def graphs(path, shuffle=False):
    atoms, indices = VarLen(Fixed(torch.float32, (3,))), VarLen(torch.int64)
    specs = {NODES: atoms, SOURCES: indices, TARGETS: indices, LABEL: Fixed(torch.int64)}
    return tf2torch.TFRecordDataset(path, specs, batch_size=32, shuffle=shuffle, transform=to_pyg)


def class_scores(layer, batch):
    by_node = layer(batch.x, batch.edge_index)
    return global_mean_pool(by_node, batch.batch, batch.num_graphs)


def main(folder):
    torch.manual_seed(0)
    write_graphs(folder / "graphs")
    train, test = graphs(folder / "graphs", shuffle=True).random_split([0.8, 0.2])

    layer = GraphConv(3, 2).to(DEVICE)
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.05)
    loader = tf2torch.Loader(train, device=DEVICE)
    for _ in range(4):
        for batch in loader:
            loss = torch.nn.functional.cross_entropy(class_scores(layer, batch), batch.y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    right = total = 0
    with torch.no_grad():
        for batch in tf2torch.Loader(test, device=DEVICE):
            right += (class_scores(layer, batch).argmax(1) == batch.y).sum()
            total += batch.num_graphs
    print(f"Held-out graphs classified: {right / total:.1%}")


# The rest makes the sample data.


def make_graphs():
    """Each is (nodes, edges, label). The label says whether it has more edges than nodes."""
    rng = np.random.default_rng(0)
    for _ in range(600):
        size, label = rng.integers(3, 12), rng.integers(2)
        edge_count = 3 * size if label else rng.integers(size)
        nodes = rng.uniform(0.5, 1, (size, 3)).astype(np.float32)
        edges = rng.integers(size, size=(2, edge_count))
        yield nodes, edges, label


def write_graphs(path):
    with tf2torch.TFRecordWriter(path) as writer:
        for nodes, edges, label in make_graphs():
            record = {NODES: nodes, SOURCES: edges[0], TARGETS: edges[1], LABEL: label}
            record["nodes/atom.#size"] = len(nodes)
            record["edges/bond.#size"] = edges.shape[1]
            writer.write(record)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
