"""Writing, and what decoding once gains."""

import functools
import itertools
import os
import tempfile

import numpy as np

import tf2torch
from benchmarks.measure import count_rows, in_process, peak_memory_mb, ratio_of
from benchmarks.ours import dataset, epoch_of
from benchmarks.workloads import DENSE, data_folder, files_of, tabular


def table_writing():
    """Table rows a second into a local file, and over tf.train.Example with TensorFlow's writer.

    Ours includes closing, which waits for the disk. TensorFlow's does not wait.
    """
    import tensorflow as tf

    rng = np.random.default_rng(0)
    rows = [tabular(rng)[0] for _ in range(5000)]
    batches = list(dataset("tabular", paths=files_of("tabular")[:4]))

    def feature(key, value):
        if key in floats:
            return tf.train.Feature(float_list=tf.train.FloatList(value=[value]))
        return tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))

    def theirs():
        with tf.io.TFRecordWriter(os.path.join(folder, "theirs")) as writer:
            for row in rows:
                features = tf.train.Features(feature={k: feature(k, v) for k, v in row.items()})
                writer.write(tf.train.Example(features=features).SerializeToString())
        return len(rows)

    def ours(method, items, count, **options):
        with tf2torch.TFRecordWriter(os.path.join(folder, str(next(names))), **options) as writer:
            for item in items:
                method(writer, item)
        return count

    floats, names, writer = set(DENSE), itertools.count(), tf2torch.TFRecordWriter
    in_batches = functools.partial(ours, writer.write_batch, batches, count_rows(batches))
    ways = {
        "write_batch": in_batches,
        "write": lambda: ours(writer.write, rows * 10, 10 * len(rows)),
        "write_batch with gzip": lambda: in_batches(compression="gzip"),
    }
    found = {}
    for name, way in ways.items():
        with tempfile.TemporaryDirectory() as folder:
            rate, other, ratio = ratio_of(way, theirs)
        found[name] = f"{rate:,.0f}/s, {ratio:.1f}x of {other:,.0f}/s"
    return found


def pixel_folder():
    """The jpeg workload, decoded to 256x256."""
    folder = data_folder() / "pixels"
    if not (folder / "dataset_info.json").exists():
        features = {"image": tf2torch.Image(256), "label": tf2torch.Fixed(int)}
        images = tf2torch.TFRecordDataset(files_of("jpeg"), features)
        tf2torch.to_tfds(images, folder, "train", shard_mb=80)
    return folder


def tf_data_on_pixels(paths):
    """Random crops as in `benchmarks.tf_data`, of pixels that are stored channels first."""
    import tensorflow as tf

    from benchmarks.measure import median_rate
    from benchmarks.tf_data import AUTOTUNE, KEPT, Fixed, random_box, spell_of

    def parse(record):
        features = {"image": Fixed([], tf.string), "label": Fixed([], tf.int64)}
        parsed = tf.io.parse_single_example(record, features)
        planes = tf.reshape(tf.io.decode_raw(parsed["image"], tf.uint8), [3, 256, 256])
        begin, size = random_box([256, 256, 3])
        crop = tf.slice(planes, tf.roll(begin, 1, 0), tf.roll(size, 1, 0))
        resized = tf.image.resize(crop[..., None], [224, 224])[..., 0]
        return {"image": tf.cast(resized, tf.uint8), "label": parsed["label"]}

    records = tf.data.TFRecordDataset(paths, buffer_size=1 << 20).shuffle(500)
    KEPT.append(spell_of(records.map(parse, AUTOTUNE).batch(64).prefetch(AUTOTUNE)))
    return median_rate(KEPT[-1], 5)


def stored_pixels():
    """Shuffled random crops to 224 a second, from stored 256x256 pixels and from the JPEGs."""
    features = {"image": tf2torch.Image(224, "random")}
    pixels = tf2torch.from_tfds(
        pixel_folder(), "train", features=features, batch_size=64, shuffle=True
    )
    loader, paths = tf2torch.Loader(pixels), sorted(map(str, pixel_folder().glob("*-of-*")))
    rate, other, ratio = ratio_of(
        lambda: count_rows(loader), epoch_of("jpeg_crop", shuffle=True), 9
    )
    theirs = in_process("details.writing.tf_data_on_pixels", paths)
    disk = sum(map(os.path.getsize, paths)) / sum(map(os.path.getsize, files_of("jpeg")))
    return {
        "pixels": f"{rate:,.0f}",
        "JPEGs": f"{other:,.0f}, {ratio:.1f}x",
        "tf.data on the pixels": f"{theirs:,.0f}, {rate / theirs:.1f}x",
        "disk": f"{disk:.1f}x",
    }


def converted(count):
    import torch

    before, image = peak_memory_mb(), torch.zeros(3, 64, 64, dtype=torch.uint8)
    with tempfile.TemporaryDirectory() as folder:
        tf2torch.to_tfds(({"image": image, "n": n} for n in range(count)), folder, "train")
    return round(peak_memory_mb() - before)


def to_tfds_memory():
    """Peak MB over `import torch` for 12 kB records, by their number."""
    return {count: in_process("details.writing.converted", count) for count in (20_000, 200_000)}


MEASUREMENTS = [table_writing, stored_pixels, to_tfds_memory]
