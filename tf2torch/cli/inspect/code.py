"""The Python that `inspect` prints."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from typing import NamedTuple

from tf2torch.cli.inspect.profile import Profile
from tf2torch.cli.values import TENSOR
from tf2torch.native import Kind

_DTYPES = {Kind.BYTES: "bytes", Kind.FLOAT: "torch.float32", Kind.INT64: "torch.int64"}
_DEFAULTS = {"bytes": 'b""', "str": '""', "torch.float32": "0.0", "torch.int64": "0"}
_OPTIONS = ["batch_size=32", "shuffle=True"]
_LINE, _MOST_LISTED = 79, 100

_MASK_NAME = re.compile(r"mask|seg|label|annotation", re.IGNORECASE)
_HEIGHT = re.compile(r"height|rows|(?<![a-z])h$", re.IGNORECASE)
_WIDTH = re.compile(r"width|col(umn)?s|(?<![a-z])w$", re.IGNORECASE)
_CHANNELS = re.compile(r"depth|channels|bands|(?<![a-z])c$", re.IGNORECASE)
_SHAPE = re.compile(r"shape|size|dim", re.IGNORECASE)
_DTYPE_OF_SIZE = {1: "uint8", 2: "uint16", 4: "float32", 8: "float64"}
# By the bytes in a pixel, where no feature gives the channels: the dtype, and the channels.
_PIXELS = {1: ("uint8", ()), 2: ("uint16", ()), 6: ("uint16", (3,)), 12: ("float32", (3,))}
_SHORTEST_PIXELS = 64
_GUESSED = "The dtype is a guess from the number of bytes."


class Item(NamedTuple):
    """The spec of one encoded string, and what the user should know about it."""

    code: str
    note: str = ""


def code_for_tfds(folder: str, split: str) -> str:
    return _program("from_tfds", [ascii(folder), ascii(split)])


def code_for_files(paths: list[str], profiles: Mapping[str, Profile] | None) -> str:
    """`profiles` is None for records that are no Examples, and empty if there are no records."""
    arguments = [ascii(paths[0] if len(paths) == 1 else paths)]
    if profiles is None or (profiles and all(len(p.seen.kinds) > 1 for p in profiles.values())):
        return _program("TFRecordDataset", [*arguments, "features=bytes"])
    items = {key: _item(key, profiles) for key in profiles}
    is_plain = not any(items.values()) and all(len(p.seen.kinds) < 2 for p in profiles.values())
    if profiles and not (is_plain and len(profiles) > _MOST_LISTED):  # which inference reads alike
        lines = [
            f"        {line}" for key in items for line in _entry(key, profiles[key], items[key])
        ]
        arguments.append("\n".join(["features={", *lines, "    }"]))
    return _program("TFRecordDataset", arguments, bool(profiles))


def _program(function: str, arguments: list[str], has_records: bool = True) -> str:
    uses_torch = any(re.search(r"\btorch\.", argument) for argument in arguments[1:])
    imports = "import torch\n" * uses_torch + "import tf2torch\n"
    listed = "".join(f"    {argument},\n" for argument in arguments + _OPTIONS)
    call = f"dataset = tf2torch.{function}(\n{listed})"
    first = "batch = next(iter(tf2torch.Loader(dataset)))\n" * has_records
    return f"{imports}\n{call}\n{first}"


def _entry(key: str, profile: Profile, item: Item | None) -> Iterator[str]:
    if len(profile.seen.kinds) > 1:
        yield f"# {key!a} is stored with several types"
        return
    if item and item.note:
        yield f"# {item.note}"
    spec = _spec(profile, item)
    comment = "" if item else _with_default(profile)
    if len(line := f"{key!a}: {spec},") + 8 <= _LINE:
        yield line + comment
        return
    function, _, arguments = spec.partition("(")
    yield from (f"{key!a}: {function}(", f"    {arguments[:-1]}", f"),{comment}")


def _with_default(profile: Profile) -> str:
    """A comment that offers `Fixed`, for a feature that is `VarLen` only for being missing."""
    seen = profile.seen
    # A default stands in for a Feature with no type, but not for an empty list. `seen` counts
    # both as 0 values.
    has_one_length = seen.fewest == seen.most or (not seen.fewest and profile.sizes == {seen.most})
    if seen.is_list or seen.shape is not None or not seen.most or not has_one_length:
        return ""
    dtype = _dtype(profile)
    if seen.most == 1:
        return f"  # or tf2torch.Fixed({dtype}, default={_DEFAULTS[dtype]})"
    default = f"[{_DEFAULTS[dtype]}] * {seen.most}"
    return f"  # or tf2torch.Fixed({dtype}, ({seen.most},), default={default})"


def _dtype(profile: Profile) -> str:
    return "str" if profile.contents.keys() - {"empty"} == {"text"} else _DTYPES[profile.seen.kind]


def _spec(profile: Profile, item: Item | None) -> str:
    seen, dtype = profile.seen, _dtype(profile)
    encoded = item and f"tf2torch.{item.code}"
    if seen.shape is None or (encoded and seen.shape):
        spec = f"tf2torch.VarLen({encoded or dtype})"
    else:
        spec = encoded or f"tf2torch.Fixed({dtype}{f', {seen.shape}' if seen.shape else ''})"
    if seen.is_list:
        return f"tf2torch.FeatureList({spec}{'' if seen.everywhere else ', allow_missing=True'})"
    return spec


def _item(key: str, profiles: Mapping[str, Profile]) -> Item | None:
    profile = profiles[key]
    contents = list(profile.contents)
    if not contents:
        return None
    if profile.is_image:
        return _image(key, profile)
    if profile.medium:
        return _recording(profile)
    if len(contents) == 1 and contents[0].startswith(TENSOR):
        dtype = contents[0].removeprefix(TENSOR)
        return Item(f"Serialized({'bytes' if dtype == 'string' else f'torch.{dtype}'})")
    lengths, is_binary, sized = profile.lengths, "binary" in contents, _sized(key, profiles)
    # Flat pixels can pass for text. But so does base64, which makes four bytes of each RGB pixel.
    if sized and (is_binary or (not sized.note and min(lengths) >= _SHORTEST_PIXELS)):
        return sized
    if is_binary and len(lengths) == 1:
        return Item(
            f"Raw(torch.uint8, ({min(lengths)},))", "Set the dtype and shape if you know them."
        )
    return None


def _image(key: str, profile: Profile) -> Item:
    headers = profile.headers
    varies = len({(header.height, header.width) for header in headers}) > 1
    note = "Sizes vary, so a batch is a list. Pass a size for one tensor." if varies else ""
    channels = {header.channels for header in headers}
    are_ids = all(h.has_palette or (h.channels == 1 and "int" in h.dtype) for h in headers)
    seems_mask = any(header.has_palette for header in headers) or _MASK_NAME.search(key)
    # A GIF always has a palette, and a JPEG cannot keep ids.
    if headers and are_ids and seems_mask and not profile.contents.keys() & {"GIF", "JPEG"}:
        return Item("Mask()", note)
    if profile.is_deep:
        return Item("Image(mode=None)", note)
    mode = "mode='RGBA'" if channels & {2, 4} else "mode='L'" if channels == {1} else ""
    return Item(f"Image({mode})", note)


def _recording(profile: Profile) -> Item:
    if profile.medium == "video":
        varies = len({clip[-2:] for clip in profile.recordings}) > 1
        return Item("Video()", "Sizes vary, so a batch is a list. Pass a size for one." * varies)
    rates = Counter(sound.rate for sound in profile.recordings)
    if len(rates) > 1:
        return Item(f"Audio({rates.most_common(1)[0][0]})", "Rates vary, so it is resampled.")
    return Item("Audio()")


def _sized(key: str, profiles: Mapping[str, Profile]) -> Item | None:
    """`Raw`, if sizes beside the bytes account for their number in every record."""

    def named(pattern: re.Pattern[str], is_vector: bool = False) -> list[str]:
        """Those most like the key first, as a record can have several images."""
        fitting = (n for n, p in profiles.items() if p.integers and bool(p.seen.shape) == is_vector)
        found = filter(pattern.search, fitting)
        return sorted(found, key=lambda name: -SequenceMatcher(a=name, b=key).ratio())[:4]

    def bytes_in_each(*sizes: str) -> int | None:
        found = set()
        for record, length in profiles[key].byte_lengths:
            count = math.prod(n for name in sizes for n in profiles[name].integers[record])
            found.add(length // count if count > 0 and length and length % count == 0 else None)
        return found.pop() if len(found) == 1 else None

    for sides in itertools.product(named(_HEIGHT), named(_WIDTH)):
        if sides[0] == sides[1] or not (pixel := bytes_in_each(*sides)):
            continue
        dtype, last = _PIXELS.get(pixel, ("uint8", (pixel,)))
        shape: tuple[object, ...] = (*sides, *last)
        for channels in named(_CHANNELS):
            if (
                channels not in sides
                and (size := bytes_in_each(*sides, channels)) in _DTYPE_OF_SIZE
            ):
                dtype, shape = _DTYPE_OF_SIZE[size], (*sides, channels)
                break
        is_sure = dtype == "uint8" and (pixel in (1, 3) or isinstance(shape[-1], str))
        return Item(f"Raw(torch.{dtype}, {shape!a})", "" if is_sure else _GUESSED)
    for vector in named(_SHAPE, is_vector=True):
        if (size := bytes_in_each(vector)) in _DTYPE_OF_SIZE:
            return Item(f"Raw(torch.{_DTYPE_OF_SIZE[size]}, {vector!a})", _GUESSED * (size > 1))
        if size == 3:
            return Item(f"Raw(torch.uint8, {(vector, 3)!a})")
    return None
