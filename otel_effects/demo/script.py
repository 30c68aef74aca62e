"""What the agent is asked to do, and what goes wrong each time."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple


class Fault(Enum):
    NONE = auto()
    DECLINE = auto()
    DROP_REQUEST = auto()
    LOSE_RESPONSE = auto()
    KILL_CALLER = auto()
    DISCARD = auto()  # Acknowledge, and do nothing.


@dataclass(frozen=True, slots=True)
class Task:
    tool: str
    order: str
    label: str
    fault: Fault = Fault.NONE
    lookup_down: bool = False


class Answer(NamedTuple):
    """What the agent holds at the end of a task: the tool's result, or why there is none."""

    text: str
    is_result: bool = False


TASKS = (
    Task("charge", "order-1", "charge: all goes well"),
    Task("charge", "order-2", "charge: response lost", Fault.LOSE_RESPONSE),
    Task("charge", "order-3", "charge: lost, and lookup down", Fault.LOSE_RESPONSE, True),
    Task("charge", "order-4", "charge: card declined", Fault.DECLINE),
    Task("charge", "order-5", "charge: agent killed mid-call", Fault.KILL_CALLER),
    Task("send_email", "order-6", "email: all goes well"),
    Task("send_email", "order-7", "email: response lost", Fault.LOSE_RESPONSE),
    Task("send_email", "order-8", "email: request dropped", Fault.DROP_REQUEST),
    Task("send_email", "order-9", "email: accepted, then discarded", Fault.DISCARD),
    Task("refund", "order-10", "refund: lost, and no probe", Fault.LOSE_RESPONSE),
)
_BY_ORDER = {task.order: task for task in TASKS}


def task_of(order: str) -> Task:
    """An order such as `order-2_17` gets the same fault as `order-2`."""
    return _BY_ORDER[order.partition("_")[0]]


class ServerState:
    """The servers' own count of what they received and did, and the source of their faults."""

    def __init__(
        self, kill_caller: Callable[[], None], say: Callable[[str], None] = lambda _: None
    ) -> None:
        self.kill_caller = kill_caller
        self.say = say
        self.requests: Counter[str] = Counter()
        self.effects: Counter[str] = Counter()
        self.lock = threading.RLock()

    def receive(self, order: str) -> Fault:
        """A fault strikes the first request for an order only."""
        with self.lock:
            self.requests[order] += 1
            return task_of(order).fault if self.requests[order] == 1 else Fault.NONE

    def commit(self, order: str) -> None:
        with self.lock:
            self.effects[order] += 1
