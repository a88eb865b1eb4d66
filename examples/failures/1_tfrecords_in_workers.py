"""Reading TFRecords with TensorFlow in a PyG DataLoader's workers hangs, or takes the GPU.

TFRecordDataset needs no TensorFlow, and gives each worker its own records.
"""

import tempfile

import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import tf2torch


def to_graph(record):
    return Data(x=record["x"], edge_index=record["edges"].T, y=record["id"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with tf2torch.TFRecordWriter(f"{folder}/graphs") as writer:
            for i in range(40):
                nodes = 3 + i % 5
                writer.write(
                    {"id": i, "x": torch.rand(nodes, 4), "edges": torch.randint(nodes, (9, 2))}
                )

        features = {
            "id": tf2torch.Fixed(torch.int64),
            "x": tf2torch.VarLen(tf2torch.Fixed(torch.float32, (4,))),
            "edges": tf2torch.VarLen(tf2torch.Fixed(torch.int64, (2,))),
        }
        dataset = tf2torch.TFRecordDataset(folder, features, shuffle=True, transform=to_graph)
        loader = tf2torch.Loader(DataLoader(dataset, batch_size=8, num_workers=2))
        ids = []
        for graphs in loader:
            ids += graphs.y.tolist()
        print(f"{len(ids)} graphs, {len(set(ids))} different")
