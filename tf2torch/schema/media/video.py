"""The spec for video files."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tf2torch.errors import import_extra
from tf2torch.native import Column
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.context import Context
from tf2torch.schema.image.canvas import Canvas
from tf2torch.schema.image.crops import Crop, Size
from tf2torch.schema.image.spec import Image
from tf2torch.schema.media.media_file import require_room
from tf2torch.schema.media.timeline import Timeline, Use
from tf2torch.schema.media.video_file import VideoFile
from tf2torch.schema.specs import set_fields


@dataclass(frozen=True, init=False)
class Video(Timeline):
    """A video file, such as an mp4 or a WebM, as a uint8 `Ragged` of frames [3, H, W].

    `size` and `crop` are as in `Image`, and all frames of a unit get one box. Without a size, a
    batch of unequal videos is a list. `windows` decodes only the frames that it takes.

    >>> clips = TFRecordDataset(paths, {"video": Video(224, "random")})
    >>> clips.windows({"video": range(0, 32, 2)}, per_record=1)
    """

    size: Size | None
    crop: Crop | None

    noun = "video"
    dtype = torch.uint8
    growth = 64

    def __init__(self, size: int | Size | None = None, crop: Crop | None = None) -> None:
        frame = Image(size, crop)
        set_fields(self, size=frame.size, crop=frame.crop)

    @lazy
    def frame(self) -> Image:
        """The spec that would read one of its frames."""
        return Image(self.size, self.crop)

    @property
    def is_random(self) -> bool:
        return self.frame.is_random

    def last_sizes(self) -> list[int | None]:
        return [None, *self.frame.last_sizes()]

    def column(self) -> Column:
        import_extra("av", "video")
        return super().column()

    def open(self, stored: Any) -> VideoFile:
        return VideoFile(stored)

    def decode(self, file: VideoFile, uses: list[Use], context: Context) -> list[Any]:
        stored, clips = (file.height, file.width), []
        height, width = self.size or stored
        wanted: dict[int, list[tuple[Any, Any]]] = {}  # each step's boxes and their targets
        for item, steps in uses:
            steps = np.arange(file.length) if steps is None else steps
            advice = "Give Video a size, or take fewer with windows()"
            require_room(len(steps) * 3 * height * width, f"its {len(steps):,} frames", advice)
            clips.append(np.empty((len(steps), 3, height, width), np.uint8))
            box = self.frame.box(stored, item, context)
            for step, target in zip(steps.tolist(), clips[-1], strict=True):
                wanted.setdefault(step, []).append((box, target))
        canvas, rising = Canvas(self.frame.resample), sorted(wanted)
        for step, pixels in zip(rising, file.frames(rising), strict=True):
            for box, target in wanted[step]:
                canvas.draw(pixels, box, target)
        canvas.finish()
        return clips
