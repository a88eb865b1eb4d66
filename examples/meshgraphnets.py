"""MeshGraphNets data: meta.json -> pairs of frames -> PyG batches. Needs torch_geometric.

python examples/meshgraphnets.py [FOLDER]   # with meta.json and train.tfrecord; else a sample
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GraphConv
from torch_geometric.utils import to_undirected

import tf2torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def frame_pairs(folder):
    fields = json.loads((folder / "meta.json").read_bytes())["features"]
    if any(field["type"] == "dynamic_varlen" for field in fields.values()):
        sys.exit(
            "This example is for fixed meshes. Split a dynamic_varlen field by its length_<key>."
        )
    features = {key: tf2torch.Raw(field["dtype"], field["shape"]) for key, field in fields.items()}
    dynamic = [key for key, field in fields.items() if field["type"] == "dynamic"]
    target = "velocity" if "velocity" in dynamic else dynamic[0]

    def to_graphs(batch):
        graphs = []
        for cells, (now, following) in zip(batch["cells"], batch[target], strict=True):
            corners = cells[0].long()
            next_corners = corners.roll(1, dims=1)  # each side of a triangle is an edge
            edges = torch.stack([corners.flatten(), next_corners.flatten()])
            graphs.append(Data(x=now, y=following - now, edge_index=to_undirected(edges)))
        return Batch.from_data_list(graphs)

    path = folder / "train.tfrecord"
    dataset = tf2torch.TFRecordDataset(
        path, features, batch_size=16, shuffle=True, transform=to_graphs
    )
    return dataset.windows(2, keys=dynamic)


def main(folder):
    loader = tf2torch.Loader(frame_pairs(folder), device=DEVICE, num_workers=2)
    first = next(iter(loader))  # for the sizes of the model
    torch.manual_seed(0)
    model = GraphConv(first.x.shape[1], first.y.shape[1], bias=False).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(6):
        error = total = 0
        for graphs in loader:
            loss = (model(graphs.x, graphs.edge_index) - graphs.y).square().sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            error += loss.detach()
            total += graphs.y.square().sum()
    print(f"Variance of the change explained: {1 - error / total:.1%}")


# The rest makes the sample data.


def write_sample(folder, frames=20):
    """A field that diffuses over rings of triangles."""
    rng = np.random.default_rng(0)
    with tf2torch.TFRecordWriter(folder / "train.tfrecord") as writer:
        for nodes in rng.integers(20, 40, size=30):
            cells = (np.arange(nodes)[:, None] + np.arange(3)) % nodes
            field = [rng.normal(size=(nodes, 2))]
            for _ in range(frames - 1):
                near = sum(np.roll(field[-1], shift, 0) for shift in (-2, -1, 1, 2))
                field.append(0.8 * field[-1] + 0.05 * near)
            writer.write(
                {
                    "cells": cells.astype("<i4").tobytes(),
                    "velocity": np.array(field, "<f4").tobytes(),
                }
            )
    features = {
        "cells": {"type": "static", "shape": [1, -1, 3], "dtype": "int32"},
        "velocity": {"type": "dynamic", "shape": [frames, -1, 2], "dtype": "float32"},
    }
    (folder / "meta.json").write_text(
        json.dumps({"trajectory_length": frames, "features": features})
    )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as temporary:
            write_sample(Path(temporary))
            main(Path(temporary))
