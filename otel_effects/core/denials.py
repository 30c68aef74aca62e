"""Recognises a provider's 401, 403 or 429 in what another producer's span says of a failure."""

import re
from collections.abc import Iterable

from otel_effects.core.admission import Refusal

# Not `PermissionError`: that is the operating system's, and says nothing of a provider.
_SIGNS = {
    Refusal.SCOPE_DENIED: re.compile(
        "^40[13]$|forbidden|unauthori[sz]ed|unauthenticated|authenticationerror"
        "|(permission|access|scope)denied"
    ),
    Refusal.RATE_LIMITED: re.compile("^429$|ratelimit|toomanyrequests|throttl"),
}


def denial(signs: Iterable[object]) -> Refusal | None:
    """`signs` are HTTP statuses, error codes and the names of exception classes."""
    names = [
        str(sign).rpartition(".")[2].replace("_", "").lower()
        for sign in signs
        if isinstance(sign, str | int)
    ]
    return next((code for code, sign in _SIGNS.items() if any(map(sign.search, names))), None)
