"""The requests that the proxy makes for itself: to list tools, to probe, and for `verify`."""

import asyncio
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any, Self

from otel_effects.config.proxy import Narrowing
from otel_effects.proxy import messages, verbs
from otel_effects.proxy.link import Exchange, Link, NotSent
from otel_effects.proxy.messages import Message
from otel_effects.proxy.results import MCPError, Result, result_in

_LAST_WITH_HANDSHAKE, _FIRST_WITHOUT = "2025-11-25", "2026-07-28"
_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
_MAX_PAGES, _MAX_TOOLS = 100, 10_000
LISTING_TIMEOUT = 30.0

Definition = dict[str, Any]


class Definitions(dict[str, Definition]):
    """The tools that a server has listed on one link, by name."""

    def note(self, tools: Iterable[Any]) -> None:
        for tool in tools:
            if is_definition(tool) and (len(self) < _MAX_TOOLS or tool["name"] in self):
                self[tool["name"]] = tool


def is_definition(tool: Any) -> bool:
    return isinstance(tool, dict) and isinstance(tool.get("name"), str)


@dataclass(frozen=True)
class Client:
    """Speaks on a link as its host does: for the same caller, and in the same revision.

    Attributes:
        identity: The entries of `_meta` in which a host on stdio has named the caller.
    """

    link: Link
    definitions: Definitions = field(default_factory=Definitions)
    headers: Mapping[str, str] | None = field(default=None, repr=False)
    revision: str | None = None
    identity: Mapping[str, Any] = field(default_factory=dict, repr=False)

    async def after_handshake(self) -> Self:
        """For a link that has no host. A server that knows no handshake is asked without one."""
        about = {"name": "otel-effects", "version": version("otel-effects")}
        params = {"protocolVersion": _LAST_WITH_HANDSHAKE, "capabilities": {}, "clientInfo": about}
        answer = await self._request(messages.INITIALIZE, params)
        if answer.error is None:
            await self.link.send(messages.request(None, messages.INITIALIZED, {}), self.exchange())
        elif answer.http and answer.http.status in (401, 403):
            raise MCPError(answer)
        return self if answer.error is None else replace(self, revision=_FIRST_WITHOUT)

    async def list_tools(self) -> None:
        """Fill `definitions`. Raises `MCPError` or `NotSent`."""
        params: dict[str, object] = {}
        with suppress(TimeoutError):
            async with asyncio.timeout(LISTING_TIMEOUT):
                for _ in range(_MAX_PAGES):
                    page = result_in(await self._request(messages.LIST_TOOLS, params))
                    self.definitions.note(page["tools"] if type(page.get("tools")) is list else ())
                    if not page.get("nextCursor"):
                        return
                    params = {"cursor": page["nextCursor"]}
        raise NotSent(
            f"the server has not listed its tools in {LISTING_TIMEOUT:g} s and {_MAX_PAGES} pages"
        )

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any],
        narrowing: Narrowing | None,
        meta: Mapping[str, object] | None = None,
    ) -> Result:
        """Raises as `result_in` does."""
        if narrowing:
            name, arguments = narrowing.tool, verbs.broad_arguments(narrowing, arguments)
        if self.revision and self.link.is_http and name not in self.definitions:
            await self.list_tools()
        schema = self.definitions.get(name, {}).get("inputSchema")
        params = {"name": name, "arguments": arguments} | ({"_meta": meta} if meta else {})
        return result_in(await self._request(messages.CALL_TOOL, params, schema))

    def exchange(self) -> Exchange:
        """Declines whatever the server asks in return, because no user is there to answer."""

        async def decline(data: bytes) -> None:
            if data and (asked := Message(data)).is_request:
                unknown = messages.error(asked.id, messages.NO_SUCH_METHOD, "Method not found.")
                answer = messages.answer(asked.id, {}) if asked.method == "ping" else unknown
                with suppress(NotSent):
                    await self.link.send(answer, exchange)

        exchange = Exchange(decline, self.headers, is_own=True)
        return exchange

    async def _request(
        self, method: str, params: Mapping[str, Any], schema: object = None
    ) -> Message:
        meta = {**self.identity, **params.get("_meta", {})}
        if self.revision:
            meta |= {messages.REVISION: self.revision, _CAPABILITIES: {}}
        if meta:
            params = {**params, "_meta": meta}
        request_id = f"otel-effects-{secrets.token_hex(8)}"  # No host would choose the same.
        message = messages.request(request_id, method, messages.as_raw(params))
        return await self.link.request(message, self.exchange(), schema)
