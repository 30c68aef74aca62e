"""The hooks that `instrument()` adds when the config has limits, mandates or tools to hide."""

from otel_effects.instrumentation.definitions import (
    crewai,
    fastmcp,
    langchain,
    mcp_client,
    mcp_server,
    openai_agents,
    pydantic_ai,
)

DEFINITIONS = (
    mcp_client.ADAPTER,
    mcp_server.ADAPTER,
    fastmcp.ADAPTER,
    langchain.ADAPTER,
    openai_agents.ADAPTER,
    pydantic_ai.ADAPTER,
    crewai.ADAPTER,
)
