"""Feed PyTorch from TFRecord files and tf.data pipelines.

>>> dataset = tf2torch.TFRecordDataset("data/train-*", batch_size=256, shuffle=True)
>>> for batch in tf2torch.Loader(dataset):
...     loss = model(batch["x"], batch["label"])
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from tf2torch.errors import CorruptRecordError, SchemaError, Tf2TorchError, WorkerSafetyError

if TYPE_CHECKING:
    from tf2torch.dataset.in_memory import parse
    from tf2torch.dataset.mix import mix
    from tf2torch.dataset.tf_dataset import TFDataset
    from tf2torch.dataset.tfrecord_dataset import TFRecordDataset
    from tf2torch.loader.check import check
    from tf2torch.loader.loader import Loader
    from tf2torch.loader.resident import ResidentLoader
    from tf2torch.schema.collate import collate
    from tf2torch.schema.computed import RecordId, Seed, StepId
    from tf2torch.schema.image.crop_box import CropBox
    from tf2torch.schema.image.crops import CenterCrop, RandomCrop
    from tf2torch.schema.image.mask import Mask
    from tf2torch.schema.image.spec import Image
    from tf2torch.schema.ragged import Ragged
    from tf2torch.schema.specs import FeatureList, Fixed, VarLen
    from tf2torch.schema.tensors import Raw, Serialized
    from tf2torch.tf.confine import configure_tensorflow, worker_init_fn
    from tf2torch.tf.convert import to_tensorflow, to_torch
    from tf2torch.tfds.load import from_tfds
    from tf2torch.writer.records import TFRecordWriter

__all__ = [
    "CenterCrop",
    "CorruptRecordError",
    "CropBox",
    "FeatureList",
    "Fixed",
    "Image",
    "Loader",
    "Mask",
    "Ragged",
    "RandomCrop",
    "Raw",
    "RecordId",
    "ResidentLoader",
    "SchemaError",
    "Seed",
    "Serialized",
    "StepId",
    "TFDataset",
    "TFRecordDataset",
    "TFRecordWriter",
    "Tf2TorchError",
    "VarLen",
    "WorkerSafetyError",
    "check",
    "collate",
    "configure_tensorflow",
    "from_tfds",
    "mix",
    "parse",
    "to_tensorflow",
    "to_torch",
    "worker_init_fn",
]

# Imported on first use, so that the command starts without torch.
_HOMES = {
    "dataset.in_memory": ("parse",),
    "dataset.mix": ("mix",),
    "dataset.tfrecord_dataset": ("TFRecordDataset",),
    "loader.check": ("check",),
    "loader.loader": ("Loader",),
    "loader.resident": ("ResidentLoader",),
    "schema.collate": ("collate",),
    "schema.computed": ("RecordId", "Seed", "StepId"),
    "schema.image.crop_box": ("CropBox",),
    "schema.image.crops": ("CenterCrop", "RandomCrop"),
    "schema.image.mask": ("Mask",),
    "schema.image.spec": ("Image",),
    "schema.ragged": ("Ragged",),
    "schema.specs": ("FeatureList", "Fixed", "VarLen"),
    "schema.tensors": ("Raw", "Serialized"),
    "tf.confine": ("configure_tensorflow", "worker_init_fn"),
    "tf.convert": ("to_tensorflow", "to_torch"),
    "dataset.tf_dataset": ("TFDataset",),
    "tfds.load": ("from_tfds",),
    "writer.records": ("TFRecordWriter",),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("tf2torch")
    if name == "integrations":
        return importlib.import_module("tf2torch.integrations")
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"tf2torch.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'tf2torch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)


if "torch" in sys.modules:
    __getattr__("Ragged")  # which tells torch.load that it is safe
