"""States saved by a release stand for the same batches in every later one."""

import json
from pathlib import Path

import pytest

from tests.released import cases, shaped_cases
from tests.support.helpers import steps_of

PINNED = {
    (program, name): case
    for program, release in [(cases, "bfd8804"), (shaped_cases, "cac7989")]
    for name, case in json.loads(Path(__file__).with_name(f"{release}.json").read_text()).items()
}


def each_case(stateful):
    chosen = [key for key in PINNED if (key[1] in key[0].STATEFUL) == stateful]
    return pytest.mark.parametrize(("program", "name"), chosen, ids=[name for _, name in chosen])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shaped_cases.write_data(folder)
    return folder


@each_case(stateful=False)
def test_a_released_state_continues_with_the_same_batches_also_after_a_resize(
    folder, program, name
):
    pinned = PINNED[program, name]
    assert program.batches_after(folder, name, pinned["state"]) == pinned["batches"]


@each_case(stateful=False)
def test_a_released_state_that_is_loaded_and_saved_again_keeps_its_order(folder, program, name):
    pinned = PINNED[program, name]
    loader = program.loaders(folder, 0, *cases.SAVED_AS)[name]()
    loader.load_state_dict(pinned["state"])
    assert program.batches_after(folder, name, loader.state_dict()) == pinned["batches"]


@each_case(stateful=True)
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_released_state_of_a_stateful_dataloader_continues_in_its_own_order(
    folder, program, name
):
    loader = program.stateful_loader(folder, name)
    loader.load_state_dict(PINNED[program, name]["state"])
    assert steps_of(loader) == PINNED[program, name]["batches"]
