"""JSON-RPC messages, kept as the bytes in which they came.

The MCP SDK's models would drop unknown fields and round long numbers. Here only the envelope is
read, and a change rewrites only the objects on the way to the member that it sets.
"""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

MAX_BYTES = 32 * 1024 * 1024
TOO_LARGE = f"is larger than the limit of {MAX_BYTES} bytes"
MAX_BATCH = 100

PARSE_ERROR, INVALID_REQUEST, NO_SUCH_METHOD, INVALID_PARAMS = -32700, -32600, -32601, -32602
SERVER_ERROR, HEADER_MISMATCH = -32000, -32020

INITIALIZE, INITIALIZED = "initialize", "notifications/initialized"
CALL_TOOL, LIST_TOOLS, CANCELLED = "tools/call", "tools/list", "notifications/cancelled"
REVISION = "io.modelcontextprotocol/protocolVersion"  # In `_meta`, from 2026-07-28 on.

Id = str | int | float

_OBJECT, _LIST = msgspec.json.Decoder(dict[str, Raw]), msgspec.json.Decoder(list[Raw])
# JSON allows half of a surrogate pair, as JavaScript writes when it cuts text short. msgspec does
# not, so a byte that UTF-8 never uses stands in for the backslash while msgspec splits the text.
_SURROGATE, _MASK = re.compile(rb"(\\\\)|\\(?=u[dD][89a-fA-F])"), b"\xff"
# An id at the very start or end of a message. Anywhere else it could be that of an inner object.
_ID, _VERSION = rb'"id"\s*:\s*(-?\d{1,20}|"[\w .:/-]*")\s*', rb'"jsonrpc"\s*:\s*"2\.0"\s*'
_FIRST_ID = re.compile(
    rb"\{\s*(?:%b,\s*)?(?:\"method\"\s*:\s*\"[\w/]+\"\s*,\s*)?%b," % (_VERSION, _ID)
)
_LAST_ID = re.compile(rb"%b,\s*%b\}$" % (_VERSION, _ID))
EDGE = 256  # So many bytes at each end are enough to find it.


class BadMessage(Exception):
    """The text says what is wrong with the message, and never quotes it."""

    def __init__(self, problem: str, data: bytes, code: int = INVALID_REQUEST) -> None:
        super().__init__(problem)
        head, tail = data[:EDGE], data[-EDGE:].rstrip()
        found = _FIRST_ID.match(head) or _LAST_ID.search(tail)
        self.id: Id | None = json.loads(found[1]) if found else None
        self.code = code
        self.is_protocol = b'"jsonrpc"' in head + tail  # As opposed to a line of a log.
        self.is_answer = b'"method"' not in head

    def answer(self) -> "Message":
        return error(self.id, self.code, f"The message {self}.")


class HttpResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Message:
    """A request, a notification or an answer. Raises `BadMessage`."""

    http: HttpResponse | None = None  # The server's response, if its status was an error.

    def __init__(self, data: bytes) -> None:
        self.data = data
        try:
            self.fields = fields = _members(data)
            self.id, self.method = (_parsed(fields.get(name)) for name in ("id", "method"))
        except (ValueError, RecursionError):
            raise BadMessage("is not a JSON object", data, PARSE_ERROR) from None
        is_answer = self.method is None and ("result" in fields or "error" in fields)
        if not (is_answer or isinstance(self.method, str)) or not isinstance(self.id, Id | None):
            raise BadMessage("is not JSON-RPC", data)

    @property
    def is_request(self) -> bool:
        return self.method is not None and self.id is not None

    @property
    def is_answer(self) -> bool:
        return self.method is None

    @cached_property
    def params(self) -> dict[str, Any]:
        return self._object("params") or {}

    @cached_property
    def result(self) -> dict[str, Any] | None:
        return self._object("result")

    @cached_property
    def error(self) -> dict[str, Any] | None:
        return self._object("error")

    @property
    def meta(self) -> dict[str, Any]:
        return meta if isinstance(meta := self.params.get("_meta"), dict) else {}

    @property
    def revision(self) -> str | None:
        """None in the revisions of 2025, which agree on one in a handshake."""
        return revision if isinstance(revision := self.meta.get(REVISION), str) else None

    def members(self, *path: str) -> dict[str, Raw]:
        """The unparsed members of the object at `path`. Empty if there is no object."""
        members = self.fields
        for name in path:
            members = members_of(members.get(name))
        return members

    def with_member(self, path: Sequence[str], value: object) -> "Message":
        """A copy in which `path` leads to `value`. The objects on the way are made if need be."""
        return Message(msgspec.json.encode(_with_member(self.fields, path, value)))

    def as_answer_to(self, asked: "Message") -> "Message":
        """For an error that has answered another request, or has named none."""
        if self.id == asked.id:
            return self
        renamed = self.with_member(("id",), asked.fields["id"])
        # The body names the other request, so the host gets the error in its place.
        renamed.http = self.http and self.http._replace(body=renamed.data)
        return renamed

    def _object(self, name: str) -> dict[str, Any] | None:
        try:
            value = _parsed(self.fields.get(name))
        except (ValueError, RecursionError):  # It is nested too deeply, or a number is too long.
            return None
        return value if isinstance(value, dict) else None


