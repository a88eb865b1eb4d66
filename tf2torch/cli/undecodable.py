"""`tf2torch verify --images`: finds the images that `Image` could not decode."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from tf2torch.cli.inputs import Data
from tf2torch.cli.values import IMAGE_FORMATS, content_of
from tf2torch.formats.sample import sample_records
from tf2torch.native import Kind, _core, name_to_text
from tf2torch.schema.image.codecs import BadImageError, EncodedImage, require_codecs
from tf2torch.tfds.folder import Folder
from tf2torch.tfds.tree import flatten


class ImageCheck:
    """A ruined image may look like no image at all, so a sample decides which features hold them.

    Where images are the rule, every value must decode. In a feature that had a few, or that the
    sample lacks, only what starts like an image must.
    """

    def __init__(self, data: Data) -> None:
        require_codecs()
        images: Counter[str] = Counter()
        filled: Counter[str] = Counter()
        for sample in sample_records(data.files, data.storage, True):
            for key, values in _strings_in(sample.payload):
                filled[key] += sum(map(bool, values))
                images[key] += sum(map(_starts_like_image, values))
        self._always = {key for key in +images if 2 * images[key] >= filled[key]}
        self._always |= _declared_images(data.tfds) if data.tfds else set()
        self._never = {key for key in +filled if not images[key]}

    def __call__(self, payload: bytes) -> tuple[int, list[str]]:
        """The number of images in a record, and what is wrong with each bad one."""
        count, problems = 0, []
        for key, values in _strings_in(payload):
            for position, value in enumerate(values):
                if key in self._always or (key not in self._never and _starts_like_image(value)):
                    count += 1
                    try:
                        EncodedImage(value).decode("RGB")
                    except BadImageError as error:
                        which = f", value {position}," if len(values) > 1 else ""
                        problems.append(f"feature {key!r}{which} is not a usable image: {error}")
        return count, problems


def _starts_like_image(value: bytes) -> bool:
    return content_of(value[:64]) in IMAGE_FORMATS


def _strings_in(payload: bytes) -> Iterator[tuple[str, list[bytes]]]:
    """Each feature's byte strings, with a feature list's steps laid end to end."""
    try:
        features, lists = _core.decode_record(payload)
    except ValueError:
        return
    for name, steps in [*((name, [one]) for name, one in features.items()), *lists.items()]:
        if strings := [value for kind, values in steps if kind == Kind.BYTES for value in values]:
            yield name_to_text(name), strings


def _declared_images(folder: Folder) -> set[str]:
    # A description that is absent or malformed is no reason not to check the records.
    with contextlib.suppress(AttributeError, KeyError, RecursionError, TypeError, ValueError):
        leaves = flatten(folder.json("features.json"))
        return {leaf.key for leaf in leaves if leaf.kind in ("Image", "LabeledImage")}
    return set()
