"""Feed PyTorch from TFRecord files and tf.data pipelines.

>>> dataset = tf2torch.TFRecordDataset("data/train-*", batch_size=256, shuffle=True)
>>> for batch in tf2torch.Loader(dataset):
...     loss = model(batch["x"], batch["label"])
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tf2torch.dataset.in_memory import parse as parse
    from tf2torch.dataset.mix import mix as mix
    from tf2torch.dataset.tf_dataset import TFDataset as TFDataset
    from tf2torch.dataset.tfrecord_dataset import TFRecordDataset as TFRecordDataset
    from tf2torch.errors import (
        CorruptRecordError as CorruptRecordError,
        SchemaError as SchemaError,
        Tf2TorchError as Tf2TorchError,
        WorkerSafetyError as WorkerSafetyError,
    )
    from tf2torch.loader.check import check as check
    from tf2torch.loader.loader import Loader as Loader
    from tf2torch.loader.resident.resident_loader import ResidentLoader as ResidentLoader
    from tf2torch.schema.batch.collate import collate as collate
    from tf2torch.schema.computed import RecordId as RecordId, Seed as Seed, StepId as StepId
    from tf2torch.schema.image.crop_box import CropBox as CropBox
    from tf2torch.schema.image.crops import CenterCrop as CenterCrop, RandomCrop as RandomCrop
    from tf2torch.schema.image.mask import Mask as Mask
    from tf2torch.schema.image.spec import Image as Image
    from tf2torch.schema.media.audio import Audio as Audio
    from tf2torch.schema.media.video import Video as Video
    from tf2torch.schema.payload import Payload as Payload
    from tf2torch.schema.ragged import Ragged as Ragged
    from tf2torch.schema.specs import FeatureList as FeatureList, Fixed as Fixed, VarLen as VarLen
    from tf2torch.schema.tensors import Raw as Raw, Serialized as Serialized
    from tf2torch.schema.words import Hashed as Hashed, Lookup as Lookup
    from tf2torch.tf.confine import (
        configure_tensorflow as configure_tensorflow,
        worker_init_fn as worker_init_fn,
    )
    from tf2torch.tf.convert import to_tensorflow as to_tensorflow, to_torch as to_torch
    from tf2torch.tfds.load import from_tfds as from_tfds
    from tf2torch.tfds.saving.save import to_tfds as to_tfds
    from tf2torch.writer.tfrecord_writer import TFRecordWriter as TFRecordWriter

# Imported on first use, so that the command starts without torch.
_HOMES = {
    "dataset.in_memory": ("parse",),
    "dataset.mix": ("mix",),
    "dataset.tf_dataset": ("TFDataset",),
    "dataset.tfrecord_dataset": ("TFRecordDataset",),
    "errors": ("CorruptRecordError", "SchemaError", "Tf2TorchError", "WorkerSafetyError"),
    "loader.check": ("check",),
    "loader.loader": ("Loader",),
    "loader.resident.resident_loader": ("ResidentLoader",),
    "schema.batch.collate": ("collate",),
    "schema.computed": ("RecordId", "Seed", "StepId"),
    "schema.image.crop_box": ("CropBox",),
    "schema.image.crops": ("CenterCrop", "RandomCrop"),
    "schema.image.mask": ("Mask",),
    "schema.image.spec": ("Image",),
    "schema.media.audio": ("Audio",),
    "schema.media.video": ("Video",),
    "schema.payload": ("Payload",),
    "schema.ragged": ("Ragged",),
    "schema.specs": ("FeatureList", "Fixed", "VarLen"),
    "schema.tensors": ("Raw", "Serialized"),
    "schema.words": ("Hashed", "Lookup"),
    "tf.confine": ("configure_tensorflow", "worker_init_fn"),
    "tf.convert": ("to_tensorflow", "to_torch"),
    "tfds.load": ("from_tfds",),
    "tfds.saving.save": ("to_tfds",),
    "writer.tfrecord_writer": ("TFRecordWriter",),
}
__all__ = sorted(name for names in _HOMES.values() for name in names)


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


importlib.import_module("tf2torch.hosts.lightning").measure_by_len(lambda: __getattr__("Ragged"))
if "torch" in sys.modules:
    __getattr__("Ragged")  # which tells torch.load that it is safe
