"""A framework's `hub_create_issue` over the MCP spans of `create_issue`, in each reader."""

from contextlib import closing
from itertools import permutations

import pytest

from otel_effects.config.loader import read_config
from otel_effects.store.url import open_store
from tests.support import otlp
from tests.support.cli import cli
from tests.support.in_process import InProcess

BUG = {"title": "Bug"}
OURS = {
    "effect.kind": "attempt",
    "effect.operation.id": "op",
    "effect.request.hash": "h",
    "effect.transport": "ok",
}


def mcp(parent, start, end, *, failed=False):
    where = {"name": "MCP send tools/call create_issue", "parent": parent, "failed": failed}
    return otlp.span({"mcp.method.name": "tools/call"}, start, end, **where)


def one_call():
    outer = otlp.tool_span("hub_create_issue", BUG, 0, 9)
    client = mcp(outer, 1, 8, failed=True)
    return [outer, client, mcp(client, 2, 7)]


def retried():
    first, second = (otlp.tool_span("hub_create_issue", BUG, at, at + 3) for at in (0, 5))
    return [first, mcp(first, 1, 2, failed=True), second, mcp(second, 6, 7)]


def steps():
    outer = otlp.tool_span("bulk_create_issue", BUG, 0, 9)
    return [outer, mcp(outer, 1, 2, failed=True), mcp(outer, 3, 4)]


def ours():
    more = OURS | {"effect.tool.forwards_to": "create_issue"}
    outer = otlp.tool_span("report", None, 0, 9, more=more)
    client = mcp(outer, 1, 8)
    return [outer, client, mcp(client, 2, 7)]


CASES = {
    "one call": (one_call, "{}", [("hub_create_issue", "outcome_unknown", 1)]),
    "retried": (retried, "{}", [("hub_create_issue", "blind_retry", 2)]),
    "ours": (ours, "{}", [("report", "acknowledged", 1)]),
    "steps": (
        steps,
        "{}",
        [
            ("bulk_create_issue", "acknowledged", 1),
            ("create_issue", "acknowledged", 1),
            ("create_issue", "outcome_unknown", 1),
        ],
    ),
    "declared as served": (
        one_call,
        "{create_issue: {class: one_shot}}",
        [("create_issue", "outcome_unknown", 1), ("hub_create_issue", "acknowledged", 1)],
    ),
}


def in_brief(operations):
    return sorted((found["tool"], found["reason"], found["attempts"]) for found in operations)


@pytest.mark.parametrize("case", CASES)
def test_analyze_and_the_processor_count_each_call_once_in_any_order(case, tmp_path):
    make, tools, expected = CASES[case]
    spans = make()
    (config := tmp_path / "effects.yaml").write_text(f"tools: {tools}")
    (path := tmp_path / "traces.jsonl").write_bytes(otlp.lines(otlp.request(*spans)))
    assert in_brief(cli("analyze", "--json", "--config", config, path).operations) == expected

    for number, order in enumerate(permutations(spans)):
        with closing(open_store(f"sqlite:///{tmp_path}/{number}.db")) as store:
            pipeline = InProcess(store, contracts=read_config(config).contracts)
            for span in order:
                pipeline.send(span)
            pipeline.wait(10)
            assert in_brief(pipeline.operations()) == expected
            assert pipeline.total() == sum(attempts for *_, attempts in expected)
