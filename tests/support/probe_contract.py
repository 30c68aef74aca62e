"""What every adapter must do for a probe that is another tool. A subclass gives `drive`.

`drive(functions, name, calls, then)` gives a real agent the functions as tools, and has a scripted
model make those calls of the tool `name`. It calls `then()` on a thread before any connection
closes, and returns what the model read after each call.
"""

import asyncio
import functools
import sys
from contextvars import ContextVar
from pathlib import Path

import pytest
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

from otel_effects import run
from otel_effects.runtime.engine import using
from tests.support.configured import configured
from tests.support.framework_contract import both_kinds
from tests.support.mcp_contract import read

ROOT = Path(__file__).parents[2]
CONFIG = """
tools:
  list_issues: {class: read}
  create_issue:
    class: one_shot
    mode: enforce
    identity: [repo, title]
    settle: 1m
    stamp: {body: "{body} <!-- {op.id} -->"}
    probe:
      tool: list_issues
      arguments: {repo: "{repo}"}
      items: issues
      match: {body: {contains: "{op.id}"}}
      id_field: number
      authority: authoritative
"""
BUG = {"repo": "shop", "title": "Bug", "body": "It fails"}
ACCOUNT = ContextVar("account", default=None)


class Tracker:
    """The provider. Each of `faults` spoils one write: "lose" its answer, or "drop" it."""

    def __init__(self, *faults):
        self.issues, self.faults, self.readers = [], list(faults), []

    def tools(self, kind="sync"):
        def create_issue(repo: str, title: str, body: str) -> dict:
            """Open an issue."""
            fault = self.faults.pop(0) if self.faults else None
            if fault != "drop":
                self.issues.append({"number": len(self.issues) + 1, "repo": repo, "body": body})
            if fault:
                raise TimeoutError("no answer")
            return self.issues[-1]

        def list_issues(repo: str) -> dict:
            """List the issues."""
            self.readers.append(ACCOUNT.get())
            return {"issues": [issue for issue in self.issues if issue["repo"] == repo]}

        def ping(text: str) -> str:
            """Answer."""
            return text

        functions = [create_issue, list_issues, ping]
        return functions if kind == "sync" else [*map(_as_async, functions)]


def _as_async(function):
    async def call(*args, **kwargs):
        return function(*args, **kwargs)

    return functools.wraps(function)(call)


# A server on either SDK that loses every answer: `python -c SERVER FILE`. It is not instrumented.
SERVER = """
import sys
from tests.support.mcp_shop import Server
server, issues = Server("tracker", log_level="CRITICAL"), []

@server.tool()
def create_issue(repo: str, title: str, body: str) -> str:
    issues.append({"number": len(issues) + 1, "body": body})
    with open(sys.argv[1], "a") as file:
        print(body, file=file)
    raise TimeoutError

@server.tool()
def list_issues(repo: str) -> dict:
    return {"issues": issues}

server.run()
"""


def server_command(folder):
    return {"command": sys.executable, "args": ["-c", SERVER, str(folder / "issues")], "cwd": ROOT}


def check_a_client_probes_until_it_closes(world, folder, caplog):
    async def main():
        async with (
            stdio_client(StdioServerParameters(**server_command(folder)), sys.__stderr__) as pipes,
            ClientSession(*pipes) as session,
        ):
            await session.initialize()
            calls = BUG, BUG, BUG | {"title": "Another"}
            reads = [read(await session.call_tool("create_issue", call)) for call in calls]
        await asyncio.to_thread(world.wait, 5)
        return reads

    with configured(folder, "hide: [list_issues]\n" + CONFIG), run("conversation"):
        assert asyncio.run(main())[1].refusal["error"] == "already_applied"
    assert len((folder / "issues").read_text().splitlines()) == 2
    by_verdict = {one.verdict: one.history.readings for one in world.assessments()}
    assert (by_verdict.keys(), [*by_verdict["indeterminate"]]) == (
        {"verified_applied", "indeterminate"},
        [],
    )
    assert "no open session" in caplog.text


def nothing():
    return None


class ToolProbeContract:
    @pytest.fixture(autouse=True)
    def _configured(self, world, tmp_path):
        with configured(tmp_path, CONFIG), run("conversation"):
            yield

    @both_kinds
    def test_a_lost_answer_and_a_retry_make_one_effect(self, world, kind):
        tracker = Tracker("lose")
        _, second = self.drive(tracker.tools(kind), "create_issue", [BUG, BUG], nothing)
        assert (second.refusal["error"], second.refusal["verified"]) == ("already_applied", True)
        (issue,), (record,) = tracker.issues, world.records()
        assert issue["body"] == f"It fails <!-- {record.subject.id} -->"
        assert world.only.verdict == "verified_applied"
        assert not [span.name for span in world.spans() if "list_issues" in span.name]

    def test_a_dropped_request_is_found_absent_once_it_has_settled(self, world):
        tracker = Tracker("drop")
        self.drive(tracker.tools(), "create_issue", [BUG], lambda: world.wait(120))
        assert (tracker.issues, world.only.verdict) == ([], "verified_not_applied")

    def test_the_probe_has_its_callers_context_and_needs_no_mandate(self, world, tmp_path):
        policy = "hide: [list_issues]\nprincipal: {id: u1, role: clerk}\n"
        policy += "mandates: {clerk: {verbs: [create_issue]}}\n"
        tracker, token = Tracker("lose"), ACCOUNT.set("acme")
        with configured(tmp_path, policy + CONFIG):
            self.drive(tracker.tools(), "create_issue", [BUG, BUG], nothing)
        ACCOUNT.reset(token)
        assert (len(tracker.issues), world.only.verdict) == (1, "verified_applied")
        assert set(tracker.readers) == {"acme"}

    def test_after_a_restart_any_call_lets_the_probe_run(self, world):
        tracker = Tracker("lose")
        self.drive(tracker.tools(), "create_issue", [BUG], nothing)
        with world.another_process() as later, using(later.engine):
            later.wait(5)
            assert later.only.verdict == "indeterminate"
            self.drive(tracker.tools(), "ping", [{"text": "hi"}], later.reconcile)
            assert later.assessments()[0].verdict == "verified_applied"

    def test_another_accounts_empty_list_proves_no_absence(self, world):
        ours, other = Tracker("lose"), Tracker()
        self.drive(ours.tools(), "create_issue", [BUG], nothing)
        with world.another_process() as later, using(later.engine):
            self.drive(other.tools(), "ping", [{"text": "hi"}], lambda: later.wait(120))
            assert other.readers
            assert later.assessments()[0].verdict == "indeterminate"

    def test_an_agent_without_the_probing_tool_is_told_of(self, world, caplog):
        tracker = Tracker("lose")
        _, second = self.drive(tracker.tools()[:1], "create_issue", [BUG, BUG], nothing)
        assert (second.refusal["error"], len(tracker.issues)) == ("outcome_unknown", 1)
        (warning,) = (line for line in caplog.messages if line.startswith("otel-effects"))
        assert "list_issues" in warning
