"""Whether a tool runs a free-text argument as code, a query or a command.

A name alone seldom decides: a `code` is often a coupon, and a `query` is often a search.
"""

import re

from otel_effects.lint.clues import Text, first_sentence, noun_of, singular, summary_of, terms
from otel_effects.lint.manifest import Tool

_QUERY_LANGUAGES = frozenset({
    "aql", "cql", "cypher", "ddl", "dml", "esql", "flux", "googlesql", "gql", "graphql", "gremlin",
    "hiveql", "hql", "influxql", "kql", "kusto", "nrql", "partiql", "plsql", "ql", "soql", "sparql",
    "sql", "surrealql", "tsql",
})  # fmt: skip
_LANGUAGES = frozenset({
    "apex", "applescript", "bash", "javascript", "js", "lua", "php", "powershell", "python", "ruby",
    "sh", "shell", "terminal", "typescript", "zsh",
})  # fmt: skip
# A command line says which program it is for in these words too.
_SHELLS = frozenset({
    "adb", "aws", "az", "cli", "console", "docker", "gcloud", "git", "helm", "kubectl", "npm",
    "redis", "ssh",
})  # fmt: skip
_QUERIES = frozenset({"migration", "mutation", "q", "query", "statement", "stmt"})
_COMMANDS = frozenset({"argv", "cmd", "cmdline", "command", "commandline", "subcommand"})
_CODE = frozenset({"code", "expr", "expression", "program", "script", "snippet"})
_SOURCES = _QUERY_LANGUAGES | _LANGUAGES | _QUERIES | _COMMANDS | _CODE | {"function", "source"}
# These hold whatever the tool says that it takes.
_VAGUE = frozenset({
    "arg", "argument", "body", "content", "function", "input", "line", "source", "text",
})  # fmt: skip
_ARGUMENTS = frozenset({"arg", "argument", "argv", "flag"})
_EVERYDAY = frozenset({"code", "expression", "program", "statement"})
_FILLERS = frozenset({"a", "an", "any", "full", "more", "one", "or", "raw", "several", "the"})
# A value that is described so only picks something out, or is in a language that does nothing.
_LABELS = frozenset({"filter", "id", "keyword", "name", "path", "term", "word"})
_INERT = frozenset({
    "arithmetic", "cron", "english", "math", "mathematical", "natural", "question", "regex",
    "regular",
})  # fmt: skip
_RUN_VERBS = frozenset({"eval", "evaluate", "exec", "execute", "interpreter", "repl", "spawn"})
ONLY_HANDLES = frozenset({
    "check", "comment", "convert", "count", "explain", "format", "generate", "highlight", "lint",
    "lookup", "parse", "review", "save", "search", "share", "translate", "validate",
})  # fmt: skip

_RUNS = re.compile(
    r"(?i)\b(?:execut|evaluat)(?:e|es|ed|ing)\b|\b(?:to|be|is|will) run\b|(?:^|\band )runs?\b"
)
_NEVER_RUNS = re.compile(r"(?i)\b(?:without|not|never) (?:be )?(?:run|running|execut\w+)\b")
_SQL_KEYWORDS = re.compile(r"\b(?:SELECT|INSERT|UPDATE|DELETE)\b")


class _Clues:
    """What a tool and one of its arguments say about that argument."""

    def __init__(self, tool: Tool, text: Text) -> None:
        self.text, self.summary, self.name = text, summary_of(tool), singular(tool.name)
        sentence = first_sentence(text.description)
        self.subject = [term for term in text.subject if term not in _FILLERS]
        self.own = {*text.words, *terms(sentence)}
        self.all = {*self.own, *self.name, *terms(self.summary)}
        self.said_to_run = bool(_RUNS.search(sentence))
        verb_at = _run_verb_at(self.name)
        self.runs = verb_at is not None or self.said_to_run or bool(_RUNS.search(self.summary))
        self.only_handles = not ONLY_HANDLES.isdisjoint(self.name)
        # `execute_payment` runs neither a bare `code` nor one that is described as something else.
        after = self.name[verb_at + 1 :] if verb_at is not None else None
        is_plain = {*self.subject} <= _SOURCES and text.noun not in _EVERYDAY
        self.named_to_run = after is not None and (
            not after or not _SOURCES.isdisjoint(after) or is_plain
        )

    @property
    def is_something_else(self) -> bool:
        about = self.all if self.text.noun in ("expr", "expression") else self.own
        in_a_language = not (_LANGUAGES | _QUERY_LANGUAGES).isdisjoint(self.subject)
        is_inert = not (in_a_language or _INERT.isdisjoint(about))
        return is_inert or (noun_of(self.subject) in _LABELS and "or" not in self.text.subject)


