"""The stdio transport: one message a line, to and from the host or a child process.

Blocking calls on threads serve pipes, files and terminals alike, which asyncio's pipes do not.
"""

import asyncio
import threading
from collections.abc import Callable
from typing import IO, TypeVar

from otel_effects.proxy.messages import EDGE, MAX_BYTES, TOO_LARGE, BadMessage
from otel_effects.runtime.workers import spawn

_Result = TypeVar("_Result")
_CHUNK = 1024 * 1024


class Lines:
    def __init__(self, source: IO[bytes], sink: IO[bytes]) -> None:
        self._source, self._sink = source, sink
        self._turn = asyncio.Lock()  # Keeps the lines in order.
        self._writing = threading.Lock()  # A thread finishes its line if its caller is cancelled.

    async def read(self) -> bytes | None:
        """The next line that is not blank, or None at the end. Raises `BadMessage`."""
        return await on_thread(self._read)

    async def write(self, data: bytes) -> None:
        """Returns once the pipe has taken the line. Raises `OSError`."""
        # JSON has line breaks only between its tokens, as in a body that came over HTTP.
        line = data.replace(b"\n", b" ").replace(b"\r", b" ") + b"\n"
        async with self._turn:
            await on_thread(lambda: self._write(line))

    async def close(self) -> None:
        """Tell the other side that nothing more will come."""
        async with self._turn:
            await on_thread(self._close)

    def _read(self) -> bytes | None:
        while (line := self._source.readline(MAX_BYTES + 1)).isspace():
            pass
        if len(line) <= MAX_BYTES or line.endswith(b"\n"):
            return line or None
        head, tail = line[:EDGE], line[-EDGE:]
        while not tail.endswith(b"\n") and (chunk := self._source.readline(_CHUNK)):
            tail = (tail + chunk)[-EDGE:]
        raise BadMessage(TOO_LARGE, head + tail)

    def _write(self, line: bytes) -> None:
        with self._writing:
            if self._sink.closed:
                raise BrokenPipeError
            self._sink.write(line)
            self._sink.flush()

    def _close(self) -> None:
        with self._writing:
            self._sink.close()


async def on_thread(work: Callable[[], _Result]) -> _Result:
    """Unlike `asyncio.to_thread`, this lets the process exit while `work` is still blocked."""
    return await asyncio.wrap_future(spawn(work))
