"""`intercept`, as a user's own adapter would use it."""

import asyncio
import contextlib
import json
import sys

import pytest
from opentelemetry import baggage, context

from otel_effects import ContractError, effect, run
from otel_effects.instrumentation import ToolCall, intercept, intercept_async
from otel_effects.instrumentation.api import sync_hook
from otel_effects.instrumentation.hooks import Adapter, Hook, Hooks
from otel_effects.runtime.engine import using
from tests.support import mailroom
from tests.support.framework_contract import verdicts_from_spans
from tests.support.mailroom import ENFORCED, HELLO, PROBED
from tests.support.world import World


def call(
    function=mailroom.send_email, arguments=HELLO, name="send_email", framework="mine", **more
):
    def proceed(filled):
        return function(**{**arguments, **filled})

    described = ToolCall(
        framework=framework, name=name, arguments=arguments, proceed=proceed, refuse=str, **more
    )
    return intercept(described)


def error_of(answer):
    return json.loads(answer)["error"]


def tenant_of(tool_call):
    return tool_call.name.upper()


def test_an_async_adapter(instrument, mail):
    instrument(ENFORCED)
    send = mail.tool("async")
    described = ToolCall(
        framework="mine",
        name="send_email",
        arguments=HELLO,
        proceed=lambda _: send(**HELLO),
        refuse=str,
        conversation_id="c",
    )
    first, second = (asyncio.run(intercept_async(described)) for _ in range(2))
    assert (first, error_of(second)) == ("sent", "already_applied")


def test_with_no_run_a_replayed_call_id_is_a_retry_and_a_new_one_is_not(instrument, mail):
    instrument(ENFORCED)
    answers = [call(call_id=call_id) for call_id in ("c1", "c1", "c2")]
    assert (answers[0], error_of(answers[1]), answers[2]) == ("sent", "already_applied", "sent")


def test_a_success_that_the_framework_then_loses_was_not_received(instrument, mail):
    instrument(ENFORCED)
    send = effect("one_shot", identity=["to"], name="send_email")(mail.tool("sync"))

    def wrapper(**arguments):
        send(**arguments)
        raise ValueError

    with pytest.raises(ValueError):  # noqa: PT011
        call(wrapper)
    assert (error_of(call(wrapper)), len(mail.sent)) == ("already_applied", 1)


@pytest.mark.parametrize("config", [None, ENFORCED])
def test_layers_of_one_call_are_one_attempt(instrument, mail, config):
    world = instrument(config)
    send = effect("one_shot", identity=["to"])(mail.tool("sync"))
    with run("r"):
        assert call(lambda **a: call(lambda **b: send(**b), a, framework="inner")) == "sent"
    assert (world.records()[0].subject.tool_class, len(world.only.history.attempts)) == (
        "one_shot",
        1,
    )
    assert len(world.spans("attempt")) == 1


def test_a_fan_out_under_one_name_is_an_operation_for_each(instrument, mail):
    world = instrument()
    send = effect("one_shot", identity=["to"])(mail.tool("sync"))
    with run("r"):
        call(lambda everyone: [send(to) for to in everyone], {"everyone": ["a", "b", "c"]})
    assert (len(mail.sent), [a.reason for a in world.assessments()]) == (3, ["acknowledged"] * 3)


@pytest.mark.parametrize(
    ("source", "tenant"),
    [
        ("argument: to", "a@example.com"),
        ("context: customer", "from context"),
        ("baggage: tenant.id", "from baggage"),
        (f"fn: '{__name__}:tenant_of'", "SEND_EMAIL"),
    ],
)
def test_the_config_names_where_the_tenant_comes_from(instrument, mail, source, tenant):
    world = instrument(f"{ENFORCED}tenant: {{{source}}}")
    token = context.attach(baggage.set_baggage("tenant.id", "from baggage"))
    call(context={"customer": "from context"})
    context.detach(token)
    assert world.records()[0].tenant == tenant


def test_a_host_span_with_no_room_for_our_attributes_is_left_alone(instrument, mail):
    world = instrument()
    theirs = {"gen_ai.operation.name": "execute_tool"} | {f"a{n}": n for n in range(125)}
    with world.tracing.get_tracer("them").start_as_current_span(
        "execute_tool send_email", attributes=theirs
    ):
        call()
    ours, host = world.spans()
    assert (ours.attributes["effect.transport"], dict(host.attributes)) == ("ok", theirs)
    assert verdicts_from_spans(world) == [("indeterminate", 1)]


@pytest.mark.parametrize("conversation", ["c", None])
def test_observe_still_sees_a_retry_where_no_ledger_can_be_made(
    instrument, mail, tmp_path, conversation
):
    instrument()
    mail.faults.append(TimeoutError())
    with World(tmp_path / "no such folder" / "ledger.db") as world, using(world.engine):
        for _ in range(2):
            with contextlib.suppress(TimeoutError):
                call(conversation_id=conversation)
        world.path = tmp_path / "ledger.db"
        assert verdicts_from_spans(world) == [("unsafe_retry", 2)]


def test_a_config_given_after_the_launcher_has_instrumented_is_used(instrument, mail):
    instrument()
    instrument(ENFORCED)
    instrument()
    with pytest.raises(ContractError):
        instrument("tols: {}")
    with run("r"):
        assert (call(), error_of(call())) == ("sent", "already_applied")


