"""What the class of an exception says about the transport.

No class proves that nothing was sent: a redirect or a client's hidden retry can raise a connect
error after the write has arrived. Classes are known by name, so that no library is imported.
"""

import re
from collections.abc import Iterable

from otel_effects.core.evidence import Transport

_PAUSES = frozenset({"GraphInterrupt", "NodeInterrupt", "ApprovalRequired", "CallDeferred"})
_SILENCE = re.compile(
    "time_?d?_?out|deadline|cancel|connect|brokenpipe|networkerror|remoteprotocol|incompleteread"
    "|keyboardinterrupt|systemexit|generatorexit",
    re.IGNORECASE,
)


def is_pause(class_name: str) -> bool:
    """Whether a framework raises this to suspend a run, and not to report a failure."""
    return class_name.rpartition(".")[2] in _PAUSES


def failure_transport(class_names: Iterable[str]) -> Transport:
    silent = any(_SILENCE.search(name.rpartition(".")[2]) for name in class_names)
    return Transport.NO_RESPONSE if silent else Transport.ERROR
