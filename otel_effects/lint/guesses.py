"""Guesses at a write's contract from a server's tool list. Each is for a person to check.

A wrong probe could verify an effect that is not there, and a narrow identity refuses honest work.
So in doubt there is no probe, and the identity is all the arguments.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from otel_effects.contracts.json_schema import required_by, resolved
from otel_effects.core.canonical import is_credential
from otel_effects.lint.definitions import KEY_ARGUMENT, Definition

_CREATING = {"add", "append", "book", "create", "insert", "new", "post", "publish", "send"}
_CHANGING = {"cancel", "close", "delete", "edit", "move", "remove", "set", "toggle", "update"}
_READING = {"all", "fetch", "find", "get", "list", "lookup", "query", "read", "search", "show"}
_PREPOSITIONS = {"as", "by", "for", "from", "in", "of", "on", "to", "with"}
_NAMES = "title", "subject", "name", "summary", "filename", "slug"
# `content` is absent on purpose: it is often a file's, which a stamp would damage.
_FREE_TEXTS = "body", "description", "text", "message", "comment", "note", "notes", "memo"
_IDS = "id", "uuid", "number", "key", "name"
_QUERIES = "query", "q"
_PLAIN_NAME = re.compile(r"(?!(op|env)$)[A-Za-z_][\w-]{0,99}", re.ASCII)


@dataclass(frozen=True, slots=True)
class ProbeGuess:
    """The settings of a `probe` with a `tool`.

    Attributes:
        items: None if the tool has no output schema, so that its fields are guessed too.
        id_field: None if its entries have no id.
    """

    tool: str
    arguments: dict[str, object]
    items: str | None
    match: dict[str, object]
    id_field: str | None


@dataclass(frozen=True, slots=True)
class Guess:
    """What a write's contract may be.

    Attributes:
        identity: Empty for all the arguments.
        is_once: The identity names something that is made once, so a repeat is likely a mistake.
        stamp: The argument in which the probe looks for the operation's id.
        batch: The list argument of which the probe looks for the first entry only.
    """

    identity: list[str]
    is_once: bool
    probe: ProbeGuess | None = None
    stamp: str | None = None
    batch: str | None = None


class _Field(NamedTuple):
    path: str
    schema: Mapping[str, Any]
    required: bool

    @property
    def is_value(self) -> bool:
        """Whether a template can hold it."""
        return _kind(self.schema) in ("string", "integer")

    @property
    def is_open(self) -> bool:
        """Whether it is text of the caller's own choosing."""
        constraints = {"const", "enum", "format", "maxLength", "pattern"} & self.schema.keys()
        return _kind(self.schema) == "string" and not constraints

    @property
    def template(self) -> str:
        return f"{{{self.path}}}"


_Fields = dict[str, _Field]


def guess(write: Definition, reads: Sequence[Definition]) -> Guess:
    words = _words(write.name)
    verb = next((word for word in words if word in _CREATING | _CHANGING), None)
    if verb not in _CREATING or _CHANGING & {*words}:
        # To find an entry says nothing of whether it has been changed or deleted.
        return Guess([], is_once=False)
    nouns = _nouns(words, _CREATING)
    whole = write.schema or {}
    fields = _fields(whole, whole)
    required = [name for name, field in fields.items() if field.required]
    batch = next((n for n in required if _words(n)[-1:] == nouns[-1:]), None)
    if batch and (entry := _entry_fields(fields[batch].schema, whole, f"{batch}.0.")):
        probe = _best_probe(reads, nouns, fields | entry, entry, None)
        return Guess([], is_once=True, probe=probe, batch=batch if probe else None)

    text = next((n for n in _FREE_TEXTS if n in fields and fields[n].is_open), None)
    identity = [name for name in required if name != text]
    is_named = _name_in(fields, nouns) is not None
    if text and identity and (probe := _best_probe(reads, nouns, fields, fields, text)):
        return Guess(identity, is_once=is_named, probe=probe, stamp=text)
    probe = _best_probe(reads, nouns, fields, fields, None)
    return Guess(identity if is_named else [], is_once=True, probe=probe)


def _best_probe(
    reads: Sequence[Definition], nouns: list[str], given: _Fields, made: _Fields, stamp: str | None
) -> ProbeGuess | None:
    """`given` can fill a read's arguments, and `made` are the fields of what the write makes.

    A direct read goes before a search, whose index may lag, and a narrow one before a wide one.
    """
    probes = (_probe(read, nouns, given, made, stamp) for read in reads if nouns)
    return max(
        filter(None, probes),
        key=lambda probe: (probe.arguments.keys().isdisjoint(_QUERIES), len(probe.arguments)),
        default=None,
    )


def _probe(
    read: Definition, nouns: list[str], given: _Fields, made: _Fields, stamp: str | None
) -> ProbeGuess | None:
    arguments, about = _arguments(read, nouns, given, stamp) or (None, [])
    if arguments is None:
        return None
    is_about_it = about[-1:] == nouns[-1:] and {*about} <= {*nouns}
    items, entry = None, None
    if read.output_schema:
        items, entry = _listed(read.output_schema, nouns[-1])
        is_about_it = is_about_it or _words(items)[-1:] == nouns[-1:]
    if not is_about_it or not (match := _match(nouns, made, entry, stamp)):
        return None
    id_field = "id" if entry is None else next((name for name in _IDS if name in entry), None)
    return ProbeGuess(read.name, arguments, items, match, id_field)


