global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: otel-effects
    static_configs:
      - targets: ["processor:14318"]
