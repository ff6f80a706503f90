"""The base of every model that is read from a request."""

from typing import Any

from pydantic import BaseModel, GetCoreSchemaHandler, model_validator
from pydantic_core import CoreSchema

MAX_FIELDS = 100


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
    def _check_field_count(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and len(fields) > MAX_FIELDS:
            raise ValueError(f"an object has {len(fields):,} fields, far more than exist; /docs lists them")
        return fields

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler) -> CoreSchema:
        schema = handler(source)
        _fail_fast(handler.resolve_ref_schema(schema))
        return schema
