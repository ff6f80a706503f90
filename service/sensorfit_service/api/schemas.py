"""The OpenAPI document. Routes read and write bodies as bytes, off the event loop, so their types are declared here."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import models_json_schema

from sensorfit.protocol.frames import MEDIA_TYPE
from sensorfit.protocol.messages import Ack, Batch

BINARY = {MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}

_REFERENCE = "#/components/schemas/{}"
_declared: list[type[BaseModel]] = []


class Reply(BaseModel):
    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True)


class Error(Reply):
    code: str = Field(examples=["not_found"])
    message: str
    """The cause, and the way out."""
    retryable: bool


class Failure(Reply):
    error: Error
    seq: int | None = None


class Msd(Reply):
    value: float
    """The mean over nodes of ‖w − w*‖²."""
    db: float
    source: Literal["truth", "estimated"]


class Summary(Reply):
    network: str
    kind: str
    id: str | None = None
    """Differs when a network of this name is made again."""
    revision: int | None = None
    """Rises with each change and retraction."""
    round: int
    samples: int
    readings: int | None = None
    last_seen: int | None = None
    """When the last sample came, in milliseconds since 1970 by the server's clock."""
    mse: float | None
    """The running error of predictions made before learning."""
    msd: Msd | None


class Listed(Summary):
    nodes: int
    statuses: dict[str, int] = Field({}, examples=[{"ok": 22, "silent": 2}])
    accepted: int
    """Samples taken since this server started to run the network."""
    rejected: int
    failure: str | None
    server: str | None = None
    """In a cluster, the server that runs it."""


class Listing(Reply):
    networks: list[Listed]
    now: int
    """The server's clock."""
    access: dict[str, str | None]
    """The `right` of the token, and its `network` if it has only one."""


class NodeEstimate(Reply):
    """Regression gives `w` and `intercept`; `iva` gives `demixing`, `mixing`, `mean` and `similarity`."""

    w: list[float] | None = Field(None, examples=[[0.52, -0.09, 0.01]])
    intercept: float | None = None
    demixing: list[list[float]] | None = None
    samples: int | None = None
    status: str | None = Field(None, examples=["ok"])
    detail: str | None = None


class Estimates(Summary):
    waiting: int = 0
    """Samples that wait for their round."""
    nodes: dict[str, NodeEstimate]


class History(Reply):
    """Columns with a value for each recorded round."""

    round: list[int]
    samples: list[int]
    msd: list[float | None]
    msd_db: list[float | None]
    exact: list[bool]
    """Whether `msd` was measured against a truth."""
    mse: list[float | None]
    time: list[int | None]


class Calibrations(Reply):
    """One node's line at even steps through the record."""

    time: list[int | None]
    tick: list[int | None]
    samples: list[int]
    w: list[list[float]]
    intercept: list[float]


class Labels(Reply):
    node: list[str]
    tick: list[int | None]
    to: list[int | None]
    """The end of a reference's span."""
    time: list[int]
    x: list[list[float | None]]
    d: list[float]
    value: list[float | None]
    """What the present calibration makes of `x`."""


class Withdrawn(Reply):
    retracted: int
    """How many labels the network now does without."""


class Prediction(Reply):
    """Regression gives `value`, `std` and `quality`; `iva` gives `sources` and `cleaned`."""

    value: float | None = None
    std: float | None = None
    quality: str | None = Field(None, examples=["ok"])
    reason: str | None = None
    """Why the row could not be read."""


class Predictions(Reply):
    predictions: list[Prediction]


class Producer(Reply):
    seq: int
    """The last one on disk, or 0."""
    resets: dict[str, int]
    """How often each node was reset or removed, and so forgot what it was sent."""


def json_of(*types: type, examples: Sequence[Any] = ()) -> dict[str, Any]:
    """The `content` of a body that is one of these pydantic models or message types."""
    _declared.extend(kind for kind in types if issubclass(kind, BaseModel))
    choices = [{"$ref": _REFERENCE.format(kind.__name__)} for kind in types]
    content: dict[str, Any] = {"schema": choices[0] if len(choices) == 1 else {"anyOf": choices}}
    if examples:
        content["examples"] = {f"example {i + 1}": {"value": value} for i, value in enumerate(examples)}
    return {"application/json": content}


def takes(content: dict[str, Any]) -> dict[str, Any]:
    """A route's `openapi_extra`."""
    return {"requestBody": {"required": True, "content": content}}


def gives(*types: type, statuses: Sequence[int] = (200,)) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`."""
    failure = {"description": "The cause of a refusal", "content": json_of(Failure)}
    successes = {status: {"description": "Done", "content": json_of(*types)} for status in statuses if types}
    return {**successes, "4XX": failure, "503": failure}  # type: ignore[dict-item]


def document(app: FastAPI) -> dict[str, Any]:
    if app.openapi_schema is None:
        schema = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
        models = [(model, "validation") for model in dict.fromkeys(_declared)]
        _, definitions = models_json_schema(models, ref_template=_REFERENCE.format("{model}"))  # type: ignore[arg-type]
        _, messages = msgspec.json.schema_components([Batch, Ack], ref_template=_REFERENCE.format("{name}"))
        schema.setdefault("components", {}).setdefault("schemas", {}).update(definitions["$defs"] | messages)
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}, {}]  # a server on loopback may have no tokens
        app.openapi_schema = schema
    return app.openapi_schema
