"""What is not ours passes both ways, between the official client and npm's everything server."""

import json
from itertools import product

import pytest

from tests.support.node import PROGRAMS, Host, Processes, ProxiedHost, Tap

pytestmark = pytest.mark.slow

# The answers to these are the same in each session.
QUESTIONS = [
    ("describe",),
    ("listTools",),
    ("listPrompts",),
    ("listResources",),
    ("listResourceTemplates",),
    ("readResource", {"uri": "demo://resource/static/document/features.md"}),
    ("getPrompt", {"name": "args-prompt", "arguments": {"city": "Oslo"}}),
    (
        "complete",
        {
            "ref": {"type": "ref/prompt", "name": "completable-prompt"},
            "argument": {"name": "department", "value": "E"},
        },
    ),
    ("callTool", {"name": "get-tiny-image", "arguments": {}}),
    ("callTool", {"name": "get-structured-content", "arguments": {"location": "Chicago"}}),
    ("callTool", {"name": "get-annotated-message", "arguments": {"messageType": "error"}}),
    ("callTool", {"name": "get-sum", "arguments": {"a": "not a number"}}),
]


def answers_to(host):
    return [host.ask(*question) for question in QUESTIONS]


@pytest.fixture(scope="module")
def direct(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("direct")) as processes:
        return answers_to(Host(processes, PROGRAMS / "mcp-server-everything", "stdio"))


@pytest.fixture(scope="module", params=[*product(["stdio", "http"], repeat=2)], ids="-".join)
def host(request, tmp_path_factory):
    """The server's own HTTP mode listens on every interface, so the tap serves it on loopback."""
    front, back = request.param
    with Processes(tmp_path_factory.mktemp("proxied")) as processes:
        host = ProxiedHost(processes, front, Tap(processes, back, "everything", "stdio").target)
        yield host
        host.close()


def test_lists_resources_prompts_and_results_equal_the_direct_ones(host, direct):
    assert answers_to(host) == direct


def test_progress(host):
    arguments = {"duration": 0.3, "steps": 3}
    host.call("trigger-long-running-operation", arguments, _meta={"progressToken": "mine"})
    assert host.wait_for("notifications/progress", 3) == [
        {"progressToken": "mine", "progress": step, "total": 3} for step in (1, 2, 3)
    ]


def test_sampling(host):
    result = host.call("trigger-sampling-request", {"prompt": "the server's words"})
    assert "the server's words" in json.dumps(host.wait_for("sampling/createMessage"))
    assert "the model's words" in json.dumps(result)


def test_elicitation(host):
    assert "the user's words" in json.dumps(host.call("trigger-elicitation-request"))


def test_logging_and_updates_of_a_resource(host):
    uri = "demo://resource/dynamic/text/1"
    host.ask("setLoggingLevel", "debug")
    host.received.clear()
    host.ask("subscribeResource", {"uri": uri})
    assert uri in json.dumps(host.wait_for("notifications/message"))

    host.call("toggle-subscriber-updates")
    assert host.wait_for("notifications/resources/updated")[0] == {"uri": uri}
    host.call("toggle-subscriber-updates")


def test_a_task_that_asks_the_user_on_its_way(host):
    call = {"name": "simulate-research-query", "arguments": {"topic": "python", "ambiguous": True}}
    created, *_, ended = host.ask("callAsTask", call)
    assert "Research Report: python (snake)" in ended["result"]["content"][0]["text"]
    (task,) = host.ask("listTasks")["tasks"]
    assert (task["taskId"], task["status"]) == (created["task"]["taskId"], "completed")
