"""Where an MQTT broker is, and how to sign in to it."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sensorfit.protocol.errors import BadRequest

_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None

    def __str__(self) -> str:
        return f"the broker {self.host} port {self.port}"


def parse_address(url: str, ca: Path | None, cert: Path | None, key: Path | None) -> Address:
    try:
        parts = urlsplit(url)
        port = parts.port or _PORTS[parts.scheme]
        if parts.scheme not in _PORTS or not parts.hostname or parts.path.strip("/") or parts.query or parts.fragment:
            raise ValueError
        parts.hostname.encode("idna")
    except (ValueError, KeyError):  # the URL may hold a password, so it is not repeated
        raise BadRequest("--broker takes mqtt://[USER@]HOST[:PORT], or mqtts:// for TLS") from None
    password = unquote(parts.password) if parts.password else os.environ.get("SENSORFIT_MQTT_PASSWORD") or None
    if password and not parts.username:
        raise BadRequest("a password needs a user, as in --broker mqtt://USER@HOST")
    if parts.scheme == "mqtt" and (ca or cert or key):
        raise BadRequest("--ca, --cert and --key are for TLS, so --broker has to start with mqtts://")
    tls = _tls(ca, cert, key) if parts.scheme == "mqtts" else None
    return Address(parts.hostname, port, unquote(parts.username) if parts.username else None, password, tls)


def _tls(ca: Path | None, cert: Path | None, key: Path | None) -> ssl.SSLContext:
    if key and not cert:
        raise BadRequest("--key needs --cert")
    try:
        context = ssl.create_default_context(cafile=ca)
        if cert:
            context.load_cert_chain(cert, key, password="")  # with None, OpenSSL would wait at a prompt
    except OSError as error:
        files = ", ".join(str(file) for file in (ca, cert, key) if file)
        raise BadRequest(f"cannot load {files}: {error}; give PEM files, and a key without a passphrase") from None
    return context
