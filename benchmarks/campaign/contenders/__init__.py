"""Each module has `prepare(client, folder)`, which returns a function of a task.

That function returns once the work is done, or raises: the work then goes to a person.
"""

from typing import NamedTuple


class Contender(NamedTuple):
    title: str
    package: str | None = None
    resumes: bool = True  # Whether a task is handed out again after its worker's death.
    per_second: float = 10  # How fast tasks are handed out.


OURS = "guarded"
CONTENDERS = {
    "no_retry": Contender("No retry", resumes=False),
    "retrying": Contender("tenacity", "tenacity"),
    "looking": Contender("tenacity + lookup", "tenacity"),
    # Any faster and requests queue up in moto until claims expire, which is no fault of Powertools.
    "powertools": Contender("Powertools", "aws-lambda-powertools", per_second=3),
    "durable": Contender("DBOS", "dbos"),
    OURS: Contender("otel-effects"),
}


class Task(NamedTuple):
    order: str
    text: str
    key_window: float
