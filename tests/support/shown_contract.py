"""What every framework must show of a config's limits. A subclass gives `converse`.

`converse(calls, who)` has a scripted model make those calls of `TOOLS`, each a name and arguments.
It returns the definitions that the model was sent, by name, and the text that it read after each.
"""

import json
from contextlib import contextmanager
from typing import NamedTuple

import otel_effects
from otel_effects import run
from otel_effects.instrumentation.definitions import shown

TOOLS_SECTION = """
tools:
  list_orders: {class: read, paging: {size: 20, pages_per_run: 3}}
  send_email: {class: one_shot, rate: {calls: 5, per: 1h}}
"""
RULES = """
principals: {ann: {role: customer, resources: {customer_id: C1}}}
mandates:
  customer: {verbs: [list_orders, send_email, audit], resources: [customer_id]}
  clerk: {verbs: [refund]}
retired: {update_customer: [send_email]}
hide: [audit]
"""


def by_function(reference):
    return f"principal: {{fn: '{reference}'}}" + RULES + TOOLS_SECTION


BY_FUNCTION = by_function(f"{__name__}:current_user")
BY_CONTEXT = "principal: {context: who}" + RULES + TOOLS_SECTION
RATE = "At most 5 calls per hour."
OWN = {"list_orders", "send_email"}
ANYONES = OWN | {"refund"}
MAIL = "send_email", {"to": "a", "customer_id": "C1"}
REFUSED = [
    (("audit", {}), "scope_denied"),
    (("refund", {}), "scope_denied"),
    (("update_customer", {}), "verb_retired"),
    (("list_orders", {"customer_id": "C1", "limit": 21}), "invalid_arguments"),
    (("list_orders", {"customer_id": "C1"}), "invalid_arguments"),
    (("list_orders", {"customer_id": "C2", "limit": 5}), "scope_denied"),
]


def list_orders(customer_id: str | None = None, limit: int = 100) -> str:
    """List orders."""
    return "orders"


def send_email(to: str, customer_id: str = "C2", body: str = "hello") -> str:
    """Send an email."""
    return "sent"


def refund() -> str:
    """Refund."""
    return "refunded"


def update_customer() -> str:
    """Update a customer."""
    return "updated"


def audit() -> str:
    """Read the audit log."""
    return "log"


TOOLS = list_orders, send_email, refund, update_customer, audit
EVERY = {tool.__name__ for tool in TOOLS}


class Seen(NamedTuple):
    description: str
    schema: dict


_users = [None]


def current_user(call):
    return _users[-1]


@contextmanager
def signed_in(who):
    _users.append(who)
    try:
        yield
    finally:
        _users.pop()


def check_limits(seen):
    assert seen.keys() == OWN
    assert seen["send_email"].description == f"Send an email.\n\n{RATE}"
    assert seen["list_orders"].description.count("20 items a page, and 3 pages") == 1
    schema = seen["list_orders"].schema
    limit, customer = schema["properties"]["limit"], schema["properties"]["customer_id"]
    assert (limit["minimum"], limit["maximum"], customer["enum"]) == (1, 20, ["C1"])
    assert customer["description"].count("Only C1.") == 1
    assert sorted(schema["required"]) == ["customer_id", "limit"]


class ShownContract:
    config = BY_FUNCTION

    def talk(self, calls=(), who="ann"):
        with run("conversation"), signed_in(who):
            return self.converse(list(calls), who)

    def test_the_model_reads_its_own_tools_and_each_limit_once(self, instrument, caplog):
        instrument(self.config)
        check_limits(self.talk()[0])
        assert self.talk(who="clerk")[0].keys() == {"refund"}
        assert "otel-effects" not in caplog.text

    def test_an_unknown_caller_reads_what_holds_for_everybody(self, instrument):
        instrument(self.config)
        seen, _ = self.talk(who=None)
        assert (seen.keys(), RATE in seen["send_email"].description) == (ANYONES, True)
        assert "Only" not in json.dumps(seen["list_orders"].schema)

    def test_a_call_that_ignores_what_was_shown_gets_its_refusal(self, instrument):
        instrument(self.config)
        _, reads = self.talk([*(call for call, _ in REFUSED), MAIL])
        assert [json.loads(text)["error"] for text in reads[:-1]] == [e for _, e in REFUSED]
        assert reads[-1] == "sent"

    def test_a_call_has_the_hash_that_it_has_with_no_policy(self, instrument):
        def hashes(config):
            world = instrument(config)
            world.exporter.clear()
            assert self.talk([MAIL])[1] == ["sent"]
            return {span.attributes["effect.request.hash"] for span in world.spans("attempt")}

        assert hashes("tools: {send_email: {class: one_shot}}") == hashes(self.config) != set()

    def test_with_no_policy_nothing_changes(self, instrument):
        bare, _ = self.talk()
        instrument("tools: {send_email: {class: one_shot}}")
        assert (self.talk()[0], bare.keys()) == (bare, EVERY)
        instrument(self.config)
        assert self.talk()[0] != bare
        otel_effects.uninstrument()
        assert self.talk()[0] == bare

    def test_a_failure_of_ours_leaves_the_limits_enforced(self, instrument, monkeypatch, caplog):
        instrument(self.config)
        monkeypatch.setattr(shown, "with_limits", None)
        seen, (read,) = self.talk([("audit", {})])
        assert (seen.keys(), json.loads(read)["error"]) == (EVERY, "scope_denied")
        assert {r.levelname for r in caplog.records if r.name == "otel_effects"} == {"WARNING"}
