"""The other ways in, each beside what it replaces."""

import time

import torch

import tf2torch
from benchmarks.measure import count_rows, in_process, median_rate, peak_memory_mb, ratio_of, spell
from benchmarks.ours import dataset


def stock_dataloader():
    """Tabular records a second through two workers, in whole batches, beside tf.data."""
    theirs = in_process("tf_data.run", "tabular", in_process("tf_data.run", "tabular"))["rate"]
    loader = torch.utils.data.DataLoader(dataset("tabular"), batch_size=None, num_workers=2)
    rate = median_rate(lambda: count_rows(loader))
    return f"{rate:,.0f}/s, {rate / theirs:.1f}x tf.data"


def resident():
    """ResidentLoader over a stock DataLoader at batch 50,000, shuffled; and 1.4 billion items."""

    class Indices:
        def __len__(self):
            return 1_400_000_000

        def __getitem__(self, index):
            return index

    before, start = peak_memory_mb(), time.perf_counter()
    next(iter(tf2torch.ResidentLoader(Indices(), 50_000, shuffle=True)))
    huge = f"{time.perf_counter() - start:.2f} s, +{peak_memory_mb() - before:.0f} MB"
    data = torch.rand(500_000, 4), torch.rand(500_000)
    ours = tf2torch.ResidentLoader(data, 50_000, shuffle=True)
    stock = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*data), 50_000, shuffle=True)
    rate, _, ratio = ratio_of(
        lambda: sum(len(x) for x, _ in ours), lambda: sum(len(x) for x, _ in stock), 3
    )
    return {"rate": f"{rate:,.0f}/s, {ratio:.0f}x", "1.4 billion": huge}


def tf_dataset():
    """TFDataset as a share of iterating the bare pipeline, with its default copy and without."""
    from benchmarks.tf_data import KEPT, TUNINGS, pipeline

    found = {}
    for name, copy in [("vectors", True), ("vectors", False), ("jpeg", True)]:
        bare = pipeline(name, **TUNINGS[0]).repeat()
        ours = iter(tf2torch.TFDataset(bare, copy=copy))
        KEPT.append((spell(ours, 1), spell(iter(bare), 1)))
        share = ratio_of(*KEPT[-1], 3)[2]
        found[f"{name}, copy={copy}"] = f"{share:.0%}"
    return found


MEASUREMENTS = [stock_dataloader, resident, tf_dataset]
