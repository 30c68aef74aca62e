"""The same limits and mandates, from YAML, on tools that are only instrumented."""

import asyncio
import json

import pytest

from otel_effects import ContractError
from otel_effects.instrumentation import ToolCall, intercept
from tests.support.desk import HOME, ME, make_desk

CONFIG = """
principal: {context: who}
mandates:
  customer: {verbs: [list_orders, send_email, ask], resources: [customer_id]}
retired: {update_customer: [send_email]}
tools:
  list_orders: {class: read, paging: {size: 20, pages_per_run: 2}}
  send_email: {class: one_shot, rate: {calls: 1, per: 1h}}
  refund: {class: one_shot, instead: ask}
"""


def call(name, arguments, who=ME, body=lambda: "done", framework="acme"):
    return intercept(
        ToolCall(
            framework=framework,
            name=name,
            arguments=arguments,
            context={"who": who},
            conversation_id="chat",
            proceed=lambda _: body(),
            refuse=lambda refusal: f"{refusal.error} {refusal.next}",
        )
    )


def test_each_rule_holds_even_in_observe(instrument):
    instrument(CONFIG)
    page = {"customerId": "C1", "limit": 20}
    assert call("refund", {}) == "scope_denied ask"
    assert call("undeclared", {}) == call("ask", {}, who=None) == "scope_denied None"
    assert call("update_customer", {}) == "verb_retired send_email"
    assert call("list_orders", page | {"customerId": "C2"}) == "scope_denied None"
    assert call("list_orders", page | {"customerId": ["C1", "C2"]}) == "scope_denied None"
    assert call("list_orders", page | {"limit": 21}) == "invalid_arguments list_orders"
    assert call("list_orders", {"customerId": "C1"}) == "invalid_arguments list_orders"
    assert [call("list_orders", page) for _ in range(3)] == [
        "done",
        "done",
        "budget_exhausted None",
    ]
    assert [call("send_email", {"n": n}) for n in range(2)] == ["done", "rate_limited send_email"]
    assert call("ask", {}, who="customer") == "misconfigured None"
    assert call("ask", {}, who={"id": 1, "role": "customer", "resources": ME.resources}) == "done"


def test_layers_of_one_call_count_once_and_an_inner_agent_gains_nothing(instrument):
    instrument(CONFIG)
    mail = {"to": "a"}
    assert (
        call("send_email", mail, body=lambda: call("send_email", mail, None, framework="mcp"))
        == "done"
    )
    assert call("ask", {}, body=lambda: call("refund", {}, None)) == "scope_denied ask"


def test_a_tool_with_no_rule_keeps_its_exception(instrument):
    instrument("tools: {other: {class: read, rate: {calls: 1, per: 1h}}}")

    class TooMany(Exception):
        status_code = 429

    def body():
        raise TooMany

    with pytest.raises(TooMany):
        call("plain", {}, body=body)
    assert call("other", {}, body=body) == "rate_limited other"


def test_a_surface_behind_an_instrumented_tool_is_one_call(instrument):
    world, done = instrument(), []
    tools = make_desk(done).bind(ME)
    theirs = HOME | {"customer_id": "C2"}
    assert (
        call("set_address", theirs, body=lambda: tools.call("set_address", theirs))
        == "scope_denied None"
    )
    call("set_address", HOME, body=lambda: tools.call("set_address", HOME))
    assert [span.attributes["effect.transport"] for span in world.spans()] == ["blocked", "ok"]
    assert [len(found.history.evidence) for found in world.assessments()] == [1, 1]


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_in_langgraph_the_model_reads_the_refusal(instrument, mail, kind):
    pytest.importorskip("langgraph")
    from langchain_core.tools import tool

    from tests.support.langchain_agent import GO, graph, reads

    instrument(CONFIG)
    calls = [[("send_email", {"to": to, "body": "hi"})] for to in "ab"]
    agent = graph([tool(mail.tool(kind))], calls)
    settings = {"configurable": {"thread_id": "t", "who": ME}}
    state = (
        agent.invoke(GO, settings) if kind == "sync" else asyncio.run(agent.ainvoke(GO, settings))
    )
    first, second = reads(state)
    assert (first.text, json.loads(second.text)["error"], len(mail.sent)) == (
        "sent",
        "rate_limited",
        1,
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("rate:", "rates:", "tools.send_email.rates: no such option; did you mean rate"),
        ("calls: 1", "cals: 1", "tools.send_email.rate.cals: no such key; did you mean calls"),
        ("{calls: 1, per: 1h}", "", "tools.send_email.rate: must be a mapping"),
        ("per: 1h", "per: hourly", "tools.send_email.rate.per: 'hourly' is not a duration"),
        (", pages_per_run: 2", "", "tools.list_orders.paging.pages_per_run: give it"),
        ("verbs:", "verb:", "mandates.customer.verb: no such key; did you mean verbs"),
        ("  customer: {", "  # {", "mandates: is empty"),
        ("{context: who}", "{argument: who}", "cannot come from an argument"),
        ("{context: who}", "{id: bot, role: custom}", "principal.role: did you mean customer"),
        ("principal: {context: who}", "", "principal: mandates need one"),
    ],
)
def test_a_mistake_is_named(instrument, old, new, cause):
    with pytest.raises(ContractError, match=f"effects.yaml: .*{cause}"):
        instrument(CONFIG.replace(old, new))
