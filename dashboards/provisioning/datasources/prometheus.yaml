apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      httpMethod: POST  # Some queries are too long for a URL.
      timeInterval: 15s  # Your scrape interval. Grafana derives $__rate_interval from it.
