"""A stand-in for opening and listing GitHub issues."""

from datetime import datetime

import pytest

from otel_effects.providers import GitHubContract
from tests.providers.rigs.wire import HttpRig, answer

PAGE = 3


class GitHubRig(HttpRig):
    error = OSError

    def __init__(self, stack, request):
        self._sdk = pytest.importorskip("github")
        super().__init__(stack)
        self._stack, self._clock = stack, request.getfixturevalue("world").clock
        self.issues, self.login = [], "acme-bot"
        self.client = self.connect(retry=None)

    def connect(self, **settings):
        client = self._sdk.Github(
            auth=self._sdk.Auth.Token("fake"),
            base_url=self.url,
            lazy=True,
            seconds_between_requests=None,
            seconds_between_writes=None,
            **settings,
        )
        return self._stack.enter_context(client)

    def add(self, by=None, **fields):
        known = {"number": len(self.issues) + 1, "state": "open", "body": None}
        known["user"] = {"login": by or self.login}
        self.issues.append({**known, "at": self._clock(), **fields})
        return self.issues[-1]

    def write(self, request):
        if request.method == "PATCH":
            issue = self.issues[int(request.path.rpartition("/")[2]) - 1]
            issue |= request.fields
            return answer(issue)
        return answer(self.add(**request.fields), 201)

    def read(self, request):
        if (number := request.path.removeprefix("/repos/acme/shop/issues/")).isdigit():
            return answer(self.issues[int(number) - 1])
        if request.path != "/repos/acme/shop/issues":
            return answer({"message": "Not Found"}, 404)
        asked = request.fields
        if "/" in asked.get("creator", ""):
            return answer({"message": "Validation Failed"}, 422)
        found = [
            issue
            for issue in reversed(self.issues)
            if asked.get("state", "open") in ("all", issue["state"])
            and asked.get("creator") in (None, issue["user"]["login"])
            and issue["at"] >= datetime.fromisoformat(asked["since"]).timestamp()
        ]
        page = int(asked["page"])
        more = {"Link": f'<{self.url}{request.path}?page={page + 1}>; rel="next"'}
        listed = found[(page - 1) * PAGE : page * PAGE]
        return answer(listed, **more if page * PAGE < len(found) else {})

    def chatter(self, pages):
        for _ in range(pages * PAGE):
            self.add(title="chatter")

    def held(self):
        return [issue["title"] for issue in self.issues if issue["title"] != "chatter"]

    def tool(self, **options):
        self.contract = issues = GitHubContract(
            self.client, repo="acme/{project}", identity=["text"], **options
        )

        @issues
        def write(text, body="It broke.", project="shop"):
            return self.client.get_repo("acme/shop").create_issue(text, issues.stamp(body))

        return write
