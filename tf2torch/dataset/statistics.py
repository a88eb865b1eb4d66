"""What `dataset.statistics` returns. Checkpoints hold pickles that name this module."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Statistics:
    """Of `count` records or steps. The others are float64, with one number for each position."""

    count: int
    mean: Tensor
    std: Tensor
    min: Tensor
    max: Tensor
    q01: Tensor
    q99: Tensor
