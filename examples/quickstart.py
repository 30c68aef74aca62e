"""A charge whose response is lost, and a retry that the guard refuses.

python examples/quickstart.py
"""

import uuid

from otel_effects import Operation, Probe, Refused, current_operation, effect, run

charges: list[dict[str, str]] = []  # Stands in for a payment provider.


def find_charges(op: Operation) -> list[str]:
    return [charge["id"] for charge in charges if charge["operation"] == op.id]


@effect(
    "one_shot",
    identity=["order_id"],
    settle="2m",
    probe=Probe(find_charges, authority="authoritative"),
)
def charge(order_id: str, amount: int) -> None:
    charges.append({"id": f"ch_{len(charges) + 1}", "operation": current_operation().id})
    raise TimeoutError("the card was charged, and the response was lost")


# A real run id is stable, such as a conversation's. This one lets the example be run again.
with run(uuid.uuid4()) as conversation:
    for _ in range(2):
        try:
            charge("A1", 4200)
        except TimeoutError:
            print("timed out; trying again")
        except Refused as refusal:
            print(f"refused: {refusal.error}, ref {refusal.ref}")

print(f"{len(charges)} charge; the run is {conversation.wait(timeout=10)}")
