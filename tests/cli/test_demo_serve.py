import re
import subprocess
import sys

import httpx
import pytest

from tests.support.cli import cli
from tests.support.launcher import is_listening
from tests.support.processor import bearer
from tests.support.world import eventually


def undo_the_double_charge(demo, url, store):
    def listed(**filters):
        answer = httpx.get(f"{url}api/v1/operations", params=filters, trust_env=False)
        return answer.json()["operations"]

    twice = {"tool": "charge", "verdict": "duplicate_effect"}
    double = eventually(lambda: listed(**twice), 90)[-1]
    operation, surplus = double["operation_id"], double["refs"][-1]
    done = cli("ops", "undo", operation, "--ref", surplus, "--by", "newcomer", "--store", store)
    assert done.code == 0, done.err
    eventually(lambda: operation in [o["operation_id"] for o in listed(**twice, state="done")])
    assert any(f"has refunded {surplus}, as re_1" in line for line in demo.stderr)
    assert [undo["verdict"] for undo in listed(tool="charge.undo")] == ["verified_applied"]


@pytest.mark.slow
def test_a_duplicate_is_undone_a_resolution_lets_the_agent_go_on_and_all_stops_together(tmp_path):
    command = [sys.executable, "-m", "otel_effects", "demo", "--serve", "--http", "127.0.0.1:0"]
    command += ["--keep", str(tmp_path / "demo")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as demo:
        try:
            url, token = (demo.stderr.readline().split()[-1] for _ in range(2))
            client = httpx.Client(base_url=f"{url}api/v1/operations", trust_env=False)
            undo_the_double_charge(demo, url, f"sqlite:///{tmp_path}/demo/store.db")
            stuck = {"service": "guarded-agent", "tool": "refund", "state": "needs_human"}
            listing = f"{url}api/v1/operations"
            found = eventually(lambda: client.get(listing, params=stuck).json()["operations"], 90)
            ruling = {"resolution": "not_applied", "by": "newcomer"}
            path = f"{found[-1]['operation_id']}/resolution"
            assert client.post(path, json=ruling, headers=bearer(token)).status_code == 200
            said = next(line for line in demo.stderr if "has " in line)  # Not a second refund.
            assert "has let refund go out again" in said

            port = int(re.search(r":(\d+)/", url)[1])
            taken = cli("demo", "--serve", "--http", f"127.0.0.1:{port}")
            assert "Address already in use" in taken.complaint
        finally:
            demo.terminate()
        assert (demo.stderr.read(), demo.wait(), is_listening(port)) == ("", 0, False)
