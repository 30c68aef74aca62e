"""The Collector's binary files: each request follows its length, and may be compressed alone."""

import io
from collections.abc import Iterator
from itertools import count

from otel_effects.analysis.reading.records import Damage
from otel_effects.analysis.reading.streams import ZSTD_MAGIC, decompressed

MAX_REQUEST_BYTES = 64 * 1024 * 1024  # As OTLP recommends.
_TOO_LARGE = f"a request is larger than the limit of {MAX_REQUEST_BYTES} bytes"
_PREFIX = 4


def is_framed(head: bytes) -> bool:
    """Text never starts with so low a byte. A request starts with its first field's tag."""
    return len(head) > _PREFIX and head[0] < ord("\t") and head[_PREFIX] in b"\n{\x28"


def is_one_request(head: bytes) -> bool:
    """The tag of the first field is also a newline, but text never holds that of the second."""
    return head.startswith(b"\n") and b"\x12" in head


def one_request(file: io.BufferedReader) -> Iterator[tuple[str, bytes] | Damage]:
    data = file.read(MAX_REQUEST_BYTES + 1)
    yield Damage("", _TOO_LARGE) if len(data) > MAX_REQUEST_BYTES else ("", data)


def requests(file: io.BufferedReader) -> Iterator[tuple[str, bytes] | Damage]:
    """Each request with its place."""
    offset = 0
    for number in count(1):
        if not (prefix := file.read(_PREFIX)):
            return
        place, size = f": request {number}, at byte {offset}", int.from_bytes(prefix)
        if size > MAX_REQUEST_BYTES:  # The length may be what is damaged, so it leads nowhere.
            yield Damage(place, f"{_TOO_LARGE}; the rest of the file was skipped")
            return
        data = file.read(size)
        if len(prefix) < _PREFIX or len(data) < size:
            yield Damage(place, "the last request is cut off", cut_off=True)
            return
        offset += _PREFIX + size
        faults: list[Damage] = []
        if data.startswith(ZSTD_MAGIC):
            compressed: io.BufferedReader = io.BufferedReader(io.BytesIO(data))
            data = decompressed(compressed, faults).read(MAX_REQUEST_BYTES + 1)
        if len(data) > MAX_REQUEST_BYTES:
            yield Damage(place, _TOO_LARGE)
        else:
            yield Damage(place, faults[0].cause) if faults else (place, data)
