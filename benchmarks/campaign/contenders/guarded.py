"""otel-effects: an enforced tool with an authoritative probe, and a caller that heeds refusals."""

import os
import time

from benchmarks.campaign import faults
from benchmarks.campaign.client import Transient
from otel_effects import Probe, Refused, current_operation, effect, run

LEDGER = "ledger.db"
_WAIT_AND_ASK_AGAIN = ("in_flight", "outcome_unknown", "ledger_unavailable")


def prepare(client, folder):
    os.environ["OTEL_EFFECTS_STORE"] = f"sqlite:///{folder}/{LEDGER}"
    os.environ["OTEL_EFFECTS_LEASE"] = str(faults.LEASE)
    tools = {w: _declare(client, w) for w in (faults.KEY_WINDOW, faults.SHORT_KEY_WINDOW)}

    def perform(task):
        wait = faults.BACKOFF
        while True:
            try:
                with run(task.order):
                    return tools[task.key_window](task.order, task.text)
            except Transient:
                time.sleep(wait)
                wait *= 2
            except Refused as refusal:
                if refusal.error == "already_applied":
                    return refusal.ref
                if refusal.error not in _WAIT_AND_ASK_AGAIN:
                    raise
                time.sleep(faults.BACKOFF)

    return perform


def _declare(client, key_window):
    def find(op):
        return client.find(op.kept["order"])

    @effect(
        "keyed" if client.keys else "one_shot",
        name=f"send_{key_window:.0f}",
        identity=["order"],
        keep=["order"],
        key_window=key_window if client.keys else None,
        settle=faults.SETTLE,
        deadline=faults.DEADLINE,
        max_attempts=faults.TRIES,
        probe=Probe(find, authority="authoritative", lag=faults.READ_LAG),
        ref=lambda ref: ref,
    )
    def send(order, text):
        return client.send(order, text, key=current_operation().idempotency_key)

    return send
