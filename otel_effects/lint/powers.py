"""What a tool's free-text arguments let a caller do, as their names and descriptions tell it.

A name alone seldom decides: a `code` is often a coupon, and a `url` is often only stored.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from otel_effects.lint.manifest import Tool
from otel_effects.lint.names import words
from otel_effects.lint.schema import Schema

_QUERY_LANGUAGES = frozenset({
    "aql", "cql", "cypher", "ddl", "dml", "graphql", "gremlin", "hiveql", "kql", "kusto", "partiql",
    "plsql", "soql", "sparql", "sql", "surrealql", "tsql",
})  # fmt: skip
_LANGUAGES = frozenset({
    "apex", "applescript", "bash", "javascript", "js", "lua", "php", "powershell", "python", "ruby",
    "sh", "shell", "terminal", "typescript", "zsh",
})  # fmt: skip
# A command line says which program it is for in these words too.
_SHELLS = frozenset({
    "adb", "aws", "az", "cli", "docker", "gcloud", "git", "helm", "kubectl", "npm", "redis", "ssh",
})  # fmt: skip
_QUERIES = frozenset({"migration", "mutation", "q", "query", "statement", "stmt"})
_COMMANDS = frozenset({"argv", "cmd", "cmdline", "command", "commandline"})
_CODE = frozenset({"code", "expr", "expression", "program", "script", "snippet"})
_SOURCES = _QUERY_LANGUAGES | _LANGUAGES | _QUERIES | _COMMANDS | _CODE | {"function", "source"}
# These hold whatever the tool says that it takes.
_VAGUE = frozenset({"arg", "argument", "body", "content", "function", "input", "source", "text"})
_WRAPPERS = frozenset({"batch", "body", "content", "line", "list", "str", "string", "text"})
_RUN_VERBS = frozenset({"eval", "evaluate", "exec", "execute", "interpreter", "repl", "spawn"})
_ONLY_HANDLES = frozenset({
    "check", "comment", "convert", "format", "highlight", "lint", "parse", "review", "save",
    "search", "share", "translate", "validate",
})  # fmt: skip
_ADDRESSES = frozenset({"address", "endpoint", "path", "route", "uri", "url"})
_CALLEES = frozenset({"action", "function", "method", "operation", "procedure", "rpc", "tool"})
_PARAMETERS = frozenset({"arg", "argument", "input", "kwarg", "param", "parameter", "payload"})
_FILES = frozenset({"destination", "directory", "file", "filename", "filepath", "path"})

_RUNS = re.compile(r"(?i)\b(?:execut|evaluat)(?:e|es|ed|ing)\b|\b(?:to|be|is|will) run\b|^runs?\b")
_SENDS_HTTP = re.compile(
    r"(?i:^(?:send|make|perform|issue|execute|do)(?:e?s)?\b[^.]{0,40}?)"
    r"(?:\b(?:GET|POST|PUT|PATCH|DELETE)\b|(?i:\b(?:https?|api|rest|web) (?:request|call)))"
    r"|^(?:HTTP )?(?:GET|POST|PUT|PATCH|DELETE)s?\b"
)
_ANY = r"(?i)\b(?:any|arbitrary) (?:\w+ ){0,2}?"
_ANY_ADDRESS = re.compile(_ANY + r"(?:address|endpoint|host|route|uri|url)(?:e?s)?\b")
_ANY_FILE = re.compile(_ANY + r"(?:director(?:y|ies)|files?|paths?)\b|\banywhere\b|\babsolute path")
_CONFINED = re.compile(r"(?i)\b(?:only|must be) (?:\w+ ){0,2}?(?:within|inside|under)\b")
_SQL_KEYWORDS = re.compile(r"\b(?:SELECT|INSERT|UPDATE|DELETE)\b")
_FEW_WORDS = 3
_MAX_TEXT = 2000


class _Text(NamedTuple):
    """One free-text value of a call, at any depth."""

    path: str
    words: list[str]  # Of its own name, in the singular.
    description: str

    @property
    def noun(self) -> str:
        """What the value is: `sql_text` is SQL, and `sql_dialect` is a dialect."""
        return next(
            (word for word in reversed(self.words) if word not in _WRAPPERS), self.words[-1]
        )


def free_power(tool: Tool) -> str | None:
    """The widest thing that the tool does with a caller's text, as a sentence."""
    texts = list(_free_texts(tool))
    for has_power, sentence in (
        (_is_program, "The tool runs any text in `{}`."),
        (_is_requested, "The tool requests any `{}`."),
        (_is_callee, "The tool calls whatever `{}` names."),
        (_is_written_file, "The tool changes any file that `{}` names."),
    ):
        if found := next((text for text in texts if has_power(tool, text)), None):
            return sentence.format(found.path)
    return None


