"""Runs the native parser over records, and turns its reports into errors and batches."""

import os
import resource
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from tf2torch.dataset.origin import BatchOrigin, place_of, warn_of_skipped
from tf2torch.dataset.tasks import Task
from tf2torch.dataset.workbench import Workbench, from_dlpack, writable_bytes
from tf2torch.errors import SKIP_ADVICE, CorruptRecordError, SchemaError
from tf2torch.files.location import DataFile
from tf2torch.files.records import Records
from tf2torch.native import DAMAGE, Kind, _core
from tf2torch.schema.dtypes import STORED_AS
from tf2torch.schema.schema import WHOLE_RECORD, Schema
from tf2torch.schema.survey import NOT_AN_EXAMPLE

# Smaller columns are quicker to pack together than to pin and copy one by one.
WORTH_PINNING = 64 << 10
_DAMAGE, _MALFORMED, _MISMATCH, _FILE = range(4)


class Parser:
    def __init__(self, files: Sequence[DataFile], schema: Schema, skip: bool, seed: int) -> None:
        self.files, self.schema, self.skip, self.seed = files, schema, skip, seed
        self.report_unexpected = False

    def start(self, task: Task, bench: Workbench, single: bool) -> Iterator[Any]:
        """Starts parsing now, and yields each batch (or record) later. None is an empty one."""
        pinned = {} if single else self._pinned_columns(task, bench)
        job = self._submit(task.rows, task.bounds, bench, pinned)
        if self.schema.is_final and not (self.skip or pinned):
            return self._take_final(job, task, single)
        return self._take_decoded(job, task, bench, single, pinned)

    def start_assembling(self, records: Records, bench: Workbench) -> Iterator[tuple[Any, Any]]:
        """Yields once: all records as one unfinished batch, and which of them it holds."""
        job = self._submit(records, [0, len(records)], bench, {})

        def result() -> Iterator[tuple[Any, Any]]:
            _, kept, failure = self._wait(job, records)
            if failure:
                raise failure
            rows = np.arange(len(records)) if kept is None else np.flatnonzero(kept)
            origin = self.origin(records[rows], 0, bench)
            batch = self.schema.assemble(job.take(0, from_dlpack, False), len(rows), origin)
            batch, left = origin.without_dropped(batch)
            yield batch, rows[left]

        return result()

    def origin(self, records: Records, epoch: int, bench: Workbench) -> BatchOrigin:
        return BatchOrigin(self.files, records, self.skip, (self.seed, epoch), bench.allocate)

    def _submit(
        self,
        records: Records,
        bounds: list[int],
        bench: Workbench,
        pinned: dict[tuple[int, int], torch.Tensor],
    ) -> _core.Job:
        schema = bench.keep(self.schema, self.schema.native)
        files = bench.keep(id(self.files), self._native_files)
        targets = [(batch, column, writable_bytes(t)) for (batch, column), t in pinned.items()]
        return _core.Job(
            bench.pool, schema, files, records.buffers, records.table, bounds, self.skip, targets
        )

    def _native_files(self) -> _core.Files:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        files = [
            (b"", 0, 0) if file.remote else (os.fsencode(file.path), file.size, int(file.stamp))
            for file in self.files
        ]
        return _core.Files(files, min(limit // 8, 2048) if limit > 0 else 2048)

    def _pinned_columns(self, task: Task, bench: Workbench) -> dict[tuple[int, int], torch.Tensor]:
        if bench.pinned is None:
            return {}
        sizes = np.diff(task.bounds).tolist()
        pinned = {}
        for index, column in enumerate(self.schema.columns):
            dtype = STORED_AS[column.kind]
            if column.shape is None or column.kind == Kind.BYTES:
                continue
            assert isinstance(dtype, torch.dtype)
            if sizes[0] * column.width * dtype.itemsize >= WORTH_PINNING:
                for batch, rows in enumerate(sizes):
                    pinned[batch, index] = bench.pinned((rows, *column.shape), dtype)
        return pinned

    def _take_final(self, job: _core.Job, task: Task, single: bool) -> Iterator[Any]:
        finished, _, failure = self._wait(job, task.rows)
        whole_records = self.schema.specs is None
        for index in range(finished):
            batch = job.take(index, from_dlpack, single)
            yield batch[WHOLE_RECORD] if whole_records else batch
        if failure:
            raise failure

    def _take_decoded(
        self,
        job: _core.Job,
        task: Task,
        bench: Workbench,
        single: bool,
        pinned: dict[tuple[int, int], torch.Tensor],
    ) -> Iterator[Any]:
        finished, kept, failure = self._wait(job, task.rows)
        schema = self.schema
        for index in range(finished):
            rows = slice(task.bounds[index], task.bounds[index + 1])
            records = task.rows[rows if kept is None else rows.start + np.flatnonzero(kept[rows])]
            if not len(records):
                yield None
                continue
            batch = job.take(index, from_dlpack, single and schema.is_final)
            for number, column in enumerate(schema.columns if pinned else ()):
                if (tensor := pinned.pop((index, number), None)) is not None:
                    batch[column.key] = tensor if kept is None else tensor[: len(records)]
            if schema.is_final:
                yield batch[WHOLE_RECORD] if schema.specs is None else batch
                continue
            origin = self.origin(records, task.epoch, bench)
            batch = schema.finish(schema.assemble(batch, len(records), origin), origin)
            yield self.hand_over(batch, origin, single)
        if failure:
            raise failure

    def hand_over(self, batch: dict[str, Any], origin: BatchOrigin, single: bool) -> Any:
        if origin.dropped:
            batch, kept = origin.without_dropped(batch)
            if not len(kept):
                return None
        return self.schema.only_record(batch) if single else batch

    def _wait(self, job: _core.Job, records: Records) -> tuple[int, Any, Exception | None]:
        """How many batches are whole, a mask of the records kept (None: all), and any error."""
        finished, skipped, failure, unexpected = job.wait()
        if unexpected is not None and self.report_unexpected:
            self.report_unexpected = False
            warnings.warn(self.schema.unexpected(unexpected), stacklevel=1)
        kept = None
        if skipped:
            warn_of_skipped(self.files, records, {row: DAMAGE[code] for row, code in skipped})
            kept = np.ones(len(records), bool)
            kept[[row for row, _ in skipped]] = False
        return finished, kept, self._error(records, *failure) if failure else None

    def _error(
        self, records: Records, cause: int, row: int, damage: int, file: int, errno: int, *rest: Any
    ) -> Exception:
        if cause == _FILE:
            if errno:
                return OSError(errno, os.strerror(errno), self.files[file].name)
            return self.files[file].changed()
        place = place_of(self.files, records, min(row, len(records) - 1))
        if cause == _DAMAGE:
            return CorruptRecordError(f"{place}: {DAMAGE[damage]}. {SKIP_ADVICE}")
        if cause == _MALFORMED:
            return SchemaError(f"{place}: {NOT_AN_EXAMPLE}")
        if cause == _MISMATCH:
            return self.schema.mismatch(place, *rest)
        return MemoryError(f"{place}: there is not enough memory to parse this record's batch")
