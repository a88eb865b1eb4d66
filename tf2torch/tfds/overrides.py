"""A TFDS dataset's specs: those that its features declare, with the user's in place of some."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

from tf2torch.schema.computed import Computed
from tf2torch.schema.image.crop_box import CropBox
from tf2torch.schema.image.picture import Picture
from tf2torch.schema.image.spec import Image
from tf2torch.schema.inference.infer import Declared, infer
from tf2torch.schema.inference.survey import Survey, quoted, suggest
from tf2torch.schema.media.audio import Audio
from tf2torch.schema.media.timeline import Timeline
from tf2torch.schema.media.video import Video
from tf2torch.schema.specs import Simple, Spec, innermost, with_innermost
from tf2torch.tfds.features import fitted, in_sequences, over_pixels, over_samples, spec_of
from tf2torch.tfds.tree import Leaf, is_under

_MOST_NAMED = 10


def specs_of(leaves: list[Leaf], overrides: Any, survey: Callable[[], Survey]) -> Declared:
    if not isinstance(overrides, Mapping):
        raise TypeError("features must be a dict of specs to replace. To choose keys, use select=.")
    keys = [leaf.key for leaf in leaves]
    added = {key: spec for key, spec in overrides.items() if isinstance(spec, (Computed, CropBox))}
    for key in overrides.keys() - set(keys) - added.keys():
        raise ValueError(f"features names {key!r}, which is not selected. {suggest(key, keys)}")
    specs: dict[str, Any] = {}
    unknown = []
    for leaf in leaves:
        if given := overrides.get(leaf.key):
            specs[leaf.key] = _overriding(given, leaf)
        elif spec := _described(leaf):
            specs[leaf.key] = spec
        else:
            unknown.append(f"{quoted(leaf.key)} ({leaf.kind:.40})")
            specs |= {
                key: infer(seen)
                for key, seen in survey().features.items()
                if key == leaf.key or (is_under(key, leaf.key) and key not in keys)
            }
    if unknown:
        more = f" and {len(unknown) - _MOST_NAMED} more" * (len(unknown) > _MOST_NAMED)
        warnings.warn(
            "These features' types are unknown, so they come as stored: "
            f"{', '.join(unknown[:_MOST_NAMED])}{more}",
            stacklevel=3,
        )
    return Declared(specs | added)


def _overriding(given: Any, leaf: Leaf) -> Any:
    if isinstance(given, Video) and leaf.is_image and leaf.lengths:  # TFDS stores a video's frames
        given = given.frame
    if isinstance(given, Audio) and leaf.dtype != "string" and not leaf.options.get("lazy_decode"):
        return over_samples(given, leaf)
    if leaf.is_image and isinstance(given, Spec):
        item = innermost(given)
        given = with_innermost(given, fitted(item, leaf)) if type(item) is Image else given
    elif isinstance(given, Spec) and isinstance(item := innermost(given), Picture):
        given = with_innermost(given, over_pixels(item, leaf))
    if isinstance(given, Simple) and (given.is_frame or isinstance(given, Timeline)):
        return in_sequences(leaf.key, leaf.lengths, given)
    return given


def _described(leaf: Leaf) -> Spec | None:
    try:
        return spec_of(leaf)
    except (TypeError, ValueError):  # a dtype or shape that we have no spec for
        return None
