"""A query's field whose values are in lower case, and which forgives a capital or a space."""

from typing import Annotated, TypeVar

from pydantic import BeforeValidator

_Value = TypeVar("_Value")


def _tidy(typed: object) -> object:
    return typed.strip().lower() if isinstance(typed, str) else typed


Loose = Annotated[_Value, BeforeValidator(_tidy)]
