"""An agent that meets one fault with each order. It prints the operation ids, by order."""

import contextlib
import json

from opentelemetry import trace

from otel_effects import Refused, run
from tests.support.provider import Provider

provider = Provider()
guarded = provider.tool(name="charge", settle=0.2)
observed = provider.tool(name="charge_unguarded", probe=None, mode="observe")
ORDERS = {
    "fine": (guarded, [None]),
    "response lost, retry refused": (guarded, ["lose", None]),
    "request lost": (guarded, ["drop"]),
    "success not stored": (guarded, ["discard"]),
    "response lost, retry sent": (observed, ["lose", None]),
}


def main():
    operations = {}
    with trace.get_tracer("agent").start_as_current_span("conversation"), run("chat") as chat:
        for order, (charge, faults) in ORDERS.items():
            provider.faults = list(faults)
            for _ in faults:
                with contextlib.suppress(TimeoutError, Refused):
                    charge(order)
            operations[order] = provider.requests[-1]["operation"]
        chat.wait(timeout=120)
    print(json.dumps(operations))


if __name__ == "__main__":
    main()
