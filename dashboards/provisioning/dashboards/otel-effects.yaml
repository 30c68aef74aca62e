apiVersion: 1
providers:
  - name: otel-effects
    folder: Agent effects
    type: file
    allowUiUpdates: false
    options:
      path: /var/lib/grafana/dashboards
