"""Request hashes, operation ids and idempotency keys.

Ledgers and providers hold these values, so a change to any derivation is a breaking change.
"""

import hashlib
import hmac
import secrets

from otel_effects.core.canonical import Json, canonical

ID_LENGTH = 32


def _digest(value: Json, secret: bytes | None, plain: bool = False) -> str:
    data = canonical(value, plain)
    return hmac.digest(secret, data, "sha256").hex() if secret else hashlib.sha256(data).hexdigest()


def request_hash(
    tool: str, arguments: dict[str, Json], secret: bytes | None = None, flat: bool = False
) -> str:
    return _digest({"args": arguments, "tool": tool}, secret, flat)


def intent_id(
    *,
    service: str,
    tenant: str | None,
    run_id: str | None,
    tool: str,
    identity: Json,
    secret: bytes | None = None,
    flat: bool = False,
) -> str:
    """Names what the caller wants done. `run_id` is None for an intent that spans runs."""
    parts: Json = [service, tenant, run_id, tool, identity]
    return _digest(parts, secret, plain=flat or isinstance(identity, str))[:ID_LENGTH]


def idempotency_key(operation_id: str, first_attempt: int) -> str:
    """The key for the attempts from `first_attempt` on. Providers cache failures under a key."""
    if first_attempt == 1:
        return operation_id
    return derived_id(operation_id, first_attempt)


def tenant_digest(tenant: str, secret: bytes | None = None) -> str:
    """Tells tenants apart in spans, without naming them."""
    return _digest(["tenant", tenant], secret)[:12]


def random_id() -> str:
    return secrets.token_hex(ID_LENGTH // 2)


def derived_id(*parts: Json) -> str:
    return _digest(list(parts), None)[:ID_LENGTH]
