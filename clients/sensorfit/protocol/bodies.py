"""The base of every model that is read from a request."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, GetCoreSchemaHandler, model_validator
from pydantic_core import CoreSchema

MAX_FIELDS = 100


def unknown_field(name: str, known: Collection[str]) -> str:
    """The complaint, with the field that was likely meant, or else all of them."""
    close = get_close_matches(name[:80].lower(), list(known), n=1, cutoff=0.7)
    hint = f"did you mean {close[0]!r}?" if close else f"the fields are {', '.join(known)}"
    return f"{name[:80]}: unknown field; {hint}"


def _fail_fast(schema: Any) -> None:
    """Make every list and dict in a schema end its validation at its first bad item."""
    if isinstance(schema, dict):
        if schema.get("type") in ("list", "dict"):
            schema["fail_fast"] = True
        schema = list(schema.values())
    for part in schema if isinstance(schema, list | tuple) else ():
        _fail_fast(part)


class Body(BaseModel):
    """Stops early at faults. Pydantic would describe every one, at kilobytes each, and a body has room for millions."""

    @model_validator(mode="before")
    @classmethod
    def _check_field_names(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        if len(fields) > MAX_FIELDS:
            raise ValueError(f"an object has {len(fields):,} fields, far more than exist; /docs lists them")
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for name in fields if cls.model_config.get("extra") == "forbid" else ():
            if name not in known:
                raise ValueError(unknown_field(str(name), known))
        return fields

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler) -> CoreSchema:
        schema = handler(source)
        _fail_fast(handler.resolve_ref_schema(schema))
        return schema
