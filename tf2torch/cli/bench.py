"""`tf2torch bench`."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer

import tf2torch
from tf2torch.cli.inputs import Data, JsonOption, PathsArgument, StorageOption, open_data
from tf2torch.cli.inspect.profile import profile_features
from tf2torch.cli.output import print_json, print_table, say
from tf2torch.errors import SchemaError
from tf2torch.formats.dispatch import stream_of
from tf2torch.formats.sample import sample_records
from tf2torch.formats.tfrecord.stream import Gap
from tf2torch.runtime.ahead import map_ahead
from tf2torch.schema.inference.survey import Survey
from tf2torch.storage.data_file import DataFile


def bench(
    paths: PathsArgument,
    batch_size: Annotated[int, typer.Option(min=1)] = 256,
    shuffle: Annotated[bool, typer.Option("--shuffle", help="Shuffle, as training would.")] = False,
    image_size: Annotated[int, typer.Option(min=1, help="What to resize images to.")] = 224,
    seconds: Annotated[float, typer.Option(min=0.01, help="For each stage.")] = 2.0,
    as_json: JsonOption = False,
    storage_options: StorageOption = None,
) -> None:
    """Measure each stage of loading on your data. Each stage includes those before it."""
    data = open_data(paths, storage_options)
    features, images = _features(data, image_size)

    def dataset(specs: Any, batch_size: int | None = batch_size) -> Any:
        return tf2torch.TFRecordDataset(
            [file.path for file in data.files],
            specs,
            batch_size=batch_size,
            shuffle=shuffle,
            storage_options=data.options,
            rank=0,
            world_size=1,
        )

    started = time.perf_counter()
    records = len(dataset(bytes, None))
    indexing = time.perf_counter() - started
    if not records:
        raise ValueError("There are no records to read")
    record_size = sum(file.size for file in data.files) / records
    final = dataset({**features, **images} if images else features)
    stages: dict[str, Callable[[], float]] = {
        "read": lambda: _by_file(data, seconds, _read) / record_size,
        "inflate and check": lambda: _by_file(data, seconds, _check),
        "parse": lambda: _by_batch(dataset(features), seconds),
        **({"decode images": lambda: _by_batch(final, seconds)} if images else {}),
        "Loader, to the device": lambda: _by_batch(tf2torch.Loader(final), seconds),
    }
    rates = {stage: measure() for stage, measure in stages.items()}

    step = batch_size / rates["Loader, to the device"]
    if as_json:
        rows = [
            {"stage": s, "records_per_second": r, "mb_per_second": r * record_size / 1e6}
            for s, r in rates.items()
        ]
        totals = {"records": records, "index_seconds": indexing, "seconds_per_batch": step}
        print_json({**totals, "stages": rows})
        return
    print_table(
        ("stage", "records/s", "stored MB/s"),
        [(s, f"{r:,.0f}", f"{r * record_size / 1e6:,.1f}") for s, r in rates.items()],
    )
    cached = "" if data.is_array_record else "; it is cached for later runs"
    say(f"\nThe index of {records:,} records took {indexing:.2f} s{cached}.")
    say(
        f"A batch of {batch_size} takes {step * 1000:,.2f} ms. "
        "Loading is your bottleneck only if a training step is quicker than that."
    )


def _features(data: Data, image_size: int) -> tuple[Any, dict[str, Any]]:
    """Specs for what is stored, and others for the features that hold images."""
    from tf2torch.schema.inference.infer import infer

    try:
        survey = Survey(sample_records(data.files, data.storage, False))
        survey.require_features()
    except SchemaError:
        return bytes, {}
    profiles = {key: p for key, p in profile_features(survey).items() if len(p.seen.kinds) < 2}
    images = {}
    for key, profile in profiles.items():
        if profile.is_image:
            image = tf2torch.Image(image_size, mode=None if profile.is_deep else "RGB")
            spec = image if profile.seen.shape == () else tf2torch.VarLen(image)
            images[key] = tf2torch.FeatureList(spec, True) if profile.seen.is_list else spec
    return {key: infer(profile.seen) for key, profile in profiles.items()} or bytes, images


def _read(data: Data, file: DataFile) -> Iterator[int]:
    return map(len, data.storage.portions(file))


def _check(data: Data, file: DataFile) -> Iterator[int]:
    for part in stream_of(file, data.storage):
        if isinstance(part, Gap):
            raise part.error(file)
        codes = part.damage()
        if damaged := codes.lstrip(b"\0"):
            raise part.gap_at(len(codes) - len(damaged), damaged[0]).error(file)
        yield len(codes)


def _by_file(data: Data, seconds: float, stage: Callable[[Data, DataFile], Iterator[int]]) -> float:
    """The sum of what `stage` yields, a second, with each thread going round the files."""
    start = time.perf_counter()

    def work(thread: int) -> int:
        total = 0
        for file in itertools.islice(itertools.cycle(data.files), thread, None):
            for amount in stage(data, file):
                total += amount
                if time.perf_counter() - start > seconds:
                    return total
        return total

    return sum(map_ahead(work, range(data.threads), data.threads)) / (time.perf_counter() - start)


def _by_batch(source: Any, seconds: float) -> float:
    next(iter(source))
    start, rows = time.perf_counter(), 0
    for epoch in itertools.count():
        source.set_epoch(epoch)
        with contextlib.closing(iter(source)) as batches:
            for batch in batches:
                rows += len(next(iter(batch.values())) if isinstance(batch, dict) else batch)
                if (elapsed := time.perf_counter() - start) > seconds:
                    return rows / elapsed
    raise AssertionError
