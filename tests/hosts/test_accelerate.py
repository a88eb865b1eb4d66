"""Accelerate's sharders are known by their kind, whatever a user's subclass is called."""

import pytest

from tests.support.helpers import numbered
from tf2torch import TFRecordDataset


def test_a_subclass_of_its_shard_does_not_divide_a_ranks_share_again(tmp_path):
    from accelerate.data_loader import IterableDatasetShard

    class Own(IterableDatasetShard):
        pass

    def ids(process, **place):
        dataset = TFRecordDataset(paths, **place)
        return [int(r["id"]) for r in Own(dataset, 5, num_processes=2, process_index=process)]

    paths = numbered(tmp_path, [100])
    with pytest.raises(ValueError, match="a second time"):
        ids(0, rank=0, world_size=2)
    shares = [ids(process, rank=0, world_size=1) for process in range(2)]
    assert sorted(shares[0] + shares[1]) == list(range(100))
