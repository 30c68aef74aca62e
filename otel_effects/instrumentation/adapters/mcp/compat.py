"""What the MCP adapters share: our entries in `_meta`, and results in both SDKs' spellings."""

import json
import math
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from otel_effects.contracts.paths import dig
from otel_effects.core.evidence import INPUT_REQUIRED, Transport
from otel_effects.runtime import context
from otel_effects.runtime.errors import Refused, Stage
from otel_effects.runtime.execution.layer import Failure, Layer
from otel_effects.runtime.guard.results import ResultForm
from otel_effects.runtime.propagation import RemoteCall
from otel_effects.telemetry.diagnostics import contained

CALL = "otel-effects/call"
TRANSPORT = "otel-effects/transport"
# A header mismatch and an unsupported version. Any other code, such as that of a missing capability
# or of invalid parameters, can also come from a tool that has begun.
_BEFORE_THE_TOOL = -32020, -32022
_TRANSPORTS = {
    Stage.BEFORE_DISPATCH: Transport.BLOCKED,
    Stage.DURING: Transport.ERROR,
    Stage.NO_RESPONSE: Transport.NO_RESPONSE,
}


def field(value: Any, snake: str, camel: str) -> Any:
    """mcp 2 renamed its fields, and frameworks pass either spelling on, some in plain dicts."""
    if isinstance(value, Mapping):
        return value.get(snake, value.get(camel))
    return getattr(value, snake) if hasattr(value, snake) else getattr(value, camel, None)


def is_read_only(annotations: Any) -> bool:
    return field(annotations, "read_only_hint", "readOnlyHint") is True


def is_langchain_mcp(function: object) -> bool:
    """Whether a LangChain tool's function only calls an MCP server."""
    module = str(getattr(function, "__module__", ""))
    return module.startswith(("langchain.mcp.", "langchain_mcp_adapters."))


def outgoing(tool: str) -> dict[str, Any]:
    """The `_meta` entry for the call that is being made."""
    with contained("describing a call to its server"):
        layer = context.CALL.get().nearest(Layer)
        if layer and layer.attempt:
            return {CALL: layer.attempt.as_remote_call(tool).model_dump(exclude_none=True)}
        if layer and layer.invocation.remote:  # A proxy passes on what its own client sent.
            return {CALL: layer.invocation.remote.model_dump(exclude_none=True) | {"tool": tool}}
    return {}


def incoming(meta: Any) -> RemoteCall | None:
    entries = meta if isinstance(meta, Mapping) else getattr(meta, "model_extra", None) or {}
    try:
        return RemoteCall.model_validate(entries.get(CALL))
    except ValidationError:
        return None


def refusal_meta(refusal: Refused) -> dict[str, str]:
    """Tells a client whether the call was stopped, or was made and failed or went unanswered."""
    return {TRANSPORT: _TRANSPORTS[refusal.stage].value}


def refusal_result(refusal: Refused) -> Any:
    from mcp.types import CallToolResult

    content = [{"type": "text", "text": str(refusal)}]
    return CallToolResult.model_validate(
        {"content": content, "isError": True, "_meta": refusal_meta(refusal)}
    )


def result_form() -> ResultForm:
    from mcp.types import CallToolResult, ContentBlock

    # A handler of mcp 1 may also return content, structured content, or both.
    returned = CallToolResult | list[ContentBlock] | tuple[list[ContentBlock], dict[str, Any]]
    return ResultForm("mcp", returned, wrap=as_result)


def as_result(value: object) -> Any:
    """An MCP result as it is, or else one that holds the value that was picked or recovered."""
    from mcp.types import CallToolResult

    parts = value[0] if isinstance(value, tuple) else value
    first = parts[0] if isinstance(parts, list) and parts else parts
    if type(first).__module__.startswith("mcp"):
        return value
    plain = to_jsonable_python(value)
    text = plain if isinstance(plain, str) else json.dumps(plain)
    structured = plain if isinstance(plain, dict) else {"result": plain}
    return CallToolResult.model_validate(
        {"content": [{"type": "text", "text": text}], "structuredContent": structured}
    )


def with_transport(result: Any, transport: Transport) -> Any:
    return result.model_copy(update={"meta": {**(result.meta or {}), TRANSPORT: transport.value}})


def marked_failed(result: Any) -> Any:
    """A rejection is marked as an error too: a tool that hands the result on may have written."""
    from mcp.types import CallToolResult

    if isinstance(
        result, list | tuple
    ):  # As mcp 1 has it: content, or that and structured content.
        is_pair = len(result) == 2 and isinstance(result[1], dict)
        content, structured = result if is_pair else (result, None)
        parts = {"content": list(content), "structuredContent": structured}
        result = CallToolResult.model_validate(parts)
    elif isinstance(result, dict):
        result = as_result(result)
    return with_transport(result, Transport.ERROR)


def asks_for_input(result: Any) -> bool:
    if isinstance(result, dict):
        return result.get("resultType") == "input_required"
    return type(result).__name__.startswith("InputRequired")


def continues(request: Any) -> bool:
    """Whether a request's parameters, or a server's context, answer a request for input."""
    parts = ("request_state", "requestState"), ("input_responses", "inputResponses")
    return any(field(request, *names) is not None for names in parts)


def is_rejected_before_the_tool(error: BaseException) -> bool:
    """Whether a server has refused the request for its envelope, before any tool could run."""
    if not any(kind.__name__ in ("MCPError", "McpError") for kind in type(error).__mro__):
        return False
    said: Any = getattr(error, "error", None)
    data = getattr(said, "data", None)
    from_tool = isinstance(data, Mapping) and TRANSPORT in data
    return getattr(said, "code", None) in _BEFORE_THE_TOOL and not from_tool


def failure(result: Any) -> Failure | None:
    if asks_for_input(result):
        # The tool may have written before it asked, unless our server says that it has not run.
        paused = _transport_in(result) == Transport.PAUSED
        return Failure(Transport.PAUSED if paused else Transport.ERROR, error_type=INPUT_REQUIRED)
    if not type(result).__name__.endswith("ToolResult"):
        return None
    said = _transport_in(result)
    if not field(result, "is_error", "isError"):
        return Failure(Transport.ERROR) if said == Transport.ERROR else None
    try:
        stage = next(stage for stage, transport in _TRANSPORTS.items() if transport == said)
        refusal = Refused(**json.loads(dig(result, "content.0.text")))  # type: ignore[arg-type]
    except (StopIteration, TypeError, ValueError):
        return Failure(Transport.ERROR)
    refusal.stage = stage
    return Failure(_TRANSPORTS[stage], refusal)


def _transport_in(result: Any) -> object:
    meta = field(result, "meta", "_meta")
    return meta.get(TRANSPORT) if isinstance(meta, Mapping) else None


def client_has_gone() -> bool:
    """Whether the request was cancelled while a body that cannot be interrupted ran on."""
    import anyio

    return bool(anyio.current_effective_deadline() == -math.inf)