def is_program(tool: Tool, text: Text) -> bool:
    clues, noun = _Clues(tool, text), text.noun
    if clues.is_something_else or _NEVER_RUNS.search(clues.summary):
        return False
    if noun in _QUERIES:
        return _is_database_query(clues)
    if clues.only_handles and not clues.runs:
        return False
    if noun in _QUERY_LANGUAGES or _is_described_as_one(clues) or _is_executable(text):
        return True
    if noun in _COMMANDS:
        has_a_shell = not (_LANGUAGES | _SHELLS).isdisjoint(clues.all)
        return clues.runs or has_a_shell or text.words[-1] == "line"
    if noun in _CODE and (noun != "code" or _is_source_code(text)):
        is_deployed = "deploy" in clues.name
        in_a_language = _LANGUAGES & (clues.all if clues.runs or is_deployed else {*clues.name})
        runs_it = clues.runs and noun in terms(clues.summary)
        return clues.named_to_run or clues.said_to_run or runs_it or bool(in_a_language)
    if noun in _LANGUAGES - {"terminal"}:
        return clues.runs and {"path", "use", "version", "which"}.isdisjoint(clues.own)
    if noun == "pipeline":
        return clues.runs and bool({"aggregate", "aggregation"} & clues.all)
    return noun in _VAGUE and "." not in text.path and _is_what_the_tool_runs(tool, clues)


def _is_database_query(clues: _Clues) -> bool:
    if {"format", "generate", "lint", "validate"} & {*clues.name} and not clues.runs:
        return False
    if "raw" in clues.text.words or _QUERY_LANGUAGES & clues.own:
        return True
    if "search" in clues.own or clues.only_handles:
        return False
    has_keywords = _SQL_KEYWORDS.search(f"{clues.summary} {clues.text.description}")
    on_a_database = clues.runs and {"database", "db"} & clues.all
    return bool(_QUERY_LANGUAGES & clues.all or has_keywords or clues.named_to_run or on_a_database)


def _is_described_as_one(clues: _Clues) -> bool:
    """True of "A DDL statement" and "The code to run", and not of "The SQL warehouse to run on"."""
    subject, noun = {*clues.subject}, noun_of(clues.subject)
    if _QUERY_LANGUAGES & subject and noun in _QUERIES | {"clause", "document", "script"}:
        return True
    if noun not in _SOURCES or clues.text.noun in _SOURCES - {"function", "source"}:
        return False
    if clues.said_to_run or (noun in _COMMANDS and _LANGUAGES & subject):
        return True
    return clues.runs and subject <= _SOURCES


def _is_executable(text: Text) -> bool:
    """Any program, with any arguments to go with it."""
    is_one = text.noun in ("binary", "executable", "program")
    return is_one and any(noun_of(singular(name)) in _ARGUMENTS for name in text.siblings)


def _is_what_the_tool_runs(tool: Tool, clues: _Clues) -> bool:
    noun, is_one_word = clues.text.noun, len(clues.name) == 1
    if noun in _ARGUMENTS and (_SHELLS & {*clues.name}):
        return clues.runs or is_one_word
    if noun in _ARGUMENTS and clues.runs and (is_one_word or {"cli", "command"} & clues.all):
        return True
    if noun in ("function", "source") and clues.name[-1:] and clues.name[-1] in _RUN_VERBS:
        return True
    is_named_for_it = {*clues.name} <= (_LANGUAGES | _RUN_VERBS) - {"evaluate", "spawn"}
    in_a_language = clues.runs and (_QUERY_LANGUAGES | _LANGUAGES) & clues.all
    return bool(is_named_for_it or in_a_language) and tool.schema.required == {clues.text.path}


def _is_source_code(text: Text) -> bool:
    """A bare `code` may be, as `python_code` is. A `country_code` is not."""
    kinds = _LANGUAGES | _QUERY_LANGUAGES | {"cell", "function", "source"}
    return text.words[0] == "code" or not kinds.isdisjoint(text.words)


def _run_verb_at(name: list[str]) -> int | None:
    """In `get_workflow_run`, "run" is a noun."""
    for at, word in enumerate(name):
        is_verb = at == 0 or not _SOURCES.isdisjoint(name[at + 1 : at + 2])
        if word in _RUN_VERBS or (word == "run" and is_verb):
            return at
    return None
