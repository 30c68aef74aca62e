import json
import os
from collections import Counter
from pathlib import Path

import pytest

from otel_effects.lint.rules import RULES
from tests.lint.tools import (
    PAGING,
    READ,
    TEXT,
    WHOLE,
    WRITE,
    choice,
    closed,
    read,
    undeclared,
    write,
)
from tests.support.cli import cli

ROOT = Path(__file__).parents[2]
REAL = Path(os.environ.get("TOOL_LISTS") or ROOT.parent / "shared" / "tool-lists").absolute()
MANUAL = (ROOT / "docs" / "lint.md").read_text(encoding="utf-8")
CAPPED = WHOLE | {"maximum": 50}


def openai(name, schema):
    return {"name": name, "description": "5 calls per minute", "parameters": schema}


FAULTY = [
    ("broad-verb", "error", write("run_query", query=TEXT)),
    ("broad-verb", "error", openai("query_database", closed(sql=TEXT))),
    ("broad-verb", "warning", read("report", sql=TEXT)),
    ("broad-verb", "error", write("call_api", path=TEXT, method=TEXT)),
    ("broad-verb", "error", write(fields={"type": "object", "additionalProperties": TEXT})),
    ("broad-verb", "warning", write("update_order", **dict.fromkeys("abcdef", TEXT))),
    ("multiplexed-verb", "error", write(action=choice("create", "delete"))),
    ("multiplexed-verb", "error", write(op={"oneOf": [{"const": "get"}, {"const": "dropAll"}]})),
    ("multiplexed-verb", "error", write(method=TEXT | {"description": "'add' or 'delete'"})),
    ("multiplexed-verb", "warning", write(action=choice("create", "update"))),
    ("multiplexed-verb", "warning", write(action=choice("watch", "ignore", "delete"))),
    ("multiplexed-verb", "warning", write(action=TEXT)),
    ("multiplexed-verb", "info", read(method=choice("get_lines", "get_total"))),
    ("write-requires-nothing", "error", write(schema=closed(id=TEXT))),
    ("write-requires-nothing", "error", write("delete_all_orders", closed())),
    ("write-requires-nothing", "warning", write("mark_all_read", closed(since=TEXT))),
    ("write-requires-nothing", "warning", write("log_out", closed())),
    ("write-requires-nothing", "warning", openai("current_time", closed(idempotency_key=TEXT))),
    (
        "open-schema",
        "warning",
        write(schema=closed(["id"], id=TEXT) | {"additionalProperties": {}}),
    ),
    ("open-schema", "warning", write(lines={"type": "array", "items": {"type": "object"}})),
    ("open-schema", "info", read(anything={})),
    ("unbounded-list", "error", read("list_orders", limit=WHOLE)),
    ("unbounded-list", "error", read(cursor=TEXT, pageSize={"anyOf": [WHOLE, {"type": "null"}]})),
    ("unbounded-list", "warning", read("list_orders", limit=WHOLE | {"description": "(max 50)"})),
    ("unbounded-list", "warning", read("searchOrders")),
    ("no-rate-limit", "warning", write(verb={"rates": []}, description="Ships in 2 days.")),
    ("no-rate-limit", "info", read(verb={"rates": []})),
    ("no-effect-contract", "warning", undeclared(write())),
    ("missing-hints", "warning", read(hints={})),
    ("missing-hints", "info", write(hints={"readOnlyHint": False})),
    ("wrong-hints", "error", write(hints=WRITE | READ)),
    ("wrong-hints", "warning", read("delete_order")),
    ("broken-schema", "error", write(address={"$ref": "#/$defs/Address"})),
    ("broken-schema", "warning", write(address={"$ref": "address.json"})),
    ("broken-schema", "error", write(schema=closed(["order"], id=TEXT))),
]
SOUND = [
    write(),
    write("apply_coupon", code=TEXT),
    write(method=choice("card", "invoice")),
    write("run_report", query=choice("daily", "weekly")),
    write(schema=closed(a=TEXT, b=TEXT) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}),
    write(verb={"rates": []}, description="Limited to 10 calls per 60 seconds."),
    write(verb={"rates": []}, description="Up to 100 requests/hour."),
    undeclared(write(idempotencyKey=TEXT)),
    undeclared(write(hints=WRITE | {"idempotentHint": True})),
    read("get_workflow_run", query=TEXT),
    read("search_orders", query=TEXT, limit=CAPPED),
    read("list_orders", limit={"anyOf": [CAPPED, {"type": "null"}]}),
    read("list_orders", verb={"paging": PAGING}),
    openai("get_time", closed()),
]


