import json

import pytest

from tests.support.proxy import ISSUE, MODERN, config, number, refusal
from tests.support.world import eventually

TRACE = "00-{}-b7ad6b7169203331-01"
APPLIED = "verified_applied/probe"


def lose_an_answer(rig, host, **params):
    before = len(rig.issues)
    rig.plan("lose")
    lost = host.start_call(**params)
    eventually(lambda: len(rig.issues) > before)
    host.cancel(lost)
    return lost


def test_a_repeat_after_a_lost_answer_gets_the_result_and_is_not_sent(any_rig):
    host = any_rig.start(config("wait: 30s; on_repeat: return")).connect()
    lost = lose_an_answer(any_rig, host)
    assert number(host.call()) == 1
    assert (len(any_rig.issues), any_rig.verdicts) == (1, [APPLIED])
    assert not host.answers(lost)


def test_a_repeat_after_the_proxy_was_killed_is_not_sent(any_rig):
    any_rig.plan("hold")
    any_rig.start(config("wait: 30s")).connect().start_call()
    eventually(lambda: any_rig.issues)
    said = refusal(any_rig.reconnect(kill=True).call())
    assert (said["error"], said["verified"], said["ref"]) == ("already_applied", True, "1")
    assert (len(any_rig.issues), any_rig.verdicts) == (1, [APPLIED])


def test_a_restart_on_postgresql(new_rig, postgres):
    rig = new_rig(store=postgres.new_database())
    lose_an_answer(rig, rig.start(config("wait: 30s; on_repeat: return")).connect())
    assert number(rig.reconnect(kill=True).call()) == 1
    assert (len(rig.issues), rig.verdicts) == (1, [APPLIED])


def test_a_request_that_was_dropped_goes_out_again_once_the_probe_proves_it(rig):
    rig.plan("drop,lose")
    host = rig.start(config("wait: 30s; settle: 0.2s", authority="authoritative")).connect()
    dropped = host.start_call()
    eventually(lambda: rig.received("tools/call", "create_issue"))
    host.cancel(dropped)
    assert number(host.call()) == 1
    assert rig.ends(APPLIED)


def test_a_heard_success_blocks_only_its_own_connection(any_rig):
    host = any_rig.start(config()).connect()
    assert number(host.call()) == 1
    assert refusal(host.call())["error"] == "already_applied"
    assert number(any_rig.reconnect().call()) == 2


def test_an_unknown_outcome_blocks_every_connection(rig):
    lose_an_answer(rig, rig.start(config(probe=False)).connect())
    assert rig.ends("indeterminate/outcome_unknown")
    for _ in range(2):
        assert refusal(rig.reconnect().call())["error"] == "outcome_unknown"
    assert len(rig.issues) == 1


def test_a_cancellation_waits_for_the_answer_which_nobody_has_then_heard(any_rig):
    any_rig.plan("hold")
    host = any_rig.start(config("on_repeat: return", "proxy: {hold: 60s}", probe=False)).connect()
    cancelled = host.start_call()
    eventually(lambda: any_rig.issues)
    host.cancel(cancelled)
    host.tools()
    any_rig.release()
    assert any_rig.ends("indeterminate/acknowledged")
    assert not host.answers(cancelled) + any_rig.received("notifications/cancelled")

    assert number(any_rig.reconnect().call()) == 1  # Now a caller has heard of it.
    assert number(any_rig.reconnect().call()) == 2


def test_a_cancellation_is_passed_on_after_the_hold(any_rig):
    host = any_rig.start(config("", "proxy: {hold: 0.2s}", probe=False)).connect()
    lost = lose_an_answer(any_rig, host)
    (passed,) = eventually(lambda: any_rig.received("notifications/cancelled"))
    assert passed["params"] == {"requestId": lost, "reason": "too slow"}
    assert any_rig.ends("indeterminate/outcome_unknown")


def test_the_cancellation_of_an_observed_call_is_not_held(rig):
    lose_an_answer(rig, rig.start("proxy: {hold: 1h}").connect())
    assert eventually(lambda: rig.received("notifications/cancelled"))


def test_a_cancelled_waiter_is_never_sent(rig):
    rig.plan("hold,mismatch")
    host = rig.start(config("wait: 60s")).connect()
    first = host.start_call()
    eventually(lambda: rig.issues)
    host.cancel(waiter := host.start_call())
    host.tools()
    rig.release()
    assert host.answer(first)["error"]["code"] == -32020
    host.close()
    rig.process.wait()
    assert len(rig.received("tools/call", "create_issue")) == 1
    assert not host.answers(waiter) + rig.received("notifications/cancelled")


