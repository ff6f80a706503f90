"""Tokens for a test's own server, and knocking at its doors."""

import asyncio

from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from sensorfit_service.access.rules import SOCKET
from sensorfit_service.access.sqlite import SqliteTokens
from sensorfit_service.access.tokens import Right, new_token

SPEC = {"kind": "pooled", "features": 2, "nodes": ["a"]}


def grant(folder, right, network=None):
    token, secret = new_token(Right(right), network)
    asyncio.run(SqliteTokens(folder).put(token))
    return secret


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"} if secret else {}


def status(server, method, path, headers):
    """Of a request without a body, or of a websocket's handshake."""
    if method != SOCKET:
        return server.http.request(method, path, headers=headers).status_code
    try:
        with connect(server.ws + path, additional_headers=headers):
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code
