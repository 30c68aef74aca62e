"""Reads a submitted form, and says whether it may record an act."""

import secrets
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import parse_qsl

from starlette.datastructures import ImmutableMultiDict
from starlette.exceptions import HTTPException
from starlette.requests import Request

from otel_effects.core.decisions import Choice
from otel_effects.core.evidence import ActKind
from otel_effects.core.identity import derived_id
from otel_effects.ledger.acts import MaybeRecorded, NotResolved, Signature
from otel_effects.store.errors import StoreError
from otel_effects_processor.auth import OPERATOR_TOKEN, Access, same_secret
from otel_effects_processor.web.acts import KINDS, store_failure
from otel_effects_processor.web.parsing import name_from_proxy, no_name_in, small_body
from otel_effects_processor.web.ui.session import Visitor, is_cross_site

MAX_FORM = 512 * 1024  # Half is for the operations' ids, and half for a note that is far too long.
_KINDS = {kind.value: kind for kind in KINDS}

Fields = ImmutableMultiDict[str, str]


class Refusal(NamedTuple):
    """Why a form is drawn again."""

    status: int
    message: str
    reason: str = "not_allowed"
    is_certain: bool = True  # Nothing was recorded.

    @classmethod
    def of_store(cls, error: StoreError) -> "Refusal":
        message = f"{store_failure(error)}. Send the form again; it is never recorded twice"
        return cls(503, message, "store_unavailable", not isinstance(error, MaybeRecorded))


@dataclass(frozen=True, slots=True, kw_only=True)
class ActForm:
    """What a person has typed and picked, and what the page had put in the form."""

    act: str = ""
    by: str = ""
    note: str = ""
    request: str = ""
    refs: tuple[str, ...] = ()
    confirmed: str = ""
    version: str = ""
    versions: dict[str, str] = field(default_factory=dict)  # By id, in a form for many operations.
    nonce: str = field(default_factory=lambda: secrets.token_hex(8))
    form_key: str = field(default="", repr=False)
    token: str = field(default="", repr=False)

    @classmethod
    def of(cls, fields: Fields) -> "ActForm":
        seen = (entry.partition(":") for entry in fields.getlist("seen"))
        return cls(
            act=fields.get("act") or fields.get("resolution", ""),
            by=fields.get("by", ""),
            note=fields.get("note", ""),
            request=fields.get("request", ""),
            refs=tuple(map(unescaped, fields.getlist("ref"))),
            confirmed=fields.get("confirmed", ""),
            version=fields.get("version", ""),
            versions={unescaped(operation_id): version for version, _, operation_id in seen},
            nonce=fields.get("nonce") or secrets.token_hex(8),
            form_key=fields.get("form_key", ""),
            token=fields.get("token", "").strip(),
        )

    def choice(self) -> Choice:
        if (kind := _KINDS.get(self.act)) is None:
            raise NotResolved("choose what to record")
        request = self.request if kind is ActKind.APPROVE else None
        return Choice(kind, request, self.refs if kind is ActKind.UNDO else ())

    @property
    def confirmation(self) -> str:
        """The value of the box that confirms a warning. It does not carry over to another act."""
        return derived_id(ascii((self.act, self.refs if self.act == ActKind.UNDO else ())))

    def signature(self, request: Request, access: Access, *, confirmed: bool) -> Signature:
        if self.note.isspace():
            raise NotResolved("say why; the note holds only spaces")
        by = name_from_proxy(request, access.user_header) if access.user_header else self.by
        # A form that is changed and sent again is another act, and must not pass for the first.
        form_id = ascii((self.nonce, self.choice(), by, self.note))
        return Signature(
            by=by or "", note=self.note, version=self.version, form_id=form_id, confirmed=confirmed
        )


async def read_fields(request: Request) -> Fields:
    if is_cross_site(request):
        raise HTTPException(403, "that request came from another site, and was ignored")
    return Fields(parse_qsl((await small_body(request, MAX_FORM)).decode(errors="replace")))


def refusal_of(request: Request, form: ActForm, visitor: Visitor, access: Access) -> Refusal | None:
    """Why the sender of this form may not act."""
    if access.operator_token is None:
        return Refusal(403, f"acts are off until the processor has {OPERATOR_TOKEN}")
    by_session = same_secret(form.form_key, visitor.form_key)
    if not (by_session or visitor.has_bearer or access.is_operator(form.token)):
        status = 403 if visitor.is_operator or access.open_reads else 401
        if form.token:
            return Refusal(status, "wrong token; that is not the operator token")
        if visitor.is_operator:
            return Refusal(status, "the form is from an earlier session; send it again")
        return Refusal(status, "your session has ended; give the operator token to go on")
    if access.user_header and not visitor.name:
        return Refusal(403, no_name_in(access.user_header))
    return None


def escaped(name: str) -> str:
    """A browser rewrites the line breaks in a field, which would make an id or a ref another."""
    return name.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def unescaped(value: str) -> str:
    return value.replace("%0A", "\n").replace("%0D", "\r").replace("%25", "%")
