"""Finds the function and the contract of the tool that a user has named or passed in."""

import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MethodType, ModuleType
from typing import Any

from otel_effects.contracts.errors import ContractError
from otel_effects.contracts.registry import MARK, Tool, declared_tools
from otel_effects.contracts.validation import suggestion
from otel_effects.instrumentation.adapters.openai_agents import closure_of
from otel_effects.instrumentation.adapters.shared import closure_cell
from otel_effects.instrumentation.catalog import Catalog
from otel_effects.runtime.binding import Binder

_Function = Callable[..., Any]
_FRAMEWORKS = (
    "agent_framework", "agents", "agno", "crewai", "fastmcp", "google.adk", "langchain_core",
    "llama_index", "mcp", "pydantic_ai", "smolagents", "strands",
)  # fmt: skip
# Where a framework's tool holds the user's function, and where a server or an agent has its tools.
_FUNCTIONS = "func", "coroutine", "_real_fn", "fn", "function", "_tool_func", "entrypoint"
_HOLDERS = (
    "_tool_manager", "_function_toolset", "_tools", "tools", "tool_registry", "registry",
    "default_options", "functions", "async_functions",
)  # fmt: skip


def find_tool(given: object, modules: Iterable[ModuleType], catalog: Catalog) -> Tool:
    """The tool, whose `function` is its unguarded body. Raises `ContractError`.

    `given` is a name, a function or a framework's tool. A name is looked for in `modules` too.
    """
    if isinstance(given, str):
        name, function = given, _function_named(given, modules, catalog)
    elif len(held := list(_framework_tools(given))) == 1:
        name, function = held[0]
    elif callable(given):
        name, function = _name_of(given), given
    else:
        raise ContractError(f"a {type(given).__name__} is no tool; pass its function or its name")

    own: Tool | None = getattr(function, MARK, None)
    if own is None and (declared := declared_tools().get(name)) and declared.function is function:
        own = declared
    configured = Tool(catalog.whole_contract(name)) if name in catalog.contracts else None
    # As in a real call, the function's own contract holds unless the config asks for more.
    tool = max(filter(None, (own, configured)), key=lambda tool: tool.strictness, default=None)
    if tool is None:
        raise ContractError(f"{name} has no contract; declare it with @effect or in the config")
    body: Any = own.function if own else function
    if inspect.ismethod(function) and not inspect.ismethod(body):
        body = MethodType(body, function.__self__)
    binder = Binder(body)
    try:
        binder.check(tool.contract)
    except ContractError as error:
        raise ContractError(f"{name}: {error}") from None
    return Tool(tool.contract, binder.defaults, function=body)


def find_probing_function(
    tool: Tool, modules: Iterable[ModuleType], catalog: Catalog
) -> _Function | None:
    """The function of the tool that is this one's probe, if any. Raises `ContractError`."""
    probe = tool.contract.probe
    if probe is None or probe._tool is None:
        return None
    searched = list(modules) or list(filter(None, [inspect.getmodule(tool.function)]))
    try:
        return _function_named(probe._tool, searched, catalog)
    except ContractError as error:
        raise ContractError(f"{tool.contract.name}: probe.tool: {error}") from None


def is_only_a_function(name: str, modules: Iterable[ModuleType]) -> bool:
    """Whether the modules have a function or a method of this name, and no hooked tool of it."""
    values = [value for module in modules for value in vars(module).values()]
    if any(found == name for value in values for found, _ in _framework_tools(value)):
        return False
    methods = [member for kind in values if type(kind) is type for member in vars(kind).values()]
    return any(inspect.isfunction(f) and _name_of(f) == name for f in (*values, *methods))


def _function_named(name: str, modules: Iterable[ModuleType], catalog: Catalog) -> _Function:
    members = [item for module in modules for item in vars(module).items()]
    in_frameworks = [f for _, value in members for n, f in _framework_tools(value) if n == name]
    functions = [(key, value) for key, value in members if inspect.isroutine(value)]
    named = [function for _, function in functions if _name_of(function) == name]
    declared = declared_tools().get(name)
    for found in (
        in_frameworks,
        [function for function in named if hasattr(function, MARK)],
        [declared.function] if declared and callable(declared.function) else [],
        named or [function for key, function in functions if key == name],
    ):
        if len(set(found)) > 1:
            raise ContractError(f"{name} is the name of several functions; load only one of them")
        if found:
            return found[0]
    if name in catalog.contracts:
        raise ContractError(
            f"{name} is in the config, and the app has no function or tool of that name; give the "
            "module that defines it"
        )
    known = sorted({*declared_tools(), *catalog.contracts})
    hint = suggestion(name, known) if known else "give the module or the config that declares it"
    raise ContractError(f"there is no tool {name}; {hint}")


def _name_of(function: object) -> str:
    if given := getattr(getattr(function, "__fastmcp__", None), "name", None):
        return str(given)
    tool = getattr(function, MARK, None)
    return tool.contract.name if tool else getattr(function, "__name__", type(function).__name__)


def _framework_tools(value: Any) -> Iterator[tuple[str, _Function]]:
    """The names and functions in a framework's tool, agent or server, or in a list of tools."""
    if type(value) in (list, tuple, dict, OrderedDict):
        members = value.values() if isinstance(value, Mapping) else value
        for member in filter(_packages_of, members):
            if _is_toolkit(member):
                yield from _framework_tools(member)
            else:
                yield from filter(None, [_name_and_function(member)])
    elif _packages_of(value) and (found := _name_and_function(value)):
        yield found
    elif _packages_of(value):
        for holder in _HOLDERS:
            held = getattr(value, "__dict__", {}).get(holder)
            if holder == "default_options" and isinstance(held, dict):  # Agent Framework's.
                held = held.get("tools")
            yield from _framework_tools(held)


def _is_toolkit(value: object) -> bool:
    return "agno" in _packages_of(value) and "functions" in getattr(value, "__dict__", {})


def _name_and_function(tool: Any) -> tuple[str, _Function] | None:
    if hasattr(tool, "on_invoke_tool"):  # The OpenAI Agents SDK's.
        function = getattr(closure_of(tool).get("the_func"), "cell_contents", None)
    elif any(hasattr(tool, attribute) for attribute in _FUNCTIONS):
        function = next(filter(None, (getattr(tool, name, None) for name in _FUNCTIONS)), None)
    elif "smolagents" in _packages_of(tool):
        function = getattr(tool, "forward", None)
        function = getattr(closure_cell(function, "tool_function"), "cell_contents", function)
    else:  # A subclass of LangChain's or CrewAI's `BaseTool`.
        function = getattr(tool, "_run", None) if hasattr(tool, "args_schema") else None
    if not callable(function):
        return None
    named = tool.metadata if "llama_index" in _packages_of(tool) else tool
    if not isinstance(name := getattr(named, "name", None) or getattr(tool, "tool_name", 0), str):
        return None
    if "crewai" in _packages_of(tool):
        from crewai.utilities.string_utils import sanitize_tool_name

        name = sanitize_tool_name(name)  # As the model and the config know it.
    return name, function


def _packages_of(value: object) -> set[str]:
    """Only a framework's objects are looked into: reading any other's attribute may run code."""
    modules = [f"{kind.__module__}." for kind in type(value).__mro__]
    return {name for name in _FRAMEWORKS if any(at.startswith(f"{name}.") for at in modules)}
