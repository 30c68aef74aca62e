import gc
import json
import weakref
from types import ModuleType

import pytest
import yaml
from pydantic import BaseModel

from otel_effects import run
from otel_effects.config.loader import ConfigError, read_config
from otel_effects.contracts.errors import ContractError
from otel_effects.instrumentation import ToolCall, intercept
from otel_effects.instrumentation.tool_call import Sibling
from otel_effects.runtime.reconcile.sessions import Owner
from otel_effects.testing import Sandbox, check_contract
from tests.support.cli import cli
from tests.support.configured import configured
from tests.support.world import eventually

ANYONE = Owner(None, None)
BUG = {"repo": "shop", "title": "Bug", "body": "It fails"}
OTHERS = [{"number": number, "body": "another"} for number in (7, 8)]
PROBE = {
    "tool": "list_issues",
    "arguments": {"repo": "{repo}"},
    "items": "issues",
    "match": {"body": {"contains": "{op.id}"}},
    "id_field": "number",
    "authority": "authoritative",
}


def config(top=None, options=None, **probe):
    write = {
        "class": "one_shot",
        "mode": "enforce",
        "identity": ["repo", "title"],
        "settle": "1m",
        "stamp": {"body": "{body} {op.id}"},
        "probe": {name: value for name, value in (PROBE | probe).items() if value is not None},
    }
    tools = {"list_issues": {"class": "read"}, "create_issue": write | (options or {})}
    return yaml.safe_dump({"tools": tools, **(top or {})})


class Server:
    """A provider that loses each write's answer, and a session with its `list_issues`."""

    def __init__(self, answer=lambda issues, **_: {"issues": issues}, *, applies=True):
        self.issues, self.asked, self._answer, self._applies = [], [], answer, applies

    def reaches(self, tool):
        return tool == "list_issues"

    def call(self, tool, arguments):
        self.asked.append(arguments)
        return self._answer(list(self.issues), **arguments)

    def create(self, arguments=BUG, **details):
        def proceed(filled):
            issue = {**arguments, **filled, "number": len(self.issues) + 1}
            self.issues += [issue] * self._applies
            raise TimeoutError

        return self._intercept("create_issue", arguments, proceed, details)

    def ping(self, **details):
        return self._intercept("ping", {}, lambda _: "pong", details | {"read_only": True})

    def siblings(self, name):
        return Sibling(lambda arguments: self.call(name, arguments))

    def _intercept(self, name, arguments, proceed, details):
        given = {"name": name, "arguments": arguments, "proceed": proceed, **details}
        with run("r"):
            return intercept(ToolCall(framework="test", refuse=lambda refusal: refusal, **given))


@pytest.fixture
def verdict(world, tmp_path):
    """The verdict on one write whose answer is lost, once it has settled."""

    def verdict(server, call=BUG, **probe):
        world.engine.prober.sessions.offer(ANYONE, server)
        with configured(tmp_path, config(**probe)):
            server.create(call)
            world.wait(120)
        return world.only.verdict

    return verdict


def by_cursor(issues, after=None, **_):
    return {"issues": issues} if after else {"issues": OTHERS, "nextCursor": "c2"}


def by_number(issues, page, **_):
    return {"issues": {1: OTHERS, 2: issues}.get(page, [])}


def mcp_text(text, *, is_error=False):
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


def raising(*_, **__):
    raise LookupError("no such repo")


class Listing(BaseModel):
    issues: list[dict]
    has_more: bool


@pytest.mark.parametrize("applies", [True, False])
@pytest.mark.parametrize(
    ("answer", "pages"),
    [
        (by_cursor, {"parameter": "after", "cursor": "nextCursor"}),
        (by_number, {"parameter": "page", "first": 1}),
    ],
)
def test_pages_are_followed(verdict, answer, pages, applies):
    expected = "verified_applied" if applies else "verified_not_applied"
    assert verdict(Server(answer, applies=applies), pages=pages) == expected


