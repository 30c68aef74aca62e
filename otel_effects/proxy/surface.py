"""The server's tools as the config publishes them, and the callers to whom it does."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from typing import Any

from otel_effects.config.loader import Config
from otel_effects.contracts.errors import ContractError
from otel_effects.instrumentation.catalog import Catalog
from otel_effects.instrumentation.instrumentor import catalog_of
from otel_effects.instrumentation.tool_call import ToolCall
from otel_effects.policy import definitions
from otel_effects.policy.mandates import Principal
from otel_effects.proxy import verbs
from otel_effects.proxy.client import Definition, is_definition
from otel_effects.telemetry.diagnostics import warn


class _CatalogOfCallers(Catalog):
    """Unless the config gives tenants, each caller is one, so that no two share an operation."""

    def principal(self, call: ToolCall) -> Principal | None:
        found = super().principal(call)
        if found is None or found.tenant or self.tenant_source or found is self.principal_source:
            return found
        return replace(found, tenant=found.id)

    def tenant(self, call: ToolCall) -> str | None:
        principal = self.principal(call)
        return (principal and principal.tenant) or super().tenant(call)


class Surface:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.verbs = {name: entry.narrows for name, entry in config.tools.items() if entry.narrows}
        # Only here is a broad tool hidden: a server behind the proxy may read the same config.
        broad = {
            verb.tool: name for name, verb in self.verbs.items() if verb.tool not in self.verbs
        }
        self.policy = replace(
            config.policy,
            hidden={*config.policy.hidden, *broad},
            instead=broad | config.policy.instead,
        )
        plain = catalog_of(config)
        given = {field.name: getattr(plain, field.name) for field in fields(plain) if field.init}
        given["policy"] = self.policy
        self.catalog: Catalog = _CatalogOfCallers(**given)

    def servers_name(self, name: str) -> str:
        return self.verbs[name].tool if name in self.verbs else name

    def definition(self, name: str, listed: Definition) -> Definition:
        """`listed` is the server's definition. Raises `ContractError` if a verb does not fit it."""
        if name not in self.verbs:
            return listed
        try:
            return verbs.definition(self._config.contracts[name], self.verbs[name], listed)
        except ContractError as error:
            raise self._config.error(f"tools.{name}.narrows: {error}") from None

    def published(self, page: list[Any], principal: Principal | None) -> list[Any]:
        """A page of the server's tool list, as the principal's model is to read it."""
        return [shown for tool in page for shown in self._shown_for(tool, principal)]

    def _shown_for(self, tool: Any, principal: Principal | None) -> Iterator[object]:
        if not is_definition(tool):
            yield tool
            return
        for name in dict.fromkeys([tool["name"], *self.verbs]):
            if self.servers_name(name) == tool["name"] and self.policy.shows(principal, name):
                try:
                    yield self._with_limits(self.definition(name, tool), principal)
                except ContractError as error:
                    warn(str(error), logging.ERROR)

    def _with_limits(self, tool: Definition, principal: Principal | None) -> Definition:
        schema = tool.get("inputSchema")
        plain = definitions.Definition(
            str(tool.get("description") or ""), schema if isinstance(schema, Mapping) else {}
        )
        limited = definitions.with_limits(self.policy, principal, tool["name"], plain)
        if limited is plain:
            return tool
        return tool | {"description": limited.description, "inputSchema": limited.schema}
