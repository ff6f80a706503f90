"""The server's process: the addresses that it refuses, and TLS."""

import os
import ssl
import subprocess

import pytest

from sensorfit import Client
from sensorfit.protocol.errors import SensorfitError, Unauthorized, Unavailable
from sensorfit_service.access.tls import server_context
from tests.certificates import self_signed
from tests.servers import SENSORFIT, Server
from tests.service.access.guarded import SPEC


def test_another_address_without_tokens_is_refused_before_it_is_bound(tmp_path):
    # No machine has this address, so a server that went on would fail at the bind, with another message.
    arguments = ["serve", "--host", "192.0.2.1", "--port", "0", "--data", tmp_path]
    ended = subprocess.run([*SENSORFIT, *arguments], capture_output=True, text=True, timeout=300)
    assert ended.returncode == 1
    assert "sensorfit token create" in ended.stderr


def test_tls_with_the_admin_token_from_the_environment(tmp_path):
    (cert, key), secret = self_signed(tmp_path), "an-admin-token-of-some-length"
    environment = os.environ | {"SENSORFIT_ADMIN_TOKEN": secret}
    with Server(tmp_path, "--tls-cert", cert, "--tls-key", key, env=environment) as server:
        trust = ssl.create_default_context(cafile=cert)
        with Client(server.url, secret, tls=trust) as client, client.create("air", SPEC).stream() as stream:
            stream.send("a", d=1.0, x=[1.0, 2.0])
        assert stream.accepted == 1
        with Client(server.url, tls=trust) as client, pytest.raises(Unauthorized):
            client.networks()
        with Client(server.url, secret) as client, pytest.raises(Unavailable, match="certificate"):
            client.networks()
        assert server.stop() == 0
    assert not any(secret.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_tls_files_that_do_not_work_are_named(tmp_path):
    cert, key = self_signed(tmp_path)
    with pytest.raises(SensorfitError, match=r"cannot load the certificate .*cert\.pem"):
        server_context(cert, None)
    with pytest.raises(SensorfitError, match="--tls-key needs --tls-cert"):
        server_context(None, key)
