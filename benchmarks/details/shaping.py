"""Packs and buckets, on documents of log-normal length: median 500, sigma 1, at most 4,096."""

import time

import numpy as np
import torch

import tf2torch
from benchmarks.measure import count_rows, in_process, peak_memory_mb, ratio_of
from benchmarks.ours import epoch_of
from benchmarks.workloads import OTHERS, files_of, log_normal_lengths

LENGTH, MAX_TOKENS = 4096, 16_384


def documents(**options):
    features = {"tokens": tf2torch.VarLen(torch.int64)}
    return tf2torch.TFRecordDataset(files_of("documents"), features, **options)


def packing():
    """Million tokens a second in rows of 4,096, and as a share of the fixed `tokens` workload."""
    total, found = documents().statistics("tokens")["tokens"].count, {}
    for whole in (False, True):
        for shuffle in (False, True):
            dataset = documents(batch_size=OTHERS["documents"].batch, shuffle=shuffle)
            loader = tf2torch.Loader(dataset.pack("tokens", LENGTH, whole=whole))
            fixed = epoch_of("tokens", shuffle=shuffle)
            rate, _, share = ratio_of(
                lambda loader=loader: count_rows(loader) and total,
                lambda fixed=fixed: 1024 * fixed(),
                9,
            )
            found[f"{whole=}, {shuffle=}"] = f"{rate / 1e6:.0f}, {share:.0%}"
    return found


def fill():
    """The share of tokens in rows of 4,096 and buckets of 16,384, for 100,000 distinct lengths."""
    from tf2torch.order import bucketing, packing
    from tf2torch.order.groups import Groups

    lengths = log_normal_lengths(np.random.default_rng(0), 100_000)
    rows = packing.Packing(Groups(lengths, packing.usual_group(LENGTH)), LENGTH, True).edges[-1]
    groups = Groups(lengths, bucketing.usual_group(lengths, MAX_TOKENS))
    batches = bucketing.Buckets(groups, MAX_TOKENS).count
    return {
        "whole=True": f"{lengths.sum() / rows / LENGTH:.1%}",
        "buckets": f"{lengths.sum() / batches / MAX_TOKENS:.1%}",
    }


def first_pack(whole, count=100_000_000):
    from tf2torch.order.groups import Groups
    from tf2torch.order.packing import Packing, usual_group
    from tf2torch.order.permutation import digest_of
    from tf2torch.order.plan import Plan
    from tf2torch.order.schedule import Batching, Schedule
    from tf2torch.order.shuffle import Shuffle
    from tf2torch.runtime.slots import thread_budget

    before, rng, lengths = peak_memory_mb(), np.random.default_rng(0), np.empty(count, np.uint32)
    for part in np.split(lengths, 100):
        part[:] = log_normal_lengths(rng, len(part))
    start = time.perf_counter()
    groups = Groups(lengths, usual_group(LENGTH))
    packs, _ = Packing(groups, LENGTH, whole, thread_budget()), digest_of(lengths)
    plan = Plan.of_epoch(packs.edges, Shuffle("block", 0, 1000), 0, 0)
    packs.segments(next(Schedule(plan, (), Batching(8, True, False), 777, 1024).lots(1000)), 0)
    added = (peak_memory_mb() - before) * 2**20
    return f"{time.perf_counter() - start:.1f} s, {added / count:.1f} bytes a record"


def huge_packing():
    """From 100 million lengths in memory to the segments of a rank's first rows, of 1,024 ranks."""
    return {f"{whole=}": in_process("details.shaping.first_pack", whole) for whole in (False, True)}


MEASUREMENTS = [packing, fill, huge_packing]
