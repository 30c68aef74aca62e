"""The HTTP headers of the Streamable HTTP transport. Names are in lower case."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping

from otel_effects.proxy.messages import Message

SESSION, REVISION = "mcp-session-id", "mcp-protocol-version"
JSON, EVENT_STREAM = "application/json", "text/event-stream"
_ARGUMENT = "mcp-param-"
# The member of `params` that the revision 2026-07-28 repeats in the header `Mcp-Name`.
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"} | dict.fromkeys(
    ("tasks/get", "tasks/update", "tasks/cancel"), "taskId"
)
# These describe one hop, or the body as it is encoded on that hop.
_OF_ONE_HOP = re.compile(
    r"accept(-encoding)?|access-control-.*|connection|content-(encoding|length|type)|date|expect"
    r"|host|keep-alive|last-event-id|location|origin|proxy-.*|server|te|trailer|transfer-encoding"
    r"|upgrade"
)
_CREDENTIAL = re.compile("auth|token|key|secret|cookie|credential|signature|jwt|assertion|passw")
_ENCODED = re.compile(r"=\?base64\?(.*)\?=")
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


def end_to_end(received: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The headers that a proxy passes on."""
    passed: dict[str, str] = {}
    for spelled, value in received:
        if not _OF_ONE_HOP.fullmatch(name := spelled.lower()):
            passed[name] = f"{passed[name]}, {value}" if name in passed else value
    return passed


def has_credentials(headers: Mapping[str, str] | None) -> bool:
    return any(_CREDENTIAL.search(name) for name in without_mirrored(headers or {}))


def without_mirrored(headers: Mapping[str, str]) -> dict[str, str]:
    """The headers that say who is calling, without those that repeat one request's body."""
    mirrored = "mcp-method", "mcp-name", _ARGUMENT
    return {name: value for name, value in headers.items() if not name.startswith(mirrored)}


def mirrored(message: Message, schema: object = None) -> dict[str, str]:
    """The headers in which the revision 2026-07-28 repeats a request's body, for gateways."""
    if message.revision is None or message.method is None:
        return {}
    found = {REVISION: message.revision, "mcp-method": message.method}
    if isinstance(name := message.params.get(_NAMED_BY.get(message.method, "")), str):
        found["mcp-name"] = name
    found |= _marked_arguments(schema, message.params.get("arguments"))
    return {header: _encoded(value) for header, value in found.items()}


def _marked_arguments(schema: object, value: object) -> Iterator[tuple[str, str]]:
    if not isinstance(schema, Mapping):
        return
    header = schema.get("x-mcp-header")
    if isinstance(header, str) and _TOKEN.fullmatch(header) and isinstance(value, str | int):
        yield _ARGUMENT + header.lower(), str(value).lower() if type(value) is bool else str(value)
    if isinstance(value, Mapping) and isinstance(properties := schema.get("properties"), Mapping):
        for name, member in properties.items():
            yield from _marked_arguments(member, value.get(name))


def decoded(value: str) -> bytes | None:
    """A mirrored value, which a host may have encoded even where it need not."""
    try:
        found = _ENCODED.fullmatch(value)
        return base64.b64decode(found[1], validate=True) if found else value.encode()
    except ValueError:
        return None


def _encoded(value: str) -> str:
    is_plain = value.isascii() and value.isprintable() and value == value.strip()
    if is_plain and not _ENCODED.fullmatch(value):
        return value
    return f"=?base64?{base64.b64encode(value.encode(errors='replace')).decode()}?="
