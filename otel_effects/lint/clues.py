"""A tool's free-text arguments, and what their names and descriptions say about them."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from otel_effects.lint.manifest import Tool
from otel_effects.lint.names import words
from otel_effects.lint.schema import Schema

MAX_TEXT = 2000
# These say only how a value is held, as in `sql_text` or `command_list`.
WRAPPERS = frozenset({"batch", "body", "content", "line", "list", "str", "string", "text"})

_NOT_PLURALS = frozenset({"aws", "js", "redis"})
# An open object under one of these names is a program too, as it is in MongoDB.
_DOCUMENTS = frozenset({"command", "pipeline"})
_END_OF_SUBJECT = re.compile(r"(?i)[,:(]|\b(?:as|by|for|from|in|of|on|such|that|to|which|with)\b")


class Text(NamedTuple):
    """One free-text value of a call, at any depth."""

    path: str
    words: list[str]  # Of its own name, in the singular.
    description: str
    siblings: Mapping[str, Schema]  # The fields of the object that it is in.

    @property
    def noun(self) -> str:
        """What the value is: `sql_text` is SQL, and `sql_dialect` is a dialect."""
        return noun_of(self.words)

    @property
    def subject(self) -> list[str]:
        """What the description calls the value: "The name of the script" gives "the name"."""
        return terms(_END_OF_SUBJECT.split(first_sentence(self.description), maxsplit=1)[0])


def free_texts(tool: Tool) -> Iterator[Text]:
    """`walk` gives a shared schema once, so each value is taken from the object that names it."""
    for path, parent in tool.schema.walk():
        for name, schema in (fields := parent.properties).items():
            entries = [b.child("items") for b in schema.taking("array") if b.every("items")]
            forms = [branch for each in (schema, *entries) for branch in each.branches]
            if (own := singular(name)) and any(_holds_anything(own, form) for form in forms):
                said = " ".join(dict.fromkeys(form.description for form in (schema, *forms)))
                yield Text(f"{path}.{name}" if path else name, own, said[:MAX_TEXT].strip(), fields)


def _holds_anything(name: list[str], form: Schema) -> bool:
    is_document = name[-1] in _DOCUMENTS and "object" in form.types and not form.closed
    return (is_document or _is_free(form)) and not form.properties


def is_free_text(schema: Schema) -> bool:
    return any(_is_free(branch) for branch in schema.branches)


def _is_free(branch: Schema) -> bool:
    patterns = [p for p in branch.every("pattern") if p not in (".*", ".+", "^.*$", "^.+$", r"\S")]
    return "string" in branch.types and branch.values is None and not patterns


def noun_of(phrase: list[str]) -> str:
    return next((word for word in reversed(phrase) if word not in WRAPPERS), "".join(phrase[-1:]))


def summary_of(tool: Tool) -> str:
    return first_sentence(tool.definition.description[:MAX_TEXT])


def first_sentence(text: str) -> str:
    return re.split(r"\.\s|\n", text.strip(), maxsplit=1)[0]


def terms(text: str) -> list[str]:
    return [_one(term) for term in re.findall(r"[a-z]+", text.lower())]


def singular(name: str) -> list[str]:
    joined = re.sub(
        r"(?i)(graph|parti|java|type|power)_?(ql|script|shell)", _as_one_word, name[:256]
    )
    return [_one(word) for word in words(joined)]


def _as_one_word(match: re.Match[str]) -> str:
    return (match[1] + match[2]).capitalize()


def _one(word: str) -> str:
    return word if word in _NOT_PLURALS else re.sub(r"(?<!s)s$", "", re.sub("ies$", "y", word))
