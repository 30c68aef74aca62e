"""The texts that scrubbers and size limits put in place of a value.

Different values get the same placeholder, so two values that hold one must never count as equal.
"""

import re
from collections.abc import Mapping

# How a value begins if all of it was replaced. `validation.Text` refuses such a value.
WHOLE = r"\[Scrubbed due to |(?:\[REDACTED\]|__REDACTED__|REDACTED|<redacted>|\*{4})\Z"

_WHOLE = re.compile(WHOLE)
_ANYWHERE = re.compile(
    r"REDACTED|\*{4}|\A__truncated\Z|\[…\d+ more "
    r"|(?i:[\[<](?:scrubbed|redacted|(?:fully )?masked|filtered|truncated|elided|replaced|circular"
    r"|maxdepth|not specified|(?:not |non-|un)serializable)(?:[ :_][^\]>]{0,200})?[\]>])"
)


def is_placeholder(value: object) -> bool:
    return isinstance(value, str) and _WHOLE.match(value) is not None


def holds_placeholder(value: object) -> bool:
    """Looks at every key and value, at any depth, and inside longer text."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            if _ANYWHERE.search(value):
                return True
        elif isinstance(value, Mapping):
            waiting += [*value, *value.values()]
        elif isinstance(value, list | tuple | set):
            waiting += value
        elif value is ...:  # A shortened `repr` has one.
            return True
    return False
