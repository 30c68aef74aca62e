"""A payment provider in memory, which fails as it is told and keeps its own books."""

from otel_effects import NotApplied, Probe, current_operation, effect


class Provider:
    def __init__(self):
        self.effects = []
        self.requests = []
        self.faults = []
        self.lookups = 0
        self.lookup_down = False
        self.replayed = False

    def fail(self, *faults):
        """The next requests meet these: lose, drop, discard, reject, crash or None."""
        self.faults += faults

    def write(self, operation, amount, key=None):
        self.requests.append({"operation": operation, "amount": amount, "key": key})
        fault = self.faults.pop(0) if self.faults else None
        if fault == "drop":
            raise TimeoutError
        if fault == "reject":
            raise NotApplied
        if fault == "discard":
            return {"id": None}
        earlier = [effect for effect in self.effects if key and effect["key"] == key]
        self.replayed = bool(earlier)
        if not earlier:
            self.effects.append({"id": f"ch_{len(self.effects) + 1}", **self.requests[-1]})
        if fault == "lose":
            raise TimeoutError
        if fault == "crash":
            raise RuntimeError("500")
        return earlier[0] if earlier else self.effects[-1]

    def find(self, op):
        self.lookups += 1
        if self.lookup_down:
            raise ConnectionError
        return [effect["id"] for effect in self.effects if effect["operation"] == op.id]

    def tool(self, tool_class="one_shot", **options):
        keyed = tool_class == "keyed"
        defaults = {
            "identity": ["order"],
            "settle": 30,
            "probe": Probe(self.find, authority="authoritative"),
            "ref": lambda result: result["id"],
            "key_window": "24h" if keyed else None,
        }

        @effect(tool_class, **defaults | options)
        def charge(order, amount=100):
            op = current_operation()
            return self.write(op.id, amount, op.idempotency_key if keyed else None)

        return charge
