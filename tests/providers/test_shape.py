import subprocess
import sys

import pytest

from otel_effects import ContractError
from otel_effects.providers import SqsContract
from otel_effects.surface import Surface
from tests.providers.rigs.steps import FOUND, settled


def test_importing_loads_no_sdk():
    code = "import sys, otel_effects.providers; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "otel_effects.providers.stripe" in loaded.split()
    assert not {"boto3", "botocore", "github", "psycopg", "slack_sdk", "stripe"} & {*loaded.split()}


@pytest.mark.parametrize("rig", ["slack"], indirect=True)
def test_the_options_make_the_same_contract_on_a_surfaces_verb(world, rig):
    rig.tool(keep="text")
    posts, surface = rig.contract, Surface("desk", "1.0.0")

    @surface.verb(posts.tool_class, **posts.options)
    def post(channel: str, text: str) -> None:
        """Post a message."""
        rig.client.chat_postMessage(channel=channel, text=text, metadata=posts.stamp())

    surface.bind().call("post", {"channel": "C1", "text": "one"})
    assert (settled(world), rig.held()) == (FOUND, ["one"])
    assert world.records()[0].kept == {"channel": "C1", "text": "one"}


def test_the_users_options_replace_ours_and_add_to_rejects():
    errors = pytest.importorskip("botocore.exceptions")
    options = SqsContract(key_window="4m", rejects=KeyError).options
    assert options["key_window"] == "4m"
    assert {KeyError, errors.ParamValidationError} <= set(options["rejects"])
    with pytest.raises(ContractError, match="setle: no such option; did you mean settle"):
        SqsContract(setle="1m")
