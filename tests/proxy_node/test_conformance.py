"""The MCP conformance suite's server scenarios, directly and through the proxy."""

import json
import re
from collections import Counter

import pytest

from tests.support.node import PROGRAMS, SCRIPTS, Processes, ProxiedHost, proxy_to, stop

pytestmark = pytest.mark.slow

SERVER = "node", SCRIPTS / "conforming.mjs"
# The proxy answers in JSON if no event comes before the answer, and the suite then skips this.
ONLY_FOR_STREAMS = "server-sse-streams-functional"


def checks_at(processes, url):
    """For each scenario, the status of each of its checks. The suite exits with 1 if one fails."""
    results = processes.folder / "results"
    processes.output_of(
        PROGRAMS / "conformance", "server", "--url", url, "--suite", "all", "-o", results
    )
    return {
        re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", path.parent.name)[1]: {
            check["id"]: check["status"]
            for check in json.loads(path.read_text())
            if check["status"] != "INFO"
        }
        for path in results.glob("*/checks.json")
    }


def statuses_in(found):
    return Counter(status for checks in found.values() for status in checks.values())


def passed_in(found):
    return {name for checks in found.values() for name in checks if checks[name] == "SUCCESS"}


@pytest.fixture(scope="module")
def direct(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("direct")) as processes:
        return checks_at(processes, processes.serve(lambda port: (*SERVER, port))[1])


def test_the_server_passes_every_scenario_directly(direct):
    assert len(direct) == 32
    assert statuses_in(direct) == {"SUCCESS": 44, "WARNING": 2}


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_every_scenario_passes_through_the_proxy(processes, direct, transport):
    target = *SERVER, "stdio"
    if transport == "http":
        target = processes.serve(lambda port: (*SERVER, port))[1:]
    proxy, url = processes.serve(lambda port: proxy_to(target, "--listen", port))
    proxied = checks_at(processes, url)
    stop(proxy)
    assert proxied.keys() == direct.keys()
    assert statuses_in(proxied).keys() <= {"SUCCESS", "WARNING"}
    assert passed_in(direct) - passed_in(proxied) <= {ONLY_FOR_STREAMS}


@pytest.mark.parametrize("front", ["stdio", "http"])
def test_the_host_gets_an_answer_whose_stream_the_server_has_closed_midway(processes, front):
    """The suite's own scenario names a revision in which the SDK's server keeps the stream open."""
    host = ProxiedHost(processes, front, processes.serve(lambda port: (*SERVER, port))[1:])
    assert host.call("test_reconnection")["content"] == [{"type": "text", "text": "resumed"}]
    host.close()
