"""A small surface whose verbs keep their own books."""

from typing import Annotated

from pydantic import BaseModel, Field

from otel_effects import check_operation
from otel_effects.surface import Page, Paging, Principal, Rate, Surface, current_principal

ME = Principal("user-1", role="customer", resources={"customer_id": "C1"})
STAFF = Principal("user-2", role="staff")
HOME = {"customer_id": "C1", "address": {"street": "1 High Street"}}
OWN = ["list_orders", "set_address", "ask_for_credit", "check_operation"]


class Address(BaseModel):
    street: Annotated[str, Field(max_length=50)]


def make_desk(done, *, pages=lambda cursor: None, paging=None, rate=None):
    """`pages` gives the cursor that follows another."""
    desk = Surface("desk", "1")

    @desk.verb("read", rate=rate or (), paging=paging or Paging(size=10, pages_per_run=5))
    def list_orders(customer_id: str, cursor: int | None, limit: int) -> Page[str]:
        """List orders."""
        done.append(("list", cursor, current_principal().id))
        return Page(["order"] * min(limit, 4), pages(cursor))

    @desk.verb("upsert", identity=["customer_id"], rate=Rate(3, per="1m"))
    def set_address(customer_id: str, address: Address) -> None:
        """Set the address."""
        done.append(("set", address.street))

    @desk.verb("one_shot", identity="all", instead="ask_for_credit")
    def grant_credit(customer_id: str, amount: int) -> str:
        """Grant credit."""
        done.append(("grant", amount))
        return "granted"

    @desk.verb("one_shot", identity="all")
    async def ask_for_credit(customer_id: str, amount: int) -> dict:
        """Ask for credit."""
        done.append(("ask", amount))
        return {"asked": amount}

    desk.verb("read")(check_operation)
    desk.mandate("customer", OWN, resources=["customer_id"])
    desk.mandate("staff", ["grant_credit"])
    desk.retire("update_customer", use=["grant_credit", "set_address"])
    return desk
