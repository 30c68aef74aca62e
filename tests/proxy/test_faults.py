import json
import signal
import sys

import pytest

from otel_effects.proxy.messages import MAX_BYTES
from tests.support.cli import cli
from tests.support.proxy import ISSUE, Rig, config, is_running, number, refusal
from tests.support.sink import Sink
from tests.support.world import eventually

UNKNOWN = "indeterminate/outcome_unknown"


def test_a_server_that_dies_leaves_the_outcome_unknown(any_rig):
    any_rig.plan("die")
    assert (
        refusal(any_rig.start(config(probe=False)).connect().call())["error"] == "outcome_unknown"
    )
    assert any_rig.ends(UNKNOWN)


def test_the_proxy_ends_with_its_server_after_it_has_answered(rig):
    rig.plan("die")
    assert "may have taken effect" in rig.start().connect().call()["error"]["message"]
    assert rig.process.wait() == 1
    assert rig.verdicts == [UNKNOWN]


def test_a_session_ends_with_its_server(new_rig):
    rig = new_rig("http to stdio")
    rig.plan("die")
    (host := rig.start().connect()).call()
    host.call()
    assert host.responses[-1][0] == 404
    assert number(rig.connect().call()) == 2


@pytest.mark.parametrize("server", ["stdio", "http"])
@pytest.mark.parametrize("fault", ["babble", "shapeless", "huge"])
def test_babble_in_place_of_an_answer_gives_an_error(new_rig, server, fault):
    rig = new_rig(f"stdio to {server}")
    rig.plan(fault)
    host = rig.start(config(probe=False)).connect()
    assert refusal(host.call())["error"] == "outcome_unknown"
    assert rig.ends(UNKNOWN)
    assert len(host.tools()) == 4


def test_a_log_line_before_the_answer_does_no_harm(any_rig):
    any_rig.plan("log,")
    assert number(any_rig.start(config()).connect().call()) == 1


def test_an_answer_after_the_grace_shows_that_the_line_was_only_a_log(rig):
    rig.plan("log,hold")
    host = rig.start().connect()
    assert "error" in host.call()
    rig.release()
    eventually(lambda: "writes its log to stdout" in rig.log)


def test_an_observed_call_gets_an_answer_that_we_cannot_read(rig):
    rig.plan("shapeless")
    assert rig.start().connect().call()["result"] == "fine"
    assert rig.ends(UNKNOWN)


@pytest.mark.parametrize("host_on", ["stdio", "http"])
def test_bad_messages_get_errors_and_never_reach_the_server(new_rig, host_on):
    rig = new_rig(f"{host_on} to stdio")
    host = rig.start(config()).connect()
    call = {"jsonrpc": "2.0", "id": 9, "method": "tools/call"}
    params = {"name": "create_issue", "arguments": ISSUE}
    for text, request_id, code in [
        ("nonsense", None, -32700),
        ('{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{"na', 9, -32700),
        ("[]", None, -32600),
        ('{"id": {}, "method": "ping"}', None, -32600),
        (json.dumps(call), 9, -32602),
        (json.dumps(call | {"params": params | {"arguments": json.dumps(ISSUE)}}), 9, -32602),
        (json.dumps(call | {"params": params | {"Name": "delete_repo"}}), 9, -32602),
        (json.dumps(call | {"method": "ping", "Method": "tools/call"}), 9, -32600),
        (json.dumps(call)[:-1] + ',"params":{"a":' + "[" * 10**5 + "]" * 10**5 + "}}", 9, -32700),
    ]:
        host.lines.clear()
        host.send(text)
        assert host.answer(request_id)["error"]["code"] == code, text[:80]
    host.notify("tools/call", params)
    assert len(host.tools()) == 4
    assert not rig.received("tools/call") + rig.received("ping")


def test_a_request_past_the_size_limit_is_refused_by_its_id(rig):
    host = rig.start().connect()
    big = {"method": "tools/call", "params": {"x": "x" * MAX_BYTES}, "jsonrpc": "2.0", "id": 9}
    host.send(json.dumps(big))
    assert str(MAX_BYTES) in host.answer(9)["error"]["message"]
    assert number(host.call("create_issue", ISSUE | {"body": "x" * 5 * 2**20})) == 1


@pytest.mark.parametrize("end", ["eof", signal.SIGTERM, signal.SIGKILL, "death"])
def test_no_process_is_left_behind(rig, end):
    (rig.folder / "stubborn").touch()
    host = rig.start().connect()
    pids = rig.written("pids")
    assert len(pids) == 2
    if end == "eof":
        host.close()
    elif end == "death":
        rig.plan("die")
        assert "error" in host.call()
    else:
        rig.process.send_signal(end)
    rig.process.wait()
    eventually(lambda: not any(map(is_running, pids)))


