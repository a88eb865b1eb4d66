"""The package's torch datasets."""

from tf2torch.compat.tfrecord.torch import dataset
from tf2torch.compat.tfrecord.torch.dataset import MultiTFRecordDataset, TFRecordDataset

__all__ = ["MultiTFRecordDataset", "TFRecordDataset", "dataset"]
