"""Features that a user's function makes from one whole record."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tf2torch.errors import SchemaError
from tf2torch.native import Column
from tf2torch.runtime.callables import Portable
from tf2torch.schema.batch.rows import lengths_of
from tf2torch.schema.context import Context
from tf2torch.schema.dtypes import DType, dtype_name
from tf2torch.schema.ragged import Ragged
from tf2torch.schema.specs import Repeated, Spec, in_decoding_order


@dataclass(frozen=True, repr=False)
class Derived(Spec):
    """The form of a `Derivation`'s result, as a sample showed it. A size of -1 varies."""

    dtype: DType
    shape: tuple[int, ...]

    def columns(self, key: str) -> dict[str, Column]:
        return {}

    def build(self, stored: Mapping[str, Any], rows: int, context: Context) -> Any:
        raise TypeError("a derived feature is not stored; call derive() on the new dataset")

    @property
    def has_timesteps(self) -> bool:
        return bool(self.shape)

    def blank(self) -> Any:
        if not isinstance(self.dtype, torch.dtype):
            return [] if self.shape else self.dtype()
        return torch.zeros([max(0, size) for size in self.shape], dtype=self.dtype, device="cpu")

    def batch_of(self, rows: Sequence[Any]) -> Any:
        """A tensor; a `Ragged` if one size varies, in the sample or here; a list if several do."""
        if not isinstance(self.dtype, torch.dtype):
            return list(rows)
        if not rows:
            return self.batch_of([self.blank()])[:0]
        shapes = zip(self.shape, *{row.shape for row in rows}, strict=True)
        varying = [dim for dim, sizes in enumerate(shapes) if sizes[0] < 0 or len({*sizes[1:]}) > 1]
        if len(varying) > 1:
            return list(rows)
        return Ragged.from_rows(rows, varying[0]) if varying else torch.stack(list(rows))

    def __repr__(self) -> str:
        return f"derived {dtype_name(self.dtype)}{f' {self.shape}' if self.shape else ''}"


_TRIAL_BYTES = 64 << 20  # of decoded inputs
_NO_STRINGS = Derived(bytes, (0,))


@dataclass(frozen=True)
class Derivation:
    function: Portable
    inputs: Mapping[str, Spec]
    outputs: Mapping[str, Derived]
    timed: frozenset[str]  # the keys whose number of timesteps a replacement must keep
    mean_bytes: int  # of a record's results, in the trial

    @classmethod
    def tried_on(
        cls,
        function: Portable,
        inputs: Mapping[str, Spec],
        timed: frozenset[str],
        batch: dict[str, Any],
        context: Context,
    ) -> "Derivation":
        """Learns the names and forms of the function's results from a sample, `batch`."""
        tried, size = [], 0
        for row, record in _records(inputs, batch, context):
            tried.append((row, record, _call(function, record, context, row)))
            if (size := size + _size_of(record)) > _TRIAL_BYTES and len(tried) > 1:
                break
        if not tried:
            raise ValueError("derive has no sound record to try its function on")
        forms = {key: _form_of(value) for key, value in tried[0][2].items()}
        for _, _, result in tried:  # an empty list does not say whether it is of str or bytes
            unknown = [key for key in result if forms.get(key) == _NO_STRINGS]
            forms |= {key: _form_of(result[key]) for key in unknown}
        for row, _, result in tried:
            _check(result, forms, context, row)
        sequences = [
            key
            for key, spec in inputs.items()
            if isinstance(spec, Repeated) or spec.last_sizes()[:1] == [None]
        ]
        records, results = [each[1] for each in tried], [each[2] for each in tried]
        shortened = _tried_shorter(function, records, sequences, forms, context)
        for key, form in forms.items():
            by_dim = zip(
                *(_form_of(result[key]).shape for result in results + shortened), strict=True
            )
            shape = [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in by_dim]
            # A result that is as long as a sequence varies with it, even if no trial does.
            lengths = [len(result[key]) for result in results] if shape else None
            if (shape and not isinstance(form.dtype, torch.dtype)) or any(
                lengths == [len(record[name]) for record in records] for name in sequences
            ):
                shape[0] = -1
            forms[key] = Derived(form.dtype, tuple(shape))
        mean_bytes = sum(map(_size_of, results)) // len(results)
        return cls(function, inputs, forms, timed & forms.keys(), mean_bytes)

    def apply(self, batch: dict[str, Any], rows: int, context: Context) -> None:
        """Adds the results to an unfinished batch."""
        results = {key: [form.blank()] * rows for key, form in self.outputs.items()}
        lengths = {key: lengths_of(batch[key]).tolist() for key in self.timed if key in batch}
        for row, record in _records(self.inputs, batch, context):
            result = _call(self.function, record, context, row)
            _check(result, self.outputs, context, row)
            for key, value in result.items():
                if key in lengths and (shape := _form_of(value).shape)[:1] != (lengths[key][row],):
                    raise context.of(key).error(
                        row,
                        f"from derive's function has the shape {shape}, but the "
                        f"record has {lengths[key][row]} steps.",
                        "derive must keep the number of steps of a per-step feature. Give any "
                        "other result a name of its own.",
                    )
                results[key][row] = value
        batch.update({key: form.batch_of(results[key]) for key, form in self.outputs.items()})


