"""What a tool's free-text arguments let a caller do, as their names and descriptions tell it.

A name alone seldom decides: a `url` is often only stored, and a `method` is often a way to pay.
"""

import re

from otel_effects.lint.clues import (
    MAX_TEXT,
    Text,
    free_texts,
    is_free_text,
    noun_of,
    singular,
    summary_of,
)
from otel_effects.lint.manifest import Tool
from otel_effects.lint.names import words
from otel_effects.lint.programs import ONLY_HANDLES, is_program
from otel_effects.lint.schema import Schema

_ADDRESSES = frozenset({"address", "endpoint", "path", "route", "uri", "url"})
_CALLEES = frozenset({"action", "function", "method", "operation", "procedure", "rpc", "tool"})
_PARAMETERS = frozenset({"arg", "argument", "input", "kwarg", "param", "parameter", "payload"})
_HTTP_WRITES = frozenset({"DELETE", "PATCH", "POST", "PUT"})
_HTTP_READS = frozenset({"CONNECT", "GET", "HEAD", "OPTIONS", "TRACE"})
_ONLY_RECORDS = frozenset({"audit", "log", "record", "set", "track"})
_ONLY_READS_IT = frozenset({"attach", "from", "import", "send", "upload"})
_FILES = frozenset({"destination", "directory", "file", "filename", "filepath", "path"})

_SENDS_HTTP = re.compile(
    r"(?i:^(?:send|make|perform|issue|execute|do)(?:e?s)?\b[^.]{0,40}?)"
    r"(?:\b(?:GET|POST|PUT|PATCH|DELETE)\b|(?i:\b(?:https?|api|rest|web) (?:request|call)))"
    r"|^(?:HTTP )?(?:GET|POST|PUT|PATCH|DELETE)s?\b"
)
_REACHES_OUT = re.compile(
    r"(?i)\b(?:access|brows|call|connect|crawl|delet|download|extract|fetch|get|load|navigat|open"
    r"|post|put|read|request|retriev|scrap|screenshot|send|submit|upload|visit)"
)
_HTTP_VERBS = re.compile(r"\b(?:POST|PUT|PATCH)\b|(?i:\b(?:put|patch)\b|\bget\W+(?:or )?post\b)")
_ANY = r"(?i)\b(?:any|arbitrary) (?:\w+ ){0,3}?"
_ANY_ADDRESS = re.compile(
    _ANY + r"(?:address|endpoint|host|route|uri|url)(?:e?s)?\b|\burl of your choice\b"
)
_CALLS_ANY = re.compile(
    r"(?i)\b(?:call|execute|invoke|run)s? (?:any|an arbitrary) (?:\w+ ){0,3}?"
    r"(action|function|method|operation|procedure|tool)\b"
)
_ANY_FILE = re.compile(_ANY + r"(?:director(?:y|ies)|files?|paths?)\b|\banywhere\b")
_CONFINED = re.compile(r"(?i)\b(?:only|must be) (?:\w+ ){0,2}?(?:within|inside|under)\b")
# A path that goes with one of these is a place inside it.
_CONTAINERS = re.compile(
    r"(?i)\b(?:branch|bucket|drive|id|project|relative|repo|repository|sandbox|vault|workspace)\b"
)


def free_power(tool: Tool) -> str | None:
    """The widest thing that the tool does with a caller's text, as a sentence."""
    texts = list(free_texts(tool))
    for has_power, sentence in (
        (is_program, "The tool runs any text in `{}`."),
        (_is_requested, "The tool requests any `{}`."),
        (_is_callee, "The tool calls whatever `{}` names."),
        (_is_written_file, "The tool changes any file that `{}` names."),
        (_is_read_file, "The tool reads any file that `{}` names."),
    ):
        if found := next((text for text in texts if has_power(tool, text)), None):
            return sentence.format(found.path)
    return None


def _is_requested(tool: Tool, text: Text) -> bool:
    name, summary = {*words(tool.name)}, summary_of(tool)
    if {"callback", "hook", "mock", "webhook"} & {*name, *text.words}:
        return False
    noun = text.noun
    if noun in ("destination", "href", "link", "target", "to"):
        noun = noun_of(text.subject)
    elif not {*text.words[:-1]} <= {"api", "full", "http", "page", "relative", "request", "target"}:
        return False
    if noun not in _ADDRESSES:
        return False
    if _SENDS_HTTP.search(summary):
        return True
    if name & ONLY_HANDLES:
        return False
    if _has_http_method(tool, text):
        return True
    if noun == "address":
        return False
    said = f"{summary} {text.description}"
    is_reached = not summary or _REACHES_OUT.search(f"{' '.join(name)} {said}")
    if (_ANY_ADDRESS.search(said) and is_reached) or name & {"curl", "http"}:
        return True
    if noun in ("endpoint", "path", "route"):
        return bool(name & {"api", "rest"} and name & {"call", "delete", "get", "post", "request"})
    return noun == "url" and (name <= {"fetch", "page", "url", "web"} or "navigate" in name)


def _has_http_method(tool: Tool, text: Text) -> bool:
    for name, schema in text.siblings.items():
        if words(name)[-1:] in (["method"], ["verb"]):
            values = {str(v).upper() for b in schema.branches for v in (b.values or {}).values()}
            is_http_choice = values & _HTTP_WRITES and values <= _HTTP_WRITES | _HTTP_READS
            if is_http_choice or _HTTP_VERBS.search(schema.description):
                return True
            around = {*words(tool.name), *words(name), *words(text.path)}
            says_http = {"api", "http", "request"} & around or "HTTP" in schema.description
            if says_http and is_free_text(schema) and text.noun != "address":
                return True
    return False


def _is_callee(tool: Tool, text: Text) -> bool:
    """Any name, with arguments of any shape to go with it."""
    own = [word for word in text.words if word != "name"]
    if "." in text.path or _ONLY_RECORDS.intersection(words(tool.name)):
        return False
    if (said := _CALLS_ANY.search(summary_of(tool))) and own in ([], [said[1].lower()]):
        return True
    if not own or own[-1] not in _CALLEES or not {*own[:-1]} <= {"api", "rpc"}:
        return False
    return any(
        _PARAMETERS.intersection(singular(name)[-1:]) and _takes_any_shape(schema)
        for name, schema in tool.arguments.items()
    )


def _takes_any_shape(schema: Schema) -> bool:
    objects = (b for b in schema.taking("object") if not (b.properties or b.closed))
    return any(objects) or bool(schema.taking("array")) or is_free_text(schema)


def _is_written_file(tool: Tool, text: Text) -> bool:
    name, said = {*singular(tool.name)}, _said_of_file(tool, text)
    if not (tool.surely_writes and said) or _ONLY_READS_IT & name:
        return False
    if _ANY_FILE.search(said) or "absolute path" in said.lower():
        return True
    around = " ".join([said, *name, *(word for field in text.siblings for word in words(field))])
    is_path = text.noun in ("filepath", "path")
    return is_path and bool(name & _FILES) and not _CONTAINERS.search(around)


def _is_read_file(tool: Tool, text: Text) -> bool:
    said = _said_of_file(tool, text)
    is_open = _ANY_FILE.search(said) and not _CONTAINERS.search(said)
    return "read" in words(tool.name) and bool(is_open)


def _said_of_file(tool: Tool, text: Text) -> str:
    """Empty unless the text names a file, and nothing is said to confine it."""
    said = f"{tool.definition.description[:MAX_TEXT]} {text.description}"
    is_file = text.noun in _FILES or (text.noun == "target" and noun_of(text.subject) in _FILES)
    return said if is_file and not _CONFINED.search(said) else ""
