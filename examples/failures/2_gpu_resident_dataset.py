"""A Dataset that holds CUDA tensors fails in workers with "CUDA error: initialization error".

ResidentLoader needs no workers: it calls __getitem__ once a batch, with a tensor of indices.
"""

import torch

import tf2torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Grid(torch.utils.data.Dataset):
    """Every (time, x, y) of 1.4 billion, of which only the axes are stored."""

    def __init__(self):
        self.t = torch.linspace(0, 1, 1400, device=DEVICE)
        self.xy = torch.linspace(-1, 1, 1000, device=DEVICE)

    def __len__(self):
        return len(self.t) * len(self.xy) ** 2

    def __getitem__(self, index):
        index = torch.as_tensor(index, device=DEVICE)
        side = len(self.xy)
        t = self.t[index // side**2]
        x = self.xy[index // side % side]
        y = self.xy[index % side]
        return torch.stack([t, x, y], dim=-1)


if __name__ == "__main__":
    try:
        tf2torch.check(Grid())
    except tf2torch.WorkerSafetyError as error:  # on a GPU, names dataset.t and dataset.xy
        print(error)

    loader = tf2torch.ResidentLoader(Grid(), 50_000, shuffle=True)
    points = next(iter(loader))
    print(f"{len(loader):,} batches of shape {tuple(points.shape)}")
