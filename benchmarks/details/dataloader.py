"""A stock DataLoader that makes batches of 256 from single tabular records."""

import importlib
import itertools
import statistics
import tempfile

from torch.utils.data import DataLoader, default_collate

from benchmarks.measure import count_rows, in_process, median_rate, rate_of, spell
from benchmarks.ours import dataset
from benchmarks.peers import TABLE, text_index
from benchmarks.workloads import files_of

HERE = "details.dataloader"
BATCH = 256
TURNS = 3


def own_collate(records):
    return default_collate(records)


def loader_of(case, workers):
    records = dataset("tabular", batch_size=None, transform=dict if case == "transform" else None)
    options = {"batch_size": BATCH, "num_workers": workers, "persistent_workers": workers > 0}
    if case == "shuffled":
        return DataLoader(records.records, shuffle=True, **options)
    return DataLoader(records, collate_fn=own_collate if case == "collate_fn" else None, **options)


def ours(case, workers=0):
    loader = loader_of(case, workers)
    if case in ("in order", "shuffled"):
        return median_rate(lambda: count_rows(loader))
    return rate_in_spells(loader)


def rate_in_spells(loader):
    """For a loader whose epoch would take too long."""
    return median_rate(spell(itertools.chain.from_iterable(itertools.repeat(loader))))


def tfrecord_program(package, case, workers):
    datasets, path = importlib.import_module(f"{package}.torch.dataset"), files_of("tabular")[0]
    with tempfile.TemporaryDirectory() as folder:
        transform = dict if case == "transform" else None
        records = datasets.TFRecordDataset(path, text_index(path, folder), TABLE, None, transform)
        options = {"num_workers": workers, "persistent_workers": workers > 0}
        return rate_in_spells(DataLoader(records, BATCH, **options))


def theirs(shuffled, tuning=None):
    """tf.data's rate; without a `tuning`, the number of the best one."""
    from benchmarks.tf_data import KEPT, TUNINGS, pipeline, spell_of

    def spell_with(settings):
        shuffle = 10_000 if shuffled else 0
        KEPT.append(spell_of(pipeline("tabular", **settings, batch=BATCH, shuffle=shuffle)))
        return KEPT[-1]

    if tuning is not None:
        return median_rate(spell_with(TUNINGS[tuning]))
    rates = [(one(), rate_of(one))[1] for one in map(spell_with, TUNINGS)]
    return rates.index(max(rates))


def beside_tf_data(case):
    shuffled = case == "shuffled"
    tuning = in_process(f"{HERE}.theirs", shuffled)
    turns = [
        (in_process(f"{HERE}.ours", case), in_process(f"{HERE}.theirs", shuffled, tuning))
        for _ in range(TURNS)
    ]
    rate, other = map(statistics.median, zip(*turns, strict=True))
    low, ratio, high = sorted(a / b for a, b in turns)
    return {
        "no workers": f"{rate:,.0f}/s against {other:,.0f}/s, {ratio:.1f}x ({low:.1f}-{high:.1f})",
        "2 workers": f"{in_process(f'{HERE}.ours', case, 2):,.0f}/s",
    }


def single_records():
    """DataLoader(dataset, 256) and best-tuned tf.data at that batch size, three turns each."""
    return beside_tf_data("in order")


def single_records_shuffled():
    """DataLoader(dataset.records, 256, shuffle=True), and tf.data with shuffle(10_000)."""
    return beside_tf_data("shuffled")


def single_records_as_dicts():
    """The same DataLoader, in order, where a function of the user's gets each record."""
    return {
        f"{case}, {workers} workers": f"{in_process(f'{HERE}.ours', case, workers):,.0f}/s"
        for case in ("transform", "collate_fn")
        for workers in (0, 2)
    }


def single_records_in_the_drop_in():
    """The same DataLoader over one indexed file, in the drop-in and then the tfrecord package."""
    found = {}
    for case, workers in itertools.product(("default collate", "transform"), (0, 2)):
        rate, other = (
            in_process(f"{HERE}.tfrecord_program", package, case, workers)
            for package in ("tf2torch.compat.tfrecord", "tfrecord")
        )
        found[f"{case}, {workers} workers"] = f"{rate:,.0f}/s against {other:,.0f}/s"
    return found


MEASUREMENTS = [
    single_records,
    single_records_shuffled,
    single_records_as_dicts,
    single_records_in_the_drop_in,
]
