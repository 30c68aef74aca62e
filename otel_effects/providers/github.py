"""An issue opened on GitHub."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

from otel_effects.contracts.durations import Duration
from otel_effects.contracts.errors import Inconclusive
from otel_effects.contracts.results import ResultView
from otel_effects.contracts.template import Template, arguments_of
from otel_effects.providers.base import Authority, ReadyContract, per_operation, probe_of
from otel_effects.providers.probing import earliest, pages
from otel_effects.runtime.context import current_operation
from otel_effects.runtime.errors import NotApplied
from otel_effects.runtime.operation import Operation
from otel_effects.runtime.reconcile.undo import OPERATION, REF

_PAGE = 100
_MARKER = re.compile("<!-- otel-effects:([0-9a-f]{32}) -->")
_REPO = re.compile(r"[\w-]+/(?!\.\.?$)[\w.-]+", re.ASCII)
_NOT_PLANNED = {"state": "closed", "state_reason": "not_planned"}
_REFUSALS = 401, 403, 404, 410, 422


class GitHubContract(ReadyContract):
    """A `one_shot` write, found again by a hidden marker among the repository's recent issues.

    Args:
        client: A PyGithub `Github`, or a function of the operation that returns a `Github`.
        repo: `owner/name`, or placeholders for it such as `acme/{project}`.
        creator: The login that the tool writes as; an App's may lack its `[bot]`. If unset,
            anyone's copy of the marker counts.
        authority: `authoritative` vouches that nobody deletes or transfers the issue, or edits
            the marker out.
        lag: How stale the read may be.
        options: Any option of `effect`.
    """

    def __init__(
        self,
        client: Any,
        /,
        *,
        repo: str,
        creator: str | None = None,
        authority: Authority = "partial",
        lag: Duration = 0,
        **options: Any,
    ) -> None:
        self._client = per_operation(client, "get_repo", "a PyGithub Github")
        self._repo = Template("repo", repo)
        self._creator = Template("creator", creator or "")
        defaults = {
            "probe": probe_of(self._find, authority, lag),
            "keep": arguments_of([self._repo, self._creator]),
            "ref": _ref,
            "compensate": self._close,
            # Anyone may open the issue again, so an open one does not show that it was not closed.
            "compensation_probe": probe_of(self._find_closed, "partial", lag),
        }
        super().__init__("one_shot", defaults, options, self._recover)

    def stamp(self, body: str | None = None) -> str:
        """`body` followed by the operation's marker, which is public and so holds no hash."""
        marker = f"<!-- otel-effects:{current_operation().id} -->"
        return f"{body}\n\n{marker}" if body else marker

    def _find(self, operation: Operation) -> list[int]:
        if not (creator := self._creator.fill(operation)):
            return sorted(self._marked(operation, {}))
        # GitHub's filter shortens the list, but it matches nothing if the login is spelt otherwise.
        # So only the whole list can show that there is no issue.
        for filters in ({"creator": creator}, {}):
            marked = self._marked(operation, filters)
            if own := [number for number, issue in marked.items() if _is_by(issue, creator)]:
                return sorted(own)
        if marked:
            raise Inconclusive("only another login's issue has the marker; check creator")
        return []

    def _marked(
        self, operation: Operation, filters: Mapping[str, str]
    ) -> dict[int, Mapping[str, Any]]:
        """By number, because an issue opened between two requests makes another show twice."""
        from github import GithubException

        try:
            return {
                issue["number"]: issue
                for issue in self._issues(operation, filters)
                if not issue.get("pull_request") and _marked_id(issue.get("body")) == operation.id
            }
        except GithubException as error:
            if filters and error.status == 422:  # GitHub does not accept the filter's value.
                return {}
            raise

    def _recover(self, operation: Operation, ref: str) -> object:
        from github.Issue import Issue

        headers, issue = self._request("GET", operation, ref)
        return self._client(operation).create_from_raw_data(Issue, issue, headers)

    def _close(self, operation: Operation, ref: str) -> None:
        from github import GithubException

        try:
            _, issue = self._request("GET", operation, ref)
        except (GithubException, OSError) as error:
            raise NotApplied("the issue could not be read, so it was left open") from error
        # A number is unique only in one repository, and a retry may have named another.
        if _marked_id(issue.get("body")) != operation.id:
            raise NotApplied("the issue of that number does not have the operation's marker")
        try:
            self._request("PATCH", operation, ref, _NOT_PLANNED)
        except GithubException as error:
            if error.status in _REFUSALS:
                raise NotApplied("GitHub has refused to close the issue") from error
            raise

    def _find_closed(self, undo: Operation) -> list[int]:
        _, issue = self._request("GET", undo, undo.kept[REF])
        is_ours = _marked_id(issue.get("body")) == undo.kept[OPERATION]
        # GitHub keeps the reason of an issue that was closed already.
        return [issue["number"]] if is_ours and issue["state"] == "closed" else []

    def _request(
        self, method: str, operation: Operation, ref: str, body: object = None
    ) -> tuple[Any, Any]:
        """The headers and the issue. A write is sent once, whatever retries the client has."""
        settings = {} if method == "GET" else {"retry": None}
        with _own_requester(self._client(operation), **settings) as requester:
            path = f"{self._path(operation)}/{int(ref)}"
            headers, issue = requester.requestJsonAndCheck(method, path, input=body)
        return headers, issue

    def _path(self, operation: Operation) -> str:
        if not _REPO.fullmatch(repo := self._repo.fill(operation)):
            raise Inconclusive("repo is not of the form owner/name")
        return f"/repos/{repo}/issues"

    def _issues(
        self, operation: Operation, filters: Mapping[str, str]
    ) -> Iterator[Mapping[str, Any]]:
        path = self._path(operation)
        since = datetime.fromtimestamp(earliest(operation), UTC)
        query = {"state": "all", "since": f"{since:%Y-%m-%dT%H:%M:%SZ}", "per_page": _PAGE}
        with _own_requester(self._client(operation)) as requester:
            for page in pages():
                headers, issues = requester.requestJsonAndCheck(
                    "GET", path, parameters={**query, **filters, "page": page}
                )
                if not isinstance(issues, list):
                    raise Inconclusive("GitHub did not answer with a list")
                yield from issues
                if 'rel="next"' not in headers.get("link", ""):
                    return


def _own_requester(client: Any, **settings: object) -> "closing[Any]":
    """PyGithub keeps the request that it is about to send on a shared connection. A read on
    another thread could send the tool's POST in place of its GET, so it opens a new one."""
    return closing(type(client.requester)(**client.requester.kwargs | settings))


def _is_by(issue: Mapping[str, Any], creator: str) -> bool:
    """Logins ignore case, and an App is written `name`, `name[bot]` or `app/name`."""
    login = (issue.get("user") or {}).get("login") or creator
    names = {name.lower().removeprefix("app/").removesuffix("[bot]") for name in (login, creator)}
    return len(names) == 1


def _marked_id(body: object) -> str | None:
    """The last marker is the issue's own. Earlier ones came with text quoted from other issues."""
    markers: list[str] = _MARKER.findall(body) if isinstance(body, str) else []
    return markers[-1] if markers else None


def _ref(result: Any) -> int | None:
    """The number of a stamped issue. Any other id would be counted as a second effect."""
    if type(result).__module__ == "github.Issue":
        result = {"number": result.number, "body": result.body}
    view = ResultView(result)
    number = view.at("number")
    return number if type(number) is int and _marked_id(view.at("body")) else None
