"""The server's TLS context."""

import ssl
from pathlib import Path

from sensorfit.protocol.errors import SensorfitError


def server_context(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    """None for plain HTTP. Without `key`, the certificate's file holds the key too."""
    if certificate is None:
        if key is not None:
            raise SensorfitError("--tls-key needs --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")  # with None, OpenSSL would wait at a prompt
    except OSError as error:
        raise SensorfitError(
            f"cannot load the certificate {certificate} with the key {key or certificate}: {error}; "
            "give PEM files that belong together, and a key without a passphrase"
        ) from None
    return context
