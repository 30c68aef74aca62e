"""The proxy's adapter: one `tools/call` of a host, described as a `ToolCall`."""

import asyncio
import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from opentelemetry import trace

from otel_effects.config.proxy import ProxySection
from otel_effects.contracts.errors import ContractError
from otel_effects.contracts.paths import dig
from otel_effects.core.admission import Refusal
from otel_effects.core.evidence import Transport
from otel_effects.instrumentation.adapters.mcp import compat, sending, tasks
from otel_effects.instrumentation.api import intercept_async
from otel_effects.instrumentation.interceptor import Interceptor
from otel_effects.instrumentation.tool_call import ToolCall
from otel_effects.proxy import callers, headers, messages, results, schemas, verbs
from otel_effects.proxy.callers import Caller
from otel_effects.proxy.client import Client, Definition
from otel_effects.proxy.link import Exchange, NotSent, ServerLost
from otel_effects.proxy.messages import Message
from otel_effects.proxy.results import CreateTaskResult, MCPError, Result, UnreadableAnswer
from otel_effects.proxy.surface import Surface
from otel_effects.runtime.context import CALL
from otel_effects.runtime.errors import Refused
from otel_effects.runtime.execution.attempt import RunningAttempt
from otel_effects.runtime.guard.results import ResultForm
from otel_effects.runtime.propagation import RunOrigin
from otel_effects.telemetry import attributes as names
from otel_effects.telemetry.diagnostics import warn

_CORRECT_IT = "Nothing was done. The same call will always fail; correct it first."


