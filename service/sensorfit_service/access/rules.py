"""The right that each route needs. A route that is not listed here is open only to an admin of all networks."""

from functools import cache, lru_cache
from re import Pattern
from typing import NamedTuple

from starlette.routing import compile_path

from sensorfit.protocol.errors import Forbidden
from sensorfit_service.access.tokens import Right, Token

SOCKET = "SOCKET"
"""Stands for the method of a websocket."""

LISTING = "/v1/networks"
"""Open to a token for one network too, since it shows only what the token may see."""
_NETWORK = "/v1/networks/{name}"

RULES: dict[tuple[str, str], Right | None] = {
    ("POST", f"{_NETWORK}/samples"): Right.WRITE,
    (SOCKET, f"{_NETWORK}/samples"): Right.WRITE,
    ("POST", f"{_NETWORK}/flush"): Right.WRITE,
    ("PUT", f"{_NETWORK}/truth"): Right.WRITE,
    ("GET", f"{_NETWORK}/producers/{{producer:path}}"): Right.WRITE,
    ("GET", LISTING): Right.READ,
    ("GET", _NETWORK): Right.READ,
    ("GET", f"{_NETWORK}/estimates"): Right.READ,
    (SOCKET, f"{_NETWORK}/estimates"): Right.READ,
    (SOCKET, f"{_NETWORK}/outputs"): Right.READ,
    ("GET", f"{_NETWORK}/outputs"): Right.READ,
    ("GET", f"{_NETWORK}/outputs.csv"): Right.READ,
    ("GET", f"{_NETWORK}/signals"): Right.READ,
    ("GET", f"{_NETWORK}/labels"): Right.READ,
    ("GET", f"{_NETWORK}/history"): Right.READ,
    ("GET", f"{_NETWORK}/estimates.csv"): Right.READ,
    ("GET", f"{_NETWORK}/history.csv"): Right.READ,
    ("POST", f"{_NETWORK}/predict"): Right.READ,
    ("GET", f"{_NETWORK}/theory"): Right.READ,
    ("POST", f"{_NETWORK}/theory"): Right.READ,
    ("GET", "/metrics"): Right.READ,
    ("PUT", _NETWORK): Right.ADMIN,
    ("PATCH", _NETWORK): Right.ADMIN,
    ("DELETE", _NETWORK): Right.ADMIN,
    ("GET", f"{_NETWORK}/export"): Right.ADMIN,
    ("PUT", f"{_NETWORK}/import"): Right.ADMIN,
    ("POST", f"{_NETWORK}/retract"): Right.ADMIN,
    ("POST", f"{_NETWORK}/retry"): Right.ADMIN,
    ("POST", f"{_NETWORK}/skip"): Right.ADMIN,
    # These hold nothing of any network, and need no token.
    ("GET", "/"): None,
    ("GET", "/static/{path:path}"): None,
    ("GET", "/static/docs/{name}"): None,
    ("GET", "/docs"): None,
    ("GET", "/openapi.json"): None,
    ("GET", "/healthz"): None,
    ("GET", "/readyz"): None,
}


class Need(NamedTuple):
    right: Right | None
    route: str | None = None
    network: str | None = None

    def check(self, token: Token) -> None:
        wanted = f"network {self.network!r}" if self.network else "all networks"
        if token.network not in (None, self.network) and self.route != LISTING:
            raise Forbidden(f"the token is for network {token.network!r} only, and this needs one for {wanted}")
        if self.right and not token.right.includes(self.right):
            raise Forbidden(f"the token has the right '{token.right}', and this needs '{self.right}' for {wanted}")


@cache
def _pattern(route: str) -> Pattern[str]:
    return compile_path(route)[0]  # the router's own, so that the two never read a path differently


def methods_of(path: str) -> list[str]:
    return [method for method, route in RULES if _pattern(route).match(path)]


@lru_cache(maxsize=1024)
def need_of(method: str, path: str) -> Need:
    method = "GET" if method == "HEAD" else method
    for (listed, route), right in RULES.items():
        if listed == method and (match := _pattern(route).match(path)):
            return Need(right, route, match.groupdict().get("name"))
    return Need(Right.ADMIN)
