"""The agent frameworks that have no adapter, so that a user is told when one is installed."""

from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from typing import NamedTuple

from otel_effects.telemetry.diagnostics import contained, warn

ADVICE = "declare them with @effect, or put the proxy in front of their MCP servers"


class Framework(NamedTuple):
    name: str
    distributions: tuple[str, ...]  # Any of these brings the framework.


_FRAMEWORKS = (
    Framework("AG2", ("ag2", "autogen")),
    Framework("AgentScope", ("agentscope",)),
    Framework("Atomic Agents", ("atomic-agents",)),
    Framework("AutoGen", ("autogen-agentchat", "autogen-core", "pyautogen")),
    Framework("BeeAI", ("beeai-framework",)),
    Framework("CAMEL", ("camel-ai",)),
    Framework("Claude Agent SDK", ("claude-agent-sdk", "claude-code-sdk")),
    Framework("DSPy", ("dspy", "dspy-ai")),
    Framework("Griptape", ("griptape",)),
    Framework("Haystack", ("haystack-ai",)),
    Framework("Langroid", ("langroid",)),
    Framework("Letta", ("letta", "letta-client")),
    Framework("LiveKit Agents", ("livekit-agents",)),
    Framework("Pipecat", ("pipecat-ai",)),
    Framework("Semantic Kernel", ("semantic-kernel",)),
)


def installed() -> Iterator[tuple[str, str]]:
    """The name and version of each that is installed. None of them is imported."""
    for framework in _FRAMEWORKS:
        for distribution in framework.distributions:
            with suppress(metadata.PackageNotFoundError):
                yield framework.name, metadata.version(distribution)
                break


def warn_of_installed() -> None:
    with contained("looking for frameworks that have no adapter"):
        if names := ", ".join(name for name, _ in installed()):
            warn(f"no adapter hooks {names}, so tool calls made there are NOT guarded; {ADVICE}")