@pytest.mark.parametrize(
    ("answer", "probe"),
    [
        (by_cursor, {}),
        (lambda *_, **__: Listing(issues=OTHERS, has_more=True), {}),
        (lambda *_, **__: {"issues": OTHERS}, {"arguments": {"limit": 2}}),
        (lambda *_, **__: mcp_text('{"issues": []}', is_error=True), {}),
        (lambda *_, **__: mcp_text("rate limited", is_error=True), {"not_found": {"text": "none"}}),
        (lambda *_, **__: "Something went wrong", {}),
        (lambda *_, **__: None, {}),
        (raising, {}),
    ],
    ids=["cursor", "model", "full", "error", "other error", "text", "nothing", "exception"],
)
def test_an_answer_that_may_be_incomplete_proves_no_absence(verdict, answer, probe):
    server = Server(answer)
    assert (verdict(server, **probe), bool(server.asked)) == ("indeterminate", True)


@pytest.mark.parametrize(
    "answer", [raising, lambda *_, **__: mcp_text("no such repo", is_error=True)]
)
def test_not_found_is_an_absence(verdict, answer):
    not_found = {"text": {"contains": "no such repo"}}
    assert verdict(Server(answer, applies=False), not_found=not_found) == "verified_not_applied"


@pytest.mark.parametrize("wrap", [str, mcp_text, lambda text: (text, None)])
def test_plain_text_is_one_entry(verdict, wrap):
    server = Server(lambda issues, **_: wrap("\n".join(issue["body"] for issue in issues)))
    match = {"text": {"contains": "{op.id}"}}
    assert verdict(server, items=None, id_field=False, match=match) == "verified_applied"


@pytest.mark.parametrize(("copies", "is_duplicate"), [(1, False), (2, True)])
def test_entries_with_no_id_are_counted(world, verdict, copies, is_duplicate):
    server = Server(lambda issues, **_: {"issues": [{"body": issues[0]["body"]}] * copies})
    verdict(server, id_field=False)
    assert len(world.only.history.refs) == copies
    assert ("duplicate" in f"{world.only.verdict} {world.only.reason}") is is_duplicate


def test_an_argument_keeps_its_type(verdict):
    server = Server()
    arguments = {"filter": {"labels": "{labels}", "board": "{board}"}, "open": True}
    verdict(server, BUG | {"labels": ["a b"], "board": 5}, arguments=arguments)
    assert server.asked[0] == {"filter": {"labels": ["a b"], "board": 5}, "open": True}


@pytest.mark.parametrize(("repo", "asked"), [("acme/shop", True), ("x OR 1", False), ("..", False)])
def test_only_a_plain_word_of_the_model_is_put_into_a_query(verdict, repo, asked):
    server = Server()
    found = verdict(server, BUG | {"repo": repo}, arguments={"query": "repo:{repo} is:open"})
    assert found == ("verified_applied" if asked else "indeterminate")
    assert server.asked[:1] == [{"query": f"repo:{repo} is:open"}] * asked


@pytest.mark.parametrize(
    ("probe", "problem"),
    [
        ({"tool": "create_issue"}, "class: read"),
        ({"tool": "undeclared"}, "class: read"),
        ({"tool": None}, "tool: required"),
        ({"match": {"state": "open"}}, "must tie an entry"),
        ({"pages": {"link": "next"}}, "has no links"),
        ({"arguments": ["repo"]}, "arguments: must map"),
        ({"arguments": {"key": "{api_key}"}}, "stored in the ledger"),
    ],
)
def test_a_wrong_probe_is_named(tmp_path, probe, problem):
    (path := tmp_path / "effects.yaml").write_text(config(**probe))
    with pytest.raises(ConfigError, match=problem):
        read_config(path)


