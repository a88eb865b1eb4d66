"""What `inspect` learns of sound and video files."""

import contextlib
from collections.abc import Collection
from importlib.util import find_spec
from typing import NamedTuple

from tf2torch.cli.values import SOUND_FORMATS, VIDEO_FORMATS
from tf2torch.schema.media.media_file import BadMediaError
from tf2torch.schema.media.sound_file import SoundFile
from tf2torch.schema.media.video_file import VideoFile

_LIBRARIES = {"audio": "soundfile", "video": "av"}


class Sound(NamedTuple):
    rate: int
    seconds: float
    channels: int


class Clip(NamedTuple):
    rate: float
    seconds: float
    frames: int
    height: int
    width: int


def medium_of(contents: Collection[str]) -> str | None:
    """If all are of one: "audio" or "video", which is also the name of its extra."""
    media = {"audio": SOUND_FORMATS, "video": VIDEO_FORMATS}
    return next(
        (name for name, formats in media.items() if contents and formats >= {*contents}), None
    )


def can_read(medium: str) -> bool:
    return find_spec(_LIBRARIES[medium]) is not None


def describe(data: bytes, content: str) -> Sound | Clip | None:
    if not ((medium := medium_of([content])) and can_read(medium)):
        return None
    with contextlib.suppress(BadMediaError):
        if medium == "audio":
            sound = SoundFile(data)
            return Sound(sound.rate, round(sound.length / sound.rate, 3), sound.channels)
        video = VideoFile(data)
        seconds = round(video.length / video.rate, 3) if video.rate else 0.0
        return Clip(round(video.rate, 2), seconds, video.length, video.height, video.width)
    return None
