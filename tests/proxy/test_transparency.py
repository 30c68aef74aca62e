import json

from tests.support.proxy import ISSUE, MODERN, config, number
from tests.support.world import eventually

ODD = '{"n": 0.10000000000000000555, "big": 1234567890123456789012345, "half": "\\ud83d\\\\ud83d"}'


def say(host, *lines):
    return host.start("test/say", {"lines": lines})


def test_what_is_not_ours_passes_both_ways_byte_for_byte(any_rig):
    host = any_rig.start(config()).connect()
    said = [
        f'{{"jsonrpc":"2.0","method":"notifications/message","params":{ODD},"x-new":1}}',
        f'{{"jsonrpc":"2.0", "id":"s1", "method":"vendor/ask", "params":{ODD}}}',
        f'{{"result":{ODD},"x-new":[1.0],"id":"é","jsonrpc":"2.0"}}',
    ]
    params = json.dumps({"lines": said})
    asked = f'{{"method":"test/say", "x-new":{ODD}, "params":{params},"id":"\\u00e9"}}'
    host.send(asked)
    host.answer("é")
    assert host.lines[1:] == said

    told = (
        f'{{"jsonrpc":"2.0","id":"s1","result":{ODD}}}',
        '{"jsonrpc":"2.0","method":"vendor/news"}',
    )
    for message in told:
        host.send(message, wait=True)
    eventually(lambda: any_rig.received("vendor/news"))
    assert [message["text"] for message in any_rig.received()][-3:] == [asked, *told]


def test_a_guarded_call_changes_only_by_its_stamp_and_our_entry(rig):
    host = rig.start(config()).connect()
    arguments = '{"repo":"shop","title":"T","body":"B","amount":0.10000000000000000555}'
    params = f'{{"name":"create_issue","arguments":{arguments},"_meta":{{"a/b":1.50}},"x":1e400}}'
    host.send(f'{{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{params},"y":2}}')
    assert number(host.answer(7)) == 1

    (call,) = rig.received("tools/call", "create_issue")
    for kept in ('"amount":0.10000000000000000555', '"a/b":1.50', '"x":1e400', '"y":2', '"id":7'):
        assert kept in call["text"]
    assert call["params"]["_meta"].keys() == {"a/b", "otel-effects/call"}
    assert call["params"]["arguments"]["body"] == f"B <!-- {rig.records[0].subject.id} -->"


def test_with_no_config_it_observes_and_asks_nothing_of_its_own(any_rig):
    any_rig.plan("error")
    host = any_rig.start().connect()
    assert host.call()["error"]["code"] == -32603
    assert number(host.call()) == 2
    assert [message["method"] for message in any_rig.received()][2:] == ["tools/call"] * 2
    assert any_rig.ends("unsafe_retry/blind_retry")


def test_a_tool_that_is_listed_as_read_only_makes_no_operation(rig):
    host = rig.start().connect()
    assert host.tools()["list_issues"]["x-vendor"] == 1
    host.call("list_issues", {"repo": "shop"})
    host.call()
    assert rig.ends("indeterminate/acknowledged")


def test_the_stateless_revision_needs_no_handshake(any_rig):
    host = any_rig.start(config("on_repeat: return; repeats: refuse")).connect(revision=MODERN)
    first, second = host.call(), host.call()
    assert (number(first), number(second), second["result"]["resultType"]) == (1, 1, "complete")
    assert any_rig.ends("verified_applied/probe")
    for probe in any_rig.received("tools/call", "list_issues"):
        assert probe["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] == MODERN
        assert probe["headers"] is None or probe["headers"]["mcp-name"] == "list_issues"


def test_a_slow_call_holds_up_no_other(any_rig):
    any_rig.plan("hold")
    host = any_rig.start(config()).connect()
    slow = host.start_call()
    eventually(lambda: any_rig.issues)
    assert number(host.call("create_issue", ISSUE | {"title": "Another"})) == 2
    assert not host.answers(slow)
    any_rig.release()
    assert number(host.answer(slow)) == 1


def test_stateless_hosts_that_share_a_process_get_their_own_answers_and_progress(new_rig):
    rig = new_rig("http to stdio").start()
    hosts = [rig.connect(revision=MODERN) for _ in range(2)]
    for n, host in enumerate(hosts):
        assert host.start("test/progress", {"n": n, "_meta": {"progressToken": "p"}}) == 1
    eventually(lambda: len(rig.received()) == 2)
    rig.release()
    for n, host in enumerate(hosts):
        assert host.answer(1)["result"] == {"n": n}
        assert json.loads(host.lines[0])["params"] == {"progressToken": "p", "progress": n}
    assert len(rig.written("pids")) == 1


def test_each_call_of_a_batch_is_guarded(any_rig):
    host = any_rig.start(config("wait: 30s")).connect(revision="2025-03-26")
    call = {"jsonrpc": "2.0", "method": "tools/call"}
    params = {"name": "create_issue", "arguments": ISSUE}
    host.send(json.dumps([call | {"id": n, "params": params} for n in (5, 6)]))
    answers = json.loads(eventually(lambda: host.lines[1:])[0])
    assert sorted(answer["id"] for answer in answers) == [5, 6]
    assert len(any_rig.issues) == 1


def test_lines_as_other_systems_write_them(rig):
    host = rig.start().connect(revision=None)
    host.send('\ufeff{"jsonrpc":"2.0","id":"a","method":"tools/list"}\r\n\r\n  ')
    assert "tools" in host.answer("a")["result"]
    say(host, "", '{"jsonrpc":"2.0","id":$ID,"result":{}}\r')
    assert host.answer(1)["result"] == {}
    assert len(host.lines) == 2


def test_only_protocol_goes_to_stdout(rig, tmp_path):
    (tmp_path / "noisy.py").write_text(
        "print('hello')\ndef find(op):\n    print('hi')\n    return [1]"
    )
    text = config("probe: {fn: 'noisy:find', authority: partial}", probe=False)
    host = rig.start(text, PYTHONPATH=str(tmp_path), OTEL_TRACES_EXPORTER="console").connect()
    say(host, "Server ready!", '{"level": 30}', '{"jsonrpc":"2.0","id":$ID,"result":{}}')
    host.call()
    assert rig.ends("verified_applied/probe")
    host.close()
    assert rig.process.wait() == 0
    assert [json.loads(line)["id"] for line in host.lines] == [1, 2, 3]
    assert "hello" in rig.log
    assert "execute_tool create_issue" in rig.log
