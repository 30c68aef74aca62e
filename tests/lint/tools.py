"""Definitions with no fault, for a test to spoil in one way."""

TEXT = {"type": "string"}
WHOLE = {"type": "integer"}
RATE = {"calls": 5, "per": 60, "by": "principal"}
PAGING = {"size": 20, "size_argument": "limit", "cursor_argument": "cursor", "pages_per_run": 3}
READ = {"readOnlyHint": True}
WRITE = {"readOnlyHint": False, "destructiveHint": False, "idempotentHint": False}


def closed(required=(), **properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


def choice(*values):
    return {"type": "string", "enum": list(values)}


def write(name="ship_order", schema=None, hints=WRITE, description="", verb=None, **arguments):
    declared = {"class": "one_shot", "identity": ["id"], "rates": [RATE]} | (verb or {})
    return {
        "name": name,
        "description": description,
        "inputSchema": closed(["id"], id=TEXT, **arguments) if schema is None else schema,
        "annotations": hints,
        "_meta": {"otel-effects/verb": declared},
    }


def read(name="get_order", verb=None, **options):
    return write(name, verb={"class": "read"} | (verb or {}), **{"hints": READ} | options)


def undeclared(tool):
    return tool | {"_meta": {}, "description": "At most 5 calls a minute."}
