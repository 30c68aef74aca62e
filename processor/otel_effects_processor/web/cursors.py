"""Cursors: a place in one order of a listing, and the way to go from there."""

import base64
import json
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from pydantic import TypeAdapter

MAX_PAGE = 500

_Position = TypeVar("_Position")
_CURSOR = TypeAdapter(tuple[str, bool, list[object]])


class BadCursor(ValueError):
    pass


class Page(NamedTuple, Generic[_Position]):
    positions: list[_Position]
    previous_cursor: str | None
    next_cursor: str | None


class Cursor(Generic[_Position]):
    """Raises `BadCursor` for text that no page of `order` has given."""

    def __init__(self, text: str | None, order: str, shape: TypeAdapter[_Position]) -> None:
        self._order = order
        self.position: _Position | None = None
        self.backwards = False
        if not text:
            return
        try:
            its_order, self.backwards, place = _CURSOR.validate_json(base64.urlsafe_b64decode(text))
            if its_order == order:
                self.position = shape.validate_python(place)
        except ValueError:
            raise BadCursor("cursor: must be the next_cursor of an earlier page") from None
        if its_order != order:
            raise BadCursor("cursor: is from a listing in another order; leave it out")

    def page(self, found: Sequence[_Position], limit: int) -> Page[_Position]:
        """`found` is what lies beyond the cursor, nearest first, up to one more than `limit`."""
        positions, has_more = list(found[:limit]), len(found) > limit
        onward = self._text(positions[-1], self.backwards) if has_more else None
        back = None
        if self.position is not None and positions:
            back = self._text(positions[0], not self.backwards)
        if self.backwards:
            return Page(positions[::-1], onward, back)
        return Page(positions, back, onward)

    def _text(self, position: _Position, backwards: bool) -> str:
        return base64.urlsafe_b64encode(
            json.dumps([self._order, backwards, position]).encode()
        ).decode()
