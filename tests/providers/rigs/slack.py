"""A stand-in for posting to Slack and reading its history."""

import re

import pytest

from otel_effects.providers import SlackContract
from tests.providers.rigs.wire import HttpRig, answer

PAGE = 3


class SlackRig(HttpRig):
    error = OSError

    def __init__(self, stack, request):
        self.sdk = pytest.importorskip("slack_sdk")
        super().__init__(stack)
        self._clock = request.getfixturevalue("world").clock
        self.messages = []
        self.schemas = {}  # By event type, the fields that its payload may have.
        self.client = self.sdk.WebClient("xoxb-fake", self.url, retry_handlers=[])

    def is_write(self, request):
        return request.path in ("/chat.postMessage", "/chat.delete")

    def add(self, **fields):
        self.messages.append({"ts": f"{self._clock():.6f}", "channel": "C1", **fields})
        return self.messages[-1]

    def delete(self, channel, ts):
        kept = [m for m in self.messages if (m["channel"], m["ts"]) != (channel, ts)]
        found, self.messages = len(kept) < len(self.messages), kept
        return answer({"ok": True} if found else {"ok": False, "error": "message_not_found"})

    def write(self, request):
        if request.path == "/chat.delete":
            return self.delete(**request.fields)
        message, warning = self.add(bot_id="B1", **request.fields), {}
        if "metadata" in message and not self.accepts(**message["metadata"]):
            del message["metadata"]
            warning = {"warning": "invalid_metadata_schema"}
        return answer({"ok": True, "ts": message["ts"], "message": message, **warning})

    def accepts(self, event_type, event_payload):
        fits = event_payload.keys() <= set(self.schemas.get(event_type, event_payload))
        return fits and re.fullmatch(r"[\w-]+", event_type, re.ASCII)

    def read(self, request):
        asked = request.fields
        if not asked["channel"].startswith("C"):
            return answer({"ok": False, "error": "channel_not_found"})
        found = [
            {k: v for k, v in message.items() if k != "metadata" or "include_all_metadata" in asked}
            for message in reversed(self.messages)
            if (message["channel"], message.get("thread_ts")) == (asked["channel"], asked.get("ts"))
            and float(message["ts"]) > float(asked.get("oldest", 0))
        ]
        end = int(asked.get("cursor", 0)) + PAGE
        more = {"has_more": True, "response_metadata": {"next_cursor": str(end)}}
        page = {"ok": True, "messages": found[end - PAGE : end], "has_more": False}
        return answer(page | more if end < len(found) else page)

    def chatter(self, pages):
        for _ in range(pages * PAGE):
            self.add(text="chatter", user="U1")

    def held(self):
        return [message["text"] for message in self.messages if message["text"] != "chatter"]

    def tool(self, client=None, **options):
        self.contract = posts = SlackContract(
            client or self.client, channel="{channel}", identity=["text"], **options
        )

        @posts
        def write(text, channel="C1", thread_ts=None, metadata=None):
            return self.client.chat_postMessage(
                channel=channel, text=text, thread_ts=thread_ts, metadata=posts.stamp(metadata)
            )

        return write
