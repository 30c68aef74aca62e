"""A support desk with one verb for each intent. Run it to serve one customer's agent over MCP."""

from typing import Annotated, Literal

import shop
from pydantic import Field

from otel_effects.surface import Page, Paging, Principal, Rate, Surface

desk = Surface("support-desk", version="1.0")


@desk.verb("read", rate=Rate(30, per="1m"), paging=Paging(size=20, pages_per_run=3))
def list_open_orders_for_customer(customer_id: str, cursor: int | None, limit: int) -> Page[dict]:
    """List a customer's orders that have not been delivered."""
    return Page(*shop.orders(customer_id, cursor or 0, limit))


@desk.verb("upsert", identity=["customer_id"], rate=Rate(5, per="1h"))
def set_delivery_address(customer_id: str, address: Annotated[str, Field(max_length=200)]) -> str:
    """Change where a customer's future orders are delivered."""
    shop.update(customer_id, address=address)
    return "The address is changed."


@desk.verb(
    "upsert", identity=["customer_id"], rate=Rate(20, per="1h"), instead="request_billing_change"
)
def set_billing_method(customer_id: str, method: Literal["card", "invoice"]) -> str:
    """Change how a customer pays."""
    shop.update(customer_id, billing=method)
    return "The billing method is changed."


@desk.verb("one_shot", identity=["customer_id"], rate=Rate(2, per="1h"))
def request_billing_change(customer_id: str, method: Literal["card", "invoice"]) -> str:
    """Ask the billing team to approve a change in how a customer pays."""
    shop.APPROVALS.append((customer_id, method))
    return "The billing team has been asked. Nothing changes until they approve."


desk.mandate(
    "customer",
    ["list_open_orders_for_customer", "set_delivery_address", "request_billing_change"],
    resources=["customer_id"],
)
desk.mandate("billing-team", ["list_open_orders_for_customer", "set_billing_method"])
desk.retire("update_customer", use=["set_delivery_address", "request_billing_change"])
desk.retire("list_orders", use=["list_open_orders_for_customer"])

# A real host takes this from its own sign-in, and never from anything that the model wrote.
CUSTOMER = Principal("user-1", role="customer", resources={"customer_id": "C1"})

if __name__ == "__main__":
    desk.serve_stdio(CUSTOMER)
