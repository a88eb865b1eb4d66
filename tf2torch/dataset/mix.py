"""`mix`."""

import math
from collections.abc import Mapping, Sequence

from tf2torch.dataset.base import refuse_own_iter
from tf2torch.dataset.opening import Made
from tf2torch.dataset.tfrecord_dataset import TFRecordDataset, dataset_of
from tf2torch.engine.sources.pipeline import Pipeline
from tf2torch.runtime.arguments import integer
from tf2torch.shaping.mixture import Mixture


def mix(
    datasets: Sequence[TFRecordDataset], weights: Sequence[float], *, steps: int, seed: int = 0
) -> TFRecordDataset:
    """A dataset of `steps` items a rank and epoch, drawn from `datasets` by their `weights`.

    Each dataset is read again and again, reshuffled for each pass, and carries on from one epoch
    to the next. They are mixed within batches, and must agree on what they yield. A transform
    that all share runs on the mixed batch if their features agree; otherwise each one's runs
    on its own rows. `seed`, with each one's own, decides the order.

    >>> mixed = mix([web, books], [0.8, 0.2], steps=10_000)
    """
    if isinstance(datasets, Mapping) or isinstance(weights, Mapping):
        raise TypeError("datasets and weights must be lists, not dicts")
    datasets, numbers = list(datasets), [float(weight) for weight in weights]
    if not datasets or len(datasets) != len(numbers):
        raise ValueError(f"there are {len(datasets)} datasets and {len(numbers)} weights")
    if not all(0 <= weight < math.inf for weight in numbers) or not any(numbers):
        raise ValueError(f"weights must be finite, not negative and not all 0, but are {numbers}")
    members = []
    for number, dataset in enumerate(datasets):
        refuse_own_iter(dataset, "mix")
        member = dataset.__tf2torch__.source if isinstance(dataset, TFRecordDataset) else None
        if not isinstance(member, Pipeline):
            raise TypeError(
                f"datasets[{number}] must be a TFRecordDataset with index=True, or its windows or "
                "packs"
            )
        if member.units.is_batch:
            raise TypeError(
                f"datasets[{number}] yields buckets, which cannot be mixed. Mix packs, or bucket "
                "one dataset of all the files."
            )
        members.append(member)
    mixture = Mixture(members, numbers, integer("steps", steps, 1), integer("seed", seed))
    mixture.compare_members()
    return dataset_of(
        Made(f"mix({len(members)} datasets)", mixture, members[0].assemble.parser), TFRecordDataset
    )