def test_a_probe_waits_for_its_own_callers_session(world, tmp_path, caplog):
    ours, theirs, sessions = Server(), Server(), world.engine.prober.sessions
    top = {"tenant": {"context": "tenant"}, "principal": {"context": "user"}}
    for owner in (ANYONE, Owner("a", "bob"), Owner("b", "ann")):
        sessions.offer(owner, theirs)
    with configured(tmp_path, config(top)):
        ours.create(context={"tenant": "a", "user": "ann"})
        theirs.ping(context={"tenant": "a", "user": "bob"}, _siblings=theirs.siblings)
        world.wait(120)
        assert (theirs.asked, [*world.only.history.readings]) == ([], [])
        assert caplog.text.count("no open session with the tool list_issues") == 1
        sessions.offer(Owner("a", "ann"), ours)
        world.reconcile()
    assert (theirs.asked, world.only.verdict) == ([], "verified_applied")


def test_a_retry_makes_its_session_the_operations(world, tmp_path):
    server = Server(applies=False)
    with configured(tmp_path, config()):
        server.create()
        server.ping(_siblings=server.siblings)
        world.wait(120)
        assert (world.only.verdict, bool(server.asked)) == ("indeterminate", True)
        server.create(_siblings=server.siblings)
    assert len(world.only.history.dispatched) == 2


def test_an_entry_that_is_only_alike_in_another_session_verifies_nothing(world, tmp_path):
    ours, other = Server(applies=False), Server()
    other.issues.append(BUG | {"number": 1})
    with configured(tmp_path, config(match={"title": "{title}"})):
        ours.create()
        other.ping(_siblings=other.siblings)
        world.wait(120)
    assert (world.only.verdict, bool(other.asked)) == ("indeterminate", True)


def test_a_callers_next_call_wakes_the_reconciler(instrument):
    world, server = instrument(config()), Server()
    server.create()
    eventually(lambda: world.engine.prober.waiting)
    server.ping(_siblings=server.siblings)
    eventually(lambda: world.only.verdict == "verified_applied")


def test_a_session_is_let_go(world, tmp_path):
    server = Server()
    with configured(tmp_path, config()):
        server.create(_siblings=server.siblings)
        held, server = weakref.ref(server), None
        world.wait(3600)
        world.reconcile()
    gc.collect()
    assert (world.only.verdict, held()) == ("verified_applied", None)


def test_a_broken_adapter_harms_no_call(world, tmp_path):
    server = Server()
    with configured(tmp_path, config()):
        assert server.ping(_siblings=raising) == "pong"
        assert server.create(_siblings=raising).error == "outcome_unknown"
    assert len(server.issues) == 1


def test_a_lost_result_is_recovered_from_the_list(world, tmp_path):
    server = Server()
    with configured(tmp_path, config(options={"on_repeat": "return"})):
        server.create(_siblings=server.siblings)
        assert [server.create(_siblings=server.siblings)] == server.issues


APP = """
issues = []

def create_issue(repo: str, title: str, body: str):
    issues.append({"number": len(issues) + 1, "body": body})
    return issues[-1]

async def list_issues(repo: str):
    return {"issues": issues}
"""


def app_of(source):
    app = ModuleType("tracker_app")
    exec(source, vars(app))
    return app


def test_check_contract_finds_the_probing_tool_in_the_app(tmp_path):
    (path := tmp_path / "effects.yaml").write_text(config())
    with Sandbox():
        check_contract("create_issue", BUG, app=(app := app_of(APP)), config=path)
        assert len(app.issues) == 1
        blind = app_of(APP.replace('{"issues": issues}', '{"issues": []}'))
        with pytest.raises(AssertionError, match="found nothing"):
            check_contract("create_issue", BUG, app=blind, config=path)
        lacking = app_of(APP.replace("list_issues", "other"))
        with pytest.raises(ContractError, match=r"probe\.tool: list_issues"):
            check_contract("create_issue", BUG, app=lacking, config=path)
        assert lacking.issues == []


def test_verify_finds_it_too(tmp_path, monkeypatch):
    (path := tmp_path / "effects.yaml").write_text(config(options={"settle": 0.01}))
    (tmp_path / "probed_tracker.py").write_text(APP)
    monkeypatch.syspath_prepend(tmp_path)
    options = "--app", "probed_tracker", "--config", path, "--yes", "--json"
    done = cli("verify", "create_issue", "--arguments", json.dumps(BUG), *options)
    assert done.objects[0]["status"] == "passed"
