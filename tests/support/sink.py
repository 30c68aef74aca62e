"""An OTLP/HTTP server that keeps what it is sent."""

import base64
import gzip
from http.server import BaseHTTPRequestHandler

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_effects.telemetry.otlp_json import spans_of
from tests.support.loopback import LoopbackServer


class Sink(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler)
        self.status = 200
        self.refused = 0
        self.requests = []  # In OTLP/JSON.
        self.sizes = []  # In bytes, after decompression.
        self.authorizations = set()

    @property
    def spans(self):
        return [span for request in self.requests for span in spans_of(request)]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sink = self.server.owner
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if (status := sink.status) == 200:
            body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
            sink.authorizations.add(self.headers["Authorization"])
            sink.sizes.append(len(body))
            request = MessageToDict(ExportTraceServiceRequest.FromString(body))
            sink.requests.append(_with_hex_ids(request))
        else:
            sink.refused += 1
        self.send_response(status)
        self.send_header("Content-Type", "application/x-protobuf")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        """Keep the access log out of the tests' output."""


def _with_hex_ids(value):
    if isinstance(value, list):
        return [_with_hex_ids(item) for item in value]
    if not isinstance(value, dict):
        return value
    ids = ("traceId", "spanId", "parentSpanId")
    return {
        key: base64.b64decode(member).hex() if key in ids else _with_hex_ids(member)
        for key, member in value.items()
    }
