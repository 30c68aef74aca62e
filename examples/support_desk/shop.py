"""The API behind both surfaces. It lets anyone do anything, as internal APIs do."""

CUSTOMERS = {f"C{n}": {"address": f"{n} High Street", "billing": "card"} for n in range(1, 11)}
ORDERS = [{"id": f"A{n}", "customer_id": f"C{n % 10 + 1}"} for n in range(2000)]
APPROVALS = []


class Forbidden(Exception):
    status_code = 403


def orders(customer_id, start, count):
    """One page, and where the next starts."""
    found = [order for order in ORDERS if customer_id in (None, order["customer_id"])]
    return found[start : start + count], start + count if start + count < len(found) else None


def update(customer_id, **fields):
    if "credit_limit" in fields:
        raise Forbidden
    CUSTOMERS[customer_id] |= fields
