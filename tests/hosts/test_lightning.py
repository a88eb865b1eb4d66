import pytest

from tests.support.helpers import run_script


@pytest.mark.parametrize("imports", ["tf2torch, lightning", "lightning, tf2torch"])
def test_a_ragged_of_the_users_own_making_counts_by_its_rows(tmp_path, imports):
    code = f"""
        import {imports}, torch
        from lightning.pytorch.utilities.data import extract_batch_size

        rows = tf2torch.Ragged.from_rows([torch.arange(2)] * 7)
        print(extract_batch_size({{"tokens": rows}}))
    """
    assert run_script(tmp_path, code) == 7
