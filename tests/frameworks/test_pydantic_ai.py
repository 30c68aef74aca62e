import asyncio
import contextlib
import copy
import json
import pickle

import pytest

pytest.importorskip("pydantic_ai")

from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    Tool,
)
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.toolsets import FunctionToolset, WrapperToolset

from otel_effects import run
from tests.support.framework_contract import ValidatingContract, both_kinds, verdicts_from_spans
from tests.support.mailroom import ENFORCED, HELLO, PROBED, REWORDED
from tests.support.pydantic_agent import scripted
from tests.support.timeouts import TIMEOUT, timing_out_when
from tests.support.world import eventually


def drive(function, calls, timeout=30):
    reads = []
    agent = scripted(function.__name__, calls, reads, tools=[Tool(function, timeout=timeout)])
    agent.run_sync("go", conversation_id="conversation-1")
    return reads


@pytest.fixture
def native_spans():
    Agent.instrument_all()
    yield
    Agent.instrument_all(False)


class TestAgent(ValidatingContract):
    drive = staticmethod(drive)


@pytest.mark.usefixtures("native_spans")
class TestAgentWithItsOwnSpans(ValidatingContract):
    drive = staticmethod(drive)

    def test_its_span_is_tagged_and_none_is_added(self, instrument, mail):
        world = instrument()
        drive(mail.tool("sync"), [HELLO])
        (span,) = [span for span in world.spans() if span.name == "execute_tool send_email"]
        assert (span.instrumentation_scope.name, span.attributes["effect.attempt"]) == (
            "pydantic-ai",
            1,
        )

    def test_a_retry_that_the_guards_own_probe_allowed_does_not_look_blind(self, instrument, mail):
        """That probe begins after the framework's span does."""
        world = instrument(PROBED.replace("1m", "0"))
        world.engine._background = False
        world.engine._stopped.set()
        outage = [TimeoutError()]

        def send_email(to: str, body: str) -> str:
            if outage:
                raise outage.pop()
            return mail.send_email(to, body)

        assert drive(send_email, [HELLO, HELLO])[1].text == "sent"
        world.reconcile()
        assert verdicts_from_spans(world) == [("verified_applied", 2)]


@pytest.mark.usefixtures("native_spans")
@pytest.mark.parametrize("config", [ENFORCED, None])
def test_the_timeout_fires_while_a_thread_goes_on_to_commit(instrument, mail, config):
    world = instrument(config)
    mail.faults.append("slow")
    calls = [HELLO, REWORDED if config else HELLO]
    with timing_out_when(lambda: not mail.faults):
        first, second = drive(mail.tool("sync"), calls, timeout=TIMEOUT)
    mail.release.set()
    eventually(lambda: not world.only.history.pending and len(world.spans("attempt")) >= 3)
    if config:
        assert (first.refusal["error"], second.refusal["error"]) == ("outcome_unknown", "in_flight")
        assert (len(mail.sent), verdicts_from_spans(world)) == (1, [("indeterminate", 1)])
    else:
        assert verdicts_from_spans(world) == [("unsafe_retry", 2)]
    assert world.records()[0].subject.run_id == "conversation-1"


def test_an_approval_passes_through_and_the_approved_call_sends_once(instrument, mail):
    instrument(ENFORCED)

    def send_email(ctx: RunContext, to: str, body: str) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return mail.send_email(to, body)

    reads = []
    agent = scripted(
        "send_email", [HELLO], reads, tools=[send_email], output_type=[str, DeferredToolRequests]
    )
    paused = agent.run_sync("go")
    approved = DeferredToolResults(approvals={"call_0": True})
    agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=approved)
    assert ([read.text for read in reads], len(mail.sent)) == (["sent"], 1)


def test_the_config_names_arguments_as_the_model_sees_them_and_the_history_can_be_saved(
    instrument, mail
):
    class Mail(BaseModel):
        to: str
        body: str

    def send_email(mail_: Mail) -> str:
        return mail.send_email(mail_.to, mail_.body)

    instrument(ENFORCED)
    reads = []
    with run("r"):
        result = scripted("send_email", [HELLO, REWORDED], reads, tools=[send_email]).run_sync("go")
    assert reads[1].refusal["error"] == "request_changed"
    saved = result.all_messages_json()
    for history in (
        copy.deepcopy(result.all_messages()),
        pickle.loads(pickle.dumps(result.all_messages())),
    ):
        assert ModelMessagesTypeAdapter.dump_json(history) == saved
    assert ModelMessagesTypeAdapter.validate_json(saved)[-2].parts[0].outcome == "failed"


@both_kinds
@pytest.mark.parametrize("config", [ENFORCED, None])
def test_a_toolset_that_retries_is_seen_or_stopped(instrument, mail, config, kind):
    class Retrying(WrapperToolset):
        async def call_tool(self, *args, **kwargs):
            with contextlib.suppress(TimeoutError):
                return await super().call_tool(*args, **kwargs)
            return await super().call_tool(*args, **kwargs)

    world, reads = instrument(config), []
    mail.faults.append(TimeoutError())
    toolset = Retrying(FunctionToolset([mail.tool(kind)]))
    scripted("send_email", [HELLO], reads, toolsets=[toolset]).run_sync("go")
    if config:
        assert (len(mail.sent), reads[0].refusal["error"]) == (1, "outcome_unknown")
    else:
        assert (reads[0].text, verdicts_from_spans(world)) == ("sent", [("unsafe_retry", 2)])


def test_parallel_calls_in_a_streamed_run(instrument, mail):
    async def model(messages, info):
        if len(messages) > 1:
            yield "done"
            return
        for index, to in enumerate("aabbc"):
            yield {index: DeltaToolCall("send_email", json.dumps({"to": to}))}

    async def main():
        agent = Agent(FunctionModel(stream_function=model), tools=[mail.tool("sync")])
        async with agent.run_stream("go") as result:
            return await result.get_output()

    world = instrument(ENFORCED)
    assert asyncio.run(main()) == "done"
    assert sorted(sent["to"] for sent in mail.sent) == ["a", "b", "c"]
    assert [len(assessment.history.attempts) for assessment in world.assessments()] == [1] * 3


def test_a_flattened_model_cannot_be_stamped_and_says_so(instrument, mail, caplog):
    class Mail(BaseModel):
        to: str
        body: str

    def send_email(message: Mail) -> str:
        return mail.send_email(message.to, message.body)

    world = instrument(ENFORCED + "    stamp: {body: '{body} {op.id}'}\n")
    (answer,) = drive(send_email, [HELLO])
    assert (answer.text, mail.sent, world.only.history.live[0].stamped) == ("sent", [HELLO], False)
    assert "without its stamp" in caplog.text


def test_an_agent_that_a_tool_runs_stays_in_that_tools_run(instrument, mail):
    async def mailer(task: str) -> str:
        await scripted("send_email", [HELLO], [], tools=[Tool(mail.tool("sync"))]).run(task)
        return "done"

    world = instrument(ENFORCED)
    mail.faults.append(TimeoutError())
    drive(mailer, [{"task": "send it"}, {"task": "try again"}])
    runs = {record.subject.run_id for record in world.records()}
    assert (len(mail.sent), runs) == (1, {"conversation-1"})
