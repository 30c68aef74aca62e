"""Who may send spans, and who may read and resolve."""

import hmac
import ipaddress
import os
import re
from dataclasses import dataclass, field

from otel_effects_processor.options import SetupError

SEND_TOKEN = "OTEL_EFFECTS_SEND_TOKEN"
OPERATOR_TOKEN = "OTEL_EFFECTS_OPERATOR_TOKEN"


@dataclass(frozen=True, slots=True)
class Access:
    """With no token for it, anyone may send or read. Nobody resolves without the operator's."""

    # Several, so that one can be replaced: a Collector drops what is refused for a wrong token.
    send_tokens: tuple[str, ...] = field(repr=False)
    operator_token: str | None = field(repr=False)
    open_reads: bool
    user_header: str | None = None  # A sign-in proxy sets it to the operator's name.

    @classmethod
    def from_environment(cls, *, open_reads: bool, user_header: str | None = None) -> "Access":
        if user_header is not None:
            _check_user_header(user_header := user_header.strip())
        operator = _token(OPERATOR_TOKEN)
        senders = tuple((_token(SEND_TOKEN) or "").replace(",", " ").split())
        access = cls(senders, operator, open_reads or operator is None, user_header)
        if operator in senders:
            raise SetupError(
                f"{SEND_TOKEN} must differ from {OPERATOR_TOKEN}; "
                "otherwise anyone who can send spans can also resolve operations"
            )
        return access

    def may_send(self, authorization: str | None) -> bool:
        given = bearer(authorization)
        return not self.send_tokens or any(same_secret(given, own) for own in self.send_tokens)

    def is_operator(self, token: str | None) -> bool:
        return same_secret(token, self.operator_token)


def bearer(authorization: str | None) -> str | None:
    scheme, _, token = (authorization or "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def same_secret(given: str | None, secret: str | None) -> bool:
    if given is None or secret is None:
        return False
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _check_user_header(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise SetupError("--user-header must be the name of a header, as in X-Forwarded-User")
    if name.lower() in ("authorization", "proxy-authorization", "cookie"):
        raise SetupError(f"--user-header cannot be {name}, whose secret would be shown as a name")


def _token(variable: str) -> str | None:
    token = os.environ.get(variable, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise SetupError(f"{variable} must be printable ASCII, to fit in a header")
    return token or None
