"""The MCP SDK's client, 1.x and 2.x. Every framework's MCP tools pass through it."""

import inspect
import weakref
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from otel_effects.contracts.errors import Inconclusive
from otel_effects.instrumentation import catalog
from otel_effects.instrumentation.adapters.mcp import compat, middleware, sending, tasks
from otel_effects.instrumentation.api import async_hook
from otel_effects.instrumentation.definitions.mcp_listing import for_routing
from otel_effects.instrumentation.hooks import Adapter, Hook, module_exists
from otel_effects.instrumentation.patching import Wrapper
from otel_effects.instrumentation.siblings import probing_tools, refuse_unlisted
from otel_effects.instrumentation.tool_call import Sibling, ToolCall
from otel_effects.runtime.errors import Refused
from otel_effects.runtime.guard.results import ResultForm
from otel_effects.telemetry.diagnostics import contained

# A call carries neither hints nor a schema, so each session's listings are remembered.
_listed: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
_called: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
_closed: weakref.WeakSet[Any] = weakref.WeakSet()
_MAX_PAGES = 100
_LISTING_TIMEOUT = 10.0
# The entries of `_meta` that are about one call, and so are not passed on to a probe's.
_PER_CALL = compat.CALL, "progressToken", "progress_token", "traceparent", "tracestate"


async def _remember(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    listing = await wrapped(*args, **kwargs)
    with contained("reading an MCP tool list"):
        _listed.setdefault(session, {}).update({tool.name: tool for tool in listing.tools})
    return listing


async def _call_tool(intercept: Wrapper, wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    """Defaults are hashed, so an enforced tool's must be known in every session alike. And a
    mandate must know of a bound argument that a call leaves out."""
    with contained("listing an MCP server's tools"):
        name = args[0] if args else kwargs.get("name")
        config = catalog.current
        enforced = name in config.contracts and config.contracts[name].enforced
        policed = config.policy.mandates or name in config.policy.limits
        if (enforced or policed) and name not in _called.get(session, ()):
            await _list_until(session, name)
    return await intercept(wrapped, session, args, kwargs)


async def _call_as_task(wrapped: Any, features: Any, args: Any, kwargs: Any) -> Any:
    return await _call_tool(_intercept_task, wrapped, features._session, args, kwargs)


async def _list_until(session: Any, name: str) -> None:
    import anyio
    from mcp.types import PaginatedRequestParams

    page: dict[str, Any] = {}
    with anyio.fail_after(_LISTING_TIMEOUT):
        for _ in range(_MAX_PAGES):
            if name in _listed.get(session, ()):
                return
            listing = await session.list_tools(**page)
            if not (cursor := compat.field(listing, "next_cursor", "nextCursor")):
                return
            page = {"params": PaginatedRequestParams(cursor=cursor)}


def _schema(session: Any, name: str) -> Any:
    """A tool first called with no schema keeps none, or a listing would change its calls' hash."""
    schema = compat.field(_listed.get(session, {}).get(name), "input_schema", "inputSchema")
    first = _called.setdefault(session, {}).setdefault(name, schema)
    return None if first is None else schema


async def _close(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    with contained("noting that an MCP session has closed"):
        _closed.add(session)
    return await wrapped(*args, **kwargs)


def _sibling(session: Any, meta: Mapping[str, Any] | None, name: str) -> Sibling | None:
    """An open session is tried if it is known to have the tool, or a write that the tool probes.

    The write is enough, because the tool may be on a page of the list that nobody has read yet.
    """
    known = _listed.get(session, {}), _called.get(session, {})
    related = name, *probing_tools().get(name, ())
    if session in _closed or not any(tool in tools for tool in related for tools in known):
        return None

    async def call(arguments: Mapping[str, Any]) -> Any:
        with for_routing():  # A probing tool may be hidden from the model.
            await _list_until(session, name)
        if name not in _listed.get(session, ()):
            refuse_unlisted(name)
        # The caller's own entries may say who it is.
        own = {k: v for k, v in (meta or {}).items() if k not in _PER_CALL}
        result = await session.call_tool(name, dict(arguments), **({"meta": own} if own else {}))
        if (failure := compat.failure(result)) and failure.refusal:
            raise Inconclusive(f"the server refused {name} as {failure.refusal.error}")
        return result

    return Sibling(call, needs_loop=True)


def _describe(wrapped: Any, session: Any, args: Any, kwargs: Any) -> ToolCall:
    bound = inspect.signature(wrapped).bind(*args, **kwargs)
    name, arguments = bound.arguments["name"], bound.arguments.get("arguments") or {}
    tools = _listed.get(session, {})

    def proceed(filled: Mapping[str, Any]) -> Any:
        if filled:
            bound.arguments["arguments"] = {**arguments, **filled}
        if "meta" in bound.signature.parameters:
            bound.arguments["meta"] = sending.with_our_meta(bound.arguments.get("meta"), name)
        return sending.send(session, lambda: wrapped(*bound.args, **bound.kwargs))

    return ToolCall(
        framework=sending.FRAMEWORK,
        name=name,
        arguments=arguments,
        proceed=proceed,
        refuse=compat.refusal_result,
        _continues=compat.continues(bound.arguments),
        _failure=compat.failure,
        _result_form=compat.result_form,
        schema=_schema(session, name),
        read_only=compat.is_read_only(getattr(tools.get(name), "annotations", None)),
        agent_tools=tools,
        forwards_to=name,
        _siblings=partial(_sibling, session, bound.arguments.get("meta")),
    )


def _describe_task(wrapped: Any, session: Any, args: Any, kwargs: Any) -> ToolCall:
    """The caller expects a task's handle, which cannot hold a refusal."""
    from mcp.types import CreateTaskResult  # type: ignore[attr-defined,unused-ignore]

    def refuse(refusal: Refused) -> NoReturn:
        raise refusal

    form = ResultForm("mcp-task", CreateTaskResult)
    call = _describe(wrapped, session, args, kwargs)
    return replace(call, refuse=refuse, _result_form=lambda: form)


_intercept, _intercept_task = async_hook(_describe), async_hook(_describe_task)


def _hooks(_: str) -> list[Hook]:
    session = "mcp.client.session"
    found = [
        Hook(session, "ClientSession.call_tool", partial(_call_tool, _intercept)),
        Hook(session, "ClientSession.list_tools", _remember),
        Hook(session, "ClientSession.__aexit__", _close),
        Hook(session, "ClientSession.send_request", tasks.read_answer),
    ]
    # Each of these features is only in some versions of the SDK.
    if module_exists("mcp.client._middleware"):
        found.append(Hook(session, "ClientSession._run_middleware", middleware.guard_each_send))
    if module_exists(claims := "mcp.client.extension"):
        found.append(Hook(claims, "ResultClaim.__post_init__", tasks.watch_resolver))
    if module_exists(features := "mcp.client.experimental.tasks"):
        found.append(Hook(features, "ExperimentalClientFeatures.call_tool_as_task", _call_as_task))
    return found


ADAPTER = Adapter("mcp client", ("mcp",), _hooks, tested_with="mcp 1.30 and 2.4")
