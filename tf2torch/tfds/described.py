"""What a folder's metadata says of its features. Imports no torch."""

from collections.abc import Callable

from tf2torch.schema.inference.survey import Survey
from tf2torch.storage.paths import public_name
from tf2torch.tfds.folder import Folder
from tf2torch.tfds.tree import Leaf, flatten


def leaves_of(folder: Folder, survey: Callable[[], Survey]) -> list[Leaf]:
    description = folder.json("features.json")
    if description is None:  # from before TFDS wrote one
        return [Leaf(key, kind="not described") for key in survey().features]
    try:
        return flatten(description)
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(
            f"{public_name(folder.path)}/features.json is malformed: {error!r:.200}"
        ) from None


def class_names_of(folder: Folder, leaves: list[Leaf]) -> dict[str, list[str]]:
    labelled = (leaf for leaf in leaves if leaf.kind in ("ClassLabel", "LabeledImage"))
    names = {leaf.key: _class_names(folder, leaf) for leaf in labelled}
    return {key: lines for key, lines in names.items() if lines is not None}


def _class_names(folder: Folder, leaf: Leaf) -> list[str] | None:
    """The declared count says whether a blank line is a class's name."""
    file = f"{leaf.file_stem}.labels.txt"
    if (lines := folder.lines(file)) is None:
        return None
    named, declared = list(filter(None, lines)), int(leaf.options.get("num_classes") or 0)
    if declared in (0, len(named)):
        return named
    if len(lines) >= declared and not any(lines[declared:]):
        return lines[:declared]
    raise ValueError(
        f"{public_name(folder.path)}/{file} has {len(named):,} names, but features.json declares "
        f"{declared:,} classes, so labels would get the wrong names. Correct that file, or remove "
        "it to read the labels without names."
    )
