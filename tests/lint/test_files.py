import io
import json
import sys
from pathlib import Path

import pytest

from tests.lint.tools import TEXT, WRITE, closed, write
from tests.support.cli import cli

SCHEMA = closed(["sql"], sql=TEXT)
MCP = {"name": "run", "inputSchema": SCHEMA, "annotations": WRITE}
FUNCTION = {"name": "run", "parameters": SCHEMA}
SNAKE_HINTS = {"read_only_hint": False, "destructive_hint": True, "idempotent_hint": False}
FORMS = [
    MCP,
    {"name": "run", "input_schema": SCHEMA, "annotations": SNAKE_HINTS},
    {"name": "run", "input_schema": SCHEMA},
    {"type": "custom", "name": "run", "input_schema": SCHEMA},
    {"type": "function", "function": FUNCTION},
    {"type": "function", **FUNCTION},
    FUNCTION,
]
WRAPPERS = [
    lambda tool: tool,
    lambda tool: [tool],
    lambda tool: {"tools": [tool]},
    lambda tool: {"model": "any", "functions": [tool]},
    lambda tool: {"jsonrpc": "2.0", "id": 1, "result": {"tools": [tool]}},
]
EXPECTED = ["broad-verb", "no-rate-limit", "no-effect-contract"]


def rules(source):
    return [finding["rule"] for finding in cli("surface", "lint", source, "--json").objects]


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize("tool", FORMS)
def test_every_form_gives_the_same_findings_and_so_does_its_export(saved, tool, wrap):
    assert rules(saved(wrap(tool))) == EXPECTED
    Path("kept.json").write_text(cli("surface", "export", "tools.json").out)
    assert rules("kept.json") == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_stdin_is_read_as_windows_writes_it(monkeypatch, encoding):
    data = json.dumps([MCP], indent=1).replace("\n", "\r\n").encode(encoding)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert rules("-") == EXPECTED


def test_a_built_in_tool_is_named_as_unchecked(saved):
    finished = cli("surface", "lint", saved([{"type": "web_search"}, write()]))
    assert (finished.code, finished.out) == (0, "")
    assert "not checked, because they have no schema: web_search" in finished.err


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def test_reference_cycles_are_followed_once(saved):
    shapes = {
        "Call": closed(["sql"], sql=ref("a~1b"), tree=ref("Node"), again={"$ref": "#"}, x=ref("X")),
        "a/b": {"allOf": [TEXT, ref("a~1b")]},
        "Node": {"type": "object", "properties": {"kids": {"type": "array", "items": ref("Node")}}},
        "X": {"type": "string", "anyOf": [ref("Y"), TEXT]},
        "Y": ref("X"),
    }
    tools = saved([write(schema=ref("Call") | {"$defs": shapes})])
    assert rules(tools) == ["broad-verb", "open-schema"]
    shapes["Node"]["required"] = ["kids"]
    later = saved([write(schema=ref("Call") | {"$defs": shapes})], "new.json")
    (change,) = cli("surface", "diff", tools, later, "--json").objects
    assert change["detail"] == "`tree.kids` is now required"


def test_a_chain_of_references_may_be_longer_than_the_stack(saved):
    shapes = {str(n): closed(next=ref(n + 1)) for n in range(3000)} | {"3000": {"type": "object"}}
    tools = saved([write(schema=closed(["id"], id=ref(0)) | {"$defs": shapes})])
    assert rules(tools) == ["open-schema"]
    assert cli("surface", "diff", tools, tools).code == 0


def test_alternatives_that_multiply_end_in_one_line(saved):
    tools = saved([write(x={"allOf": [{"anyOf": [TEXT, TEXT]} for _ in range(40)]})])
    assert "ship_order: following its schema" in cli("surface", "lint", tools).complaint
    assert "ship_order: following its schema" in cli("surface", "diff", tools, tools).complaint


@pytest.mark.parametrize("junk", [None, True, False, 3, "x", [], [[]], {"a": []}, [{"a": 1}]])
def test_a_keyword_of_the_wrong_type_crashes_nothing(saved, junk):
    keywords = [
        "$ref", "additionalProperties", "allOf", "anyOf", "const", "default", "description", "enum",
        "items", "maximum", "pattern", "properties", "required", "type",
    ]  # fmt: skip
    schemas = [s for k in keywords for s in ({k: junk}, closed(limit={k: junk}, action={k: junk}))]
    old = saved([write(f"t{n}", schema) for n, schema in enumerate(schemas)])
    new = saved([write(f"t{n}", schema) for n, schema in enumerate(schemas[::-1])], "new.json")
    assert "write-requires-nothing" in rules(old)
    assert cli("surface", "diff", old, new).code == 1
    assert cli("surface", "diff", old, old).out == ""


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "the file is empty"),
        (b"tools:\n- a", "not valid JSON"),
        (b'{"tools": [{"name": "a"', "line 1"),
        (b'["caf\xe9"]', "save it as UTF-8"),
        (b'{"spans": []}', "expected a list of tools"),
        (b'{"tools": null}', "expected a list of tools"),
        (b"[]", "lists no tools"),
        (b"[1]", "tool 1 is not an object"),
        (b'[{"inputSchema": {}}]', "tool 1 has no name"),
        (b'[{"name": "Ada", "age": 36}]', "no entry has a schema"),
        (b'[{"name": "a", "parameters": "{}"}]', "the parameters of tool 1 is not an object"),
        (b'{"jsonrpc": "2.0", "error": {"message": "No session"}}', "No session"),
        (b'{"tools": [], "mandates": {"clerk": {"verbs": 1}}}', "mandates.clerk.verbs"),
        (json.dumps([write(verb={"rates": [{"calls": 1, "per": 0}]})]).encode(), "rates.0.per"),
        pytest.param(b"[" * 101 + b"]" * 101, "limit of 100 levels", id="deep"),
        pytest.param(b"[" * 100_000, "limit of 100 levels", id="deeper"),
        pytest.param(json.dumps([{}] * 5001).encode(), "limit of 5000 tools", id="many"),
        pytest.param(b" " * (32 * 2**20 + 1), "larger than the limit", id="large"),
    ],
)
def test_what_is_no_tool_list_gets_one_line(data, cause):
    Path("source").write_bytes(data)
    complaint = cli("surface", "lint", "source").complaint
    assert complaint.startswith("error: source: ")
    assert cause in complaint


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["lint", "missing.json"], "No such file"),
        (["lint", "."], "record no tool's schema"),
        (["lint"], "either a source or --stdio"),
        (["export", "a.json", "--stdio", "server"], "either a source or --stdio"),
        (["lint", "desk.py"], "desk.py:surface"),
        (["diff", "-", "-"], "only one"),
    ],
)
def test_bad_usage_gets_one_line(arguments, cause):
    assert cause in cli("surface", *arguments).complaint
