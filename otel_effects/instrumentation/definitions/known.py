"""The hooks that `instrument()` adds when the config has limits, mandates or tools to hide."""

from otel_effects.instrumentation.definitions import (
    agent_framework,
    agno,
    crewai,
    fastmcp,
    google_adk,
    langchain,
    llama_index,
    mcp_client,
    mcp_server,
    openai_agents,
    pydantic_ai,
    smolagents,
    strands,
)

DEFINITIONS = (
    mcp_client.ADAPTER,
    mcp_server.ADAPTER,
    fastmcp.ADAPTER,
    langchain.ADAPTER,
    openai_agents.ADAPTER,
    pydantic_ai.ADAPTER,
    crewai.ADAPTER,
    google_adk.ADAPTER,
    strands.ADAPTER,
    llama_index.ADAPTER,
    smolagents.ADAPTER,
    agent_framework.ADAPTER,
    agno.ADAPTER,
)
