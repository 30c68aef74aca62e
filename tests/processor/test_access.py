"""Tokens, TLS and the command line."""

import socket
import ssl

import grpc
import pytest
import trustme
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from tests.support import otlp
from tests.support.cli import cli
from tests.support.processor import OPERATOR, SEND, TOKENS, as_protobuf, attempt, bearer

CLOSE = {"resolution": "closed", "by": "on-call"}


def test_each_token_opens_its_own_door_over_tls(serve, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(chain := tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(key := tmp_path / "key.pem")
    rotating = TOKENS | {"OTEL_EFFECTS_SEND_TOKEN": f"old, {SEND}"}
    processor = serve("--tls-cert", chain, "--tls-key", key, env=rotating, verify=context)
    processor.client.headers.clear()
    request = otlp.request(attempt("a", 0, "error"))

    def statuses(method, path, body=None):
        return [
            processor.client.request(method, path, json=body, headers=bearer(token)).status_code
            for token in (None, "wrong", SEND, OPERATOR)
        ]

    assert statuses("POST", "/v1/traces", request) == [401, 401, 200, 401]
    assert statuses("GET", "/api/v1/operations") == [401, 401, 401, 200]
    assert statuses("GET", "/api/v1/operations/a") == [401, 401, 401, 200]
    assert statuses("POST", "/api/v1/operations/a/resolution", CLOSE) == [401, 401, 401, 200]
    assert statuses("GET", "/metrics") == statuses("GET", "/readyz") == [200] * 4

    trusted = grpc.ssl_channel_credentials(authority.cert_pem.bytes())
    with grpc.secure_channel(processor.grpc, trusted, [("grpc.enable_http_proxy", 0)]) as channel:
        export = TraceServiceStub(channel).Export
        export(as_protobuf(request), metadata=list(bearer(SEND).items()))
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            export(as_protobuf(request), metadata=list(bearer(OPERATOR).items()))


def test_with_no_operator_token_nobody_resolves_and_other_names_get_no_answer(processor):
    processor.send(attempt("a", 0, "error"))
    answer = processor.client.post("/api/v1/operations/a/resolution", json=CLOSE)
    assert (answer.status_code, "OPERATOR_TOKEN" in answer.json()["message"]) == (403, True)
    rebound = processor.client.get("/api/v1/operations", headers={"host": "rebound.example"})
    assert rebound.status_code == 421


# With no store to be had, a guard that failed could not go on to listen.
NO_STORE = "--store", "sqlite:////no/such/folder/store.db"


@pytest.mark.parametrize(
    ("flags", "tokens", "cause"),
    [
        ("--grpc 0.0.0.0:0", {}, "set OTEL_EFFECTS_SEND_TOKEN, or pass --allow-unauthenticated"),
        ("--http [::]:0", {"SEND": "s"}, "set OTEL_EFFECTS_OPERATOR_TOKEN"),
        ("--http 0.0.0.0:0", {"SEND": "s", "OPERATOR": "o"}, "cannot open the store"),
        ("--http 0.0.0.0:0 --allow-unauthenticated", {}, "cannot open the store"),
        ("", {"SEND": "same", "OPERATOR": "same"}, "must differ"),
        ("--http 14318", {}, "--http must be HOST:PORT"),
        ("--forward collector:4317", {}, "--forward must be a URL"),
        ("--grace soon", {}, "--grace: 'soon' is not a duration"),
        ("--tls-cert cert.pem", {}, "go together"),
        ("--user-header X-User:", {}, "must be the name of a header"),
        ("--user-header Authorization", {}, "secret would be shown"),
        ("--config missing.yaml", {}, "missing.yaml: No such file"),
    ],
)
def test_bad_usage(monkeypatch, flags, tokens, cause):
    for role, token in tokens.items():
        monkeypatch.setenv(f"OTEL_EFFECTS_{role}_TOKEN", token)
    assert cause in cli("serve", *NO_STORE, *flags.split()).complaint


@pytest.mark.parametrize("flag", ["--grpc", "--http"])
def test_a_port_that_is_taken_is_named(flag):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        free = "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"
        assert (
            f"{address} ({flag}): Address already" in cli("serve", *free, flag, address).complaint
        )


def test_a_wrong_certificate_is_named(tmp_path):
    (pem := tmp_path / "cert.pem").write_text("not one")
    assert (
        "must be a PEM certificate" in cli("serve", "--tls-cert", pem, "--tls-key", pem).complaint
    )


def test_a_sqlite_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 34, 1))
    assert "needs SQLite 3.35.0 or later" in cli("serve", *NO_STORE).complaint
