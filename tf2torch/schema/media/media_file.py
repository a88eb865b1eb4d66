"""What a file of sound and one of video have in common. The command uses these without torch."""

LARGEST_DECODED = 1 << 30  # bytes, of what is decoded from one file at a time
MOST_STEPS = 2**31 - 1
MATROSKA = b"\x1a\x45\xdf\xa3"  # with which WebM starts too


class BadMediaError(Exception):
    pass


def require_room(size: int, what: str, advice: str) -> None:
    if size > LARGEST_DECODED:
        raise BadMediaError(f"{what} would take {size:,} bytes, over the limit of 1 GiB. {advice}")
