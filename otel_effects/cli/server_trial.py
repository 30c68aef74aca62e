"""Sets up the trial of a contract whose tool is on an MCP server."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from otel_effects.cli.own_session import Session
from otel_effects.config.loader import Config
from otel_effects.contracts.contract import Contract
from otel_effects.contracts.errors import ContractError
from otel_effects.contracts.registry import Tool
from otel_effects.contracts.results import ResultView
from otel_effects.contracts.validation import suggestion
from otel_effects.instrumentation.adapters.mcp import compat
from otel_effects.policy.mandates import Principal
from otel_effects.proxy.client import Client
from otel_effects.proxy.probing import ToolSession, session_of
from otel_effects.proxy.schemas import problem_with_call
from otel_effects.proxy.surface import Surface
from otel_effects.runtime.names import name_text
from otel_effects.testing.trial import Trial


class ToolError(Exception):
    """The server's result says that the call has failed, or has not been made."""


def contract_in(config: Config, name: str) -> Contract:
    """Raises `ContractError`."""
    if name not in config.tools:
        hint = suggestion(name, config.tools) if config.tools else "give one with --config"
        raise ContractError(f"{name} has no contract in the config; {hint}")
    return config.whole_contract(name)


def trial_on_server(
    session: Session,
    config: Config,
    contract: Contract,
    given: Mapping[str, Any],
    *,
    tenant: str | None,
    principal: Principal | None,
    timeout: float,
) -> Trial:
    """Calls no tool. Raises `ContractError` if the server's tool cannot be called so."""
    client, surface = session.client, Surface(config)
    schema = _schema_of(contract.name, surface, client)
    if probing := config.tools[contract.name].probing_tool:
        _schema_of(probing, surface, client)
    _check_arguments(config, contract, schema, given)
    defaults = {
        name: spec["default"]
        for name, spec in _properties(schema).items()
        if name not in given and isinstance(spec, Mapping) and "default" in spec
    }
    arguments = {**given, **defaults}

    if principal is None and isinstance(config.principal, Principal):
        principal = config.principal
    if tenant is None and config.tenant and config.tenant[0] == "argument":
        tenant = given.get(config.tenant[1])
    try:
        tenant = None if tenant is None else name_text("tenant", tenant)
    except (TypeError, ValueError) as error:
        raise ContractError(str(error)) from None

    async def probe_session() -> ToolSession:
        return session_of(surface, client)

    return Trial(
        Tool(contract, function=_function(client, config, contract.name, defaults)),
        arguments,
        timeout=timeout,
        tenant=tenant,
        principal=principal,
        loop=session.loop,
        session=asyncio.run_coroutine_threadsafe(probe_session(), session.loop).result(),
    )


def _schema_of(name: str, surface: Surface, client: Client) -> Mapping[str, Any]:
    listed, servers_name = client.definitions, surface.servers_name(name)
    if servers_name not in listed:
        hint = suggestion(servers_name, listed) if listed else "it lists none"
        raise ContractError(f"the server has no tool {servers_name}; {hint}")
    schema = surface.definition(name, listed[servers_name]).get("inputSchema")
    return schema if isinstance(schema, Mapping) else {}


def _properties(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    properties = schema.get("properties")
    return properties if isinstance(properties, Mapping) else {}


def _check_arguments(
    config: Config, contract: Contract, schema: Mapping[str, Any], given: Mapping[str, Any]
) -> None:
    if problem := problem_with_call(given, schema, contract.key_argument):
        raise ContractError(f"{contract.name}: the arguments do not fit its schema: {problem}")
    if properties := _properties(schema):
        for option, argument in contract.unknown_arguments({*properties, *given}):
            problem = f"the tool has no argument {argument}; {suggestion(argument, properties)}"
            raise config.error(f"tools.{contract.name}.{option}: {problem}")


def _function(
    client: Client, config: Config, name: str, defaults: Mapping[str, object]
) -> Callable[..., Awaitable[object]]:
    """The tool as a function. As in the proxy, `defaults` are hashed and are not sent."""
    verb = config.tools[name].narrows

    async def call(**arguments: object) -> object:
        sent = {
            key: value
            for key, value in arguments.items()
            if not (key in defaults and value == defaults[key]) and not (verb and value is None)
        }
        async with asyncio.timeout(config.proxy.timeout):
            result = await client.call_tool(name, sent, verb)
        if compat.asks_for_input(result):
            raise ToolError("the server asks for input, which verify cannot give")
        if compat.failure(result):
            view = ResultView(result)
            raise ToolError(view.text or next(iter(view.documents), ""))
        return result

    return call
