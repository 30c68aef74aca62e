"""The tools that CrewAI describes to a model: as functions, or as text in the prompt."""

import json
from types import SimpleNamespace
from typing import Any

from otel_effects.instrumentation.definitions import provider_forms
from otel_effects.instrumentation.definitions.mcp_listing import routing_hooks
from otel_effects.instrumentation.definitions.shown import SHOWING, Listed, principal, shown
from otel_effects.instrumentation.hooks import Adapter, Hook, module_exists
from otel_effects.policy.definitions import Definition
from otel_effects.policy.mandates import Principal

_UTILITIES = "crewai.utilities.agent_utils"
_RENDER, _NAMES = "render_text_description_and_args", "get_tool_names"
# These modules import the functions by name, before or after we have wrapped the originals.
_IMPORTERS = {
    "crewai.agent.core": (_RENDER, _NAMES),
    "crewai.agents.agent_executor": (_RENDER, _NAMES),
    "crewai.agents.step_executor": (_RENDER,),
    "crewai.lite_agent": (_RENDER, _NAMES),
    "crewai.tools.tool_usage": (_RENDER, _NAMES),
}
_ARGUMENTS, _DESCRIPTION = "\nTool Arguments: ", "\nTool Description: "


def _native(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Changes only the schemas, which go to the model. The functions and tools route its calls."""
    result = wrapped(*args, **kwargs)
    with SHOWING:
        schemas, functions, tools = result

        def read(schema: Any) -> Listed | None:
            listed = provider_forms.read(schema)  # A second tool of one name has a number here.
            return listed and listed._replace(name=_name(tools[listed.name]))

        caller = _caller()
        return shown(schemas, caller, read, provider_forms.copy), functions, tools
    return result


def _text(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    with SHOWING:
        tools = args[0] if args else kwargs["tools"]
        args, kwargs = (shown(tools, _caller(), _read_text, _copy_text),), {}
    return wrapped(*args, **kwargs)


def _caller() -> Principal | None:
    return principal(framework="crewai", context=None)


def _name(tool: Any) -> str:
    from crewai.utilities.string_utils import sanitize_tool_name

    return str(sanitize_tool_name(tool.name))


def _read_text(tool: Any) -> Listed:
    schema, _, description = tool.formatted_description.partition(_DESCRIPTION)
    return Listed(_name(tool), description, json.loads(schema.partition(_ARGUMENTS)[2]))


def _copy_text(tool: Any, definition: Definition) -> Any:
    heading = tool.formatted_description.partition(_ARGUMENTS)[0]
    schema = json.dumps(definition.schema, indent=2)
    text = f"{heading}{_ARGUMENTS}{schema}{_DESCRIPTION}{definition.description}"
    return SimpleNamespace(name=tool.name, description=text, formatted_description=text)


def _hooks(_: str) -> list[Hook]:
    modules = {_UTILITIES: (_RENDER, _NAMES)} | _IMPORTERS
    return [
        Hook(_UTILITIES, "convert_tools_to_openai_schema", _native),
        *(Hook(at, name, _text) for at in filter(module_exists, modules) for name in modules[at]),
        *routing_hooks("crewai.mcp.client", "MCPClient._list_tools_impl"),
        *routing_hooks("crewai.mcp.tool_resolver", "MCPToolResolver._discover_mcp_tools"),
    ]


ADAPTER = Adapter(
    "crewai definitions", ("crewai",), _hooks, tested_with="crewai 1.15", shows_limits=True
)
