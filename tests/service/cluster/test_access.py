"""Tokens hold on every server, and the way to NATS may need a password and certificates."""

import asyncio
import subprocess
import sys

import pytest

from sensorfit_service.settings import Nats
from sensorfit_service.store import StoreError
from sensorfit_service.store.jetstream.broker import Broker
from tests.brokers import Brokers, Cluster, needs_nats
from tests.servers import SENSORFIT, wait_for
from tests.service.access.guarded import bearer
from tests.service.cluster.patience import SPEC, ask

PASSWORD = "a-password-for-nats"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """A broker that wants a password and a client's certificate, and the certificate and key of both sides."""
    folder = tmp_path_factory.mktemp("broker")
    cert, key = folder / "cert.pem", folder / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    arguments = [*request.split(), "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run(["openssl", *arguments], check=True, capture_output=True)
    settings = f"""
        authorization {{ user: sensorfit, password: "{PASSWORD}", timeout: 30 }}
        tls {{ cert_file: "{cert}", key_file: "{key}", ca_file: "{cert}", verify: true, timeout: 30 }}
    """
    with Brokers(folder, 1, settings) as brokers:
        yield brokers.urls.replace("nats://", f"tls://sensorfit:{PASSWORD}@"), cert, key


@needs_nats
def test_tokens_hold_on_every_server_and_no_secret_is_logged(tmp_path, secured, monkeypatch):
    for option, value in zip(("", "_CERT", "_KEY", "_CA"), (*secured, secured[1]), strict=True):
        monkeypatch.setenv(f"SENSORFIT_NATS{option}", str(value))

    def token(*arguments):
        return subprocess.run([*SENSORFIT, "token", *arguments], check=True, capture_output=True, text=True).stdout

    with Cluster(tmp_path, secured[0]) as cluster:

        def statuses(method, path, secret):
            return {ask(server, method, path, headers=bearer(secret)).status_code for server in cluster.servers}

        for network in ("air", "water"):
            assert ask(cluster.servers[0], "PUT", network, json=SPEC).is_success
        secret = token("create", "--right", "read", "--network", "air").strip()
        wait_for(lambda: statuses("GET", "air", None) == {401})
        assert statuses("GET", "air", secret) == {200}
        assert statuses("GET", "water", secret) == statuses("DELETE", "air", secret) == {403}
        for server in cluster.servers:
            listing = ask(server, "GET", "", headers=bearer(secret)).json()["networks"]
            assert [line["network"] for line in listing] == ["air"]
        token("revoke", secret)
        wait_for(lambda: statuses("GET", "air", secret) == {401})
        for server in cluster.servers:
            assert PASSWORD not in server.log and secret not in server.log


@needs_nats
def test_a_refused_connection_is_explained_without_the_password(secured):
    url, cert, key = secured
    for settings, cause in [
        (Nats(url.replace(PASSWORD, f"not-{PASSWORD}"), None, cert, cert, key), "Authorization Violation"),
        (Nats(url, None, None, cert, key), "certificate verify failed"),
        (Nats(url, None, cert.with_name("missing.pem")), "missing.pem"),
        (Nats(url.replace("tls://", "http://")), "invalid connect url"),
    ]:
        with pytest.raises(StoreError, match=cause) as refusal:
            asyncio.run(Broker(settings, "test").connect())
        assert PASSWORD not in str(refusal.value) + repr(settings)


def test_a_single_server_does_not_import_nats():
    code = "import sys, sensorfit_service.cli, sensorfit_service.server; sys.exit('nats' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