def test_a_host_that_closes_its_output_still_gets_its_answers(rig):
    rig.plan("hold")
    host = rig.start(config("", "proxy: {hold: 60s}", probe=False)).connect()
    last = host.start_call()
    host.close()
    eventually(lambda: rig.issues)
    rig.release()
    assert (number(host.answer(last)), rig.process.wait()) == (1, 0)
    assert refusal(rig.reconnect().call())["error"] == "already_applied"  # It may not have read it.


def test_a_command_that_cannot_start_is_named(rig):
    rig.server = ["--", "no-such-server", "--token=MARKER"]
    assert rig.start().process.wait() == 2
    assert rig.log == "error: cannot start no-such-server: No such file or directory\n"


def test_an_unusable_ledger_stops_enforced_writes_alone(new_rig, tmp_path):
    host = new_rig(store=f"sqlite:///{tmp_path}/missing/ledger.db").start(config()).connect()
    assert refusal(host.call())["error"] == "ledger_unavailable"
    assert number(host.call("delete_repo", {"repo": "shop"})) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name one MCP server"),
        (["--url", "http://127.0.0.1:1", "--", sys.executable], "name one MCP server"),
        (["--url", "127.0.0.1/MARKER"], "must begin with http"),
        (["--url", "http://me:MARKER@127.0.0.1/"], "no user name"),
        (["--url", "http://127.0.0.1:1", "--header", "Bearer MARKER"], "'NAME: VALUE'"),
        (["--url", "http://127.0.0.1:1", "--header", "A: {env.UNSET}"], "{env.UNSET} is not set"),
        (["--header", "A: b", "--", sys.executable], "needs --url"),
        (["--listen", "here", "--", sys.executable], "PORT or HOST:PORT"),
        (["--listen", "0", "--allow-origin", "*", "--", sys.executable], "a scheme and a host"),
    ],
)
def test_bad_usage_names_its_cause(arguments, cause):
    complaint = cli("proxy", *arguments).complaint
    assert cause in complaint
    assert "MARKER" not in complaint


def test_a_marker_is_in_no_span_or_log(any_rig):
    any_rig.plan("", "error", "log,fail", "die")
    secret = {"Authorization": "Bearer MARKER", "X-User": "ann"}
    flags = [] if any_rig.server[0] == "--" else ["--header", "X-Key: MARKER"]
    text = config("on_repeat: return", "principal: {context: X-User}")
    with Sink() as sink:
        exporting = {"OTEL_EXPORTER_OTLP_ENDPOINT": sink.url, "OTEL_EXPORTER_OTLP_PROTOCOL": "http"}
        host = any_rig.start(text, *flags, **exporting).connect(secret)
        host.send("MARKER", wait=True)
        host.ask("test/say", {"lines": ["MARKER", '{"jsonrpc":"2.0","id":$ID,"result":{}}']})
        host.call("list_issues", {"repo": "MARKER"})
        host.call("create_issue", ISSUE | {"body": ["MARKER"]})
        for title in "aabcd":
            host.call(
                "create_issue", {"repo": "shop", "title": f"MARKER {title}", "body": "MARKER"}
            )
        any_rig.process.terminate()
        any_rig.process.wait()
    assert sum(span.name == "execute_tool create_issue" for span in sink.spans) == 5
    assert "MARKER" not in json.dumps(sink.requests) + any_rig.log
    assert not any(b"Bearer" in path.read_bytes() for path in any_rig.folder.glob("ledger.db*"))


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_to_a_proxy_that_is_already_ending_loses_no_span(rig, name):
    with Sink() as sink:
        sink.status = 503  # The exporter tries again, so the last export lasts until the signal.
        host = rig.start(
            OTEL_EXPORTER_OTLP_ENDPOINT=sink.url,
            OTEL_EXPORTER_OTLP_PROTOCOL="http",
            OTEL_BSP_SCHEDULE_DELAY="600000",
        ).connect()
        host.call()
        host.close()
        eventually(lambda: sink.refused)
        rig.process.send_signal(getattr(signal, name))
        sink.status = 200
        rig.process.wait()
    assert "execute_tool create_issue" in [span.name for span in sink.spans]


def test_a_probe_that_falls_due_at_the_end_does_not_start_the_server_again(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(  # The proxy's end outlasts the next probe's wait.
        "import time\nfrom otel_effects.runtime.engine import Engine\nclose = Engine.close\n"
        "Engine.close = lambda engine: time.sleep(2) or close(engine)"
    )
    with Rig(tmp_path, "http to stdio") as rig:
        rig.start(config("settle: 1s"), PYTHONPATH=str(tmp_path))
        first = rig.connect()
        first.call()
        first.request("DELETE")
        assert rig.ends("verified_applied/probe")  # The proxy now has its own session for probes.
        rig.connect().call(arguments=ISSUE | {"title": "Another"})
        started = rig.written("pids")
        rig.process.send_signal(signal.SIGTERM)
        rig.process.wait()
        assert rig.written("pids") == started
