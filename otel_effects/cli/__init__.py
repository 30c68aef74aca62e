"""The `otel-effects` command."""
