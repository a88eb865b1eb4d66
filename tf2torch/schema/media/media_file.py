"""What a file of sound and one of video have in common. The command uses these without torch."""

LARGEST_DECODED = 1 << 30  # bytes, of what is decoded from one file at a time
MOST_STEPS = 2**31 - 1
MATROSKA = b"\x1a\x45\xdf\xa3"  # with which WebM starts too
_LEAST_PLACEHOLDER = 0x7FFF0000  # programs that write to a pipe state about 2 or 4 GiB


class BadMediaError(Exception):
    pass


def riff_size(data: bytes) -> int:
    """The bytes that a WAV or an AVI states. 0 for another file, or one that states none."""
    size = int.from_bytes(data[4:8], "little")
    return size if data.startswith(b"RIFF") and size < _LEAST_PLACEHOLDER else 0


def require_room(size: int, what: str, advice: str) -> None:
    if size > LARGEST_DECODED:
        raise BadMediaError(f"{what} would take {size:,} bytes, over the limit of 1 GiB. {advice}")
