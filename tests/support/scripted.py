"""Runs the shared suites on a framework for which a test gives one function, `talk`.

`talk(tools, script, then=nothing)` gives a real agent the tools, which are functions or the
framework's own, and a model that follows the `Script`. It calls `then()` on a thread before its
event loop ends. The conversation's id is "chat-1".
"""

import json
import sys
from pathlib import Path
from types import ModuleType

import pytest

import otel_effects
from otel_effects import effect, run
from otel_effects.testing import check_contract
from tests.support.fake_issues import Tracker
from tests.support.framework_contract import Read, both_kinds, verdicts_from_spans
from tests.support.mailroom import ENFORCED, HELLO
from tests.support.probe_contract import BUG, ROOT, ToolProbeContract, nothing
from tests.support.probe_contract import Tracker as ProbedTracker
from tests.support.shown_contract import TOOLS


class Script:
    """The calls that a model makes, one at a time, and what it is sent."""

    def __init__(self, calls):
        self.calls, self.made = list(calls), 0
        self.reads, self.seen = [], {}

    def next_call(self, read=None):
        """The id, name and arguments of the next call, or None. `read` answers the last one."""
        if read is not None and len(self.reads) < self.made:
            self.reads.append(read if isinstance(read, Read) else Read(read))
        if self.made == len(self.calls):
            return None
        name, arguments = self.calls[self.made]
        self.made += 1
        return f"call_{self.made}", name, json.loads(json.dumps(arguments))


def calling(name, *calls):
    return Script((name, arguments) for arguments in calls)


class Talking:
    def read(self, tools, script, **options):
        self.talk(tools, script, **options)
        return script.reads


class OneTool(Talking):
    """For `FrameworkContract` and `LayersContract`."""

    def drive(self, function, calls):
        return self.read([function], calling(function.__name__, *calls))


class SeveralTools(Talking):
    """For `ToolProbeContract`."""

    def drive(self, functions, name, calls, then=nothing):
        return self.read(functions, calling(name, *calls), then=then)


class Showing:
    """For `ShownContract`. A subclass gives `ask(tools, script, who)` in place of `talk`."""

    def converse(self, calls, who):
        self.ask(TOOLS, script := Script(calls), who)
        return script.seen, [read.text for read in script.reads]


class AgentContract(OneTool):
    """A subclass also gives `tool(function)` and `agent(tool)`, which make the framework's."""

    span_scope = "otel_effects"  # Of the one span that a call has.
    run_id = "chat-1"

    @both_kinds
    def test_a_call_has_one_span_in_the_conversations_run(self, instrument, mail, kind):
        world = instrument()
        self.drive(mail.tool(kind), [HELLO])
        (span,) = [span for span in world.spans() if span.name == "execute_tool send_email"]
        assert (span.instrumentation_scope.name, span.attributes["effect.attempt"]) == (
            self.span_scope,
            1,
        )
        assert world.records()[0].subject.run_id == self.run_id

    def test_a_call_that_lacks_an_argument_is_no_attempt(self, instrument, mail, caplog):
        def send_email(to: str, body: str) -> str:
            """Send an email."""
            return mail.send_email(to, body)

        world = instrument(ENFORCED)
        reads = self.drive(send_email, [{"to": HELLO["to"]}, HELLO])
        assert (reads[-1].text, len(mail.sent)) == ("sent", 1)
        assert (len(world.only.history.attempts), "being seen" in caplog.text) == (1, False)

    def test_one_tool_serves_before_during_and_after_instrumenting(self, instrument, mail):
        tool = self.tool(mail.tool("sync"))
        for number, config in enumerate([None, ENFORCED, None, ENFORCED]):
            mail.reset()
            if config:
                instrument(config)
            with run(f"run-{number}"):
                self.read([tool], calling("send_email", HELLO, HELLO))
            assert len(mail.sent) == (1 if config else 2)
            if config:
                otel_effects.uninstrument()

    @pytest.mark.parametrize("holder", ["tool", "agent"])
    def test_verify_finds_the_tool(self, tmp_path, monkeypatch, holder):
        tracker = Tracker()

        def open_issue(title: str) -> str:
            """Open an issue."""
            return tracker.write(title)

        app = ModuleType("an_app")
        tool = self.tool(open_issue)
        app.find, app.held = tracker.by_mark, tool if holder == "tool" else self.agent(tool)
        monkeypatch.setitem(sys.modules, "an_app", app)
        (config := tmp_path / "c.yaml").write_text(
            "tools: {open_issue: {class: one_shot, probe: {fn: 'an_app:find', authority: partial}}}"
        )
        report = check_contract("open_issue", {"title": "It broke"}, app=app, config=config)
        assert (report.left[0].refs, len(tracker.issues)) == (["T-1"], 1)


