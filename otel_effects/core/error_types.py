"""Classifies a failure by its exception class, error code or HTTP status.

Classes are matched by name, so that no library is imported and a span's `error.type` works too.
"""

import re
from collections.abc import Iterable

from otel_effects.core.admission import Refusal
from otel_effects.core.evidence import Transport

# The exceptions that suspend a run, and the package that defines each.
_PAUSES = {
    "GraphInterrupt": "langgraph",
    "ApprovalRequired": "pydantic_ai",
    "UrlElicitationRequiredError": "mcp",
    "NodeInterruptedError": "google",
    "InterruptException": "strands",
    "WaitingForEvent": "workflows",  # LlamaIndex's.
    "UserInputRequiredException": "agent_framework",
}
_NO_RESPONSE = re.compile(
    "time_?d?_?out|deadline|cancel|connect|brokenpipe|networkerror|remoteprotocol|incompleteread"
    "|keyboardinterrupt|systemexit|generatorexit",
    re.IGNORECASE,
)
# `PermissionError` is absent: the operating system raises it, not a provider.
# A rate limit comes first, because GitHub, Google and AWS also send one with status 403.
_DENIALS = {
    Refusal.RATE_LIMITED: re.compile("^429$|ratelimit|toomanyrequests|throttl"),
    Refusal.SCOPE_DENIED: re.compile(
        "^40[13]$|forbidden|unauthori[sz]ed|unauthenticated|authenticationerror"
        "|(permission|access|scope)denied"
    ),
}


def is_pause(class_name: str, module: str | None = None) -> bool:
    """Whether a framework raises this class to suspend a run, and not to report a failure.

    A span may give the class without its module. A live exception must be the framework's own.
    """
    prefix, _, name = class_name.rpartition(".")
    package = (module or prefix).partition(".")[0]
    return name in _PAUSES and package in ("", _PAUSES[name])


def failure_transport(class_names: Iterable[str]) -> Transport:
    """Never `not_sent`: a redirect or a hidden retry can fail to connect after the write landed."""
    unanswered = any(_NO_RESPONSE.search(name.rpartition(".")[2]) for name in class_names)
    return Transport.NO_RESPONSE if unanswered else Transport.ERROR


def denial(codes: Iterable[object]) -> Refusal | None:
    """The provider's refusal, if one of these statuses, error codes or class names shows one."""
    names = [
        str(code).rpartition(".")[2].replace("_", "").lower()
        for code in codes
        if isinstance(code, str | int)
    ]
    return next((kind for kind, regex in _DENIALS.items() if any(map(regex.search, names))), None)
