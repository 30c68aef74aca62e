import socket

import pytest

from otel_effects.proxy.messages import MAX_BYTES
from tests.support.launcher import free_port
from tests.support.proxy import ISSUE, MODERN, config, is_running, number, refusal
from tests.support.world import eventually

BY_HEADER = "principal: {context: X-User}"
PING = '{"jsonrpc":"2.0","id":1,"method":"tools/list"}'
APPLIED = "verified_applied/probe"


def signed_in(user, token="1"):
    return {"X-User": user, "Authorization": f"Bearer {user}-{token}"}


def test_it_is_on_loopback_and_no_web_page_reaches_it(http_rig):
    host = http_rig.start(None, "--allow-origin", "https://app.example.com").connect()
    assert http_rig.url.startswith("http://127.0.0.1:")
    for headers, status in [
        ({"Origin": "https://other.example.com"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost.example.com"}, 403),
        ({"Host": "other.example.com"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Length": str(MAX_BYTES + 1)}, 413),
        ({"Origin": "https://APP.example.com", "Host": "app.example.com"}, 200),
        ({"Origin": "http://localhost:6274"}, 200),
    ]:
        assert host.request("POST", PING, **headers) == status, headers
    assert len(http_rig.received("tools/list")) == 2


@pytest.mark.parametrize("server", ["stdio", "http"])
def test_callers_share_no_operation_result_or_session(new_rig, server):
    rig = new_rig(f"http to {server}").start(config("scope: service; on_repeat: return", BY_HEADER))
    ann, bob = rig.connect(signed_in("ann")), rig.connect(signed_in("bob"))
    assert [number(host.call()) for host in (ann, bob, ann, bob)] == [1, 2, 1, 2]
    assert [record.tenant for record in rig.records] == ["ann", "bob"]
    assert bob.request("POST", PING, **{"Mcp-Session-Id": ann.headers["Mcp-Session-Id"]}) == 404
    assert rig.connect(revision=None).request("POST", PING) == 403


def test_callers_of_one_tenant_share_operations_but_no_result(http_rig):
    top = f"{BY_HEADER}\nprincipals: {{ann: {{tenant: acme}}, bob: {{tenant: acme}}}}"
    http_rig.start(config("scope: service; on_repeat: return", top))
    assert number(http_rig.connect(signed_in("ann")).call()) == 1
    assert refusal(http_rig.connect(signed_in("bob")).call())["error"] == "already_applied"


def test_credentials_with_no_principal_are_not_taken_for_one_caller(http_rig):
    host = http_rig.start(config()).connect({"Authorization": "Bearer a"})
    assert refusal(host.call())["error"] == "misconfigured"
    assert "set principal" in http_rig.log
    assert "result" in host.call("list_issues", {"repo": "shop"})


def test_a_refreshed_token_makes_no_new_operation(http_rig):
    http_rig.plan("die")
    host = http_rig.start(config("on_repeat: return; wait: 30s", BY_HEADER)).connect(
        signed_in("ann")
    )
    assert refusal(host.call())["error"] == "outcome_unknown"
    http_rig.expire("Bearer ann-1")
    assert number(http_rig.connect(signed_in("ann", "2")).call()) == 1
    assert (len(http_rig.issues), http_rig.verdicts) == (1, [APPLIED])


@pytest.mark.parametrize("has_listed", [False, True])
def test_a_401_reaches_the_host_and_its_retry_goes_out(http_rig, has_listed):
    host = http_rig.start(config("rate: {calls: 9, per: 1h}", BY_HEADER)).connect(signed_in("ann"))
    if has_listed:
        host.tools()
    http_rig.expire("Bearer ann-1")
    host.start_call()
    eventually(lambda: host.responses[-1][0] == 401)
    assert "invalid_token" in host.responses[-1][1]["WWW-Authenticate"]
    host.headers |= signed_in("ann", "2")
    assert number(host.call()) == 1


def test_a_probe_waits_for_its_own_callers_next_request(http_rig):
    http_rig.plan("hold")
    http_rig.start(config("", BY_HEADER)).connect(signed_in("ann")).start_call()
    eventually(lambda: http_rig.issues)
    http_rig.process.kill()
    bob = http_rig.start(config("", BY_HEADER)).connect(signed_in("bob"))
    assert http_rig.ends("indeterminate/outcome_unknown")
    bob.tools()
    assert not http_rig.received("tools/call", "list_issues")

    http_rig.connect(signed_in("ann", "2"))
    assert http_rig.ends(APPLIED)
    probes = http_rig.received("tools/call", "list_issues")
    assert {probe["headers"]["authorization"] for probe in probes} == {"Bearer ann-2"}
    assert not any("cookie" in message["headers"] for message in http_rig.received())


def test_with_a_credential_of_their_own_probes_wait_for_nobody(http_rig):
    flags = "--probe-header", "Authorization: Bearer {env.READER}"
    host = http_rig.start(config("", BY_HEADER), *flags, READER="r").connect(signed_in("ann"))
    host.call()
    assert http_rig.ends(APPLIED)
    for probe in http_rig.received("tools/call", "list_issues"):
        assert (probe["headers"]["authorization"], probe["headers"]["x-user"]) == (
            "Bearer r",
            "ann",
        )
        assert probe["headers"]["mcp-session-id"] != host.headers["Mcp-Session-Id"]
    (write,) = http_rig.received("tools/call", "create_issue")
    assert write["headers"]["authorization"] == "Bearer ann-1"


def test_a_redirect_is_not_followed(http_rig):
    http_rig.server[1] += "/moved"
    host = http_rig.start().connect(signed_in("ann"), revision=MODERN)
    assert "redirects" in host.call()["error"]["message"]
    assert "Location" not in host.responses[-1][1]
    assert not http_rig.received()


def test_a_server_that_is_down_has_had_no_call(new_rig):
    rig = new_rig("stdio to http")
    rig.server[1] = f"http://127.0.0.1:{free_port()}/mcp?key=MARKER"
    host = rig.start().connect(revision=MODERN)
    assert "not sent" in host.call()["error"]["message"]
    assert rig.ends("verified_not_applied/refused")
    assert "MARKER" not in rig.log + "".join(host.lines)


def test_a_gateways_error_may_have_come_after_the_effect(http_rig):
    http_rig.plan("502")
    host = http_rig.start(config(probe=False)).connect()
    host.start_call()
    eventually(lambda: host.responses[-1][0] == 502)
    assert refusal(host.call())["error"] == "outcome_unknown"


def test_for_a_host_on_stdio_a_session_is_renewed_and_ended(new_rig):
    rig = new_rig("stdio to http")
    host = rig.start(config(probe=False), "--header", "Authorization: Bearer t").connect()
    host.tools()
    rig.expire(rig.received("tools/list")[0]["headers"]["mcp-session-id"])
    assert number(host.call()) == 1
    host.close()
    rig.process.wait()
    headers = rig.received("tools/call")[0]["headers"]
    assert (headers["authorization"], headers["mcp-protocol-version"]) == ("Bearer t", "2025-11-25")
    assert eventually(lambda: rig.written("deleted")) == [headers["mcp-session-id"]]


def test_each_session_has_a_process_that_ends_with_it(new_rig):
    rig = new_rig("http to stdio").start()
    one, two = rig.connect(), rig.connect()
    first, second = rig.written("pids")
    assert one.request("DELETE") == 200
    eventually(lambda: not is_running(first))
    assert (one.request("POST", PING), two.request("POST", PING)) == (404, 200)
    rig.process.terminate()
    assert rig.process.wait() == 0
    assert not is_running(second)


def test_headers_that_contradict_the_body_are_refused(new_rig):
    rig = new_rig("http to stdio").start()
    host = rig.connect({"Mcp-Name": "list_issues"}, revision=MODERN)
    assert (host.call()["error"]["code"], host.responses[-1][0]) == (-32020, 400)
    assert (host.ask("no/such")["error"]["code"], host.responses[-1][0]) == (-32601, 404)
    assert not rig.issues


def test_one_stateless_host_cannot_cancel_anothers_request(new_rig):
    rig = new_rig("http to stdio")
    rig.plan("hold")
    rig.start()
    one, other = rig.connect(revision=MODERN), rig.connect(revision=MODERN)
    running = one.start_call("create_issue", ISSUE)
    eventually(lambda: rig.issues)
    other.cancel(running)
    rig.release()
    assert number(one.answer(running)) == 1


def test_a_port_in_use_is_named(http_rig):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        http_rig.listens = False
        assert http_rig.start(None, "--listen", str(taken.getsockname()[1])).process.wait() == 2
    assert "address already in use" in http_rig.log.lower()


def test_a_server_that_is_slow_to_start_still_names_the_session(http_rig):
    impatient = http_rig.with_constant("http_reply", "_KEEP_ALIVE", 0)
    http_rig.plan("cold start")
    host = http_rig.start(**impatient).connect(revision=None)
    opening = host.start("initialize", {"protocolVersion": "2025-11-25"})
    eventually(lambda: not http_rig.tracker.lines("faults"))
    http_rig.release()
    host.answer(opening)
    assert "Mcp-Session-Id" in host.headers


def test_no_probe_goes_out_without_the_headers_that_a_function_reads(http_rig, tmp_path):
    (tmp_path / "who.py").write_text("def calls(call):\n    return call.context.get('X-User')")
    http_rig.plan("hold,die")
    text = config("", "proxy: {hold: 0}\nprincipal: {fn: 'who:calls'}")
    host = http_rig.start(text, PYTHONPATH=str(tmp_path)).connect({"X-User": "ann"})
    host.start_call()
    eventually(lambda: http_rig.issues)
    http_rig.expire(host.headers["Mcp-Session-Id"])
    http_rig.release()
    eventually(lambda: "no open session" in http_rig.log)
    http_rig.connect({"X-User": "ann"})
    assert http_rig.ends(APPLIED)
    assert {message["headers"].get("x-user") for message in http_rig.received()} == {"ann"}
