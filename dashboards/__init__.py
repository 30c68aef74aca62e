"""Generates the Grafana dashboards and the Prometheus alert rules: `python -m dashboards`."""
