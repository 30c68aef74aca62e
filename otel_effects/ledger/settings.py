"""The process's settings, from the environment."""

import os
from dataclasses import dataclass, field

from otel_effects.contracts.durations import seconds
from otel_effects.contracts.errors import ContractError

_SHORTEST_LEASE = 0.1
_ON, _OFF = ("true", "1", "yes"), ("false", "0", "no", "")


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    store_url: str | None = field(default=None, repr=False)
    lease: float = 30.0
    retention: float = 30 * 86400.0
    hash_key: bytes | None = field(default=None, repr=False)
    host_runs: bool = False

    @classmethod
    def from_environment(cls) -> "Settings":
        """Raises `ContractError`, naming the variable."""
        defaults = cls()
        return cls(
            store_url=os.environ.get("OTEL_EFFECTS_STORE", "").strip() or None,
            lease=_duration("OTEL_EFFECTS_LEASE", defaults.lease, _SHORTEST_LEASE),
            retention=_duration("OTEL_EFFECTS_RETENTION", defaults.retention, 0),
            hash_key=hash_key(),
            host_runs=host_runs_are_on(),
        )


def hash_key() -> bytes | None:
    return os.fsencode(os.environ.get("OTEL_EFFECTS_HASH_KEY", "")) or None


def host_runs_are_on() -> bool:
    given = os.environ.get("OTEL_EFFECTS_HOST_RUNS", "").strip()
    if given.lower() not in (*_ON, *_OFF):
        raise ContractError(f"OTEL_EFFECTS_HOST_RUNS: {given!r} is not valid; use true or false")
    return given.lower() in _ON


def _duration(variable: str, default: float, minimum: float) -> float:
    try:
        value = seconds(os.environ.get(variable) or default)
    except ValueError as error:
        raise ContractError(f"{variable}: {error}") from None
    if value < minimum:
        raise ContractError(f"{variable}: must be at least {minimum} seconds")
    return value
