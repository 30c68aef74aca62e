# The whole stack on one machine. See docs/collector.md#docker.
# Not run: this file passes `docker compose config`, and has never met a Docker engine.

name: otel-effects

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  collector:
    <<: *confined
    build:
      context: deploy
      dockerfile: collector.Dockerfile
    user: "10001:10001"
    environment:
      COLLECTOR_GRPC: 0.0.0.0:4317
      COLLECTOR_HTTP: 0.0.0.0:4318
      # With no value here, a variable is passed on only if you set it.
      COLLECTOR_EXPORTER:
      COLLECTOR_BACKEND:
      COLLECTOR_SAMPLE_PERCENT:
      OTEL_EFFECTS_SEND_ARGUMENTS:
      OTEL_EFFECTS_ENDPOINT: http://processor:14318
      OTEL_EFFECTS_QUEUE: /var/lib/otelcol/queue
      OTEL_EFFECTS_SEND_TOKEN: ${OTEL_EFFECTS_SEND_TOKEN:?set it to a long random string}
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    volumes:
      - ./collector-config.yaml:/etc/otelcol-contrib/config.yaml:ro
      - queue:/var/lib/otelcol/queue

  processor:
    <<: *confined
    build: .
    command:
      - serve
      - --grpc=0.0.0.0:14317
      - --http=0.0.0.0:14318
      - --forward=http://collector:4318
    environment:
      OTEL_EFFECTS_STORE: postgresql://effects@postgres/effects
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long random string}
      OTEL_EFFECTS_SEND_TOKEN: ${OTEL_EFFECTS_SEND_TOKEN:?set it to a long random string}
      OTEL_EFFECTS_OPERATOR_TOKEN: ${OTEL_EFFECTS_OPERATOR_TOKEN:?set it to another long random string}
      OTEL_EFFECTS_HASH_KEY:
    ports: ["127.0.0.1:14318:14318"]
    stop_grace_period: 30s
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    <<: *confined
    image: postgres:17
    user: postgres
    environment:
      POSTGRES_USER: effects
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long random string}
    healthcheck:
      # Over TCP: the server that sets up a new database listens on its socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=effects]
      interval: 5s
      start_period: 30s
    volumes:
      - postgres:/var/lib/postgresql/data

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    user: nobody
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./dashboards/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:13.2.3
    user: "472"
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to the password of the admin user}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./dashboards/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./dashboards/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./dashboards/json:/var/lib/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  grafana:
  postgres:
  prometheus:
  queue:
