"""The cases run on one or two ranks, in a folder that has 101 records with ids."""

import contextlib
import os
import re
import warnings

import torch

from tests.support.helpers import ROOT, flat, steps_of
from tf2torch import Loader, TFRecordDataset

RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
ALL = list(range(101))
PACKED = [*(i for i in ALL for _ in range(1 + i % 3)), 0, 0]  # "some", and a last row's padding


def dataset(batch_size=25, **options):
    """Two ranks get batches of 25, 25 and 1 records, and of 25, 13 and 12."""
    return TFRecordDataset("records", batch_size=batch_size, **options)


def buckets(**options):
    """Batches of 16, 16, 16, 24 and 29 records. For two ranks the last is split."""
    return dataset(None, **options).bucket("some", 48)


def packs(batch_size=4, **options):
    """29 rows of 7 of "some", as "id". With a `batch_size` of 1, one of two ranks repeats a row."""
    records = dataset(batch_size, **options).derive(lambda r: {"id": r["some"]}, keys="some")
    return records.pack("id", 7)


def epochs(count, make=dataset):
    """This rank's batches of ids, as a bare loop gets them."""
    loader = Loader(make(shuffle=True, rank=RANK, world_size=WORLD))
    return flat(steps_of(loader) for _ in range(count))


def of_all_ranks(items):
    if not torch.distributed.is_initialized():
        return list(items)
    gathered = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(gathered, list(items))
    return flat(gathered)


def barrier():
    of_all_ranks([])


@contextlib.contextmanager
def warnings_with(text):
    found = []
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        yield found
    found += [str(warning.message) for warning in warned if text in str(warning.message)]


def recipes():
    """The code under each heading of the manual's page."""
    sections = re.split(r"^#+ (.*)\n", (ROOT / "docs/frameworks.md").read_text(), flags=re.M)[1:]
    code = ["".join(re.findall(r"```python\n(.*?)```", text, re.S)) for text in sections[1::2]]
    return {heading: lines for heading, lines in zip(sections[::2], code, strict=True) if lines}