class ProxiedCall:
    """One call, from the check of its arguments to the answer that the host is to get.

    Attributes:
        is_write: The config declares the tool as a write.
    """

    _attempt: RunningAttempt | None = None  # Set once the call has ended, if the guard has seen it.
    _began_task = False

    def __init__(
        self,
        message: Message,
        exchange: Exchange,
        caller: Caller,
        client: Client,
        surface: Surface,
        settings: ProxySection,
    ) -> None:
        """`message` is well formed."""
        self._message, self._exchange = message, exchange
        self._caller, self._client = caller, client
        self._surface, self._settings = surface, settings
        self._name: str = message.params["name"]
        self._arguments: dict[str, Any] = message.params.get("arguments") or {}
        self._verb = surface.verbs.get(self._name)
        self._servers_name = surface.servers_name(self._name)
        self._contract = contract = surface.catalog.contracts.get(self._name)
        self.is_write = bool(contract and not contract.reads)
        self._is_enforced = bool(contract and contract.enforced)
        self._filled_key = contract.key_argument if contract and contract.enforced else None

    @property
    def ended_write(self) -> RunningAttempt | None:
        """The write whose end the answer tells of. A task's handle tells only that it has begun."""
        return self._attempt if self.is_write and not self._began_task else None

    async def answer(self, connections_run: str | None) -> Message:
        """Raises `NotSent` or `ServerLost` for a failure that the guard has no words for."""
        try:
            definition = await self._checked_definition()
            result: Result = await intercept_async(self._described(definition, connections_run))
        except Refused as refusal:
            result = results.refusal_of(self._message, refusal)
        except MCPError as error:
            return error.answer.as_answer_to(self._message)
        except UnreadableAnswer as error:
            return error.answer
        return result.answer

    async def _checked_definition(self) -> Definition:
        """The tool's definition as the host knows it. Empty if it is neither known nor needed."""
        surface, name, known = self._surface, self._name, self._client.definitions
        if not surface.policy.allows(self._caller.principal, name):
            return {}  # The gate refuses the call, and says nothing of whether the tool exists.
        if self._is_enforced and self._caller.principal is None:
            self._check_anonymous()
        is_fresh = self._servers_name not in known
        if is_fresh:
            await self._list_tools()
        if self._problem() and not is_fresh:  # The server may have changed its tools.
            await self._list_tools()
        if problem := self._problem():
            raise problem
        return surface.definition(name, known.get(self._servers_name, {}))

    def _check_anonymous(self) -> None:
        if headers.has_credentials(self._exchange.headers):
            raise _misconfigured(
                "a call with credentials has no principal, so callers would share operations and "
                "results; set principal in the config, as {context: X-User}, or as {id: NAME} if "
                "all callers are one"
            )

    async def _list_tools(self) -> None:
        """A call that is only observed goes out even if the server does not list its tools."""
        client, policy = self._client, self._surface.policy
        is_required = (
            self._is_enforced or self._verb or policy.hidden or policy.applies_to(self._name)
        )
        needs_headers = client.revision and client.link.is_http and self._exchange.headers is None
        try:
            if is_required or self._contract or needs_headers:
                await client.list_tools()
        except (MCPError, NotSent, ServerLost):
            if is_required:
                raise

    def _problem(self) -> Exception | None:
        """A server's error may come after an effect, so a wrong call is best stopped here."""
        if (listed := self._client.definitions.get(self._servers_name)) is None:
            # A server may know a hidden tool under a name that it does not list.
            if not (self._verb or self._surface.policy.hidden):
                return None
            return MCPError(messages.error(None, messages.INVALID_PARAMS, "There is no such tool."))
        try:
            schema = self._surface.definition(self._name, listed).get("inputSchema")
        except ContractError as error:
            return _misconfigured(str(error))
        if isinstance(schema, Mapping) and (problem := self._misfit(schema)):
            code, name = Refusal.INVALID_ARGUMENTS.value, self._name
            return Refused(code, f"{problem}. {_CORRECT_IT}", permitted=[name], next=name)
        return None

    def _misfit(self, schema: Mapping[str, Any]) -> str | None:
        """What is wrong with the arguments, as far as the config has them checked."""
        is_checked = self._is_enforced or self._verb
        is_limited = self._surface.policy.applies_to(self._name)
        if (is_checked or is_limited) and (problem := schemas.lookalike(self._arguments, schema)):
            return problem
        if not is_checked:
            return None
        return schemas.problem_with_call(self._arguments, schema, self._filled_key)

    def _described(self, definition: Definition, connections_run: str | None) -> ToolCall:
        message, exchange, schema = self._message, self._exchange, definition.get("inputSchema")
        named_run = dig(message.meta, self._settings.run)
        in_trace = trace.get_current_span().get_span_context()
        implicit_run = trace.format_trace_id(in_trace.trace_id) if in_trace.is_valid else None
        return ToolCall(
            framework=callers.FRAMEWORK,
            name=self._name,
            arguments=self._arguments,
            proceed=self._send,
            refuse=partial(results.refusal_of, message),
            conversation_id=str(named_run) if type(named_run) in (str, int) else None,
            schema=schema if isinstance(schema, Mapping) else None,
            read_only=compat.is_read_only(definition.get("annotations")),
            context=callers.context_of(message, exchange),
            forwards_to=self._servers_name,
            # A write counts as heard only once its answer has been passed on.
            abandoned=lambda: self.is_write or exchange.abandoned,
            _on_end=partial(setattr, self, "_attempt"),
            _failure=compat.failure,
            _result_form=partial(self._result_form, definition),
            _continues=compat.continues(message.params),
            _served=True,
            _mark_failed=results.marked_failed,
            _remote=compat.incoming(message.meta),
            _default_run=(implicit_run or connections_run, RunOrigin.IMPLICIT),
            _attributes={names.SURFACE_VERSION: self._verb.version} if self._verb else None,
        )

    def _result_form(self, definition: Definition) -> ResultForm:
        assert self._contract is not None
        return results.result_form(self._message, self._contract, definition.get("outputSchema"))

    async def _send(self, filled: Mapping[str, Any]) -> Result:
        layer = CALL.get().nearest(Interceptor)
        assert layer is not None
        layer.forwarded = True  # So a refusal by the server is this call's, and not a step's.
        try:
            result = results.result_in(await self._request(self._outgoing(filled)))
        except (NotSent, MCPError) as error:
            if layer.attempt and _has_not_run(error, self._exchange):
                layer.attempt.end(Transport.NOT_SENT, type(error).__name__)
            raise
        self._began_task = isinstance(result, CreateTaskResult)
        tasks.note_handle(self._client.link, layer, result)
        return result

    async def _request(self, outgoing: Message) -> Message:
        link, exchange, settings = self._client.link, self._exchange, self._settings
        schema = self._client.definitions.get(self._servers_name, {}).get("inputSchema")
        if not self._is_enforced:
            return await link.request(outgoing, exchange, schema)
        exchange.hold = settings.hold
        try:
            async with asyncio.timeout(settings.timeout):
                return await link.request(outgoing, exchange, schema)
        finally:
            exchange.hold = 0.0

    def _outgoing(self, filled: Mapping[str, Any]) -> Message:
        """The host's request, with the guard's arguments and our entry in `_meta`."""
        message = self._message
        params: dict[str, Any] = message.members("params").copy()
        if filled or self._verb:
            given = message.members("params", "arguments")
            arguments = given | {name: messages.as_raw(filled[name]) for name in filled}
            if self._verb:
                for name in self._verb.optional:
                    if name in arguments and bytes(arguments[name]) == b"null":
                        del arguments[name]
                arguments = verbs.broad_arguments(self._verb, arguments)
            params |= {"name": self._servers_name, "arguments": arguments}
        if ours := sending.with_our_meta(None, self._servers_name):
            params["_meta"] = messages.members_of(params.get("_meta")) | dict(ours)
        return message.with_member(("params",), params)


def is_well_formed(message: Message) -> bool:
    params = message.params
    return (
        message.is_request
        and isinstance(params.get("name"), str)
        and isinstance(params.get("arguments"), dict | None)
        and not messages.has_lookalike(params, "name", "arguments")
    )


def _has_not_run(error: NotSent | MCPError, exchange: Exchange) -> bool:
    """A server must check a request's session and credentials before it runs anything."""
    if isinstance(error, NotSent) or compat.is_rejected_before_the_tool(error):
        return True
    if (http := error.answer.http) is None:
        return False
    lacks_scope = http.status == 403 and "www-authenticate" in http.headers
    lost_session = http.status == 404 and headers.SESSION in (exchange.headers or ())
    return http.status == 401 or lacks_scope or lost_session


def _misconfigured(cause: str) -> Refused:
    warn(cause, logging.ERROR)
    message = "This tool is disabled because its configuration is invalid. An operator must fix it."
    return Refused(Refusal.MISCONFIGURED.value, f"{message} Nothing was sent.")
