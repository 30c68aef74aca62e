"""From a call's named arguments to its request hash and its identity."""

import re
from collections.abc import Mapping
from functools import lru_cache
from types import MappingProxyType

from otel_effects.contracts.contract import Contract
from otel_effects.contracts.paths import argument_at, argument_of
from otel_effects.contracts.validation import suggestion
from otel_effects.core.canonical import (
    Json,
    NotCanonical,
    canonical,
    is_credential,
    is_flat,
    is_json_scalar,
    to_json,
)
from otel_effects.core.identity import request_hash

MAX_KEPT_BYTES = 64 * 1024

# Frameworks hand tools their contexts. Most are dataclasses or models, and differ on each call.
_FRAMEWORKS = frozenset({
    "agents", "crewai", "fastmcp", "langchain", "langchain_core", "langgraph", "mcp", "pydantic_ai",
})  # fmt: skip
_FRAMEWORK_CONTEXT = re.compile(r"Context|Runtime|CallbackManager|Callbacks")
# These packages define plain data too, so their contexts are listed by module and class.
_INJECTED = re.compile(
    r"(google\.adk|agent_framework|workflows\.context)\.(.*\.)?\w*Context"
    r"|strands\..*\.(\w*Context|Agent)|agno\..*\.(RunContext|Agent|Team|FunctionCall)"
)
# The classes that carry a request and are no part of it, by the package that defines each.
_CLIENTS = {
    "aiohttp": "ClientSession", "aiosqlite": "Connection", "anthropic": "BaseClient",
    "asyncpg": "Connection Pool", "botocore": "BaseClient", "github": "Github",
    "http": "HTTPConnection", "httpx": "BaseClient", "imaplib": "IMAP4",
    "logging": "Logger LoggerAdapter", "openai": "BaseClient",
    "psycopg": "BaseConnection BaseCursor", "psycopg2": "connection cursor",
    "psycopg_pool": "BasePool", "pymongo": "MongoClient AsyncMongoClient", "redis": "Redis",
    "requests": "Session", "slack_sdk": "BaseClient AsyncBaseClient", "smtplib": "SMTP",
    "sqlalchemy": "Session AsyncSession Engine AsyncEngine Connection AsyncConnection",
    "sqlite3": "Connection Cursor", "stripe": "StripeClient", "urllib3": "PoolManager",
}  # fmt: skip
# A name like these proves nothing. It only lets a first call go out in spite of the object.
_CLIENT_LIKE = re.compile(
    r"(client|conn|connection|context|ctx|cursor|db|engine|logger|pool|session|secretstr)$",
    re.IGNORECASE,
)


class InvalidArguments(ValueError):
    """A call cannot be tied to an operation. The message names the argument, not its value."""


class Arguments:
    """A call's arguments in their JSON form, under a contract. Raises `InvalidArguments`."""

    credentials: tuple[str, ...] = ()
    # The arguments that hold an object with no JSON form, other than a known client.
    left_out: Mapping[str, type] = MappingProxyType({})
    # Those of them in which neither the class nor the argument is named like a client.
    _taken_for_data: Mapping[str, type] = MappingProxyType({})

    def __init__(self, contract: Contract, values: Mapping[str, object]) -> None:
        self._contract, self._values = contract, values
        ignored, key_argument = contract.ignore, contract.key_argument
        self.flat = not (ignored or key_argument) and is_flat(values)
        self.hashed: dict[str, Json] = dict(values) if self.flat else {}  # type: ignore[arg-type]
        if self.flat:
            return
        for name, value in values.items():
            if not isinstance(name, str):
                raise InvalidArguments("An argument's name is not text.")
            if name in ignored or name == key_argument:
                continue
            if is_credential(name):
                self.credentials += (name,)
            elif is_json_scalar(value):
                self.hashed[name] = value  # type: ignore[assignment]
            else:
                kind: type = type(value)
                if not _is_framework_context(kind) and (json := self._to_json(name)) is not None:
                    self.hashed[name] = json

    def request_hash(self, secret: bytes | None) -> str:
        try:
            return request_hash(self._contract.name, self.hashed, secret, self.flat)
        except NotCanonical as error:
            raise InvalidArguments(f"The request cannot be hashed: {error}.") from None

    def identity(self) -> Json:
        """The values that name the operation. None of them may be missing or unreadable."""
        names = self._contract.identity_names
        identity = {name: self._to_json(name) for name in names} if names else self.hashed
        for name, kind in self._taken_for_data.items():
            if not names or name in names:
                raise InvalidArguments(
                    f"Argument `{name}` holds a {kind.__name__}, which cannot be hashed, so it "
                    "cannot name the operation. Pass plain data, a dataclass or a pydantic model, "
                    "or list it under `ignore`."
                )
        for name in names:
            if identity[name] in (None, ""):
                raise InvalidArguments(
                    f"Argument `{name}` names the operation and has no value.{self._hint(name)}"
                )
        return identity

    def kept(self) -> dict[str, Json]:
        kept = {name: self._to_json(name) for name in self._contract.keep}
        if kept and len(canonical(kept)) > MAX_KEPT_BYTES:
            raise InvalidArguments(f"The kept arguments are larger than {MAX_KEPT_BYTES} bytes.")
        return kept

    def _hint(self, name: str) -> str:
        """A name from a config file may be misspelt, because no signature has checked it."""
        name = argument_of(name, self._values)
        if name in self._values or not self._values:
            return ""
        return f" If the contract misspells it: {suggestion(name, self._values)}"

    def may_tell_apart(self, name: str) -> bool:
        """Whether an argument that is left out may be all that sets two requests apart.

        Where other arguments name the operation, an object that acts like a client does not.
        """
        identity = self._contract.identity_names
        if not identity or name in identity or name in self._taken_for_data:
            return True
        return _is_bare_record(argument_at(self._values, name))

    def _to_json(self, name: str) -> Json:
        """`name` is an argument's name, or a dotted path into an argument."""
        if self.flat:
            return self.hashed.get(name)
        opaque: list[type] = []
        value = argument_at(self._values, name)
        try:
            converted = to_json(value, opaque)
        except NotCanonical as error:
            raise InvalidArguments(f"Argument `{name}` cannot be hashed: {error}.") from None
        ignored = self._contract.ignore
        for kind in opaque:
            if not _is_known_client(kind) and argument_of(name, self._values) not in ignored:
                self.left_out = {**self.left_out, name: kind}
            named_so = (
                converted is None and _CLIENT_LIKE.search(name) and not _is_bare_record(value)
            )
            if not (_is_known_client(kind) or _CLIENT_LIKE.search(kind.__name__) or named_so):
                self._taken_for_data = {**self._taken_for_data, name: kind}
        return converted


def _is_bare_record(value: object) -> bool:
    """An object with fields and no methods is data, even in an argument called `client`."""
    has_methods = any(not name.startswith("_") for name in dir(type(value)))
    return bool(getattr(value, "__dict__", None)) and not has_methods


@lru_cache(1024)
def _is_known_client(kind: type) -> bool:
    return any(
        base.__name__ in _CLIENTS.get(base.__module__.partition(".")[0], "").split()
        for base in kind.__mro__
    )


@lru_cache(1024)
def _is_framework_context(kind: type) -> bool:
    return kind.__module__ != "builtins" and any(
        (
            base.__module__.partition(".")[0] in _FRAMEWORKS
            and _FRAMEWORK_CONTEXT.search(base.__name__)
        )
        or _INJECTED.fullmatch(f"{base.__module__}.{base.__name__}")
        for base in kind.__mro__
    )
