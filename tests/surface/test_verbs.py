"""What a verb's own code may do, and what the model is then told."""

import asyncio
import functools
from collections.abc import Iterator

import pytest
from pydantic import BaseModel, Field, field_validator

from otel_effects import ContractError, effect, run
from otel_effects.surface import Surface
from tests.support.world import refused


def only(function, tool_class="one_shot"):
    surface = Surface("s", "1")
    options = {} if tool_class == "read" else {"identity": "all"}
    surface.verb(tool_class, name="act", description="Acts.", **options)(function)
    return surface.bind()


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_an_async_function_behind_a_sync_decorator_is_run(world, kind):
    async def send(to: str):
        return f"sent to {to}"

    tools = only(functools.wraps(send)(lambda to: send(to)))
    call = "act", {"to": "a"}
    result = tools.call(*call) if kind == "sync" else asyncio.run(tools.call_async(*call))
    assert result == "sent to a"


def test_the_refusal_of_a_step_is_not_passed_off_as_the_verbs(world):
    @effect("one_shot", identity=["to"])
    def notify(to):
        pass

    def ship(order: str):
        notify(None)

    with run("r"):
        refusal = refused(only(ship).call, "act", {"order": "A1"})
    assert (refusal.error, refusal.retryable) == ("outcome_unknown", False)
    assert "notify" not in str(refusal)
    assert refusal.__cause__.error == "invalid_arguments"


def test_text_that_is_not_unicode_can_still_be_sent(world):
    def save(name: str):
        return "saved as caf\udce9"

    use = {"type": "tool_use", "id": "1", "name": "act", "input": {"name": "a"}}
    assert only(save).dispatch(use)["content"].encode() == b"saved as caf\\udce9"


class Price(BaseModel):
    amount: float = 0
    currency: str = "eur"

    @field_validator("currency")
    @classmethod
    def known(cls, currency):
        return {"eur": "eur"}[currency]


@pytest.mark.parametrize("price", ['{"currency": "x"}', '{"amount": NaN}', '{"amount": 1e999}'])
def test_a_nested_model_fails_closed(world, price):
    def pay(price: Price): ...

    assert refused(only(pay).call, "act", f'{{"price": {price}}}').error == "invalid_arguments"


def test_an_alias_that_no_call_could_meet_is_refused_at_declaration():
    def find(order_id: str = Field(alias="orderId")): ...

    with pytest.raises(ContractError, match="order_id: a parameter cannot have an alias"):
        only(find, "read")


@pytest.mark.parametrize("returns", [list[str] | None, tuple[str, ...], Iterator[str]])
def test_every_kind_of_list_needs_paging(returns):
    def find() -> returns: ...

    with pytest.raises(ContractError, match="a read that returns a list"):
        only(find, "read")
