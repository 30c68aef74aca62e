"""`otel-effects proxy`, which stands between an MCP host and a server that nobody can edit."""