@pytest.mark.parametrize(("rule", "severity", "tool"), FAULTY)
def test_one_fault_is_one_finding(saved, rule, severity, tool):
    finished = cli("surface", "lint", saved([tool]), "--json")
    (finding,) = finished.objects
    assert list(finding) == ["rule", "severity", "tool", "reason", "fix"]
    assert (finding["rule"], finding["severity"], finding["tool"]) == (rule, severity, tool["name"])
    assert finished.code == (1 if severity == "error" else 0)
    switched_off = cli("surface", "lint", "tools.json", "--disable", rule)
    assert (switched_off.code, switched_off.out) == (0, "")


@pytest.mark.parametrize("tool", SOUND)
def test_a_sound_tool_has_no_finding(saved, tool):
    finished = cli("surface", "lint", saved([tool]))
    assert (finished.code, finished.out) == (0, "")


def test_two_tools_of_one_name_are_an_error(saved):
    (finding,) = cli("surface", "lint", saved([write(), write()]), "--json").objects
    assert (finding["rule"], finding["severity"]) == ("duplicate-name", "error")


def test_a_misspelt_rule_is_named_with_the_nearest(saved):
    finished = cli("surface", "lint", saved([write()]), "--disable", "broad-verb,open-shema")
    assert "open-shema: no such rule; did you mean open-schema?" in finished.complaint


def test_a_tool_in_the_config_has_an_effect_contract(saved):
    Path("c.yaml").write_text("tools: {ship_order: {class: one_shot}}")
    tools = saved([undeclared(write()), undeclared(write("pack_order"))])
    findings = cli("surface", "lint", tools, "--json", "--config", "c.yaml").objects
    assert [(f["rule"], f["tool"]) for f in findings] == [("no-effect-contract", "pack_order")]


def test_names_stay_text_in_the_terminal(saved):
    out = cli("surface", "lint", saved([write("[red]x\x1b[2J\ud83d", sql=TEXT)])).out
    assert r"[red]x\x1b[2J\ud83d" in out


def test_the_manual_lists_every_rule():
    assert [rule for rule in RULES if f"| `{rule}` |" not in MANUAL] == []


@pytest.mark.skipif(not REAL.is_dir(), reason="the real tool lists are not part of the project")
def test_the_real_tools_give_what_the_manual_reports(saved):
    source = REAL / "github-mcp-server.json"
    assert len(json.loads(source.read_bytes())["tools"]) == 117
    findings = cli("surface", "lint", source, "--json").objects
    assert {(f["rule"], f["tool"]) for f in findings if f["severity"] == "error"} == {
        ("multiplexed-verb", "actions_run_trigger"),
        ("multiplexed-verb", "discussion_comment_write"),
        ("multiplexed-verb", "label_write"),
        ("multiplexed-verb", "projects_write"),
        ("multiplexed-verb", "pull_request_review_write"),
    }
    counts = Counter((f["rule"], f["severity"]) for f in findings)
    for rule in {f["rule"] for f in findings}:
        row = " | ".join(str(counts[rule, level]) for level in ("error", "warning", "info"))
        assert f"| `{rule}` | {row} |" in MANUAL
    kept = saved(json.loads(cli("surface", "export", source).out))
    unchanged = cli("surface", "diff", kept, source)
    assert (unchanged.code, unchanged.out) == (0, "")


def test_limits_in_the_config_count(saved):
    limits = "rate: {calls: 5, per: 1m}, paging: {size: 20, pages_per_run: 3}"
    Path("c.yaml").write_text(f"tools: {{list_orders: {{class: read, {limits}}}}}")
    tools = saved([read("list_orders", limit=WHOLE) | {"_meta": {}}])
    assert len(cli("surface", "lint", tools, "--json").objects) == 2
    limited = cli("surface", "lint", tools, "--config", "c.yaml")
    assert (limited.code, limited.out) == (0, "")