def messages_in(data: bytes) -> Message | list[Message]:
    """A list is a batch, which only the revision 2025-03-26 allows. Raises `BadMessage`."""
    data = data.removeprefix(b"\xef\xbb\xbf").strip()
    if not data.startswith(b"["):
        return Message(data)
    try:
        elements = list(map(_unmasked, _LIST.decode(_masked(data))))
    except (ValueError, RecursionError):
        raise BadMessage("is not JSON", data, PARSE_ERROR) from None
    if not 0 < len(elements) <= MAX_BATCH:
        raise BadMessage(f"is a batch, which must hold 1 to {MAX_BATCH} messages", data)
    return [Message(bytes(element)) for element in elements]


def has_lookalike(names: Collection[str], *known: str) -> bool:
    """Some parsers ignore case, so they could read another member than the one that we checked."""
    return any(name not in known and name.casefold() in known for name in names)


def members_of(value: Raw | None) -> dict[str, Raw]:
    try:
        return {} if value is None else _members(value)
    except ValueError:
        return {}


def as_raw(value: object) -> Raw:
    """Unlike msgspec, the standard library can write the lone surrogates that JSON allows."""
    return Raw(json.dumps(value, separators=(",", ":")))


def request(request_id: Id | None, method: str, params: object) -> Message:
    """With no id, a notification."""
    named = {} if request_id is None else {"id": as_raw(request_id)}
    return _message(named | {"method": method, "params": params})


def answer(request_id: Id | None, result: object) -> Message:
    return _message({"id": as_raw(request_id), "result": result})


def error(request_id: Id | None, code: int, text: str, data: object = None) -> Message:
    details = {"code": code, "message": text} | ({} if data is None else {"data": data})
    return _message({"id": as_raw(request_id), "error": as_raw(details)})


def _members(data: bytes | Raw) -> dict[str, Raw]:
    try:
        return _OBJECT.decode(data)
    except msgspec.DecodeError:
        return {name: _unmasked(raw) for name, raw in _OBJECT.decode(_masked(bytes(data))).items()}


def _masked(data: bytes) -> bytes:
    if _MASK in data:
        raise ValueError("not UTF-8")
    return _SURROGATE.sub(lambda found: found[1] or _MASK, data)


def _unmasked(value: Raw) -> Raw:
    return Raw(bytes(value).replace(_MASK, b"\\"))


def _message(fields: Mapping[str, object]) -> Message:
    return Message(msgspec.json.encode({"jsonrpc": "2.0", **fields}))


def _parsed(value: Raw | None) -> Any:
    return None if value is None else json.loads(bytes(value))


def _with_member(members: dict[str, Raw], path: Sequence[str], value: object) -> dict[str, Any]:
    name, *rest = path
    if rest:
        value = _with_member(members_of(members.get(name)), rest, value)
    return {**members, name: value}
