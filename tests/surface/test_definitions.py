"""The limits in a definition, the config's `hide` and `principals`, and hooks that do not fit."""

import copy

import pytest

from otel_effects import ContractError
from otel_effects.instrumentation import ToolCall, hooks, instrumentor, intercept
from otel_effects.policy.definitions import Definition, with_limits
from otel_effects.policy.limits import Limits, Paging, Rate
from otel_effects.policy.mandates import Mandate, Policy, Principal
from otel_effects.telemetry.attributes import PRINCIPAL
from tests.support.shown_contract import BY_CONTEXT, RATE

POLICY = Policy(
    limits={"list": Limits((Rate(5, "1h"),), Paging(size=20, pages_per_run=1))},
    mandates={"customer": Mandate(("list", "get"), ("customer_id",))},
)
TEXT, NUMBER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}
PAGE = NUMBER | {"minimum": 1, "maximum": 20}
OWN = {"description": "Only C1."}


def customer(own="C1"):
    return Principal("ann", role="customer", resources={"customer_id": own})


def limited(name, spec, principal=None):
    """The argument as it is shown, and whether it is required."""
    plain = Definition("List.", {"type": "object", "properties": {name: spec}})
    before = copy.deepcopy(plain)
    result = with_limits(POLICY, principal, "list", plain)
    assert plain == before
    assert with_limits(POLICY, principal, "list", result) is result
    return result.schema["properties"][name], name in result.schema.get("required", ())


@pytest.mark.parametrize(
    ("spec", "expected", "required"),
    [
        (NUMBER | {"default": 10}, PAGE | {"default": 10}, False),
        (NUMBER | {"default": 100}, PAGE | {"default": 100}, True),
        (NUMBER | {"minimum": 2, "maximum": 5}, NUMBER | {"minimum": 2, "maximum": 5}, True),
        ({"anyOf": [NUMBER, NULL], "default": None}, PAGE | {"default": None}, True),
        ({"anyOf": [NUMBER | {"default": 5}, NULL]}, PAGE, True),
        ({"type": ["integer", "null"]}, PAGE, True),
        ({"$ref": "#/$defs/Size"}, {"$ref": "#/$defs/Size"}, True),
        (True, True, False),
    ],
)
def test_a_page_size_is_bounded_and_keeps_its_default(spec, expected, required):
    assert limited("limit", spec) == (expected, required)


@pytest.mark.parametrize(
    ("spec", "own", "expected", "required"),
    [
        (TEXT | {"default": "C1"}, "C1", TEXT | OWN | {"default": "C1", "enum": ["C1"]}, False),
        (TEXT | {"default": "C2"}, "C1", TEXT | OWN | {"default": "C2", "enum": ["C1"]}, True),
        ({"anyOf": [TEXT, NULL]}, "C1", TEXT | OWN | {"enum": ["C1"]}, True),
        (TEXT | {"enum": ["C2"]}, "C1", TEXT | OWN | {"enum": ["C2"]}, True),
        ({"$ref": "#/$defs/Id"}, "C1", {"anyOf": [{"$ref": "#/$defs/Id"}]} | OWN, True),
        (NUMBER, [2, 1], NUMBER | {"description": "Only 1 or 2."}, True),
        (TEXT, bool, TEXT | {"description": "Only one of your own."}, True),
        (TEXT, range(21), TEXT | {"description": "Only one of your own."}, True),
    ],
)
def test_a_resource_is_bound_and_keeps_its_default(spec, own, expected, required):
    assert limited("customerId", spec, customer(own)) == (expected, required)


def test_no_resource_is_bound_for_a_principal_that_is_not_known():
    assert limited("customer_id", TEXT) == (TEXT, False)


def test_a_definition_with_nothing_to_add_is_returned_itself():
    plain = Definition("Get. ", {"properties": {"order": TEXT}})
    assert with_limits(POLICY, customer(), "get", plain) is plain


def test_only_the_limits_that_are_missing_are_added():
    description, _ = with_limits(POLICY, None, "list", Definition(RATE, {}))
    assert (description.count(RATE), description.count("20 items a page")) == (1, 1)


def call(name, who=None, **arguments):
    return intercept(
        ToolCall(
            framework="acme",
            name=name,
            arguments=arguments,
            context={"who": who},
            proceed=lambda _: "done",
            refuse=lambda refusal: (refusal.error, list(refusal.permitted)),
        )
    )


@pytest.mark.parametrize("hide", ["[audit]", "audit"])
def test_a_hidden_tool_is_refused_with_no_mandates(instrument, hide):
    instrument(f"hide: {hide}")
    assert (call("audit"), call("other")) == (("scope_denied", []), "done")


def test_no_mandate_permits_or_names_a_hidden_tool(instrument):
    instrument(BY_CONTEXT)
    assert call("audit", "ann") == ("scope_denied", ["list_orders", "send_email"])


def test_an_id_is_looked_up_among_the_principals(instrument):
    world = instrument(BY_CONTEXT)
    assert call("send_email", "ann", customer_id="C1") == "done"
    assert {span.attributes[PRINCIPAL] for span in world.spans("attempt")} == {"ann"}
    assert call("send_email", "ann", customer_id="C2")[0] == "scope_denied"
    assert call("send_email", "bob", customer_id="C1") == ("scope_denied", [])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("role: customer", "role: custom", "principals.ann.role: .*did you mean customer"),
        ("role: customer", "rol: customer", "principals.ann.rol: .*did you mean role"),
        ("{customer_id: C1}", "C1", "principals.ann.*resources"),
        ("{context: who}", "{id: bot, role: clerk}", "principal: must say where a caller's id is"),
        ("hide: [audit]", "hide: {audit: true}", "hide"),
        ("hide:", "hid:", "hid: .*did you mean hide"),
    ],
)
def test_a_mistake_is_named(instrument, old, new, cause):
    with pytest.raises(ContractError, match=f"effects.yaml: .*{cause}"):
        instrument(BY_CONTEXT.replace(old, new))


def test_hooks_that_do_not_fit_only_warn_and_only_under_a_policy(instrument, monkeypatch, caplog):
    gone = hooks.Hook("pytest", "gone", lambda *_: None)
    adapter = hooks.Adapter("acme", ("pytest",), lambda _: [gone], shows_limits=True)
    monkeypatch.setattr(instrumentor, "DEFINITIONS", [adapter])
    instrument()
    assert not caplog.records
    for _ in range(2):
        instrument(BY_CONTEXT)
    (record,) = caplog.records
    assert (record.levelname, "still enforced" in record.getMessage()) == ("WARNING", True)
    assert call("audit", "ann")[0] == "scope_denied"
