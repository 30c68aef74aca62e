"""What a rule reports."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class Severity(StrEnum):
    """An error fails a build, so it is kept for what the definition itself shows to be so."""

    ERROR = "error"
    WARNING = "warning"
    INFO = "info"


class Fault(NamedTuple):
    severity: Severity
    reason: str
    fix: str


@dataclass(frozen=True, slots=True)
class Finding:
    rule: str
    severity: Severity
    tool: str
    reason: str
    fix: str
