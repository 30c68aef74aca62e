"""Which Stripe account a request went to, so that a probe or an undo can go to the same one."""

import hashlib
from collections.abc import Mapping
from typing import Any

from otel_effects.providers.notes import Note

# The request options that choose the account, and the header that each of them sets.
_ACCOUNT_HEADERS = {"stripe_account": "stripe-account", "stripe_context": "stripe-context"}
_KEY_DIGEST = "key_digest"


def account_in(options: Mapping[str, Any]) -> Note:
    """What in a request's options chooses the account. Of an API key only a digest is kept."""
    headers = {name.lower(): value for name, value in (options.get("headers") or {}).items()}
    account = {
        option: str(value)
        for option, header in _ACCOUNT_HEADERS.items()
        if (value := headers.get(header) or options.get(option))
    }
    if key := headers.get("authorization") or options.get("api_key"):
        account[_KEY_DIGEST] = _digest(str(key).removeprefix("Bearer "))
    return account


def options_for(account: Note) -> dict[str, Any]:
    """The request options that choose that account."""
    return {option: account[option] for option in _ACCOUNT_HEADERS if option in account}


def reading(account: Note) -> dict[str, Any]:
    """The keyword arguments with which a service reads that account."""
    return {"options": options} if (options := options_for(account)) else {}


def has_key_of(service: Any, account: Note) -> bool:
    own_key = getattr(getattr(service, "_requestor", None), "api_key", None)
    return account.get(_KEY_DIGEST) in (None, _digest(str(own_key)))


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:16]
