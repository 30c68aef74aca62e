import pytest

from tests.support.cli import cli
from tests.support.launcher import ROOT
from tests.support.node import PROXY

pytestmark = pytest.mark.slow

AGENT = "node", ROOT / "examples/node/agent.mjs"
SAID = "no answer; trying again\nthe edit is done\ntimes that Ada is listed: {}\n"


def test_by_itself_the_node_agent_makes_its_edit_twice(processes):
    assert processes.output_of(*AGENT) == SAID.format(2)


def test_through_the_proxy_its_retry_gets_the_first_result(processes):
    config = ROOT / "examples/node/effects.yaml"
    assert processes.output_of(*AGENT, *PROXY, "--config", config, "--") == SAID.format(1)
    (operation,) = cli("ops", "list", "--json", "--store", processes.store).operations
    assert operation["verdict"] == "verified_applied"
