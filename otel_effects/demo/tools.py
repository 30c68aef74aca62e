"""The agent's three tools. `OTEL_EFFECTS_MODE` is all that differs between the two trials."""

import json
import mailbox
import os
import smtplib
from contextlib import closing
from email.message import EmailMessage
from http import HTTPStatus
from http.client import HTTPConnection
from typing import Any

from otel_effects import NotApplied, Operation, Probe, current_operation, effect

# Real providers need minutes where these servers need a second.
SETTLE, DEADLINE, WAIT, TIMEOUT = "1s", "5s", "10s", 5


def _payments(method: str, path: str, content: object = None, key: str | None = None) -> Any:
    port = int(os.environ["DEMO_PAYMENTS_PORT"])
    with closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT)) as connection:
        headers = {"Idempotency-Key": key} if key else {}
        connection.request(method, path, json.dumps(content) if content else None, headers)
        response = connection.getresponse()
        if response.status == HTTPStatus.PAYMENT_REQUIRED:
            raise NotApplied("the card was declined")
        if response.status != HTTPStatus.OK:
            raise OSError(f"the payments server answered {response.status}")
        return json.load(response)


def _charges(op: Operation) -> dict[str, Any]:
    charges = _payments("GET", f"/charges?order={op.kept['order']}")
    return {c["id"]: c for c in charges if c["metadata"]["effect_operation_id"] == op.id}


def find_charges(op: Operation) -> list[str]:
    return list(_charges(op))


def refund_charge(op: Operation, charge_id: str) -> None:
    _payments("POST", f"/charges/{charge_id}/refunds", {"metadata": current_operation().metadata})


def find_refunds(undo: Operation) -> list[str]:
    refunds = _payments("GET", f"/charges/{undo.kept['undone_ref']}/refunds")
    return [r["id"] for r in refunds if r["metadata"]["effect_operation_id"] == undo.id]


@effect(
    "keyed",
    identity=["order"],
    keep=["order"],
    key_window="24h",
    key_argument="key",
    settle=SETTLE,
    deadline=DEADLINE,
    probe=Probe(find_charges, authority="authoritative"),
    ref=lambda charge: charge["id"],
    wait=WAIT,
    on_repeat="return",
    recover=lambda op, ref: _charges(op)[ref],
    compensate=refund_charge,
    compensation_probe=Probe(find_refunds, authority="authoritative"),
)
def charge(order: str, amount: int, key: str) -> Any:
    op = current_operation()
    request = {"order": order, "amount": amount, "metadata": op.metadata}
    payment = _payments("POST", "/charges", request, key)
    if payment.pop("replayed"):
        op.replayed(op.hash_of(order=payment["order"], amount=payment["amount"]))
    return payment


@effect("one_shot", identity=["order"], keep=["order"], deadline=DEADLINE)
def refund(order: str, amount: int) -> Any:
    return _payments("POST", "/refunds", {"order": order, "amount": amount})


def _message_id(op: Operation) -> str:
    return f"<{op.id}@shop.example>"


def find_emails(op: Operation) -> list[str]:
    maildir = mailbox.Maildir(os.environ["DEMO_MAILDIR"], create=False)
    try:
        inbox = maildir.get_folder(op.kept["order"])
    except mailbox.NoSuchMailboxError:
        return []
    return [name for name, message in inbox.items() if message["Message-ID"] == _message_id(op)]


@effect(
    "one_shot",
    identity=["order"],
    keep=["order"],
    settle=SETTLE,
    deadline=DEADLINE,
    probe=Probe(find_emails, authority="authoritative"),
    wait=WAIT,
    confirm=WAIT,
    on_repeat="return",
    recover=lambda op, ref: "sent",
)
def send_email(order: str, text: str) -> str:
    message = EmailMessage()
    message["From"], message["To"] = "agent@shop.example", f"{order}@customers.example"
    message["Message-ID"] = _message_id(current_operation())
    message.set_content(text)
    port = int(os.environ["DEMO_SMTP_PORT"])
    with closing(smtplib.SMTP("127.0.0.1", port, "localhost", TIMEOUT)) as smtp:
        smtp.send_message(message)
    return "sent"
