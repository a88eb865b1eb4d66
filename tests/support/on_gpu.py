"""Objects that seem to hold a tensor on a GPU."""

import torch
from torch.utils.data import TensorDataset


class OnGpu(torch.Tensor):
    device = torch.device("cuda", 0)


def holding(**attributes):
    dataset = TensorDataset(torch.ones(3))
    vars(dataset).update(attributes)
    return dataset
