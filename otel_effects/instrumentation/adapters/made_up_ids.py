"""Tells which of a framework's conversation ids would not survive a retry.

A framework makes up an id when it is given none. If it does so in a tool or in a host's task, the
retry of that tool or task gets another id, and the guard would take its writes for new ones.
"""

from collections import OrderedDict
from typing import NamedTuple

from otel_effects.runtime.context import CALL
from otel_effects.runtime.hosts import HostRun, host_run
from otel_effects.runtime.propagation import RunOrigin

_MAX_REMEMBERED = 10_000


class _Place(NamedTuple):
    host: HostRun | None
    in_a_tool: bool


_made_up: OrderedDict[str, _Place] = OrderedDict()


def _here() -> _Place:
    """A tool that has no run does not count, because a made-up id guards more than none."""
    call = CALL.get()
    has_run = call.conversation_id is not None and call.run_origin is not RunOrigin.IMPLICIT
    return _Place(host_run(), has_run)


def may_be_retried() -> bool:
    """Whether this code runs in a tool or in a host's task, whose run outranks a made-up id."""
    return any(_here())


def note_made_up(conversation_id: str) -> None:
    if any(place := _here()):
        _made_up[conversation_id] = place
        if len(_made_up) > _MAX_REMEMBERED:
            _made_up.popitem(last=False)


def lasting(conversation_id: str | None) -> str | None:
    """None for an id that a retry would make up afresh, so that the run around it is used."""
    if (origin := _made_up.get(conversation_id or "")) is None:
        return conversation_id
    here = _here()
    is_same_host = origin.host is not None and origin.host == here.host
    return None if is_same_host or (origin.in_a_tool and here.in_a_tool) else conversation_id
