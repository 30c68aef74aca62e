import pytest

from otel_effects.config.loader import ConfigError, read_config
from otel_effects.config.proxy import Narrowing
from otel_effects.contracts.contract import undeclared
from otel_effects.proxy import verbs
from tests.support.proxy import ISSUE, MODERN, config, number, refusal

CLOSE = """
hide: [delete_repo]
tools:
  close_issue:
    class: one_shot
    identity: [number]
    mode: enforce
    rate: {calls: 2, per: 1h}
    narrows:
      tool: update_issue
      description: Close an issue.
      version: "1.2"
      fixed: {repo: shop, state: closed}
      required: {number: issue_number}
      optional: [reason]
"""


def test_a_verb_stands_in_place_of_its_broad_tool(any_rig):
    host = any_rig.start(CLOSE).connect(revision=MODERN)
    tools = host.tools()
    assert list(tools) == ["list_issues", "create_issue", "close_issue"]
    verb = tools["close_issue"]
    assert verb["description"] == "Close an issue.\n\nAt most 2 calls per hour."
    assert verb["_meta"]["otel-effects/verb"]["version"] == "1.2"
    assert verb["inputSchema"] == {
        "type": "object",
        "properties": {"number": {"type": "integer"}, "reason": {"enum": ["done", "duplicate"]}},
        "required": ["number"],
        "additionalProperties": False,
    }
    assert number(host.call("close_issue", {"number": 4, "reason": None})) == 1
    (call,) = any_rig.received("tools/call", "update_issue")
    assert call["params"]["arguments"] == {"repo": "shop", "state": "closed", "issue_number": 4}
    assert call["headers"] is None or call["headers"]["mcp-name"] == "update_issue"


def test_the_broad_tool_cannot_be_reached(rig):
    host = rig.start(CLOSE).connect()
    broad = {"repo": "shop", "issue_number": 1, "title": "Mine"}
    said = refusal(host.call("update_issue", broad))
    assert (said["error"], said["next"]) == ("scope_denied", "close_issue")
    assert refusal(host.call("delete_repo", {"repo": "shop"}))["error"] == "scope_denied"
    for other_name in ("edit_issue", "Update_Issue", "update_issue "):
        assert host.call(other_name, broad)["error"]["code"] == -32602
    for arguments in ({"number": 1, "state": "open"}, {"number": "1 OR 1"}, {"number": None}, {}):
        assert refusal(host.call("close_issue", arguments))["error"] == "invalid_arguments"
    assert not rig.received("tools/call")


def test_a_rate_holds_across_connections(rig):
    host = rig.start(CLOSE).connect()
    assert [number(host.call("close_issue", {"number": n})) for n in (1, 2)] == [1, 2]
    assert refusal(rig.reconnect().call("close_issue", {"number": 3}))["error"] == "rate_limited"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("state:", "stat:", "did you mean state?"), ("repo: shop, ", "", "update_issue needs repo")],
)
def test_a_verb_that_does_not_fit_the_server_is_off_and_says_so(rig, old, new, cause):
    host = rig.start(CLOSE.replace(old, new)).connect()
    assert list(host.tools()) == ["list_issues", "create_issue"]
    assert refusal(host.call("close_issue", {"number": 1}))["error"] == "misconfigured"
    assert cause in rig.log


def test_probes_use_a_hidden_or_limited_tool_freely(rig):
    limited = "{class: read, rate: {calls: 1, per: 1h}}"
    host = rig.start(config("confirm: 30s").replace("{class: read}", limited)).connect()
    for title in "ab":
        host.call("create_issue", ISSUE | {"title": title})
    assert "isError" not in host.call("list_issues", {"repo": "shop"})["result"]
    rig.start(config("confirm: 30s", "hide: [list_issues]")).connect().call()
    assert rig.verdicts == ["verified_applied/probe"] * 3


