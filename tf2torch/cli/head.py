"""`tf2torch head`."""

import base64
import contextlib
import itertools
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import filesize

from tf2torch.cli.inputs import Data, PathsArgument, StorageOption, open_data
from tf2torch.cli.output import print_json, say
from tf2torch.cli.sheet import Sheet
from tf2torch.cli.values import content_of, json_number, numbers_of
from tf2torch.formats.dispatch import stream_of
from tf2torch.formats.sample import Sampled
from tf2torch.formats.tfrecord.stream import Chunk, Gap, checked_payloads
from tf2torch.native import Kind, _core, name_to_text
from tf2torch.schema.inference.survey import LIST_PREFIX

_SHOWN_VALUES, _SHOWN_STEPS, _SHOWN_TEXT = 8, 3, 100


def head(
    paths: PathsArgument,
    number: Annotated[int, typer.Option("--number", "-n", min=1, help="How many records.")] = 5,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each record whole, as a line of JSON.")
    ] = False,
    images: Annotated[
        Path | None,
        typer.Option(metavar="SHEET.png", help="Draw the records' images on one sheet."),
    ] = None,
    storage_options: StorageOption = None,
) -> None:
    """Show the first records."""
    data = open_data(paths, storage_options)
    if images and images.suffix.lower() != ".png":
        raise ValueError("--images must name a .png file")
    sheet = Sheet(data.tfds if images else None)
    with contextlib.closing(_records(data)) as records:
        for position, record in enumerate(itertools.islice(records, number)):
            features = _features(record.payload)
            if as_json:
                shown = features and {key: _json(value) for key, value in features.items()}
                print_json(_json_string(record.payload) if features is None else shown, None)
            else:
                _print(record, features)
            if images:
                sheet.add(position, features or {"": (Kind.BYTES, [record.payload])})
    if images:
        sheet.save(images.expanduser())


def _records(data: Data) -> Any:
    for file in data.files:
        with contextlib.closing(iter(stream_of(file, data.storage, read_ahead=False))) as stream:
            for record in checked_payloads(stream, Chunk.payloads):
                if isinstance(record, Gap):
                    raise record.error(file)
                yield Sampled(file, *record)


def _features(payload: bytes) -> dict[str, Any] | None:
    """A (kind, values) for each feature and a list of them for each feature list."""
    if _core.is_other_message(payload):
        return None
    features, lists = _core.decode_record(payload)
    found: dict[str, Any] = {name_to_text(name): value for name, value in features.items()}
    for name, steps in lists.items():
        found[(LIST_PREFIX if name in features else "") + name_to_text(name)] = steps
    return found


def _json_string(value: bytes) -> Any:
    if content_of(value) in ("text", "empty"):
        return value.decode()
    return {"base64": base64.b64encode(value).decode()}


def _json(feature: Any) -> Any:
    if isinstance(feature, list):
        return [_json(step) for step in feature]
    kind, values = feature
    if kind in (Kind.BYTES, Kind.NONE):
        return [_json_string(value) for value in values] if kind else None
    return [json_number(number) for number in numbers_of(kind, values)]


def _string_text(value: bytes) -> str:
    content = content_of(value)
    if content not in ("text", "empty"):
        return repr(value) if len(value) <= 16 else f"<{content}, {filesize.decimal(len(value))}>"
    text = value.decode()
    return repr(text[:_SHOWN_TEXT]) + (
        f"... ({len(text)} characters)" if len(text) > _SHOWN_TEXT else ""
    )


def _text(feature: Any) -> str:
    if isinstance(feature, list):
        parts, count, unit = [_text(step) for step in feature[:_SHOWN_STEPS]], len(feature), "steps"
    elif feature[0] == Kind.NONE:
        return "(missing)"
    else:
        strings = feature[0] == Kind.BYTES
        values = feature[1] if strings else numbers_of(*feature)
        parts = [_string_text(v) if strings else str(v) for v in values[:_SHOWN_VALUES]]
        count, unit = len(values), "values"
        if count == 1:
            return parts[0]
    return f"[{', '.join(parts)}" + (f", ...] ({count} {unit})" if count > len(parts) else "]")


def _print(record: Sampled, features: dict[str, Any] | None) -> None:
    say(str(record.place), "bold")
    if features is None:
        say(f"  not an Example: {_string_text(record.payload)}")
    for key, feature in (features or {}).items():
        say(f"  {key if key.isprintable() else repr(key)}: {_text(feature)}")
