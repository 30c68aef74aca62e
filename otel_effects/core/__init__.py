"""The rules: evidence in, verdict and advice out. No I/O, no clock, no OpenTelemetry."""
