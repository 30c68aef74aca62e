# The stock Collector, with a folder that its user may write to: a new volume takes its owner from
# the image. Not run: this file has never been built on a Docker engine.

FROM busybox:1.37 AS folders
RUN mkdir -p /folders/queue

FROM otel/opentelemetry-collector-contrib:0.165.0
COPY --from=folders --chown=10001:10001 /folders /var/lib/otelcol
