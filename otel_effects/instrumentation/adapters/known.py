"""The adapters that `instrument()` installs."""

from otel_effects.instrumentation.adapters import (
    agent_framework,
    agno,
    crewai,
    google_adk,
    langchain,
    llama_index,
    openai_agents,
    pydantic_ai,
    smolagents,
    strands,
)
from otel_effects.instrumentation.adapters.mcp import client as mcp_client
from otel_effects.instrumentation.adapters.mcp import fastmcp
from otel_effects.instrumentation.adapters.mcp import server as mcp_server

ADAPTERS = (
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
