"""Two real models, each as a function that takes one training step on a batch."""

import torch
from torch import nn
from torch.nn import functional

from benchmarks.workloads import BUCKETS, NUMBERS, STRINGS


def convolution(before, after, size, stride=1):
    layer = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(after))


class Residual(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        stride = after // before
        self.first, self.second = (
            convolution(before, after, 3, stride),
            convolution(after, after, 3),
        )
        self.skip = convolution(before, after, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.second(self.first(x).relu()) + self.skip(x)).relu()


def training(parameters, loss_of):
    optimizer = torch.optim.SGD(parameters, 1e-3)

    def step(batch):
        loss_of(batch).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def resnet(device):
    """ResNet-18, in bfloat16."""
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    model = nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *head)
    model.to(device, memory_format=torch.channels_last)

    def loss_of(batch):
        images = batch["image"].contiguous(memory_format=torch.channels_last) / 255
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            return functional.cross_entropy(model(images), batch["label"])

    return training(model.parameters(), loss_of)


def click_model(device):
    """An embedding of 16 for each string, and three layers over those and the numbers."""
    table = nn.Embedding(len(STRINGS) * BUCKETS, 16, sparse=True).to(device)
    starts = torch.arange(len(STRINGS), device=device) * BUCKETS
    layers = [nn.Linear(len(NUMBERS) + 16 * len(STRINGS), 1024), nn.ReLU(), nn.Linear(1024, 512)]
    model = nn.Sequential(*layers, nn.ReLU(), nn.Linear(512, 1)).to(device)

    def loss_of(batch):
        numbers = torch.stack([batch[key] for key in NUMBERS], 1).log1p()
        embedded = table(torch.stack([batch[key] for key in STRINGS], 1) + starts)
        logits = model(torch.cat([numbers, embedded.flatten(1)], 1))
        return functional.binary_cross_entropy_with_logits(logits, (numbers[:, :1] > 1).float())

    return training([*table.parameters(), *model.parameters()], loss_of)
