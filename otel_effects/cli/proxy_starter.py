"""The text of a starter config for `otel-effects proxy`."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from otel_effects.cli.starter import scalar
from otel_effects.core.identity import derived_id
from otel_effects.lint.definitions import Definition, known_tool, suggest
from otel_effects.lint.guesses import Guess, ProbeGuess, guess

if TYPE_CHECKING:
    from otel_effects.proxy.server import Server

_HEADER = """\
## An MCP server's tools, for `otel-effects proxy`. In the host's config, put the proxy where the
## server was, with the server's own {left_out} in place of the dots:
##   "command": "otel-effects",
##   "args": {arguments}
##
## As it stands it only observes. A line with one # is a setting that you can switch on. A GUESS
## comes from names and schemas alone: no tool was called. Check each class first:
##   read      changes nothing
##   upsert    writes under a stable id, so a repeat is harmless
##   keyed     the server honours an idempotency key
##   one_shot  any other write
##
## The way to `enforce`, one tool at a time:
##   1. Correct the tool's guesses, and switch on all its lines but `mode`.
##   2. Try its contract on test data. This makes real writes:
##      otel-effects verify TOOL --config FILE --arguments JSON {server}
##   3. Observe real calls, until `otel-effects readiness --config FILE` says that it is ready.
##   4. Switch on its `mode: enforce`.
##
## A probe is a read of the same server that finds a write's effect. The ledger keeps each argument
## that it names in braces. A `partial` probe proves only that an effect is there, so a write that
## it cannot find goes to a person.

proxy:
  ## Keeps this server's operations apart from others' in one ledger. Once it is in use, keep it.
  service: {service}

## Tools that the model can neither see nor call.
# hide: [some_tool]

tools:
  ## A narrow verb is published in place of a broad tool, which can then not be reached.
  # some_verb:
  #   class: one_shot
  #   identity: [number]
  #   narrows:
  #     tool: some_broad_tool
  #     description: Close an issue.
  #     fixed: {{state: closed}}
  #     required: [number]

"""


def proxy_config(tools: Sequence[Definition], server: "Server", path: Path | None) -> str:
    """`path` is where the text will be kept, if that is known."""
    reads = [tool for tool in tools if served_class(tool)[0] == "read"]
    header = _HEADER.format(
        left_out="arguments" if server.url is None else "address and headers",
        arguments=json.dumps(
            [
                "proxy",
                "--config",
                str(path.absolute()) if path else "FILE",
                *_server_arguments(server),
            ]
        ),
        server="-- COMMAND..." if server.url is None else "--url URL",
        service=scalar(_service(server, path)),
    )
    return header + "\n".join(_entry(tool, reads) for tool in tools)


def served_class(tool: Definition) -> tuple[str, str]:
    """The tool's likely class, and the reason."""
    tool_class, why = suggest(known_tool(tool))
    if tool_class != "read" and (tool.hints or {}).get("idempotentHint"):
        return "upsert", "the server says that it writes, and that a repeat is harmless"
    return tool_class, why


def _server_arguments(server: "Server") -> list[str]:
    """The proxy's arguments that name the server. Dots stand for the server's arguments, its
    address and its headers' values, because any of those may be a secret."""
    if server.url is None:
        program = server.command[0]
        # A host starts the command in a folder of its own choice, so a path is made absolute.
        is_path = Path(program).name != program
        return ["--", str(Path(program).absolute()) if is_path else program, "..."]
    headers = (word for name in server.headers for word in ("--header", f"{name}: ..."))
    return ["--url", "...", *headers]


def _service(server: "Server", path: Path | None) -> str:
    """The digest keeps apart two configs of one name, as for two accounts with one provider."""
    stem = re.sub(r"[^\w-]+", "-", path.stem, flags=re.ASCII)[:40] if path else ""
    digest = derived_id(ascii([server.url, *server.command, path and path.absolute()]))[:6]
    return f"{'mcp' if stem in ('', 'otel-effects') else stem}-{digest}"


def _entry(tool: Definition, reads: Sequence[Definition]) -> str:
    tool_class, why = served_class(tool)
    lines = [f"class: {tool_class}  # {why}"]
    if tool_class != "read":
        lines += _guessed(guess(tool, reads), is_upsert=tool_class == "upsert")
    return f"  {scalar(tool.name)}:\n" + "".join(f"    {line}\n" for line in lines)


def _guessed(found: Guess, *, is_upsert: bool) -> Iterator[str]:
    identity = _flow(found.identity or "all")
    yield f"# identity: {identity}  # GUESS: the arguments that name the operation"
    if found.probe and not (found.stamp or is_upsert):
        yield "# scope: service  # GUESS: the probe cannot tell one run's effect from another's"
        yield "# repeats: 10m  # GUESS: after this long, the same call is meant as a new one"
        yield "## Until then the same call is not sent, even if its effect has been undone."
    elif not (found.is_once or is_upsert):
        yield "# repeats: allow  # GUESS: once the host has heard of a success, a call is a new one"
    if found.stamp:
        stamp = _flow({found.stamp: f"{{{found.stamp}}} <!-- {{op.id}} -->"})
        yield f"# stamp: {stamp}  # GUESS: only enforce adds it, and readers may see it"
    if found.probe:
        yield from _probe(found.probe, found.batch, has_stamp=bool(found.stamp))
    else:
        yield "## No probe was guessed. Without one, a call that gets no answer stays unverified."
    yield "# wait: 20s  # GUESS: a retry waits for evidence; keep it under the host's own timeout"
    yield "# on_repeat: return  # GUESS: a repeat gets the first result, which the ledger keeps"
    yield "# mode: enforce"


def _probe(probe: ProbeGuess, batch: str | None, *, has_stamp: bool) -> Iterator[str]:
    doubt = f": it looks only for the first of the {batch}" if batch else ""
    if not has_stamp:
        yield "## With no stamp, an entry that was there before the call passes for its effect."
    yield f"# probe:  # GUESS{doubt}"
    yield f"#   tool: {scalar(probe.tool)}"
    if probe.arguments:
        yield f"#   arguments: {_flow(probe.arguments)}"
    if probe.items is None:
        yield '#   items: ""  # the path to the list. It has no output schema: check each field'
    elif probe.items:
        yield f"#   items: {scalar(probe.items)}"
    yield f"#   match: {_flow(probe.match)}"
    yield f"#   id_field: {scalar(probe.id_field) if probe.id_field else 'false'}"
    yield "#   authority: partial"


def _flow(value: object) -> str:
    """Text, lists and mappings as YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{scalar(key)}: {_flow(value[key])}" for key in value) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    return scalar(str(value))
