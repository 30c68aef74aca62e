"""Makes the Collector's two processors from the table of producers.

`python -m tests.support.collector_filter` rewrites them in the config and in the manual.
"""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

from otel_effects.telemetry import attributes as names
from otel_effects.telemetry.third_party import producers
from otel_effects.telemetry.third_party.producers import TABLE, Row

_ROOT = Path(__file__).parents[2]
FILES = _ROOT / "collector-config.yaml", _ROOT / "docs" / "collector.md"
_BLOCK = re.compile(r"(?ms)^  # Made from the table of producers.*?^  # End of the made part\.\n")
_NOT_OPTED_IN = '"${env:OTEL_EFFECTS_SEND_ARGUMENTS:-false}" != "true"'
_TEMPLATE = """\
  # Made from the table of producers: see docs/producers.md.
  # Each condition says what to drop. Verdict spans come from the processor and must not go back.
  filter/effects:
    error_mode: ignore
    trace_conditions:
      - span.attributes["effect.kind"] == "verdict"
      - >-
        span.attributes["effect.kind"] == nil
        and span.attributes["effect.operation.id"] == nil
{markers}
      - >-
        spanevent.name != "exception"
{events}

  # This pipeline bypasses your redaction, so it names what may pass and not what may not.
  transform/effects:
    error_mode: ignore
    trace_statements:
      - statements:
          - keep_keys(resource.attributes, ["service.name"])
      - statements:
          - keep_keys(scope.attributes, [])
      - statements:
          - keep_keys(spanevent.attributes, ["exception.type"]) where spanevent.name == "exception"
{event_statements}
      - statements:
          - set(span.status.message, "")
          - set(span.trace_state, "")
          - set(span.links, nil)
{span_statements}
  # End of the made part.
"""


def processors() -> str:
    markers = dict.fromkeys(row.marker for row in TABLE)
    events = dict(row.arguments_event for row in TABLE if row.arguments_event)
    withheld = f"{_NOT_OPTED_IN}\n        or {_of(names.OPERATION_ID)} != nil"
    return _TEMPLATE.format(
        markers="\n".join(f'        and {_of(key)} != "{value}"' for key, value in markers),
        events="\n".join(
            f'        and (spanevent.name != "{e}"\n        or {withheld})' for e in events
        ),
        event_statements="\n".join(
            _item(f'keep_keys(spanevent.attributes, ["{key}"]) where spanevent.name == "{name}"')
            for name, key in events.items()
        ),
        span_statements="\n".join(_span_statements()),
    )


def _span_statements() -> Iterator[str]:
    yield _comment("Where private text shows a fact that is needed, a flag is sent in its place.")
    for has in dict.fromkeys(has for row in TABLE for has in row.conditions if has.flag):
        parts = filter(None, (has, has.also))
        shown = " and ".join(f"IsMatch({_of(p.attribute)}, {json.dumps(p.pattern)})" for p in parts)
        yield _item(f"set({_of(has.flag)}, true) where {shown}")

    private = {producers.STANDARD_ARGUMENTS, producers.METADATA}
    private.update(key for row in TABLE for key in row.arguments)
    private.update(row.parameters for row in TABLE if row.parameters)
    common = (
        names.TOOL_NAME,
        names.TOOL_CALL_ID,
        producers.CONVERSATION_ID,
        *producers.FAILURE_CODES,
    )
    kept = {*common, *private, *(key for row in TABLE for key in _read_by(row))}
    yield _with_pattern("keep_matching_keys", ["effect[.].+", *_escaped(kept)])

    yield _comment("Other producers may keep private text under these names.")
    for row in TABLE:
        if row.everyday_names:
            shared = {key for other in TABLE if other is not row for key in _read_by(other)}
            own = _escaped(_read_by(row) - shared)
            yield _with_pattern(
                "delete_matching_keys", own, f'{_of(row.marker[0])} != "{row.marker[1]}"'
            )
        if row.title:
            title = _of(row.title[0])
            yield _item(f'replace_pattern({title}, "(?s){row.title[1]}.*", "")')
            scrubbed = f'IsMatch({_of(row.tool[0])}, "^.Scrubbed")'
            yield _item(f'delete_key(span.attributes, "{row.title[0]}") where not {scrubbed}')

    yield _comment("Arguments pass only if you opt in, and never on our spans, which have a hash.")
    withheld = f"{_NOT_OPTED_IN} or {_of(names.OPERATION_ID)} != nil"
    yield _with_pattern("delete_matching_keys", _escaped(private), withheld)


def _read_by(row: Row) -> set[str]:
    sent = (has for has in row.conditions if not has.flag)
    tested = (key for has in sent for key in (has.attribute, *has.without))
    named = *row.tool, *row.call_id, *row.arguments, *row.also_reads, *(row.title or ())[:1]
    return {row.marker[0], *named, *tested}


def _of(attribute: str) -> str:
    return f'span.attributes["{attribute}"]'


def _escaped(keys: Iterable[str]) -> list[str]:
    return [key.replace(".", "[.]") for key in sorted(keys)]


def _comment(text: str) -> str:
    return f"          # {text}"


def _item(statement: str) -> str:
    if len(statement) <= 88 and ": " not in statement:
        return f"          - {statement}"
    call, _, condition = statement.partition(" where ")
    lines = [call, *re.split(" (?=and IsMatch)", f"where {condition}")] if condition else [call]
    return "          - >-\n" + textwrap.indent("\n".join(lines), " " * 12)


def _with_pattern(function: str, keys: list[str], condition: str = "") -> str:
    """Only YAML's double quotes can break a line where the text has no space."""
    parts = [f'{function}(span.attributes, "^({keys[0]}', *(f"|{key}" for key in keys[1:]), ')$")']
    parts += re.split("(?= or )", f" where {condition}") if condition else []
    lines = [""]
    for part in (json.dumps(part)[1:-1] for part in parts):
        if lines[-1] and len(lines[-1] + part) > 84:
            lines.append("\\" * part.startswith(" "))
        lines[-1] += part
    return '          - "' + "\\\n            ".join(lines) + '"'


def rewritten(text: str) -> str:
    return _BLOCK.sub(lambda _: processors(), text)


if __name__ == "__main__":
    for path in FILES:
        path.write_text(rewritten(path.read_text(encoding="utf-8")), encoding="utf-8")
