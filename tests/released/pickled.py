"""Values that users keep in checkpoints. Run as a script under a release, it pickles them."""

import pickle
import sys

import torch

import tf2torch
from tf2torch import Fixed, Image, Ragged, VarLen
from tf2torch.dataset.statistics import Statistics


def values():
    crop = tf2torch.RandomCrop((0.5, 1), flip=True)
    rows = Ragged(torch.arange(5), torch.tensor([0, 2, 5]))
    return [
        Fixed(torch.int32, (2,), default=[1, 2]),
        VarLen(Fixed(torch.float32, (3,)), pad=-1),
        tf2torch.FeatureList(VarLen(str), allow_missing=True),
        tf2torch.Raw(torch.uint8, ("height", -1, 3)),
        tf2torch.Serialized(torch.float64, (2, -1)),
        Image(8, crop, "L", resample="bicubic"),
        Image(),
        tf2torch.Mask(8, tf2torch.CenterCrop(0.5)),
        tf2torch.CropBox("image"),
        [tf2torch.RecordId(), tf2torch.StepId(), tf2torch.Seed()],
        Ragged(rows, torch.tensor([0, 0, 2])),
        Statistics(3, *torch.arange(6.0)[:, None]),
    ]


if __name__ == "__main__":
    sys.stdout.buffer.write(pickle.dumps(values()))
