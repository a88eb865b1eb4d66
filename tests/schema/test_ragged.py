import pytest
import torch
from torch.utils import _pytree as pytree

from tests.support.helpers import run_script
from tf2torch import Ragged

ROWS = [[1, 2, 3], [], [4]]


@pytest.fixture
def ragged():
    return Ragged.from_rows([torch.tensor(row, dtype=torch.int64) for row in ROWS])


def test_shapes_have_none_where_rows_vary(ragged):
    sideways = Ragged.from_rows([torch.ones(2, 5, 3), torch.ones(2, 1, 3)], dim=1)
    nested = Ragged(ragged, torch.tensor([0, 1, 3]))
    assert [x.shape for x in (ragged, sideways, nested)] == [
        (3, None),
        (2, 2, None, 3),
        (2, None, None),
    ]
    assert repr(ragged) == "Ragged(shape=(3, None), lengths=0..3, dtype=torch.int64)"
    assert repr(ragged.to("meta")) == "Ragged(shape=(3, None), dtype=torch.int64, device='meta')"


def test_masks_row_ids_and_truncation(ragged):
    assert ragged.mask().tolist() == (ragged.to_padded() > 0).tolist()
    assert ragged.row_ids().tolist() == [0, 0, 0, 2]
    for length in (0, 2, 4):
        padded = ragged.to_padded(-1, length, truncate=True)
        assert padded.tolist() == [(row + [-1] * 4)[:length] for row in ROWS]
        assert ragged.mask(length).tolist() == (padded > 0).tolist()
    with pytest.raises(ValueError, match="truncate=True"):
        ragged.to_padded(length=2)


@pytest.mark.parametrize(
    "name", ["float", "double", "half", "bfloat16", "int", "long", "bool", "cpu"]
)
def test_a_cast_changes_the_values_alone(ragged, name):
    cast = getattr(ragged, name)()
    assert torch.equal(cast.values, getattr(ragged.values, name)())
    assert (cast.dtype, cast.offsets.dtype) == (getattr(ragged.values, name)().dtype, torch.int64)


def test_it_is_a_pytree_node(ragged):
    nested = {"x": Ragged(ragged, torch.tensor([0, 3]))}
    leaves, structure = pytree.tree_flatten(nested)
    assert [leaf.tolist() for leaf in leaves] == [[1, 2, 3, 4], [0, 3, 3, 4], [0, 3]]
    structure = pytree.treespec_loads(pytree.treespec_dumps(structure))
    assert pytree.tree_unflatten(leaves, structure)["x"].tolist() == [ROWS]
    assert pytree.keystr(pytree.tree_flatten_with_path(ragged)[0][1][0]) == ".offsets"


def test_torch_load_accepts_it_in_a_fresh_process(ragged, tmp_path):
    torch.save({"x": ragged}, tmp_path / "saved")
    code = """
        import sys, torch, tf2torch
        print(torch.load(sys.argv[1], weights_only=True)["x"].tolist())
    """
    assert run_script(tmp_path, code, tmp_path / "saved") == ROWS
