"""States saved by a release stand for the same batches in every later one."""

import json
from pathlib import Path

import pytest

from tests.helpers import steps_of
from tests.released import cases

PINNED = json.loads(Path(__file__).with_name("states.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    cases.write_data(folder)
    return folder


@pytest.mark.parametrize("name", sorted(PINNED.keys() - cases.STATEFUL.keys()))
def test_a_released_state_continues_with_the_same_batches_also_after_a_resize(folder, name):
    assert cases.batches_after(folder, name, PINNED[name]["state"]) == PINNED[name]["batches"]


@pytest.mark.parametrize("name", sorted(PINNED.keys() - cases.STATEFUL.keys()))
def test_the_same_run_still_saves_the_same_state(folder, name):
    loader = cases.loaders(folder, 0, *cases.SAVED_AS)[name]()
    assert cases.state_in_the_second_epoch(loader) == PINNED[name]["state"]


@pytest.mark.parametrize("name", cases.STATEFUL)
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_released_state_of_a_stateful_dataloader_continues_in_its_own_order(folder, name):
    loader = cases.stateful_loader(folder, name)
    loader.load_state_dict(PINNED[name]["state"])
    assert steps_of(loader) == PINNED[name]["batches"]
