"""A message posted with Slack's `chat.postMessage`."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from otel_effects.contracts.durations import Duration
from otel_effects.contracts.errors import Inconclusive
from otel_effects.contracts.probe import Match
from otel_effects.contracts.results import ResultView
from otel_effects.contracts.template import Template, arguments_of
from otel_effects.providers.base import Authority, ReadyContract, per_operation, probe_of
from otel_effects.providers.notes import add_note, notes_of
from otel_effects.providers.probing import earliest, history_of, marked_id, match_of, pages
from otel_effects.runtime.context import current_operation
from otel_effects.runtime.errors import NotApplied
from otel_effects.runtime.operation import Operation
from otel_effects.telemetry.diagnostics import warn

_PAGE = 200
_EVENT_TYPE = "otel_effects_operation"
_NOT_IN_EVENT_TYPE = re.compile("[^A-Za-z0-9_-]")
_METADATA_DROPPED = "invalid_metadata"  # How Slack's warnings about it begin.
# `message_not_found` is not among these: the client's own retry gets it after a deletion.
_REFUSED_DELETIONS = (
    "cant_delete_message",
    "channel_not_found",
    "compliance_exports_prevent_deletion",
    "invalid_auth",
    "missing_scope",
    "not_authed",
)


class SlackContract(ReadyContract):
    """A `one_shot` write, found again by its metadata in the channel's history.

    Args:
        client: A sync `WebClient` that may read the history, or a function of the operation that
            returns such a client.
        channel: The channel's id, or a placeholder for it such as `{channel}`.
        thread: The `thread_ts` or its placeholder, if the tool replies: the history omits replies.
        authority: `authoritative` vouches that nobody deletes the message or edits its metadata.
        lag: How stale the read may be.
        options: Any option of `effect`.
    """

    def __init__(
        self,
        client: Any,
        /,
        *,
        channel: str,
        thread: str | None = None,
        authority: Authority = "partial",
        lag: Duration = 0,
        **options: Any,
    ) -> None:
        self._client = per_operation(client, "conversations_history", "a slack_sdk WebClient")
        self._channel = Template("channel", channel)
        self._thread = Template("thread", thread or "")
        probe = probe_of(self._find, authority, lag)
        self._proves_absence = probe.authority == "authoritative"
        defaults = {
            "probe": probe,
            "keep": arguments_of([self._channel, self._thread]),
            "ref": _ref,
            "compensate": self._delete,
        }
        super().__init__("one_shot", defaults, options, self._recover)

    def stamp(self, metadata: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """`metadata` for `chat_postMessage`, with the operation's metadata added.

        Slack drops all metadata whose `event_type` has punctuation, so that becomes `_`.
        """
        operation, metadata = current_operation(), metadata or {}
        given = str(metadata.get("event_type") or _EVENT_TYPE)
        if (event_type := _NOT_IN_EVENT_TYPE.sub("_", given)) != given:
            warn(f"{operation.tool}: Slack allows no punctuation in event_type, so it becomes _")
        if metadata and self._proves_absence:
            add_note(operation, {"metadata": "the caller's"})
        payload = {**(metadata.get("event_payload") or {}), **operation.metadata}
        return {**metadata, "event_type": event_type, "event_payload": payload}

    def _find(self, operation: Operation) -> list[Match]:
        # A thread's first message may come again on each page.
        messages = {message["ts"]: message for message in self._messages(operation)}
        answered = {attempt.ref for attempt in history_of(operation).live}
        matches = [
            match or Match(ts)
            for ts, message in messages.items()
            if (match := match_of(operation, ts, _payload(message))) or ts in answered
        ]
        # If the caller's own metadata does not fit its schema, Slack posts the message without any.
        if not matches and any(notes_of(operation)):
            since = earliest(operation)
            if any(float(ts) > since and _may_have_lost_metadata(m) for ts, m in messages.items()):
                raise Inconclusive("an app's message has no metadata, and may be this one")
        return matches

    def _delete(self, operation: Operation, ref: str) -> None:
        from slack_sdk.errors import SlackApiError

        try:
            self._client(operation).chat_delete(channel=self._channel.fill(operation), ts=ref)
        except SlackApiError as error:
            if ResultView(error.response).at("error") in _REFUSED_DELETIONS:
                raise NotApplied("Slack has refused to delete the message") from error
            raise

    def _recover(self, operation: Operation, ref: str) -> object:
        """The answer of `chat_postMessage`, rebuilt around the message in the history."""
        from slack_sdk.web import SlackResponse

        message = next((found for found in self._messages(operation) if found["ts"] == ref), None)
        if message is None:
            raise Inconclusive("the message is no longer in the history")
        client, channel = self._client(operation), self._channel.fill(operation)
        return SlackResponse(
            client=client,
            http_verb="POST",
            api_url=f"{client.base_url}chat.postMessage",
            req_args={},
            data={"ok": True, "channel": channel, "ts": ref, "message": message},
            headers={},
            status_code=200,
        )

    def _messages(self, operation: Operation) -> Iterator[Mapping[str, Any]]:
        client = self._client(operation)
        read, thread = client.conversations_history, None
        # A tool with an optional thread argument posts to the channel when that is left out.
        if all(operation.kept.get(name) for name in arguments_of([self._thread])) and (
            thread := self._thread.fill(operation)
        ):
            read = partial(client.conversations_replies, ts=thread)
        channel, oldest, cursor = self._channel.fill(operation), str(earliest(operation)), None
        read = partial(read, channel=channel, oldest=oldest, include_all_metadata=True)
        for _ in pages():
            page = read(limit=_PAGE, cursor=cursor)
            cursor = (page.get("response_metadata") or {}).get("next_cursor")
            if page.get("is_limited") or (page.get("has_more") and not cursor):
                raise Inconclusive("Slack withheld part of the history")
            if thread and any(m.get("thread_ts", thread) != thread for m in page["messages"]):
                raise Inconclusive("thread is the ts of a reply; give that of its parent")
            yield from page["messages"]
            if not cursor:
                return


def _payload(message: Mapping[str, Any]) -> object:
    return (message.get("metadata") or {}).get("event_payload")


def _may_have_lost_metadata(message: Mapping[str, Any]) -> bool:
    by_a_person = message.get("user") and not (message.get("bot_id") or message.get("app_id"))
    return not (by_a_person or message.get("metadata"))


def _ref(result: Any) -> str | None:
    """The `ts` of a stamped message. Any other id would be counted as a second effect."""
    view = ResultView(result)
    if not isinstance(message := view.at("message"), Mapping):
        return None
    warnings = f"{view.at('warning')} {view.at('response_metadata.warnings')}"
    stamped = marked_id(_payload(message)) or _METADATA_DROPPED in warnings
    return message.get("ts") if stamped else None