class TestWrongConfig:
    @pytest.mark.parametrize(
        ("config", "complaint"),
        [
            (
                ENFORCED.replace("mode", "mdoe"),
                "tools.send_email.mdoe: no such option; did you mean mode",
            ),
            (
                ENFORCED.replace("enforce", "enforced"),
                "tools.send_email.mode: .* did you mean enforce",
            ),
            (ENFORCED.replace("[to]", "{a: 1}"), "tools.send_email.identity: must be a list"),
            (
                PROBED.replace("authority:", "authorty:"),
                "tools.send_email.probe.authorty: .* authority",
            ),
            (
                PROBED.replace("mailroom:find", "mailroom.find"),
                "tools.send_email.probe: .* module:name",
            ),
            (ENFORCED.replace(" enforce", ""), "tools.send_email.mode: has no value"),
            (ENFORCED + "tenant: {contxt: a}", "tenant.contxt: .* did you mean context"),
        ],
    )
    def test_instrument_raises_with_file_key_and_nearest_name(self, instrument, config, complaint):
        with pytest.raises(ContractError, match=f"effects.yaml: {complaint}"):
            instrument(config)

    @pytest.mark.parametrize(
        ("config", "complaint"),
        [
            (
                PROBED.replace(":find", ":fnd"),
                "probe: tests.support.mailroom has no fnd; did you mean find?",
            ),
            (PROBED.replace("support.", "suport."), "probe: cannot import tests.suport.mailroom"),
            (ENFORCED + "    probe: 'tests.support.mailroom:find'", "probe: must be Probe("),
            (
                ENFORCED.replace("keep: [to]", "keep: [too]"),
                "keep: the tool has no argument too; did you mean to?",
            ),
        ],
    )
    @pytest.mark.parametrize("mode", ["enforce", "observe"])
    def test_what_shows_only_at_a_call_is_logged_and_stops_an_enforced_tool(
        self, instrument, mail, caplog, config, complaint, mode
    ):
        instrument(config.replace("enforce", mode))
        answers = [call(schema={"properties": {"to": {}, "body": {}}}) for _ in range(2)]
        assert caplog.text.count(f"effects.yaml: tools.send_email.{complaint}") == 1
        if mode == "enforce":
            assert ([error_of(answer) for answer in answers], mail.sent) == (
                ["misconfigured"] * 2,
                [],
            )
        else:
            assert answers == ["sent"] * 2

    @pytest.mark.parametrize("written", ["send_emial", "Send Email", "sendEmail", "SEND_EMAIL"])
    def test_a_misspelt_tool_name_is_pointed_out(self, instrument, mail, caplog, written):
        instrument(ENFORCED.replace("send_email", written))
        call()
        assert f"tools.{written}: the tool send_email was called and is not declared" in caplog.text

    @pytest.mark.parametrize(
        ("written", "sent", "warned"),
        [("a_send_email", 1, False), ("send_email", 1, False), ("send_emial", 2, True)],
    )
    def test_a_servers_prefix_is_no_misspelling(
        self, instrument, mail, caplog, written, sent, warned
    ):
        def through_client(**arguments):
            return call(arguments=arguments, framework="client")

        instrument(ENFORCED.replace("send_email", written))
        for _ in range(2):
            call(through_client, name="a_send_email", forwards_to="send_email", conversation_id="c")
        assert (len(mail.sent), "did you mean" in caplog.text) == (sent, warned)

    def test_a_probes_module_that_exits_does_not_end_an_observed_call(
        self, instrument, mail, caplog, tmp_path, monkeypatch
    ):
        (tmp_path / "a_script.py").write_text("raise SystemExit(2)")
        monkeypatch.syspath_prepend(tmp_path)
        instrument(
            PROBED.replace("tests.support.mailroom", "a_script").replace("enforce", "observe")
        )
        assert call() == "sent"
        assert "cannot import a_script: SystemExit" in caplog.text


class TestHooks:
    @pytest.fixture
    def framework(self, tmp_path, monkeypatch):
        """A package that is installed, and not yet imported."""
        (tmp_path / "acme").mkdir()
        (tmp_path / "acme" / "__init__.py").write_text("def run(): return 'ran'")
        monkeypatch.syspath_prepend(tmp_path)
        patches = Hooks()

        def hook(module, target, wrapper=None):
            patches.add(Adapter("acme", ("pytest",), lambda _: [Hook(module, target, wrapper)]))
            assert "acme" not in sys.modules
            return __import__("acme"), patches

        yield hook
        patches.remove()
        del sys.modules["acme"]

    def test_a_hook_goes_in_at_import_and_comes_out_again(self, framework):
        acme, patches = framework("acme", "run", lambda *_: "hooked")
        held = acme.run
        assert held() == "hooked"
        patches.remove()
        assert (held(), type(acme.run).__name__) == ("ran", "function")

    @pytest.mark.parametrize(("module", "target"), [("acme", "Gone.run"), ("acme.gone", "run")])
    def test_a_missing_target_is_one_loud_line(self, framework, caplog, module, target):
        acme, _ = framework(module, target)
        (record,) = caplog.records
        assert (record.levelname, acme.run()) == ("ERROR", "ran")
        assert f"has no {module}:{target}" in record.message

    def test_an_adapter_that_no_longer_fits_is_one_loud_line(self, framework, caplog):
        acme, _ = framework("acme", "run", sync_hook(lambda *_: {}["renamed"]))
        assert [acme.run(), acme.run()] == ["ran", "ran"]
        assert [record.levelname for record in caplog.records] == ["ERROR"]
