# The processor. Not run: this file has never been built on a Docker engine.
#
#   docker build --tag otel-effects .
#   docker run --env OTEL_EFFECTS_SEND_TOKEN --env OTEL_EFFECTS_OPERATOR_TOKEN \
#       --publish 127.0.0.1:14318:14318 --volume effects:/var/lib/otel-effects otel-effects

FROM python:3.11-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/otel-effects \
    && /opt/otel-effects/bin/pip install --no-cache-dir --constraint locks/test.txt ".[processor,postgres]"

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/otel-effects effects
COPY --from=build /opt/otel-effects /opt/otel-effects
ENV PATH=/opt/otel-effects/bin:$PATH \
    OTEL_EFFECTS_STORE=sqlite:////var/lib/otel-effects/effects.db
USER 10001:10001
EXPOSE 14317 14318
HEALTHCHECK --interval=10s --start-period=30s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:14318/readyz', timeout=5)"]
ENTRYPOINT ["otel-effects"]
# Beyond loopback, it will not start without both tokens.
CMD ["serve", "--grpc", "0.0.0.0:14317", "--http", "0.0.0.0:14318"]
