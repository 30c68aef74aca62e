"""The server as a child process, which ends with the proxy however the proxy ends."""

import asyncio
import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from otel_effects.proxy.lines import Lines, on_thread
from otel_effects.proxy.link import NotSent

_GRACE = 1.0  # Hosts give the proxy itself two seconds before each signal.
# Leads the server's process group. Its input ends when the proxy dies, even by SIGKILL, and it then
# ends the group. While it lives, the group's id cannot pass to other processes.
_WATCHDOG = "trap '' HUP INT TERM; read _; sleep 1; kill -TERM 0; sleep 1; kill -KILL 0"


class ServerProcess:
    """Raises `NotSent` if the command cannot be started. The server shares the proxy's stderr."""

    def __init__(self, command: Sequence[str]) -> None:
        self._watchdog = None
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        try:
            if os.name == "posix":
                self._watchdog = subprocess.Popen(
                    ["/bin/sh", "-c", _WATCHDOG],
                    stdin=pipe,
                    stdout=nowhere,
                    stderr=nowhere,
                    env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
                    process_group=0,
                )
            self._server = subprocess.Popen(
                [shutil.which(command[0]) or command[0], *command[1:]],
                stdin=pipe,
                stdout=pipe,
                process_group=self._watchdog.pid if self._watchdog else None,
            )
        except OSError as error:
            self._end_watchdog()
            raise NotSent(f"cannot start {command[0]}: {error.strerror}") from None
        assert self._server.stdout is not None
        assert self._server.stdin is not None
        self.lines = Lines(self._server.stdout, self._server.stdin)
        self._exit = asyncio.ensure_future(on_thread(self._server.wait))

    async def exit_code(self) -> int:
        return await asyncio.shield(self._exit)

    async def stop(self) -> None:
        """Close the server's input, as a host does. Signal what is left of its group."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_GRACE):
                    with suppress(OSError):
                        await self.lines.close()
                    await self.exit_code()
            self._signal(signal.SIGTERM)
            await asyncio.wait([self._exit], timeout=_GRACE)
        finally:
            self._server.kill()  # It may have left the group.
            self._end_watchdog()
        await self.exit_code()

    def _signal(self, number: int) -> None:
        if self._watchdog is None:
            self._server.terminate()
        elif self._watchdog.returncode is None:
            os.killpg(self._watchdog.pid, number)

    def _end_watchdog(self) -> None:
        if self._watchdog:
            self._signal(signal.SIGKILL)
            with self._watchdog:  # Closes its input, and reaps it.
                pass
