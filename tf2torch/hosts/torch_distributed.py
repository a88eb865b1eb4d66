"""Process groups and device meshes, of which torch has no public list."""

import sys
from typing import Any

from tf2torch.hosts.python import instances_of

_MESHES = "torch.distributed.device_mesh"


def default_store(distributed: Any) -> Any:
    """The key-value store through which the ranks met."""
    return distributed.distributed_c10d._get_default_store()


def group_sizes(distributed: Any) -> list[int]:
    """Of the groups that this rank is in."""
    registry = distributed.distributed_c10d._world
    return [len(ranks) for ranks in registry.pg_group_ranks.values()]


def named_meshes(world_size: int) -> list[list[tuple[str, int, int]]]:
    """For each mesh of all the ranks, its dimensions: name, size, and this rank's coordinate."""
    if _MESHES not in sys.modules:
        return []
    return [
        list(zip(mesh.mesh_dim_names, mesh.shape, mesh.get_coordinate(), strict=True))
        for mesh in instances_of(sys.modules[_MESHES].DeviceMesh)
        # A slice or a flattened view says less than the mesh that it was made from.
        if getattr(mesh, "mesh_dim_names", None)
        and getattr(mesh, "_root_mesh", None) is None
        and mesh.size() == world_size
    ]
