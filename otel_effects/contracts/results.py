"""A tool's result or exception, read through whatever a framework or a client has wrapped it in.

Wrappers are known by their class names, so that no framework is imported. Nothing here iterates
over anything but a list or a tuple, so a generator or a stream reaches the caller unread.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from pydantic import RootModel

from otel_effects.contracts.paths import MISSING, dig, fields_of
from otel_effects.contracts.responses import Response, response_behind, response_of

_MAX_WRAPPERS = 8
# The wrappers that hold the result in one attribute.
_HOLDERS = {
    "_FunctionToolInvocationResult": "output",  # The OpenAI Agents SDK's.
    "ToolReturn": "return_value",  # pydantic-ai's.
    "FunctionExecutionResult": "result",  # Agno's.
}
# Other packages have classes of these names, so these wrappers are known by their module too.
_HOLDERS_BY_MODULE = {
    ("llama_index.core.tools.types", "ToolOutput"): "raw_output",
    ("agno.tools.function", "ToolResult"): "content",
}
_STRANDS_KEYS = frozenset({"toolUseId", "status", "content"})
_MCP_RESULTS = "CallToolResult", "ToolResult"
_WRAPPERS = frozenset({*_HOLDERS, *_MCP_RESULTS, "CreateTaskResult", "ToolMessage", "Command"})
_MCP_KEYS = frozenset({"content", "structuredContent", "isError", "_meta", "resultType"})
_BLOCK_TYPES = "text", "image", "audio", "file", "resource", "resource_link"


class ResultView:
    """What a matcher, a path and the default `failed` can see.

    Attributes:
        documents: The JSON, models and other objects in which a path is looked up, in order.
        text: The result, if it is text and not JSON.
        response: Set if the result is an HTTP response, or an exception raised for one.
        is_error: The wrapper itself says that the tool has failed.
        error: Set if the result is an exception, whether it was raised or returned.
        mcp_content: Set for an MCP result: its JSON, or else its text.
        task_id: Set if the result is the handle of an MCP task.
    """

    text: str | None = None
    response: Response | None = None
    is_error = False
    mcp_content: object = MISSING
    task_id: object = None
    error: BaseException | None = None

    def __init__(self, result: object, *, paired: bool = False) -> None:
        """`paired` says that a tuple of two is LangChain's content and artifact."""
        self.documents: list[object] = []
        self._depth = 0
        if isinstance(result, BaseException):
            self._add_error(result)
        elif _is_pair(result, paired):
            self._add_pair(*result)  # type: ignore[misc]
            self.documents.append(result)
        else:
            self._add(result)

    @property
    def has_json(self) -> bool:
        return any(isinstance(d, list) or fields_of(d) is not None for d in self.documents)

    def at(self, path: str) -> object:
        """What `path` leads to, or `MISSING`."""
        if path == "text" and self.text is not None:
            return self.text
        for document in self.documents:
            if (found := dig(document, path)) is not MISSING:
                return found
        if self.response and path in ("status", "status_code"):
            return self.response.status
        return MISSING if self.error is None else dig(self.error, path)

    def _add(self, value: object) -> None:
        self._depth += 1
        if value is None or value is MISSING or self._depth > _MAX_WRAPPERS:
            return
        if isinstance(value, str | bytes):
            self._add_text(value if isinstance(value, str) else value.decode(errors="replace"))
        elif isinstance(value, RootModel):
            self._add(value.root)
        elif not self._unwrap(value):
            self._add_document(value)

    def _add_document(self, value: object) -> None:
        if response := response_of(value):
            self.response = response
            if response.body is not value:
                self._add(response.body)
            if fields_of(value) is None:
                return
        self.documents.append(value)

    def _add_text(self, text: str) -> None:
        if (parsed := _parsed(text)) is not MISSING:
            self._add(parsed)
        elif self.text is None:
            self.text = text

    def _add_error(self, error: BaseException) -> None:
        self.error, self.response = error, response_behind(error)
        self._add(self.response and self.response.body)
        body, self.text = self.text, None
        only_argument = error.args[0] if len(error.args) == 1 else None
        self._add(only_argument if isinstance(only_argument, Mapping) else str(error))
        self.text = "\n".join(filter(None, (self.text, body))) or None

    def _add_pair(self, content: object, artifact: object) -> None:
        # LangChain puts an MCP result's structured content in the artifact.
        if isinstance(artifact, Mapping) and "structured_content" in artifact:
            self._add_mcp(content, artifact["structured_content"])
        else:
            self._add(content)
            if fields_of(artifact) or response_of(artifact):
                self._add(artifact)

    def _unwrap(self, value: object) -> bool:
        """Add what `value` wraps. False if it is no wrapper."""
        kind: type = type(value)
        name = _wrapper_name(kind)
        if held := _HOLDERS.get(name or "") or _HOLDERS_BY_MODULE.get(
            (kind.__module__, kind.__name__)
        ):
            self.is_error |= _field(value, "is_error") is True
            self._add(dig(value, held))
        elif type(value) is dict and value.keys() >= _STRANDS_KEYS:
            self._add_strands(value)
        elif texts := _agent_framework_texts(value):
            self._add_agent_framework(_joined(texts))
        elif name == "CreateTaskResult" or _field(value, "result_type", "resultType") == "task":
            self.task_id = _field(_field(value, "task") or value, "task_id", "taskId")
            return False
        elif (name in _MCP_RESULTS and _has_blocks(value)) or _is_mcp_json(value):
            self.is_error |= _field(value, "is_error", "isError") is True
            structured = _field(value, "structured_content", "structuredContent")
            self._add_mcp(_field(value, "content"), structured)
        elif name == "ToolMessage":
            self.is_error |= _field(value, "status") == "error"
            self._add_pair(_field(value, "content"), _field(value, "artifact"))
        elif name == "Command" and (message := dig(value, "update.messages.0")) is not MISSING:
            self._add(message)  # A LangGraph tool that updates the state returns its answer so.
        elif texts := _texts(value):
            self._add(_joined(texts))
            self.documents.append(value)
        else:
            return False
        return True

    def _add_agent_framework(self, said: object) -> None:
        """It gives an MCP result's structured content as text, and keeps the SDK's `result` box."""
        if isinstance(said, Mapping):
            self._add_mcp(None, said)
        else:
            self._add(said)

    def _add_strands(self, result: Mapping[str, Any]) -> None:
        """Each block has one key, which names its kind."""
        self.is_error |= result["status"] == "error"
        blocks = result["content"] if isinstance(result["content"], list) else []
        for block in blocks:
            self._add(_field(block, "json"))
        texts = [text for block in blocks if isinstance(text := _field(block, "text"), str)]
        self._add_mcp("\n".join(texts) if texts else None, result.get("structuredContent"))
        self.documents.append(result)

    def _add_mcp(self, content: object, structured: object) -> None:
        """The SDKs put a result that is not an object under `result`, but not in its text."""
        texts = _texts(content) or ([content] if isinstance(content, str) else [])
        said = _joined(texts) if texts else None
        is_boxed = isinstance(structured, Mapping) and structured.keys() == {"result"}
        if is_boxed and said != structured:
            self._add(_field(structured, "result"))
        if structured is not None:
            self.documents.append(structured)
        if structured is None or isinstance(said, str):
            self._add(said)
        self.mcp_content = next(iter(self.documents), MISSING) if self.text is None else self.text


