"""What `inspect` says of each feature: as JSON, and as a row of a table."""

from collections.abc import Iterable, Iterator
from typing import Any

from tf2torch.cli.inspect.listing import Row
from tf2torch.cli.inspect.profile import Profile
from tf2torch.cli.values import LABEL_NAME
from tf2torch.native import Kind
from tf2torch.tfds.tree import Leaf

_FEW_CLASSES, _SHOWN_CLASSES = 20, 5


def describe_stored(key: str, profile: Profile, is_label: bool = False) -> dict[str, Any]:
    seen = profile.seen
    found: dict[str, Any] = {
        "type": " and ".join(kind.name.lower() for kind in seen.kinds) or "unknown",
        "length": [seen.fewest, seen.most],
        "steps": [seen.fewest_timesteps, seen.most_timesteps] if seen.is_list else None,
        "missing_rate": round(profile.missing_rate, 6),
        "range": profile.range,
        "content": [content for content, _ in profile.contents.most_common()],
    }
    if lengths := profile.lengths:
        found["bytes"] = _extremes(lengths)
    if alphabet := profile.base64.alphabet:
        found["base64"] = alphabet
    if headers := profile.headers:
        found["image"] = {
            "height": _extremes(header.height for header in headers),
            "width": _extremes(header.width for header in headers),
            "channels": _extremes(header.channels for header in headers),
            "dtypes": sorted({"palette" if h.has_palette else h.dtype for h in headers}),
        }
    if profile.medium and profile.recordings:
        measures = [each._asdict() for each in profile.recordings]
        found[profile.medium] = {k: _extremes(each[k] for each in measures) for k in measures[0]}
    counts = profile.counts()
    # Unless its name says so, a feature has classes if it is one of a few values that recur.
    recurs = 1 < len(counts) <= min(_FEW_CLASSES, counts.total() / 4)
    is_named = bool(LABEL_NAME.search(key)) and (seen.most == 1 or len(counts) < counts.total())
    if counts and (
        is_label or is_named or (recurs and (seen.most == 1 or seen.kind == Kind.BYTES))
    ):
        found["classes"] = [list(pair) for pair in counts.most_common()]
    return found


def _extremes(values: Iterable[int]) -> list[int]:
    ordered = sorted(values)
    return [ordered[0], ordered[-1]]


def describe_returned(
    leaf: Leaf, profile: Profile | None, names: list[str] | None
) -> dict[str, Any]:
    """As `from_tfds` gives it. The shape is a record's, with None for a size that varies."""
    dtype, shape = leaf.returned or ("as stored", None)
    found: dict[str, Any] = {
        "feature": leaf.kind,
        "dtype": dtype,
        "shape": shape,
        "class_names": names,
    }
    if leaf.kind == "Audio" and (rate := int(leaf.options.get("sample_rate") or 0)):
        found["sample_rate"] = rate
    stored = profile and describe_stored(leaf.key, profile, leaf.kind == "ClassLabel")
    return {**found, "sample": stored}


def stored_row(key: str, feature: dict[str, Any]) -> Row:
    length = _span(feature["length"])
    steps = [f"in {_span(feature['steps'])} steps"] if feature["steps"] else []
    return (key, feature["type"], length), [*steps, *_details(feature, None)]


def returned_row(key: str, feature: dict[str, Any]) -> Row:
    shape, names, dtype = feature["shape"], feature["class_names"], feature["dtype"]
    sample = dict(feature["sample"] or {})
    # Leave out what describes only how it is stored.
    if "image" in sample:
        sample["image"] = {side: sample["image"][side] for side in ("height", "width")}
    elif dtype not in ("bytes", "as stored"):
        sample |= {"bytes": None, "content": (), "base64": None}
    if dtype == "uint64":
        sample |= {"range": None, "classes": None}
    details = list(_details(sample, names))
    if (rate := feature.get("sample_rate")) and "audio" not in sample:
        details.insert(0, f"{rate} Hz")
    if names and not sample.get("classes"):
        details += _classes(len(names), names)
    sizes = ", ".join("?" if size is None else str(size) for size in shape or ())
    return (key, dtype, "" if shape is None else f"[{sizes}]"), details


def _details(feature: dict[str, Any], names: list[str] | None) -> Iterator[str]:
    if feature.get("missing_rate"):
        yield f"missing in {_percent(feature['missing_rate'])}"
    yield from feature.get("content", ())
    if alphabet := feature.get("base64"):
        yield f"long values look like {alphabet} base64"
    if image := feature.get("image"):
        yield f"height {_span(image['height'])}"
        yield f"width {_span(image['width'])}"
        if image.get("dtypes") == ["palette"]:
            yield "palette"
        elif "channels" in image:
            noun = "channels" if image["channels"][1] > 1 else "channel"
            yield f"{_span(image['channels'])} {noun} of {' or '.join(image['dtypes'])}"
    if sound := feature.get("audio"):
        yield from (f"{_span(sound['rate'])} Hz", f"{_span(sound['seconds'])} s")
        yield f"{_span(sound['channels'])} channel{'s' * (sound['channels'][1] > 1)}"
    if video := feature.get("video"):
        yield from (f"{_span(video['rate'])} frames a second", f"{_span(video['seconds'])} s")
        yield from (f"{name} {_span(video[name])}" for name in ("frames", "height", "width"))
    if classes := feature.get("classes"):
        named = {-1: "unlabelled", **dict(enumerate(names))} if names else {}
        counted = [f"{named.get(value, repr(value))} ({count:,})" for value, count in classes]
        yield from _classes(len(names or classes), counted)
        if len(classes) > _SHOWN_CLASSES and feature["range"]:
            yield f"from {_span(feature['range'])}"
    elif feature.get("range"):
        yield _span(feature["range"])
    elif feature.get("bytes"):
        yield _span([f"{length:,}" for length in feature["bytes"]]) + " bytes"


def _classes(count: int, phrases: list[str]) -> list[str]:
    first, *others = phrases[:_SHOWN_CLASSES]
    more = ["..."] * (len(phrases) > _SHOWN_CLASSES)
    return [f"{count:,} {'class' if count == 1 else 'classes'}: {first}", *others, *more]


def _percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def _span(pair: list[Any]) -> str:
    low, high = (f"{end:.4g}" if isinstance(end, float) else str(end) for end in pair)
    return low if low == high else f"{low} to {high}"
