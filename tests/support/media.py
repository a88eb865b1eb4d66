"""Sound and video files."""

import io

import numpy as np


class Pipe:
    """An encoder cannot go back in one to state the length."""

    def __init__(self):
        self.data = b""

    def write(self, data):
        self.data += bytes(data)
        return len(data)

    def getvalue(self):
        return self.data


def tone(length, channels=1, pitch=0.1):
    times = np.arange(length)[:, None] * (1 + np.arange(channels))
    return (np.round(np.sin(pitch * times) * 20_000) / 32_768).astype(np.float32)


def sound(samples, rate=16_000, kind="FLAC", subtype=None):
    import soundfile

    soundfile.write(out := io.BytesIO(), samples, rate, subtype, format=kind)
    return out.getvalue()


def piped_sound(samples, kind, codec, **options):
    import av

    with av.open(out := Pipe(), "w", format=kind) as container:
        stream = container.add_stream(codec, rate=16_000, layout="mono", options=options)
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), format="flt", layout="mono")
        frame.sample_rate = 16_000
        container.mux(stream.encode(frame) + stream.encode(None))
    return out.getvalue()


def moving(count, height=32, width=48):
    """[count, height, width, 3]"""
    t, y, x, c = np.ogrid[:count, :height, :width, :3]
    return (127 + 120 * np.sin((x + 3 * t) / 7 + c) * np.cos((y - t) / 5)).astype(np.uint8)


def video(frames, kind="mp4", codec="libx264", pixels="yuv420p", times=None, turn=(), **options):
    """`turn` has the degrees anticlockwise, and then whether to mirror."""
    import av

    with av.open(out := io.BytesIO(), "w", format=kind) as container:
        stream = container.add_stream(codec, rate=25, options=options)
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], pixels
        if turn:
            stream.set_display_rotation(*turn)
        for time, array in zip(times or range(len(frames)), frames, strict=True):
            (frame := av.VideoFrame.from_ndarray(array, format="rgb24")).pts = time
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return out.getvalue()


def all_frames(data):
    """[count, 3, height, width], by PyAV's plain loop."""
    import av

    with av.open(io.BytesIO(data)) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    return np.stack(frames).transpose(0, 3, 1, 2)
