"""Sends one OTLP request, and says whether the protocol allows sending it again.

The SDK's exporters report only success or failure, so they cannot tell an outage from a refusal.
"""

import gzip
import os
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import SplitResult, urlsplit

import grpc
import requests
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.util.re import parse_env_headers

from otel_effects_processor.options import SetupError

TIMEOUT = 5

_MAX_ANSWER = 64 * 1024
_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
}
_GRPC_COMPRESSIONS = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
_EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
# The lists of the OTLP specification, under "Failures" and "Retryable Response Codes".
_RETRYABLE_HTTP = frozenset({429, 502, 503, 504})
_RETRYABLE_GRPC = frozenset(
    {"CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS"}
)


class Outcome(Enum):
    ACCEPTED = auto()
    RETRYABLE = auto()
    TOO_LARGE = auto()
    REFUSED = auto()


class Answer(NamedTuple):
    outcome: Outcome
    cause: str = ""  # A status or an exception's class, never the server's text.
    retry_after: float = 0.0
    rejected_spans: int = 0  # From a partial success, which must not be retried.


class Client(Protocol):
    def send(self, request: bytes) -> Answer: ...

    def close(self) -> None: ...


def client_for(url: str) -> Client:
    """Headers, compression and certificates come from the OTEL_EXPORTER_OTLP_* variables."""
    parts = urlsplit(url)
    try:
        return _GrpcClient(parts) if parts.scheme.startswith("grpc") else _HttpClient(parts)
    except OSError as error:
        variables = "OTEL_EXPORTER_OTLP_CERTIFICATE, _CLIENT_CERTIFICATE and _CLIENT_KEY"
        raise SetupError(f"--forward: check {variables}: {error.strerror}") from None


class _HttpClient:
    """Uses `requests`, as the SDK does, and so the same trusted roots and proxy settings."""

    def __init__(self, url: SplitResult) -> None:
        path = url.path.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        self._url = url._replace(path=path).geturl()
        self._headers = {**_headers(), "content-type": "application/x-protobuf"}
        self._compress = _COMPRESSORS.get(_compression())
        if self._compress:
            self._headers["content-encoding"] = _compression()
        self._session: requests.Session = _provided_credentials("HTTP") or requests.Session()
        self._roots = None
        if url.scheme == "https":
            self._roots, key, chain = _tls_paths()
            if chain:
                self._session.cert = (chain, key) if key else chain

    def send(self, request: bytes) -> Answer:
        try:
            with self._session.post(
                self._url,
                self._compress(request) if self._compress else request,
                headers=self._headers,
                verify=self._roots,
                timeout=TIMEOUT,
                allow_redirects=False,  # The 200 of a GET would pass for a delivery.
                stream=True,
            ) as response:
                status, cause = response.status_code, f"HTTP {response.status_code}"
                if 200 <= status < 300:
                    return _accepted(next(response.iter_content(_MAX_ANSWER), b""))
        except OSError as error:  # `RequestException` is a subclass.
            return Answer(Outcome.RETRYABLE, type(error).__name__)
        if status in _RETRYABLE_HTTP:
            return Answer(
                Outcome.RETRYABLE, cause, seconds_to_wait(response.headers.get("retry-after"))
            )
        return Answer(Outcome.TOO_LARGE if status == 413 else Outcome.REFUSED, cause)

    def close(self) -> None:
        self._session.close()


class _GrpcClient:
    def __init__(self, url: SplitResult) -> None:
        compression = _GRPC_COMPRESSIONS.get(_compression())
        if url.scheme == "grpc":
            self._channel = grpc.insecure_channel(url.netloc, compression=compression)
        else:
            roots, key, chain = (Path(path).read_bytes() if path else None for path in _tls_paths())
            credentials = _provided_credentials("GRPC")
            credentials = credentials or grpc.ssl_channel_credentials(roots, key, chain)
            self._channel = grpc.secure_channel(url.netloc, credentials, compression=compression)
        self._metadata = tuple(_headers().items())

    def send(self, request: bytes) -> Answer:
        export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(_EXPORT)
        try:
            return _accepted(export(request, timeout=TIMEOUT, metadata=self._metadata))
        except grpc.RpcError as error:
            code, delay = error.code().name, _retry_delay(error)
            # RESOURCE_EXHAUSTED is an overload if the server says when to return.
            if code in _RETRYABLE_GRPC or (code == "RESOURCE_EXHAUSTED" and delay is not None):
                return Answer(Outcome.RETRYABLE, code, delay or 0.0)
            too_large = code == "RESOURCE_EXHAUSTED"
            return Answer(Outcome.TOO_LARGE if too_large else Outcome.REFUSED, code)

    def close(self) -> None:
        self._channel.close()


def _accepted(body: bytes) -> Answer:
    rejected = 0
    with suppress(DecodeError):  # The status alone says that the request was accepted.
        rejected = ExportTraceServiceResponse.FromString(body).partial_success.rejected_spans
    return Answer(Outcome.ACCEPTED, "a partial success", rejected_spans=rejected)


def _retry_delay(error: grpc.RpcError) -> float | None:
    trailers: Any = error.trailing_metadata() or ()
    details = dict(trailers).get("grpc-status-details-bin")
    with suppress(DecodeError):
        for detail in Status.FromString(details).details if isinstance(details, bytes) else ():
            if detail.Unpack(info := RetryInfo()):
                return float(info.retry_delay.seconds + info.retry_delay.nanos / 1e9)
    return None


def seconds_to_wait(retry_after: str | None) -> float:
    """The header holds a count of seconds or a date."""
    with suppress(ValueError, OverflowError):
        text = (retry_after or "0").strip()
        return (
            float(text)
            if text.isdecimal()
            else parsedate_to_datetime(text).timestamp() - time.time()
        )
    return 0.0


def _setting(name: str) -> str | None:
    variables = f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    return next(filter(None, map(os.environ.get, variables)), None)


def _headers() -> dict[str, str]:
    return dict(parse_env_headers(_setting("HEADERS") or "", liberal=True))


def _compression() -> str:
    return (_setting("COMPRESSION") or "").strip().lower()


def _tls_paths() -> list[str | None]:
    """The trusted roots, and the client's key and certificate. Raises `OSError` for a wrong path,
    so that it is reported at the start."""
    paths = [_setting(name) for name in ("CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE")]
    for path in filter(None, paths):
        Path(path).stat()
    return paths


def _provided_credentials(protocol: str) -> Any:
    """What the SDK's credential provider gives, if one is named: a session for HTTP, and channel
    credentials for gRPC."""
    for signal in ("TRACES_", ""):
        variable = f"OTEL_PYTHON_EXPORTER_OTLP_{protocol}_{signal}CREDENTIAL_PROVIDER"
        if name := os.environ.get(variable):
            for provider in entry_points(group="opentelemetry_otlp_credential_provider", name=name):
                return provider.load()()
            raise SetupError(f"--forward: {variable} names {name}, which is not installed")
    return None