class ContextContract(OneTool):
    """A subclass gives `with_context(mail)`: a `send_email` that takes the framework's objects."""

    def test_the_frameworks_objects_are_no_part_of_the_request(self, instrument, mail, caplog):
        instrument()
        send_email = effect("one_shot", identity="all")(self.with_context(mail))
        with run("conversation"):
            reads = [self.drive(send_email, [HELLO])[0] for _ in range(2)]
        assert (reads[0].text, reads[1].refusal["error"]) == ("sent", "already_applied")
        assert (len(mail.sent), "otel-effects" in caplog.text) == (1, False)


# `python -c SERVER FILE`. It is not instrumented. It dies once it has stored the title "Fatal".
SERVER = """
import json, os, sys
from pathlib import Path
from tests.support.mcp_shop import Server
server, file = Server("tracker", log_level="CRITICAL"), Path(sys.argv[1])
file.touch()

@server.tool()
def create_issue(title: str, body: str) -> str:
    with file.open("a") as out:
        print(body, file=out)
    if title == "Fatal":
        os._exit(1)
    if title == "Lost":
        raise TimeoutError
    return json.dumps({"ok": False}) if title == "Failed" else "opened"

@server.tool()
def list_issues() -> str:
    return json.dumps([{"number": n, "body": b} for n, b in enumerate(file.open())])

@server.tool()
def wipe() -> str:
    return "wiped"

server.run()
"""
MCP_CONFIG = """
hide: [PREFIXwipe]
tools:
  PREFIXlist_issues: {class: read}
  PREFIXcreate_issue:
    class: one_shot
    mode: enforce
    identity: [title]
    settle: 1m
    on_repeat: return
    stamp: {body: "{body} {op.id}"}
    probe:
      tool: PREFIXlist_issues
      match: {body: {contains: "{op.id}"}}
      id_field: number
      authority: authoritative
"""


class McpContract:
    """A subclass gives `talk_to_server(command, prefix, script)`, which uses its MCP tools."""

    @pytest.mark.slow
    @pytest.mark.parametrize("prefix", ["", "hub"])
    def test_an_mcp_call_is_one_operation(self, instrument, tmp_path, prefix):
        start = f"{prefix}_" if prefix else ""
        world, issues = instrument(MCP_CONFIG.replace("PREFIX", start)), tmp_path / "issues"
        titles = "Bug", "Lost", "Failed", "Fatal"
        calls = [(f"{start}create_issue", {"title": title, "body": "b"}) for title in titles]
        script = Script([(f"{start}wipe", {}), *(call for call in calls for _ in range(2))])
        command = {"command": sys.executable, "args": ["-c", SERVER, str(issues)], "cwd": ROOT}
        with run("conversation"):
            self.talk_to_server(command, prefix or None, script)

        hidden, first, repeat, _, lost, _, failed, *fatal = script.reads
        assert (hidden.refusal["error"], f"{start}wipe" in script.seen) == ("scope_denied", False)
        assert ("opened" in first.text, repeat) == (True, first)
        # A repeat of a call that has failed reads the entry that the probe has found.
        assert ["number" in read.text for read in (lost, failed)] == [True] * 2
        assert all("outcome_unknown" in read.text or "number" in read.text for read in fatal)
        assert len(Path(issues).read_text().splitlines()) == 4
        written = [one for one in world.assessments() if one.history.live]
        assert [len(one.history.attempts) for one in written] == [1] * 4
        assert [attempts for _, attempts in verdicts_from_spans(world) if attempts] == [1] * 4


class ApprovingProbeContract(SeveralTools, ToolProbeContract):
    """A subclass gives `needing_approval(function)`, a tool that asks a person before it runs."""

    def test_a_probe_gives_no_approval(self, world):
        tracker = ProbedTracker("lose")
        create_issue, list_issues, _ = tracker.tools()
        tools = [create_issue, self.needing_approval(list_issues)]
        _, second = self.drive(tools, "create_issue", [BUG, BUG])
        assert (second.refusal["error"], tracker.readers) == ("outcome_unknown", [])


def check_a_pause_was_no_attempt(world, mail, script):
    """After a call has paused for approval, been resumed, and been made once more."""
    first, second = script.reads
    assert (first.text, second.refusal["error"], len(mail.sent)) == ("sent", "already_applied", 1)
    assert (len(world.only.history.attempts), world.only.reason) == (1, "acknowledged")