def test_a_cancellation_that_crosses_the_answer_leaves_it_unheard(rig):
    rig.plan("hold")
    patient = rig.with_constant("deliveries", "_CROSSING", 600)
    host = rig.start(config(probe=False), **patient).connect()
    crossed = host.start_call()
    eventually(lambda: rig.issues)
    rig.release()
    host.answer(crossed)
    host.cancel(crossed)
    host.tools()
    assert refusal(rig.reconnect().call())["error"] == "already_applied"


@pytest.mark.parametrize("server", ["stdio", "http"])
def test_a_stateless_host_that_resends_after_a_broken_stream_gets_the_result(new_rig, server):
    rig = new_rig(f"http to {server}")
    rig.plan("hold")
    host = rig.start(config("wait: 30s; on_repeat: return", "proxy: {hold: 60s}")).connect(
        revision=MODERN
    )
    host.start_call()
    eventually(lambda: rig.issues)
    host.close()
    host.tools()
    rig.release()
    assert number(host.call()) == 1
    assert len(rig.issues) == 1
    assert "with no run" in rig.log


def test_a_server_that_never_answers_is_given_up(rig):
    rig.plan("lose")
    host = rig.start(config("", "proxy: {timeout: 0.3s}", probe=False)).connect()
    assert refusal(host.call())["error"] == "outcome_unknown"
    assert eventually(lambda: rig.received("notifications/cancelled"))


def test_a_named_run_outlasts_connections_and_is_kept_apart_from_others(rig):
    host = rig.start(config("", "proxy: {run: host.chat}")).connect()
    assert number(host.call(_meta={"host": {"chat": "a"}})) == 1
    host = rig.reconnect()
    assert refusal(host.call(_meta={"host": {"chat": "a"}}))["error"] == "already_applied"
    assert number(host.call(_meta={"host.chat": 7})) == 2
    assert [record.subject.run_id for record in rig.records] == ["a", "7"]


def test_a_trace_is_a_run_but_a_new_trace_does_not_free_an_unknown_outcome(rig):
    host = rig.start(config(probe=False)).connect()
    one, two, three = ({"traceparent": TRACE.format(digit * 32)} for digit in "123")
    assert number(host.call(_meta=one)) == 1
    assert refusal(host.call(_meta=one))["error"] == "already_applied"
    lose_an_answer(rig, host, _meta=two)
    assert rig.ends("indeterminate/acknowledged", "indeterminate/outcome_unknown")
    assert refusal(host.call(_meta=three))["error"] == "outcome_unknown"
    assert [record.subject.run_id for record in rig.records] == ["1" * 32, "2" * 32]


def test_repeats_on_purpose_follow_each_other_at_once(rig):
    patient = rig.with_constant("deliveries", "_LONGEST_WAIT", 600)
    host = rig.start(config("repeats: allow", probe=False), **patient).connect()
    assert [number(host.call()) for _ in range(20)] == list(range(1, 21))


def test_confirm_catches_a_false_success(rig):
    rig.plan("drop,lie")
    text = config("confirm: 30s; settle: 0.2s", authority="authoritative")
    assert refusal(rig.start(text).connect().call())["error"] == "false_success"


@pytest.mark.parametrize(
    ("fault", "option", "second"),
    [
        ("drop,fail", "rejected: {text: {contains: no good}}", None),
        ("drop,error", "rejected: {code: -32603}", None),
        ("drop,error", "rejected: {text: {contains: cannot do}}", None),
        ("drop,mismatch", "", None),
        ("fail", "", "outcome_unknown"),
        ("error", "", "outcome_unknown"),
        ("not ok", "", "outcome_unknown"),
        ("not ok", "failed: false", "already_applied"),
        ("ask", "", "outcome_unknown"),
    ],
)
def test_what_an_answer_says_of_the_effect(rig, fault, option, second):
    rig.plan(fault)
    host = rig.start(config(option, probe=False)).connect()
    assert "otel-effects" not in json.dumps(host.call())  # It is the server's own answer.
    assert (refusal(host.call())["error"] if second else number(host.call())) == (second or 1)


def test_the_round_that_answers_a_request_for_input_goes_out(rig):
    rig.plan("drop,ask")
    host = rig.start(config()).connect(revision=MODERN)
    state = host.call()["result"]["requestState"]
    assert number(host.call(requestState=state, inputResponses={})) == 1
    assert rig.ends(APPLIED)


