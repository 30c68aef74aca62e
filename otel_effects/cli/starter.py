"""The text of a starter config."""

import re

from otel_effects.contracts.paths import is_path
from otel_effects.lint.definitions import KEY_ARGUMENT, KnownTool, suggest

_HEADER = """\
# Tools for otel-effects. Point OTEL_EFFECTS_CONFIG at this file.
#
# As it stands it only observes. Check each class first:
#   read      changes nothing
#   upsert    writes under a stable id, so a repeat is harmless
#   keyed     the provider honours an idempotency key
#   one_shot  any other write
#
# The way to `enforce`, one tool at a time:
#   1. Fill in the tool's commented lines, and let `otel-effects doctor` check them.
#   2. Try its contract against the provider's sandbox, with `otel-effects verify`.
#   3. Observe real calls, until `otel-effects readiness` says that the tool is ready.
#   4. Switch on its `mode: enforce`.
#
# A probe is a function `find(op)` that returns the provider's ids of the operation's effects. It
# looks for `op.id`, which the tool stores from `current_operation()`, or which `stamp` adds to an
# argument of a tool that you cannot edit.
#
# A `partial` probe proves only that an effect is there. An `authoritative` one also proves that
# it is not, which lets a retry out, so a wrong one causes duplicates. A probe earns that word if
#   - it looks for an id that the tool stores, in the account that the tool writes to,
#   - it sees every page and every state, also effects that were closed or deleted,
#   - `verify` passes, and `readiness` shows that it has missed nothing.

# A repeat is recognised within a run. With the next line, a call outside `run()` takes its run
# from the LangGraph thread, Celery task or Temporal workflow that hosts it.
# host_runs: true

# tenant: {context: tenant_id}  # or {argument: NAME}, {baggage: KEY}, {fn: module:name}

tools:
"""
_KEYED = "with class: keyed, and a key_window"


def starter_config(tools: list[KnownTool]) -> str:
    return _HEADER + "\n".join(map(_entry, tools))


def _entry(tool: KnownTool) -> str:
    tool_class, why = suggest(tool)
    lines = [f"class: {tool_class}  # {why}"]
    if tool_class == "keyed":
        window = tool.key_window or 3600
        lines.append(f"key_window: {window:.0f}  # seconds that the provider keeps a key")
    if tool_class != "read":
        keys = [name for name in tool.arguments if KEY_ARGUMENT.search(name)]
        names = [name for name in tool.required or tool.arguments if name not in keys]
        can_be_listed = names and all(map(is_path, names))
        identity = f"[{', '.join(map(scalar, names))}]" if can_be_listed else "all"
        lines += [
            f"# identity: {identity}  # the arguments that name the operation, not its wording",
            *(f"# key_argument: {scalar(key)}  # {_KEYED}" for key in keys[:1]),
            "# probe: {fn: 'your_module:find', authority: partial}",
            "# settle: 2m  # the longest that a request can take to show",
            "# wait: 3m  # a retry waits for the probe; keep it under the caller's own timeout",
            "# on_repeat: return  # a repeat gets the first call's result, which the ledger keeps",
            "# recover: 'your_module:fetch'  # fetch(op, ref) rebuilds a result that was lost",
            "# mode: enforce",
        ]
    return f"  {scalar(tool.name)}:\n" + "".join(f"    {line}\n" for line in lines)


def scalar(text: str) -> str:
    """Quoted unless YAML is sure to read it back as the same text."""
    plain = re.fullmatch(r"[A-Za-z_][\w.-]*", text, re.ASCII)
    if plain and text.lower() not in ("true", "false", "null"):
        return text
    # JSON writes a character beyond U+FFFF as two escapes, which YAML does not join.
    return '"' + text.encode("unicode_escape").decode().replace('"', r"\"") + '"'
