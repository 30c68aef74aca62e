import json

from tests.support.launcher import ROOT


def test_the_npm_lock_file_gives_digests_and_no_download_address():
    packages = json.loads((ROOT / "package-lock.json").read_text())["packages"]
    del packages[""]  # The project itself.
    assert all("integrity" in entry and "resolved" not in entry for entry in packages.values())
