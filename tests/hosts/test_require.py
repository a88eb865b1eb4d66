"""A library that has lost a name which rightness depends on is refused, not misread."""

import importlib

import pytest
from torch.utils.data import DataLoader

from tests.support.helpers import ids_of, numbered
from tf2torch import Loader, Tf2TorchError, TFDataset, TFRecordDataset
from tf2torch.hosts import python


@pytest.fixture
def without(monkeypatch):
    def remove(module, owner, name):
        found = importlib.import_module(module)
        monkeypatch.delattr(getattr(found, owner) if owner else found, name)
        python._lacking.cache_clear()  # noqa: SLF001

    yield remove
    python._lacking.cache_clear()  # noqa: SLF001


def called_from(module, function):
    return eval("function()", {"__name__": module, "function": function})


@pytest.mark.parametrize(
    ("module", "owner", "name"),
    [
        ("lightning.pytorch.loops.fit_loop", "_FitLoop", "on_save_checkpoint"),
        ("lightning.pytorch.utilities.data", None, "_extract_batch_size"),
        ("accelerate.data_loader", None, "IterableDatasetShard"),
    ],
)
def test_a_changed_trainer_is_refused_only_where_it_reads(tmp_path, without, module, owner, name):
    def read():
        return ids_of(DataLoader(TFRecordDataset(numbered(tmp_path, [3])), 2))

    trainer = module.replace("utilities.data", "trainer.trainer")
    assert called_from(trainer, read) == [0, 1, 2]
    without(module, owner, name)
    assert read() == [0, 1, 2]
    with pytest.raises(Tf2TorchError, match=f"has no {name} .* earlier version"):
        called_from(trainer, read)


def test_a_changed_tensorflow_is_refused(tf, without):
    without("tensorflow.python.data.ops.take_op", None, "_TakeDataset")
    with pytest.raises(Tf2TorchError, match="_TakeDataset"):
        list(Loader(TFDataset(lambda shard: tf.data.Dataset.range(3).repeat(), steps=2)))
