"""A server's answers to `tools/call`, in the forms that the call path reads.

The classes have the names of the SDK's, because contracts and adapters know results by those.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from msgspec import Raw
from pydantic_core import to_jsonable_python

from otel_effects.contracts.contract import Contract
from otel_effects.contracts.results import is_block
from otel_effects.core.evidence import Transport
from otel_effects.instrumentation.adapters.mcp import compat
from otel_effects.proxy import messages, schemas
from otel_effects.proxy.link import ServerLost
from otel_effects.proxy.messages import Message
from otel_effects.runtime.errors import Refused
from otel_effects.runtime.guard.results import ResultForm


class Result(dict[str, Any]):
    """The parsed result, with the answer that the host is to get."""

    def __init__(self, answer: Message) -> None:
        super().__init__(answer.result or {})
        self.answer = answer


class CreateTaskResult(Result):
    pass


class CallToolResult(Result):
    def __init__(self, answer: Message) -> None:
        super().__init__(answer)
        # A kind of content that we do not know must not hide the rest from a contract's tests.
        if isinstance(content := self.get("content"), list):
            self["content"] = list(filter(is_block, content))
        elif "structuredContent" in self:
            self["content"] = []


class MCPError(Exception):
    """A JSON-RPC error. Like the text of any tool's exception, its text is never logged."""

    def __init__(self, answer: Message) -> None:
        said = {name: (answer.error or {}).get(name) for name in ("code", "message", "data")}
        super().__init__(str(said["message"]))
        self.answer, self.error = answer, SimpleNamespace(**said)
        self.code, self.message, self.data = said.values()
        if answer.http:
            self.status_code, self.headers = answer.http.status, answer.http.headers


class UnreadableAnswer(ServerLost):
    """It proves nothing of the effect, but a host that is only observed may make sense of it."""

    def __init__(self, answer: Message) -> None:
        super().__init__("the server's answer is neither a result nor an error")
        self.answer = answer


def result_in(answer: Message) -> Result:
    """Raises `MCPError` or `UnreadableAnswer`."""
    if answer.error is not None:
        raise MCPError(answer)
    if (result := answer.result) is None:
        raise UnreadableAnswer(answer)
    is_handle = result.get("resultType") == "task" or ("task" in result and "content" not in result)
    return CreateTaskResult(answer) if is_handle else CallToolResult(answer)


def refusal_of(asked: Message, refusal: Refused) -> Result:
    if "task" in asked.params:  # The host expects a task's handle, which cannot hold a refusal.
        return Result(messages.error(asked.id, messages.SERVER_ERROR, str(refusal)))
    content = [{"type": "text", "text": str(refusal)}]
    result = {"content": content, "isError": True, "_meta": compat.refusal_meta(refusal)}
    return _made(asked, messages.as_raw(result))


def marked_failed(result: Result) -> Result:
    path = "result", "_meta", compat.TRANSPORT
    return Result(result.answer.with_member(path, Transport.ERROR.value))


@dataclass
class _Stored:
    json: str  # The whole result, as the server has written it.


def result_form(asked: Message, contract: Contract, output_schema: object) -> ResultForm:
    """How the result of a call is stored, and how a repeat such as `asked` is given it."""

    def unwrap(result: Result) -> object:
        return (
            result if contract.result else _Stored(bytes(result.answer.fields["result"]).decode())
        )

    def wrap(value: object) -> Result:
        made = Raw(value.json) if isinstance(value, _Stored) else _holding(value, output_schema)
        result = _made(asked, made)
        if "task" in asked.params or isinstance(result, CreateTaskResult):
            raise ValueError("a task's handle is not replayed: the server may have forgotten it")
        return result

    return ResultForm("mcp-proxy", Any if contract.result else _Stored, unwrap, wrap)


def _holding(value: object, output_schema: object) -> Raw:
    """A result that holds a picked or recovered value. Raises if the host would turn it down."""
    if value is None:
        raise ValueError("nothing was found")
    plain = to_jsonable_python(value)
    text = plain if isinstance(plain, str) else json.dumps(plain)
    structured = plain if isinstance(plain, dict) else {"result": plain}
    if isinstance(output_schema, Mapping) and schemas.problem_with(structured, output_schema):
        raise ValueError("the value does not fit the tool's output schema")
    content = [{"type": "text", "text": text}]
    return messages.as_raw({"content": content, "structuredContent": structured})


def _made(asked: Message, result: Raw) -> Result:
    answer = messages.answer(asked.id, result)
    if asked.revision and "resultType" not in answer.members("result"):
        answer = answer.with_member(("result", "resultType"), "complete")
    return result_in(answer)