def is_free_text(schema: Schema) -> bool:
    return any(_is_free(branch) for branch in schema.branches)


def _is_free(branch: Schema) -> bool:
    patterns = [p for p in branch.every("pattern") if p not in (".*", ".+", "^.*$", "^.+$", r"\S")]
    return "string" in branch.types and branch.values is None and not patterns


def _free_texts(tool: Tool) -> Iterator[_Text]:
    """`walk` gives a shared schema once, so each value is taken from the object that names it."""
    for path, parent in tool.schema.walk():
        for name, schema in parent.properties.items():
            entries = [b.child("items") for b in schema.taking("array") if b.every("items")]
            forms = [branch for each in (schema, *entries) for branch in each.branches]
            if (own := _singular(name)) and any(_is_free(b) and not b.properties for b in forms):
                said = " ".join(dict.fromkeys(form.description for form in (schema, *forms)))
                yield _Text(f"{path}.{name}" if path else name, own, said[:_MAX_TEXT].strip())


class _Clues:
    """What a tool and one of its arguments say about that argument."""

    def __init__(self, tool: Tool, text: _Text) -> None:
        self.text, self.summary, self.name = text, _summary(tool), _singular(tool.name)
        sentence = _first_sentence(text.description)
        self.own = {*text.words, *_terms(sentence)}
        self.all = {*self.own, *self.name, *_terms(self.summary)}
        self.said_to_run = bool(_RUNS.search(sentence))
        verb_at = _run_verb_at(self.name)
        self.runs = verb_at is not None or self.said_to_run or bool(_RUNS.search(self.summary))
        self.only_handles = not _ONLY_HANDLES.isdisjoint(self.name)
        # `execute_payment` runs no `code`, if the argument's description says what else that is.
        after = self.name[verb_at + 1 :] if verb_at is not None else None
        self.named_to_run = after is not None and (
            not after or not _SOURCES.isdisjoint(after) or len(_terms(sentence)) <= _FEW_WORDS
        )


def _is_program(tool: Tool, text: _Text) -> bool:
    clues, noun = _Clues(tool, text), text.noun
    if noun in _QUERIES:
        return _is_database_query(clues)
    if clues.only_handles and not clues.runs:
        return False
    if noun in _QUERY_LANGUAGES:
        return True
    if noun in _COMMANDS:
        has_a_shell = not (_LANGUAGES | _SHELLS).isdisjoint(clues.all)
        return clues.runs or has_a_shell or text.words[-1] == "line"
    if noun in _CODE and (noun != "code" or _is_source_code(text)):
        in_a_language = _LANGUAGES.intersection(clues.all if clues.runs else clues.name)
        runs_it = clues.runs and noun in _terms(clues.summary)
        return clues.named_to_run or clues.said_to_run or runs_it or bool(in_a_language)
    if noun in _LANGUAGES:
        return clues.runs and {"path", "use", "version", "which"}.isdisjoint(clues.own)
    if clues.said_to_run and _describes_source(text.description):
        return True
    return noun in _VAGUE and "." not in text.path and _is_what_the_tool_runs(tool, clues)


def _is_database_query(clues: _Clues) -> bool:
    if {"natural", "question"} & clues.own or {"format", "lint", "validate"} & {*clues.name}:
        return False
    if "raw" in clues.text.words or _QUERY_LANGUAGES & clues.own:
        return True
    if "search" in clues.own or clues.only_handles:
        return False
    has_keywords = _SQL_KEYWORDS.search(f"{clues.summary} {clues.text.description}")
    on_a_database = clues.runs and {"database", "db"} & clues.all
    return bool(_QUERY_LANGUAGES & clues.all or has_keywords or clues.named_to_run or on_a_database)


def _is_what_the_tool_runs(tool: Tool, clues: _Clues) -> bool:
    noun = clues.text.noun
    if noun in ("arg", "argument") and _SHELLS & {*clues.name}:
        return clues.runs or len(clues.name) == 1
    if noun in ("function", "source") and clues.name[-1:] and clues.name[-1] in _RUN_VERBS:
        return True
    in_a_language = (_QUERY_LANGUAGES | _LANGUAGES) & clues.all
    return clues.runs and bool(in_a_language) and tool.schema.required == {clues.text.path}


