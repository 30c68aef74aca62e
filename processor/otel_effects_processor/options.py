"""How a processor is set up."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

DEFAULT_GRPC, DEFAULT_HTTP = "127.0.0.1:14317", "127.0.0.1:14318"
DEFAULT_GRACE = 10.0  # Twice the time for which an SDK holds a batch.


class SetupError(Exception):
    """A flag, variable or file keeps a command from starting. The message names it."""


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, flag: str, text: str) -> "Address":
        host, _, port = text.strip().rpartition(":")
        if not (host and port.isdecimal() and int(port) < 2**16):
            raise SetupError(f"{flag} must be HOST:PORT, as in {DEFAULT_HTTP} or [::1]:14318")
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    store: str | None
    grpc: Address
    http: Address
    forward: str | None = None
    config: Path | None = None
    trace_url: str | None = None
    page_url: str | None = None  # With no final slash.
    grace: float = DEFAULT_GRACE
    tls: tuple[Path, Path] | None = None  # The certificate chain, and its key.


def checked_page_url(url: str) -> str:
    url = checked_url("--page-url", url, "http", "https")
    if len(url) > 256 or re.search(r"""[\s?#@<>|"']""", url):
        raise SetupError("--page-url must be a plain address, as in https://effects.example.com")
    return url.rstrip("/")


def checked_url(flag: str, url: str, *schemes: str) -> str:
    try:
        parts = urlsplit(url.strip())
        if parts.scheme in schemes and parts.hostname and parts.port != 0:
            return parts.geturl()
    except ValueError:
        pass
    starts = ", ".join(f"{scheme}://" for scheme in schemes)
    raise SetupError(f"{flag} must be a URL with a host, that starts with one of {starts}")
