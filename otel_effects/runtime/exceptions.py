"""What a tool's exception says about its attempt."""

import re
from collections.abc import Iterator

from otel_effects.core.evidence import Transport
from otel_effects.core.failures import failure_transport, is_pause
from otel_effects.runtime.errors import NotApplied
from otel_effects.telemetry.contain import contained

# Set on a `NotApplied` once it has spoken for a call: it says nothing about an enclosing tool.
_SPENT = "_otel_effects_spent"
_MAX_CAUSES = 8
# MCP raises one class for every failure, and only its text tells a timeout from the rest.
_MCP_SILENCE = re.compile("timed out|connection closed", re.IGNORECASE)


def transport_of(error: BaseException, rejects: tuple[type[Exception], ...]) -> Transport:
    if pauses(error):
        return Transport.PAUSED
    if isinstance(error, NotApplied) and not getattr(error, _SPENT, False):
        vars(error)[_SPENT] = True
        return Transport.REJECTED
    if isinstance(error, rejects):
        return Transport.REJECTED
    return Transport.NO_RESPONSE if is_silence(error) else Transport.ERROR


def pauses(error: BaseException) -> bool:
    return any(is_pause(kind.__name__, kind.__module__) for kind in type(error).__mro__)


def is_silence(error: BaseException) -> bool:
    """Whether it comes of a timeout, a cancellation or a broken connection."""
    for cause in causes(error):
        names = [kind.__name__ for kind in type(cause).__mro__]
        if failure_transport(names) is Transport.NO_RESPONSE:
            return True
        with contained("reading an MCP error"):
            if {"MCPError", "McpError"} & set(names) and _MCP_SILENCE.search(str(cause)):
                return True
    return False


def causes(error: BaseException) -> Iterator[BaseException]:
    cause: BaseException | None = error
    for _ in range(_MAX_CAUSES):
        if cause is None:
            return
        yield cause
        cause = cause.__cause__ or cause.__context__