def _tried_shorter(
    function: Portable,
    records: list[dict[str, Any]],
    sequences: list[str],
    forms: Mapping[str, Derived],
    context: Context,
) -> list[dict[str, Any]]:
    """Results for a record whose sequences are cut short, as the sample's may all be alike."""
    results = []
    for kept in (slice(-1), slice(2)) if sequences else ():
        # The function need not cope with a record that we made up.
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            cut = {key: records[0][key][kept] for key in sequences}
            _check(result := _call(function, records[0] | cut, context, 0), forms, context, 0)
            results.append(result)
    return results


def _records(
    specs: Mapping[str, Spec], batch: dict[str, Any], context: Context
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each decodable row of an unfinished batch, as a dataset without a batch size yields it."""

    def rows_of(key: str, spec: Spec) -> Any:
        value, own = batch[key], context.of(key)
        if not spec.is_costly and spec.padding is None:
            return iter(spec.finish(value, own))
        alone = ((value[row : row + 1], own._replace(first_row=row)) for row in range(len(value)))
        return (spec.finish(*pair)[0] for pair in alone)

    specs = in_decoding_order(specs)
    columns = [rows_of(key, spec) for key, spec in specs.items()]
    for row, values in enumerate(zip(*columns, strict=True)):
        if row not in (context.dropped or ()):
            # The function may change its input in place.
            yield row, dict(zip(specs, map(_copy_of, values), strict=True))


def _size_of(record: dict[str, Any]) -> int:
    return sum(
        value.numel() * value.itemsize for value in record.values() if isinstance(value, Tensor)
    )


def _copy_of(value: Any) -> Any:
    if isinstance(value, list):
        return list(value)
    return value.clone() if isinstance(value, Tensor) else value


def _call(function: Portable, record: dict[str, Any], context: Context, row: int) -> dict[str, Any]:
    try:
        result = function(dict(record))
    except MemoryError:
        raise
    except Exception as error:
        cause = f"derive's function raised {type(error).__name__}: {error}"
        raise SchemaError(cause, place=context.place_of(row)) from error
    if not (isinstance(result, Mapping) and result and all(type(key) is str for key in result)):
        raise SchemaError(
            f"derive's function returned {result!r:.80}.",
            'It must return a dict of tensors, such as {"name": tensor}.',
            place=context.place_of(row),
        )
    tensors: dict[str, Any] = {}
    for key, value in result.items():
        if (strings := _as_strings(value)) is not None:
            tensors[key] = strings
            continue
        is_numeric = isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biuf"
        if is_numeric or isinstance(value, (bool, int, float)):
            value = value.copy() if isinstance(value, np.ndarray) else value
            value = torch.tensor(value, device="cpu")
        if not (isinstance(value, Tensor) and value.is_cpu):
            found = value.device if isinstance(value, Tensor) else type(value).__name__
            problem = f"from derive's function is a {found} value."
            raise context.of(key).error(
                row, problem, "Return a tensor on the CPU, a string, or a list of strings."
            )
        tensors[key] = value.detach() if value.requires_grad else value
    return tensors


def _as_strings(value: Any) -> Any:
    """A string, or a list of str or of bytes. None for anything else."""
    kind: Any
    for kind in (str, bytes):
        if isinstance(value, kind):
            return kind(value)
        if isinstance(value, (list, tuple)) and all(isinstance(item, kind) for item in value):
            return list(map(kind, value))
    return None


def _form_of(value: Any) -> Derived:
    if isinstance(value, Tensor):
        return Derived(value.dtype, tuple(value.shape))
    if isinstance(value, list):
        return Derived(type(value[0]), (len(value),)) if value else _NO_STRINGS
    return Derived(type(value), ())


def _check(
    result: dict[str, Any], forms: Mapping[str, Derived], context: Context, row: int
) -> None:
    if result.keys() != forms.keys():
        raise SchemaError(
            f"derive's function returned the keys {list(result)}, but for others {list(forms)}.",
            "Return the same keys for every record.",
            place=context.place_of(row),
        )
    for key, value in result.items():
        own, dtype, dims = _form_of(value), forms[key].dtype, len(forms[key].shape)
        are_strings = not any(isinstance(each, torch.dtype) for each in (own.dtype, dtype))
        if len(own.shape) != dims or (own.dtype != dtype and not (are_strings and dims)):
            raise context.of(key).error(
                row,
                f"from derive's function is {dtype_name(own.dtype)} of shape {own.shape}, but for "
                f"other records {dtype_name(dtype)} with {dims} dimension(s).",
                "Return one dtype and one number of dimensions.",
            )