def test_each_caller_reads_and_is_held_to_its_own_mandate(http_rig):
    http_rig.start("""
        principal: {context: x-user}
        principals: {ann: {role: reader, resources: {repo: [shop]}}}
        mandates: {reader: {verbs: [list_issues], resources: [repo]}}
        tools: {list_issues: {class: read, paging: {size: 2, pages_per_run: 1}}}
    """)
    ann, stranger = http_rig.connect({"X-User": "ann"}), http_rig.connect({"X-User": "eve"})
    assert stranger.tools() == {}
    (tool,) = ann.tools().values()
    properties = tool["inputSchema"]["properties"]
    assert (properties["repo"]["enum"], properties["limit"]["maximum"]) == (["shop"], 2)
    assert "1 page in one conversation" in tool["description"]

    def listed(repo, limit):
        answer = ann.call("list_issues", {"repo": repo, "limit": limit})
        return refusal(answer)["error"] if answer["result"].get("isError") else "listed"

    outcomes = listed("bank", 2), listed("shop", 3), listed("shop", 2), listed("shop", 2)
    assert outcomes == ("scope_denied", "invalid_arguments", "listed", "budget_exhausted")
    assert refusal(ann.call())["error"] == "scope_denied"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("state: closed", "query: 'id = {number}'", "never pasted into text"),
        ("state: closed", "issue_number: 1", "number: would overwrite issue_number"),
        ("[reason]", "[number]", "number is required too"),
        ("identity: [number]", "identity: [issue_number]", "the verb has no argument issue_number"),
        ('"1.2"', "1.2", 'must be text, as in "1.0"'),
        ("fixed:", "fix:", "did you mean fixed?"),
        ("      description: Close an issue.\n", "", "description: required"),
        ("hide: [delete_repo]", "proxy: {hold: soon}", "proxy.hold"),
    ],
)
def test_a_wrong_verb_is_named_at_load(tmp_path, old, new, cause):
    (tmp_path / "effects.yaml").write_text(CLOSE.replace(old, new))
    with pytest.raises(ConfigError) as raised:
        read_config(tmp_path / "effects.yaml")
    assert cause in str(raised.value)


def test_an_argument_goes_whole_to_a_nested_place():
    narrowing = Narrowing(
        tool="create",
        description="Remember.",
        fixed={"entities": [{"kind": "person"}]},
        required={"name": "entities.0.name", "fact": "entities.0.facts.0"},
    )
    entity = {"properties": {"name": {"maxLength": 9}, "facts": {"items": {"type": "string"}}}}
    entities = {"anyOf": [{"items": {"$ref": "#/$defs/Entity"}}, {"type": "null"}]}
    broad = {"inputSchema": {"properties": {"entities": entities}, "$defs": {"Entity": entity}}}
    schema = verbs.definition(undeclared("remember"), narrowing, broad)["inputSchema"]
    assert schema["properties"] == {"name": {"maxLength": 9}, "fact": {"type": "string"}}
    assert verbs.broad_arguments(narrowing, {"name": "{fact}", "fact": "tea", "kind": "x"}) == {
        "entities": [{"kind": "person", "name": "{fact}", "facts": ["tea"]}]
    }
    assert narrowing.fixed == {"entities": [{"kind": "person"}]}


def test_a_required_argument_may_be_null(rig):
    properties = {"user": {"type": ["string", "null"]}, "state": {}}
    rig.tracker.append("more tools", {"name": "edit", "inputSchema": {"properties": properties}})
    narrows = "{tool: edit, description: Assign., required: [user]}"
    text = f"tools: {{assign: {{class: upsert, identity: all, narrows: {narrows}}}}}"
    rig.start(text).connect().call("assign", {"user": None})
    assert rig.received("tools/call")[0]["params"]["arguments"] == {"user": None}


def test_an_argument_in_another_case_does_not_get_past_a_mandate(rig):
    host = rig.start("""
        principal: {id: ann, role: reader, resources: {repo: [shop]}}
        mandates: {reader: {verbs: [list_issues], resources: [repo]}}
    """).connect()
    said = refusal(host.call("list_issues", {"repo": "shop", "Repo": "bank"}))
    assert (said["error"], rig.received("tools/call")) == ("invalid_arguments", [])