def _is_source_code(text: _Text) -> bool:
    """A bare `code` may be, as `python_code` is. A `country_code` is not."""
    kinds = _LANGUAGES | _QUERY_LANGUAGES | {"cell", "function", "source"}
    return text.words[0] == "code" or not kinds.isdisjoint(text.words)


def _describes_source(description: str) -> bool:
    """True of "The SQL to run", and not of "The SQL warehouse to run on"."""
    terms = _terms(re.split(r"(?i)\b(?:to|that|which)\b", description)[0])
    return bool(terms) and terms[-1] in _SOURCES and {"id", "name", "path"}.isdisjoint(terms)


def _run_verb_at(name: list[str]) -> int | None:
    """In `get_workflow_run`, "run" is a noun."""
    for at, word in enumerate(name):
        is_verb = at == 0 or not _SOURCES.isdisjoint(name[at + 1 : at + 2])
        if word in _RUN_VERBS or (word == "run" and is_verb):
            return at
    return None


def _is_requested(tool: Tool, text: _Text) -> bool:
    name, summary = {*words(tool.name)}, _summary(tool)
    if text.noun not in _ADDRESSES or {"callback", "hook", "webhook"} & {*name, *text.words}:
        return False
    if not {*text.words[:-1]} <= {"api", "full", "http", "page", "relative", "request", "target"}:
        return False
    if _takes_http_method(tool) or _SENDS_HTTP.search(summary):
        return True
    if text.noun == "address":
        return False
    if _ANY_ADDRESS.search(f"{summary} {text.description}") or name & {"curl", "http"}:
        return True
    if text.noun in ("endpoint", "path", "route"):
        return bool(name & {"api", "rest"} and name & {"call", "delete", "get", "post", "request"})
    return text.noun == "url" and (name <= {"fetch", "page", "url", "web"} or "navigate" in name)


def _takes_http_method(tool: Tool) -> bool:
    for name, schema in tool.arguments.items():
        if words(name)[-1:] in (["method"], ["verb"]):
            offered = " ".join([schema.description, *(str(b.values) for b in schema.branches)])
            says_http = {"api", "http", "request"} & {*words(tool.name), *words(name)}
            if re.search(r"(?i)\b(?:post|put|patch)\b", offered):
                return True
            if says_http and is_free_text(schema):
                return True
    return False


def _is_callee(tool: Tool, text: _Text) -> bool:
    """Any name, with arguments of any shape to go with it."""
    own = [word for word in text.words if word != "name"]
    if not own or own[-1] not in _CALLEES or not {*own[:-1]} <= {"api", "rpc"} or "." in text.path:
        return False
    return any(
        _PARAMETERS.intersection(_singular(name)[-1:]) and _takes_any_shape(schema)
        for name, schema in tool.arguments.items()
    )


def _takes_any_shape(schema: Schema) -> bool:
    objects = (b for b in schema.taking("object") if not (b.properties or b.closed))
    return any(objects) or bool(schema.taking("array")) or is_free_text(schema)


def _is_written_file(tool: Tool, text: _Text) -> bool:
    said = f"{tool.definition.description[:_MAX_TEXT]} {text.description}"
    is_open = _ANY_FILE.search(said) and not _CONFINED.search(said)
    only_reads_it = {"attach", "import", "send", "upload"} & {*words(tool.name)}
    return tool.surely_writes and text.noun in _FILES and bool(is_open) and not only_reads_it


def _summary(tool: Tool) -> str:
    return _first_sentence(tool.definition.description[:_MAX_TEXT])


def _first_sentence(text: str) -> str:
    return re.split(r"\.\s|\n", text.strip(), maxsplit=1)[0]


def _terms(text: str) -> list[str]:
    return [_one(term) for term in re.findall(r"[a-z]+", text.lower())]


def _singular(name: str) -> list[str]:
    joined = re.sub(
        r"(?i)(graph|parti|java|type|power)_?(ql|script|shell)", _as_one_word, name[:256]
    )
    return [_one(word) for word in words(joined)]


def _as_one_word(match: re.Match[str]) -> str:
    return (match[1] + match[2]).capitalize()


def _one(word: str) -> str:
    if word in _LANGUAGES | _SHELLS:
        return word
    return re.sub(r"(?<!s)s$", "", re.sub("ies$", "y", word))
