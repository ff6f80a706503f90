"""Input that is too large or too deep, and a server under a memory cap to send it to."""

import re
import resource
import struct
from pathlib import Path

from sensorfit.protocol.limits import MAX_MESSAGE_BYTES
from tests.service.fuzz.mutations import SPECS

SPARE_BYTES = 512 * 2**20
AIR = "/v1/networks/air"
POOLED = b'{"kind":"pooled","features":2,'


def repeated(item, count):
    return b"[" + (item + b",") * (count - 1) + item + b"]"


def fields(count):
    return b",".join(b'"%x":0' % index for index in range(count))


DEEP = b"[" * 500_000 + b"]" * 500_000
CASES = {
    "past the size of a message": ("POST", "/samples", lambda: bytes(MAX_MESSAGE_BYTES + 1)),
    "past it in chunks": ("POST", "/samples", lambda: (bytes(2**20) for _ in range(17))),
    "brackets only": ("POST", "/samples", lambda: b"[" * MAX_MESSAGE_BYTES),
    "deep x": ("POST", "/samples", lambda: b'{"node":"a","x":%b}' % DEEP),
    "deep objects": ("POST", "/predict", lambda: b'{"samples":' * 500_000),
    "a number of a million digits": ("POST", "/samples", lambda: b'{"node":"a","tick":%b}' % (b"9" * 10**6)),
    "too many samples": ("POST", "/samples", lambda: b'{"samples":%b}' % repeated(b'{"node":"a"}', 1_000_001)),
    "unreadable samples": ("POST", "/samples", lambda: b'{"samples":%b}' % repeated(b"0", 10**6)),
    "a frame that claims terabytes": (
        "POST",
        "/samples",
        lambda: b"SFB1\x08\x01" + struct.pack("<HQ", 0, 0) + b"\xff" * 12,
    ),
    "a deep spec": ("PUT", "", lambda: POOLED + b'"nodes":%b}' % DEEP),
    "too many values": ("PUT", "", lambda: POOLED + b'"nodes":%b}' % repeated(b"0.5", 12 * 10**6)),
    "unknown fields": ("PUT", "", lambda: POOLED + fields(300_000) + b"}"),
    "bad ranges": ("PUT", "", lambda: POOLED + b'"ranges":{%b}}' % fields(300_000)),
    "a billion features": ("PUT", "", lambda: b'{"kind":"pooled","features":1000000000}'),
    "past the budget": (
        "PUT",
        "-large",
        lambda: b'{"kind":"pooled","features":256,"nodes":[%b]}' % fields(100_000).replace(b":0", b""),
    ),
    "a deep change": ("PATCH", "", lambda: b'{"links":%b}' % DEEP),
    "bad weights": ("PUT", "/truth", lambda: b'{"nodes":{"a":{"w":%b}}}' % repeated(b"null", 10**6)),
    "a deep question": ("POST", "/theory", lambda: b'{"input_variance":%b}' % DEEP),
    "a deep import": ("PUT", "-imported/import", lambda: DEEP),
}


def cap_memory(server):
    """Give a server its network, and from then on only `SPARE_BYTES` more memory. Needs Linux."""
    server.wait_until_ready().http.put(AIR, json=SPECS["pooled"]).raise_for_status()
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    cap = 1024 * int(re.search(r"VmData:\s+(\d+)", status)[1]) + SPARE_BYTES
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
