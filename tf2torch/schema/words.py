"""The specs that turn strings into int64s as they are parsed: `Hashed` and `Lookup`."""

import collections
import os
from collections.abc import Iterable, KeysView, Mapping, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tf2torch.hosts.tensorflow import as_numpy
from tf2torch.native import Column, Kind, Vocabulary
from tf2torch.runtime.arguments import integer
from tf2torch.schema.encode import encode_feature
from tf2torch.schema.specs import Fixed, set_fields
from tf2torch.storage.paths import is_url

Word = str | bytes

_MOST_BUCKETS = 2**62


@dataclass(frozen=True, init=False, repr=False)
class Numbered(Fixed):
    """`default` is the number of the user's default."""

    vocabulary: Vocabulary

    def __init__(self, words: tuple[bytes, ...], buckets: int, default: Word | int | None) -> None:
        if buckets > _MOST_BUCKETS:
            raise ValueError(f"buckets must be at most 2**62, not {buckets}")
        vocabulary, number = Vocabulary(words, buckets), as_numpy(default)
        if isinstance(number, (str, bytes)):
            number = vocabulary.native.number_of(_encoded(number))
            if number < 0:
                raise ValueError(
                    f"default={default!r:.80} is not among the words. Add it to them, or pass a "
                    "number as the default."
                )
        super().__init__(torch.int64, (), number)
        set_fields(self, vocabulary=vocabulary)

    def column(self) -> Column:
        default = None if self.default is None else encode_feature(self.default, Kind.INT64)
        return Column(Kind.BYTES, default=default, vocabulary=self.vocabulary)

    def _describe(self, arguments: str) -> str:
        default = "" if self.default is None else f", default={self.default}"
        return f"{type(self).__name__}({arguments}{default})"


class Hashed(Numbered):
    """A string as an int64 below `buckets`, equal to `tf.strings.to_hash_bucket_fast`.

    `default` stands in for a missing feature: a string to hash, or the number itself.

    >>> Hashed(100_000, default="")
    >>> VarLen(Hashed(5000))  # a list of strings
    """

    def __init__(self, buckets: int, *, default: Word | int | None = None) -> None:
        super().__init__((), integer("buckets", buckets, 1), default)

    def __repr__(self) -> str:
        return self._describe(str(self.vocabulary.buckets))


class Lookup(Numbered):
    """A string as an int64: its place in `words`, which is a list, or a UTF-8 file of lines.

    Other strings are hashed into `buckets` after those, as by `tf.lookup.StaticVocabularyTable`;
    with none they are an error. `default` stands in for a missing feature: a string, or a number.

    >>> Lookup(["cat", "dog"])
    >>> Lookup("cities.txt", buckets=1, default="")
    """

    def __init__(
        self,
        words: Iterable[Word] | str | os.PathLike[str],
        *,
        buckets: int = 0,
        default: Word | int | None = None,
    ) -> None:
        listed = _read_lines(words) if isinstance(words, (str, os.PathLike)) else _listed(words)
        if not listed:
            raise ValueError("words is empty. To hash every string, use Hashed.")
        if len(set(listed)) < len(listed):
            ((word, count),) = collections.Counter(listed).most_common(1)
            raise ValueError(f"words has {word!r:.80} {count} times, so its number is ambiguous")
        super().__init__(listed, integer("buckets", buckets, 0), default)

    def __repr__(self) -> str:
        words, buckets = self.vocabulary.words, self.vocabulary.buckets
        shown = repr(list(words)) if len(words) <= 8 else f"<{len(words):,} words>"
        return self._describe(shown + (f", buckets={buckets}" if buckets else ""))


def _encoded(word: Any) -> bytes:
    if not isinstance(word, (str, bytes)):
        raise TypeError(f"each of words must be a str or bytes, not {word!r:.80}")
    return word.encode() if isinstance(word, str) else bytes(word)


def _listed(words: Any) -> tuple[bytes, ...]:
    if isinstance(words, (Set, Mapping)):
        advice = "sorted(words)"
        if isinstance(words, (Mapping, KeysView)):
            advice = "sorted(numbers, key=numbers.get), for a dict from words to numbers"
        raise TypeError(f"words must be a list, whose order gives their numbers. Pass {advice}.")
    if isinstance(words, bytes) or not isinstance(words, Iterable):
        raise TypeError(f"words must be a list of strings or a file's path, not {words!r:.80}")
    return tuple(map(_encoded, as_numpy(words)))


def _read_lines(path: str | os.PathLike[str]) -> tuple[bytes, ...]:
    as_list = "pass the words as a list, in the order of their numbers."
    if is_url(os.fspath(path)):
        raise ValueError(f"Lookup reads only local files. Download that one, or {as_list}")
    try:
        text = Path(path).expanduser().read_bytes().decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    # Not `splitlines`: a tokeniser's vocabulary has words such as U+2028.
    lines = text.rstrip("\n").split("\n") if text.strip("\n") else []
    if Path(path).suffix == ".json" or (lines and all("\t" in line for line in lines)):
        raise ValueError(f"{path} has more than a word on each line. Read it, and {as_list}")
    for number, line in enumerate(lines, 1):
        if not line or "\r" in line:
            raise ValueError(
                f"Line {number} of {path} {'has a carriage return' if line else 'is empty'}, which "
                f"may or may not count among the words. Read the file, and {as_list}"
            )
    return tuple(map(_encoded, lines))
