"""What an input holds, for the message that says that none of it is a tool call."""

from collections import Counter

from otel_effects.analysis.files import Found

_MAX_COUNTED, _MAX_SHOWN, _MAX_NAME = 1000, 5, 60


class Contents:
    def __init__(self) -> None:
        self.spans = 0
        self._formats: Counter[str] = Counter()
        self._names: Counter[str] = Counter()
        self._scopes: Counter[str] = Counter()

    def add(self, found: Found) -> None:
        self.spans += 1
        self._formats[found.format] += 1
        for counts, text in ((self._names, found.span.name), (self._scopes, found.span.scope)):
            if (name := text[:_MAX_NAME]) and (name in counts or len(counts) < _MAX_COUNTED):
                counts[name] += 1

    def describe(self) -> str:
        parts = ("Read as", self._formats), ("Names", self._names), ("Scopes", self._scopes)
        return " ".join(f"{title}: {_commonest(counts)}." for title, counts in parts if counts)


def _commonest(counts: Counter[str]) -> str:
    shown = ", ".join(f"{name} ({count})" for name, count in counts.most_common(_MAX_SHOWN))
    return shown + (", and others" if len(counts) > _MAX_SHOWN else "")
