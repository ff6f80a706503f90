"""A container's health check: exits with 0 if the server that the environment describes is ready."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection


def main() -> None:
    stated = os.environ.get("SENSORFIT_PORT", "")
    port = int(stated) if stated.isdecimal() else 8000  # Kubernetes sets it to tcp://… for a service of this name
    connection = HTTPConnection("127.0.0.1", port, timeout=4)
    if os.environ.get("SENSORFIT_TLS_CERT"):
        # The certificate is for the server's public name, and nothing secret is sent.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = HTTPSConnection("127.0.0.1", port, timeout=4, context=context)
    try:
        connection.request("GET", "/readyz")
        status = connection.getresponse().status
    except (OSError, HTTPException) as error:
        sys.exit(f"the server does not answer: {error}")
    if status != 200:
        sys.exit(f"the server is not ready: HTTP status {status}")


if __name__ == "__main__":
    main()