def test_a_task_is_pending_until_the_host_has_fetched_its_result(rig):
    rig.plan("task")
    host = rig.start(config("on_repeat: return", probe=False)).connect()
    assert host.call(task={})["result"]["task"]["taskId"] == "t1"
    assert "in_flight" in host.call(task={})["error"]["message"]
    assert rig.ends("indeterminate/effect_pending")
    host.ask("tasks/result", {"taskId": "t1"})
    assert rig.ends("indeterminate/acknowledged")
    assert refusal(host.call())["error"] == "already_applied"


def test_a_call_that_does_not_fit_the_schema_can_be_corrected(rig):
    host = rig.start(config()).connect()
    said = refusal(host.call("create_issue", ISSUE | {"body": 5}))
    assert (said["error"], said["next"]) == ("invalid_arguments", "create_issue")
    assert "`body`" in said["message"]
    assert number(host.call("create_issue", ISSUE | {"key": None})) == 1


def test_a_keyed_write_is_sent_again_under_its_key_from_another_connection(rig):
    text = config("key_window: 1h; key_argument: key", probe=False).replace("one_shot", "keyed")
    lose_an_answer(rig, rig.start(text).connect())
    assert rig.ends("indeterminate/outcome_unknown")
    rig.reconnect().call()
    assert [issue["key"] for issue in rig.issues] == [rig.records[0].subject.id] * 2


def test_probes_run_after_the_host_has_gone_quiet(any_rig):
    host = any_rig.start(config()).connect()
    for title in "abcde":  # The last of these is on the list's third page.
        host.call("create_issue", ISSUE | {"title": title})
    assert any_rig.ends(*[APPLIED] * 5)


def test_the_next_start_takes_up_what_is_open(any_rig):
    any_rig.plan("hold")
    any_rig.start(config()).connect().start_call()
    eventually(lambda: any_rig.issues)
    any_rig.reconnect(kill=True)
    assert any_rig.ends(APPLIED)


def test_a_listening_proxy_probes_with_no_host_at_all(new_rig):
    rig = new_rig("http to stdio")
    rig.plan("hold")
    rig.start(config()).connect().start_call()
    eventually(lambda: rig.issues)
    rig.process.kill()
    assert rig.start(config()).ends(APPLIED)


def test_two_servers_with_one_tool_name_share_no_operation(rig, tmp_path):
    lose_an_answer(rig, rig.start(config(probe=False)).connect())
    (tmp_path / "other.yaml").write_text(config(probe=False))
    assert number(rig.start(None, "--config", str(tmp_path / "other.yaml")).connect().call()) == 2
    assert len({record.subject.service for record in rig.records}) == 2


@pytest.mark.parametrize("has_fetched", [False, True])
def test_a_tasks_success_is_heard_with_its_result_and_not_with_its_handle(rig, has_fetched):
    rig.plan("task")
    host = rig.start(config()).connect()
    host.call(task={})
    if has_fetched:
        host.ask("tasks/result", {"taskId": "t1"})
    assert rig.ends(APPLIED)
    rig.reconnect().call()
    assert len(rig.issues) == 1 + has_fetched


def test_an_ended_session_is_not_taken_for_an_absent_effect(http_rig):
    text = config("settle: 0.1s", authority="authoritative\n      not_found: {code: -32000}")
    http_rig.plan("hold,die")
    host = http_rig.start(text).connect()
    lost = host.start_call()
    eventually(lambda: http_rig.issues)
    http_rig.expire(host.headers["Mcp-Session-Id"])
    http_rig.release()
    host.answer(lost)
    assert http_rig.ends(APPLIED)  # In a session of the proxy's own.
    assert "turned down a call of list_issues with HTTP 404" in http_rig.log


def test_on_stdio_a_probe_names_its_caller_as_the_host_did(rig):
    host = rig.start(config("", "principal: {context: user}")).connect()
    host.call(_meta={"user": "ann", "progressToken": 1, "other": 2})
    assert rig.ends(APPLIED)
    meta = rig.received("tools/call", "list_issues")[0]["params"]["_meta"]
    assert (meta["user"], meta.keys()) == ("ann", {"user", "otel-effects/call"})


@pytest.mark.parametrize("required", [["amount"], None])
def test_a_call_that_fits_the_schema_is_not_refused(rig, required):
    properties = {"amount": {"type": "number", "multipleOf": 0.01}}
    schema = {"type": "object", "properties": properties, "required": required}
    rig.tracker.append("more tools", {"name": "pay", "inputSchema": schema})
    host = rig.start("tools: {pay: {class: one_shot, identity: all, mode: enforce}}").connect()
    assert number(host.call("pay", {"amount": 19.99})) == 1
    assert refusal(host.call("pay", {"amount": 19.995}))["error"] == "invalid_arguments"
