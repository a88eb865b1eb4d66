"""The numbers that, with a seed and an epoch, decide an order. A saved state holds them.

Each default stands for what states without that field mean.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Grouping:
    """How records are dealt to the groups within which packs and buckets are formed."""

    tokens: int = 0  # in a group; 0 for the usual number
    run: int = 0  # they are dealt in shuffled runs of so many neighbours
    band: int = 0  # or from so many files in turn, one band of files after another
    lanes: int = 0  # for which a band's files are cut into about so many parts

    @property
    def deals(self) -> bool:
        return bool(self.run or self.band)


@dataclass(frozen=True)
class Shuffle:
    """`block` and `lot` apply to the modes "block" and "runs", and the lanes to "block"."""

    mode: Literal["none", "global", "block", "runs"] = "none"
    block: int = 0  # ids in one; 0 if the blocks are the data's own clusters, such as files
    lot: int = 0  # how many ids are read and mixed together
    lanes: int = 1  # from how many places they are read side by side
    is_staggered: bool = False  # lanes take turns at a lot's odd ids, so no lot is too large
    splits_clusters: bool = False  # a lane may start anywhere, so one cluster can have many
    ramps: bool = False  # a pass's first lots are small, so that they soon arrive
    grouping: Grouping = Grouping()

    @property
    def follows_streams(self) -> bool:
        """Whether it keeps the ids of each file together, where clusters could be smaller."""
        return self.lanes > 1 or self.is_staggered