def _arguments(
    read: Definition, nouns: list[str], given: _Fields, stamp: str | None
) -> tuple[dict[str, object], list[str]] | None:
    """The read's arguments and the nouns of what it then lists. None if it cannot be called."""
    whole, about = read.schema or {}, _nouns(_words(read.name), _READING)
    values = {
        tuple(_words(name)): field.template
        for name, field in given.items()
        if field.required and field.is_value and name != stamp
    }
    arguments: dict[str, object] = {}
    for name, field in _fields(whole, whole).items():
        value = values.get(tuple(_words(name)))
        if isinstance(choices := field.schema.get("enum"), list):
            if field.required and (choice := _choice_about(nouns, choices)):
                arguments[name], about = choice, [*about, nouns[-1]]
        elif value and _kind(field.schema) == "array":
            arguments[name] = [value]
        elif value and field.is_value:
            arguments[name] = value
        elif stamp and name in _QUERIES:
            arguments[name] = "{op.id}"
    is_filled = all(name in arguments for name in _required(whole))
    return (arguments, about) if is_filled else None


def _choice_about(nouns: list[str], choices: list[object]) -> str | None:
    """One tool may stand for several reads, as with `method: get_comments`."""
    named = {
        tuple(_nouns(_words(choice), _READING)): choice
        for choice in choices
        if isinstance(choice, str) and _PLAIN_NAME.fullmatch(choice)
    }
    endings = (tuple(nouns[at:]) for at in range(len(nouns)))
    return next((named[ending] for ending in endings if ending in named), None)


def _listed(output: Mapping[str, Any], noun: str) -> tuple[str, _Fields]:
    """The path to the entries in a read's result, and their fields."""
    fields = _fields(output, output)
    lists = {
        name: entry
        for name, field in fields.items()
        if (entry := _entry_fields(field.schema, output))
    }
    named = [name for name in lists if _words(name)[-1:] == [noun]]
    if named or len(lists) == 1:
        items = next(iter(named or lists))
        return items, lists[items]
    return "", fields


def _match(
    nouns: list[str], made: _Fields, entry: _Fields | None, stamp: str | None
) -> dict[str, object]:
    """Empty unless it tells the write's entry from the others in the same place."""
    if stamp:
        return {stamp: {"contains": "{op.id}"}} if entry is None or stamp in entry else {}
    values = {name: field for name, field in made.items() if field.required and field.is_value}
    telling = _name_in(made, nouns) or next((name for name in _FREE_TEXTS if name in values), None)
    if entry is None:
        if telling is None:
            return {}
        return {"name" if _words(telling) == nouns[-1:] else telling: values[telling].template}
    shared = [name for name in values if name in entry and entry[name].is_value]
    is_whole = len(shared) > 1 and all(n in shared for n, field in made.items() if field.required)
    return {name: values[name].template for name in shared if telling in shared or is_whole}


def _name_in(fields: _Fields, nouns: list[str]) -> str | None:
    """The required argument that names what is made, as `title` does, or `branch` for a branch."""
    texts = [n for n, field in fields.items() if field.required and _kind(field.schema) == "string"]
    own = [n for n in texts if n not in _FREE_TEXTS and _words(n) in (nouns, [*nouns, "name"])]
    return next((name for name in (*_NAMES, *own) if name in texts), None)


def _words(name: str) -> list[str]:
    """In lower case, and in the singular as far as English spelling shows it."""
    words = (word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name))
    return [
        word if word in _PREPOSITIONS else re.sub(r"(?<=[cs]h)es$|(?<!s)s$", "", singular)
        for word in words
        for singular in [re.sub("ies$", "y", word)]
    ]


def _nouns(words: list[str], verbs: set[str]) -> list[str]:
    """The words of a name up to its first preposition, without its verbs."""
    end = next((at for at, word in enumerate(words) if word in _PREPOSITIONS), len(words))
    return [word for word in words[:end] if word not in verbs]


def _fields(schema: object, whole: Mapping[str, Any], prefix: str = "") -> _Fields:
    """An object's properties, without those that a template cannot or must not name."""
    members = resolved(schema, whole)
    properties, required = members.get("properties"), {*_required(members)}
    return {
        name: _Field(prefix + name, resolved(spec, whole), name in required)
        for name, spec in (properties.items() if isinstance(properties, dict) else ())
        if _PLAIN_NAME.fullmatch(name) and not (is_credential(name) or KEY_ARGUMENT.search(name))
    }


def _entry_fields(schema: Mapping[str, Any], whole: Mapping[str, Any], prefix: str = "") -> _Fields:
    return _fields(schema.get("items"), whole, prefix)


def _required(schema: Mapping[str, Any]) -> Iterator[str]:
    return map(str, required_by(schema))


def _kind(schema: Mapping[str, Any]) -> object:
    """Numbers count as integers, because many servers declare their ids so."""
    kind = schema.get("type")
    if isinstance(kind, list):
        kind = next((each for each in kind if each != "null"), None)
    return "integer" if kind == "number" else kind
