"""The bodies of a notification. They hold names, verdicts, ids and links, and nothing else."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from otel_effects.core.advice import State
from otel_effects_processor.storage.notices import Message
from otel_effects_processor.storage.urgency import urgency_of

_MAX_GROUPS = 20  # Each takes two of the 50 blocks that Slack allows.
_MAX_IDS = 20
_MAX_NAME = 100  # Two such names fit, percent-encoded, in the 3,000 characters of a Slack block.

Body = dict[str, Any]


class _Group(NamedTuple):
    service: str
    tool: str
    verdict: str
    operation_ids: list[str]

    def link(self, page_url: str) -> str:
        """A name that is too long for a link is left out, which only widens the queue."""
        names = {"service": self.service, "tool": self.tool}
        short = {key: name for key, name in names.items() if len(name) <= _MAX_NAME}
        return _queue(page_url, **short, verdict=self.verdict)


def as_json(message: Message, route: str, page_url: str) -> Body:
    return {
        "id": message.id,
        "route": route,
        "text": _headline(message),
        "count": len(message.notices),
        "url": _queue(page_url),
        "groups": [
            {
                "service": group.service,
                "tool": group.tool,
                "verdict": group.verdict,
                "count": len(group.operation_ids),
                "operation_ids": group.operation_ids[:_MAX_IDS],
                "url": group.link(page_url),
            }
            for group in _groups(message)
        ],
    }


def as_slack(message: Message, route: str, page_url: str) -> Body:
    """Names go only into `plain_text`, in which Slack reads no mention, link or formatting."""
    groups, blocks = _groups(message), [_section(_plain(_headline(message)))]
    for group in groups:
        count, tool, service = len(group.operation_ids), _shown(group.tool), _shown(group.service)
        blocks += [
            _section(_plain(f"{count} × {group.verdict}: {tool} in {service}")),
            {"type": "context", "elements": [_link(group.link(page_url), "Open in the queue")]},
        ]
    if more := len(message.notices) - sum(len(group.operation_ids) for group in groups):
        blocks.append(_section(_link(_queue(page_url), f"{more} more")))
    blocks.append({"type": "context", "elements": [_plain(f"{route}, message {message.id}")]})
    return {"text": _headline(message), "blocks": blocks, "unfurl_links": False}


FORMATS: dict[str, Callable[[Message, str, str], Body]] = {"json": as_json, "slack": as_slack}


def _headline(message: Message) -> str:
    count = len(message.notices)
    return "1 operation needs a person" if count == 1 else f"{count} operations need a person"


def _groups(message: Message) -> list[_Group]:
    """The gravest groups, and among those the largest."""
    ids: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for notice in message.notices:
        ids[notice.service, notice.tool, notice.verdict].append(notice.operation_id)

    def rank(group: _Group) -> tuple[int, int]:
        return urgency_of(State.NEEDS_HUMAN, group.verdict), -len(group.operation_ids)

    return sorted((_Group(*key, members) for key, members in ids.items()), key=rank)[:_MAX_GROUPS]


def _queue(page_url: str, **filters: str) -> str:
    return f"{page_url}/?{urlencode({'state': State.NEEDS_HUMAN, **filters}, quote_via=quote)}"


def _shown(name: str) -> str:
    """On one line, so that a name cannot pass for a further group."""
    text = "".join(c if c.isprintable() else " " for c in name[:_MAX_NAME])
    return text + "…" * (len(name) > _MAX_NAME)


def _section(text: Body) -> Body:
    return {"type": "section", "text": text}


def _plain(text: str) -> Body:
    return {"type": "plain_text", "text": text, "emoji": False}


def _link(url: str, label: str) -> Body:
    return {"type": "mrkdwn", "text": f"<{url.replace('&', '&amp;')}|{label}>", "verbatim": True}
