import importlib

import pytest

pytest.importorskip("google.adk")

from otel_effects import run
from tests.support.mailroom import ENFORCED, HELLO
from tests.support.scripted import calling

pytestmark = pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecationWarning")


@pytest.mark.parametrize("name", ["agent_framework", "llama_index", "smolagents", "strands"])
def test_a_generator_that_nobody_reads_is_no_success(instrument, mail, caplog, name):
    def send_email(to: str, body: str) -> str:
        """Send an email."""
        yield mail.send_email(to, body)

    world = instrument(ENFORCED)
    tests = importlib.import_module(f"tests.frameworks_agents.test_{name}")
    with run("conversation"):
        tests.talk([send_email], script := calling("send_email", HELLO, HELLO))
    assert (mail.sent, script.reads[1].refusal["error"]) == ([], "outcome_unknown")
    assert (world.only.reason, "is a generator" in caplog.text) == ("outcome_unknown", True)
