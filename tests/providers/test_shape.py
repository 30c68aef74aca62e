import subprocess
import sys

import pytest

from otel_effects import ContractError, effect
from otel_effects.providers import SqsContract
from tests.providers.rigs.steps import FOUND, settled


def test_importing_loads_no_sdk():
    code = "import sys, otel_effects.providers; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "otel_effects.providers.stripe" in loaded.split()
    assert not {"boto3", "botocore", "github", "psycopg", "slack_sdk", "stripe"} & {*loaded.split()}


@pytest.mark.parametrize("rig", ["slack"], indirect=True)
def test_the_options_alone_make_the_same_contract(world, rig):
    rig.tool(keep="text")
    posts = rig.contract

    @effect(posts.tool_class, **posts.options)
    def post(channel, text):
        rig.client.chat_postMessage(channel=channel, text=text, metadata=posts.stamp())

    post("C1", "one")
    assert (settled(world), world.records()[0].kept) == (FOUND, {"channel": "C1", "text": "one"})


def test_the_users_options_replace_ours_and_add_to_rejects():
    errors = pytest.importorskip("botocore.exceptions")
    options = SqsContract(key_window="4m", rejects=KeyError).options
    assert options["key_window"] == "4m"
    assert {KeyError, errors.ParamValidationError} <= set(options["rejects"])
    with pytest.raises(ContractError, match="setle: no such option; did you mean settle"):
        SqsContract(setle="1m")