@lru_cache(1024)
def _wrapper_name(kind: type) -> str | None:
    return next((base.__name__ for base in kind.__mro__ if base.__name__ in _WRAPPERS), None)


def _field(value: object, *spellings: str) -> object:
    """Of a mapping or a record only: any other object may load itself to look for an attribute."""
    fields = fields_of(value) or {}
    return next((fields[name] for name in spellings if name in fields), None)


def _is_pair(result: object, paired: bool) -> bool:
    """Two values of one type are more likely a batch, for which the first does not speak."""
    if type(result) is not tuple or len(result) != 2:
        return False
    return paired or type(result[0]) is not type(result[1])


def _is_mcp_json(value: object) -> bool:
    return type(value) is dict and value.keys() <= _MCP_KEYS and _has_blocks(value)


def _has_blocks(value: object) -> bool:
    content = _field(value, "content")
    return isinstance(content, list) and all(map(is_block, content))


def is_block(value: object) -> bool:
    kind = _field(value, "type")
    return isinstance(kind, str) and kind in _BLOCK_TYPES


def _texts(content: object) -> list[str]:
    """The texts of a content block, or of a list of them."""
    if isinstance(content, Mapping) and content.keys() != {"type", "text"}:
        return []  # A chat API's record of a message has these two keys as well.
    blocks = content if isinstance(content, list) else [content]
    if not all(map(is_block, blocks)):
        return []
    return [text for block in blocks if isinstance(text := _field(block, "text"), str)]


def _agent_framework_texts(content: object) -> list[str]:
    """Microsoft Agent Framework's content is neither a mapping nor a model."""
    if not isinstance(content, list) or not all(
        type(block).__module__ == "agent_framework._types" for block in content
    ):
        return []
    return [block.text for block in content if getattr(block, "type", None) == "text"]


def _joined(texts: list[str]) -> object:
    """An MCP server makes one block of each member of a list."""
    parsed = [_parsed(text) for text in texts]
    if any(member is MISSING for member in parsed):
        return "\n".join(texts)
    return parsed[0] if len(parsed) == 1 else parsed


def _parsed(text: str) -> object:
    text = text.removeprefix("\ufeff")
    if not text.lstrip().startswith(("{", "[")):
        return MISSING
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return MISSING
