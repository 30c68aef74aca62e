"""Byte streams: a look at the start of one, and decompression."""

import gzip
import io
import zlib
from collections.abc import Callable
from typing import Protocol

import zstandard

from otel_effects.analysis.reading.records import Damage

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_GZIP_MAGIC = b"\x1f\x8b"
_BUFFER = 64 * 1024
_ZSTD_STEP = 1024  # So many bytes expand to at most 32 MiB.


class _Source(Protocol):
    def read1(self, size: int, /) -> bytes: ...


class _Stream(io.RawIOBase):
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class _Zstd:
    """The library's own reader ends silently on data that is cut off. This raises `EOFError`."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file = file
        self._decompressor = zstandard.ZstdDecompressor()
        self._frame: zstandard.ZstdDecompressionObj | None = None
        self._input, self._output = b"", io.BytesIO()

    def read1(self, size: int, /) -> bytes:
        while not (data := self._output.read(size)):
            compressed, self._input = self._input or self._file.read(_ZSTD_STEP), b""
            if not compressed:
                if self._frame:
                    raise EOFError
                break
            self._frame = self._frame or self._decompressor.decompressobj()
            self._output = io.BytesIO(self._frame.decompress(compressed))
            if self._frame.eof:
                self._input, self._frame = self._frame.unused_data, None
        return data


def look_ahead(file: io.BufferedReader, size: int) -> tuple[bytes, io.BufferedReader]:
    """The first `size` bytes, and a stream that still starts with them. A pipe cannot seek."""
    head = file.read(size)
    again = io.BytesIO(head)
    return head, io.BufferedReader(_Stream(lambda n: again.read(n) or file.read1(n)), _BUFFER)


def decompressed(file: io.BufferedReader, damage: list[Damage]) -> io.BufferedReader:
    """A fault ends the stream and is added to `damage`, so that what came before it is read."""
    magic, file = look_ahead(file, len(ZSTD_MAGIC))
    source: _Source
    if magic.startswith(_GZIP_MAGIC):
        source = gzip.GzipFile(fileobj=file)
    elif magic == ZSTD_MAGIC:
        source = _Zstd(file)
    else:
        return file

    def read(size: int) -> bytes:
        try:
            return b"" if damage else source.read1(size)
        except EOFError:
            damage.append(Damage("", "the compressed data is cut off", cut_off=True))
        except (OSError, zlib.error, zstandard.ZstdError) as error:
            damage.append(Damage("", f"cannot be read to its end: {error}"))
        return b""

    return io.BufferedReader(_Stream(read), _BUFFER)


def as_utf8(file: io.BufferedReader, encoding: str) -> io.BufferedReader:
    """Text in another encoding. A character takes at most four bytes, so a read fits its buffer."""
    text = io.TextIOWrapper(file, encoding, errors="replace", newline="")
    return io.BufferedReader(_Stream(lambda size: text.read(size // 4 or 1).encode()), _BUFFER)
