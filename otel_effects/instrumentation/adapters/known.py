"""The adapters that `instrument()` installs."""

from otel_effects.instrumentation.adapters import (
    crewai,
    fastmcp,
    langchain,
    mcp_client,
    mcp_server,
    openai_agents,
    pydantic_ai,
)

ADAPTERS = (
    mcp_client.ADAPTER,
    mcp_server.ADAPTER,
    fastmcp.ADAPTER,
    langchain.ADAPTER,
    openai_agents.ADAPTER,
    pydantic_ai.ADAPTER,
    crewai.ADAPTER,
)
