"""What each epoch draws anew: clips, goals and copies."""

import io
import statistics

import numpy as np
import torch

import tf2torch
from benchmarks.measure import count_rows, in_process, median_rate, ratio_of
from benchmarks.workloads import ACTIONS, CLASS_SHARES, CLIP_FRAMES, OTHERS, files_of
from tf2torch import Fixed, Image, TFRecordDataset, VarLen

CLIP = range(0, 32, 2)


def rate_of_clips():
    features = {"frames": VarLen(Image(224, "random")), "label": Fixed(int)}
    videos = TFRecordDataset(files_of("frames"), features, batch_size=8, shuffle=True)
    loader = tf2torch.Loader(videos.windows({"frames": CLIP}, per_record=1))
    return median_rate(lambda: count_rows(loader), 5)


def rate_of_goals():
    def with_goal(anchor, length, seed):
        return torch.stack([anchor - 1, anchor, anchor + seed % (length - anchor)], 1)

    features = {"steps/image": VarLen(Image()), "steps/action": VarLen(Fixed(float, (7,)))}
    steps = {"steps/image": with_goal, "steps/action": range(ACTIONS)}
    halves = files_of("robot")[:4], files_of("robot")[4:]
    robots = [
        TFRecordDataset(x, features, batch_size=64).windows(steps, pad="edge") for x in halves
    ]
    loader = tf2torch.Loader(tf2torch.mix(robots, [0.75, 0.25], steps=100))
    return median_rate(lambda: count_rows(loader), 5)


def _beside_tf_data(name):
    turns = [
        (in_process(f"details.drawing.rate_of_{name}"), in_process(f"tf_draws.rate_of_{name}"))
        for _ in range(3)
    ]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    return f"{ours:,.0f}/s, {statistics.median(a / b for a, b in turns):.2f}x of {theirs:,.0f}/s"


def jpeg_clips():
    """A random clip of 16 from 150 JPEG frames of 340x256, randomly cropped to 224, and tf.data."""
    return _beside_tf_data("clips")


def goal_mixture():
    """A mix of two robots, with two frames, a goal frame and eight actions, and tf.data."""
    return _beside_tf_data("goals")


def mp4_clips():
    """Milliseconds for eight frames in a row from 150, on one thread, and by seeking with PyAV."""
    import av

    videos = TFRecordDataset(files_of("mp4"), {"video": tf2torch.Video()}, batch_size=8, threads=1)
    loader, rng = tf2torch.Loader(videos.windows(8, per_record=1)), np.random.default_rng(0)
    files = [record["video"] for record in TFRecordDataset(files_of("mp4"))]

    def clip_of(data, start):
        with av.open(io.BytesIO(data)) as container:
            stream, found = container.streams.video[0], []
            stream.thread_count = 1
            first = stream.start_time + round(start / stream.average_rate / stream.time_base)
            container.seek(first, stream=stream)
            for frame in container.decode(stream):
                if frame.pts >= first:
                    found.append(frame.to_ndarray(format="rgb24", threads=1))
                if len(found) == 8:
                    break
        return torch.from_numpy(np.stack(found))

    def by_hand():
        return sum(len(clip_of(data, int(rng.integers(CLIP_FRAMES - 7)))) == 8 for data in files)

    ours, theirs, ratio = ratio_of(lambda: count_rows(loader), by_hand)
    return f"{1000 / ours:.1f} ms, {1 / ratio:.2f} times {1000 / theirs:.1f} ms"


def resampling():
    """100 classes made equal, in an epoch of the same size, as a share of a plain shuffled read."""
    plain = TFRecordDataset(files_of("labelled"), batch_size=OTHERS["labelled"].batch, shuffle=True)
    counts = torch.from_numpy(1 / (100 * CLASS_SHARES))
    balanced = plain.resample(lambda batch: counts[batch["label"]], keys="label")
    loaders = tf2torch.Loader(balanced), tf2torch.Loader(plain)
    rate, _, share = ratio_of(*(lambda x=x: count_rows(x) for x in loaders), 15)
    return f"{rate:,.0f}/s, {share:.0%}"


MEASUREMENTS = [jpeg_clips, goal_mixture, mp4_clips, resampling]
