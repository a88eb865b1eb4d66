"""Decodes some frames of a video file, each from the keyframe before it."""

import bisect
import contextlib
import io
from collections.abc import Iterator, Sequence
from typing import Any

from tf2torch.errors import import_extra
from tf2torch.schema.image.codecs import MOST_PIXELS
from tf2torch.schema.media.media_file import MATROSKA, BadMediaError, riff_size
from tf2torch.schema.media.orientation import orientation_of

# Other containers, such as playlists, would have FFmpeg open the files or URLs that they name.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,ogg,gif,h264,hevc"
_SEGMENT = b"\x18\x53\x80\x67"  # all of a Matroska file after its header; its size follows
_WHOLE_PICTURE = 1  # an I-frame
_LIMITS = {"max_pixels": str(MOST_PIXELS)}


class _NoFrameError(BadMediaError):
    pass


class VideoFile:
    """Frames are numbered as they are shown. Opening it lists its packets, which a header's count
    and rate cannot replace: those may be absent, and ignore edit lists and uneven rates.
    """

    def __init__(self, data: bytes) -> None:
        av = import_extra("av", "video")
        with (
            _errors_worded(),
            av.open(
                io.BytesIO(data),
                options=_LIMITS,
                metadata_errors="ignore",  # a title may be in any encoding
                container_options={"format_whitelist": _CONTAINERS},
            ) as container,
        ):
            if not container.streams.video or not container.streams.video[0].codec_context:
                raise BadMediaError("it has no video that FFmpeg decodes")
            stream, kind = container.streams.video[0], container.format.name
            codec = stream.codec_context
            height, width = int(codec.height), int(codec.width)
            if not 0 < height * width <= MOST_PIXELS:
                raise BadMediaError(f"its frames have no size, or over {MOST_PIXELS:,} pixels")
            self.rate = float(stream.average_rate or stream.guessed_rate or 0)
            self._codec = codec.name, codec.extradata, codec.codec_tag
            self._packets = [packet for packet in container.demux(stream) if packet.size]
            lacks_packets = kind.startswith("mov") and len(self._packets) < len(
                stream.index_entries
            )
            if lacks_packets or _stated_size(data) > len(data):
                raise BadMediaError("it is cut short")
            is_reordered = kind == "avi" and codec.has_b_frames  # which stores no time of showing
            codec.thread_count, codec.options = 1, dict(_LIMITS)
            self._orientation = orientation_of(data, codec, self._packets)
        self._stored = height, width
        self.height, self.width = (width, height) if self._orientation.transposes else self._stored
        times = [packet.pts for packet in self._packets if not packet.is_discard]
        self.length = len(times)
        self._is_timed = not is_reordered and None not in times and len({*times}) == len(times)
        self._times = sorted(times) if self._is_timed else range(len(times))
        keys = [(p.pts, n) for n, p in enumerate(self._packets) if self._is_timed and p.is_keyframe]
        self._keys = sorted(keys)

    def frames(self, steps: Sequence[int]) -> Iterator[Any]:
        """Upright uint8 [height, width, 3] for each of the rising `steps`."""
        converter = import_extra("av", "video").video.reformatter.VideoReformatter()
        with _errors_worded():
            for frame in self._decoded(steps):
                rgb = converter.reformat(frame, *self._stored[::-1], "rgb24", threads=1)
                yield self._orientation.upright(rgb.to_ndarray())

    def _decoded(self, steps: Sequence[int]) -> Iterator[Any]:
        done = 0
        # Some keyframes only begin to refresh the picture, so decoding cannot start at them.
        with contextlib.suppress(_NoFrameError):
            for frame in self._decoded_from(self._keys, steps):
                yield frame
                done += 1
        if steps[done:]:
            yield from self._decoded_from([], steps[done:])

    def _decoded_from(self, keys: list[Any], steps: Sequence[int]) -> Iterator[Any]:
        """`keys` has each keyframe's time and packet."""
        decoder = import_extra("av", "video").CodecContext.create(self._codec[0], "r")
        decoder.extradata, decoder.codec_tag = self._codec[1:]
        decoder.height, decoder.width = self._stored
        decoder.thread_count, decoder.options = 1, dict(_LIMITS)
        self._fed = -1
        coming: Iterator[tuple[int, Any]] = iter(())
        shown = ahead = None
        for step in steps:
            time = self._times[step]
            place = bisect.bisect_right(keys, time, key=lambda key: key[0])
            if (key := keys[place - 1][1] if place else 0) > self._fed:
                coming, shown, ahead = self._from_packet(decoder, key), None, None
            # A packet that gives no frame, as Xvid writes for a still scene, repeats the last one.
            while (not shown or shown[0] < time) and (ahead := ahead or next(coming, None)):
                if ahead[0] > time:
                    break
                shown, ahead = ahead, None
            if not shown or shown[1].is_corrupt:
                raise _NoFrameError(f"its frame {step} is damaged")
            yield shown[1]

    def _from_packet(self, decoder: Any, first: int) -> Iterator[tuple[int, Any]]:
        """Each frame from that keyframe on, with its place in `_times`' terms."""
        if self._fed >= 0:
            decoder.flush_buffers()
        count, start = 0, self._packets[first].pts if first else None
        for number, packet in enumerate([*self._packets[first:], None], first):
            self._fed = number
            if packet is not None and packet.is_corrupt:
                raise BadMediaError("it is damaged or cut short")
            for frame in decoder.decode(packet):
                if start is not None and (frame.pts or 0) >= start:
                    if (frame.pts, frame.pict_type) != (start, _WHOLE_PICTURE):
                        raise _NoFrameError
                    start = None
                yield frame.pts if self._is_timed and frame.pts is not None else count, frame
                count += 1


def _stated_size(data: bytes) -> int:
    """Of an AVI or a Matroska file. 0 if it states none, as one that was written to a pipe."""
    if not data.startswith(MATROSKA) or (at := data.find(_SEGMENT, 0, 100) + 4) < 4:
        return riff_size(data)
    width = 9 - data[at].bit_length()
    unknown = (1 << 7 * width) - 1
    return (int.from_bytes(data[at : at + width], "big") & unknown) % unknown


@contextlib.contextmanager
def _errors_worded() -> Iterator[None]:
    try:
        yield
    except import_extra("av", "video").FFmpegError as error:
        raise BadMediaError(f"it is damaged, or no video file (FFmpeg: {error.strerror})") from None
