"""Evidence to spans and back, the spans of other producers, verdict spans and metrics."""
