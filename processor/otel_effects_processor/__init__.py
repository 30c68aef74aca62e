"""The OTLP service and its operator page. Every module is private; `otel-effects serve` runs it."""
