"""The index tool."""

from tf2torch.compat.tfrecord.tools import tfrecord2idx
from tf2torch.compat.tfrecord.tools.tfrecord2idx import create_index

__all__ = ["create_index", "tfrecord2idx"]
