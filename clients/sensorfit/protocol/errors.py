"""The errors that a server sends and a client raises.

SensorfitError
├── BadMessage, BadRequest, BadSpec, TooLarge, OverBudget      mend the input
├── Unauthorized, Forbidden, NotFound, Gone, Conflict, SeqReused
├── NetworkFailed                                              an admin has to act
└── OutOfOrder, Overloaded, Unavailable                        retryable
"""

from collections.abc import Mapping
from typing import Any, ClassVar


class SensorfitError(Exception):
    code: ClassVar[str] = "error"
    status: ClassVar[int] = 400
    retryable: ClassVar[bool] = False

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = details

    def body(self) -> dict[str, Any]:
        """The `error` object of a reply."""
        return {"code": self.code, "message": str(self), "retryable": self.retryable, **self.details}

    @staticmethod
    def from_body(body: Mapping[str, Any]) -> "SensorfitError":
        kinds = {kind.code: kind for kind in SensorfitError.__subclasses__() if kind.__module__ == __name__}
        details = {key: value for key, value in body.items() if key not in ("code", "message", "retryable")}
        return kinds.get(body["code"], SensorfitError)(body["message"], **details)


class BadMessage(SensorfitError):
    code = "bad_message"


class BadRequest(SensorfitError):
    code, status = "bad_request", 422


class BadSpec(SensorfitError):
    code, status = "bad_spec", 422


class TooLarge(SensorfitError):
    code, status = "too_large", 413


class OverBudget(SensorfitError):
    code, status = "over_budget", 422


class Unauthorized(SensorfitError):
    code, status = "unauthorized", 401


class Forbidden(SensorfitError):
    code, status = "forbidden", 403


class NotFound(SensorfitError):
    code, status = "not_found", 404


class Gone(SensorfitError):
    code, status = "gone", 410


class Conflict(SensorfitError):
    code, status = "conflict", 409


class SeqReused(SensorfitError):
    code, status = "seq_reused", 409


class NetworkFailed(SensorfitError):
    code, status = "network_failed", 409


class OutOfOrder(SensorfitError):
    code, status, retryable = "out_of_order", 409, True


class Overloaded(SensorfitError):
    code, status, retryable = "overloaded", 429, True


class Unavailable(SensorfitError):
    code, status, retryable = "unavailable", 503, True
