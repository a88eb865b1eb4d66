"""Specs, `Ragged`s and statistics that a release pickled open in every later one."""

import dataclasses
import importlib
import pickle
from pathlib import Path

from tests.released.pickled import values

# Those that `dataset.features` can hold besides, from TensorFlow's specs and from TFDS.
OTHER_CLASSES = {
    "schema.partitioned": "Partitioned",
    "schema.sparse": "Sparse",
    "schema.image.spec": "ExactImage",
    "tfds.encodings": "Deflated Dynamic Reshaped Stacked Unsigned64",
}


def test_released_pickles_equal_what_the_same_arguments_give_now():
    *specs, ragged, statistics = pickle.loads(
        Path(__file__).with_name("cac7989.pickle").read_bytes()
    )
    assert specs == values()[:-2]
    assert ragged.tolist() == [[], [[0, 1], [2, 3, 4]]]
    assert (statistics.count, statistics.q99.tolist()) == (3, [5])


def test_every_other_spec_is_where_its_pickles_look_for_it():
    for module, names in OTHER_CLASSES.items():
        found = vars(importlib.import_module(f"tf2torch.{module}"))
        assert all(dataclasses.is_dataclass(found[name]) for name in names.split())
