import pytest
from typer.testing import CliRunner
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from sensorfit.protocol.errors import NotFound
from sensorfit_service.cli.app import app
from tests.service.access.guarded import SPEC, bearer, status


def token(folder, *arguments):
    return CliRunner().invoke(app, ["token", *arguments, "--data", str(folder)], catch_exceptions=False)


def close_code(socket):
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            socket.recv(timeout=120)
    return closed.value.rcvd.code


def test_before_the_first_start(tmp_path):
    data = tmp_path / "new" / "data"
    secret = token(data, "create", "--right", "write", "--network", "air", "--label", "roof gateway").stdout.strip()
    (file,) = data.iterdir()
    assert file.stat().st_mode & 0o077 == 0
    _, token_id, random_part = secret.split("_")
    listing = token(data, "list").stdout
    assert random_part.encode() not in file.read_bytes() + listing.encode()
    shown_id, right, network, _, state, label = listing.splitlines()[1].split(maxsplit=5)
    assert (shown_id, right, network, state, label) == (token_id, "write", "air", "valid", "roof gateway")
    token(data, "revoke", token_id)
    assert "revoked" in token(data, "list").stdout


@pytest.mark.parametrize("option", [["--network", "a/b"], ["--network", ""], ["--label", "\x1b[2J"]])
def test_bad_options_make_no_token(tmp_path, option):
    assert token(tmp_path, "create", "--right", "read", *option).exit_code == 2
    assert not list(tmp_path.iterdir())


def test_an_unknown_token_cannot_be_revoked(tmp_path):
    with pytest.raises(NotFound, match="token list"):
        token(tmp_path, "revoke", "nothing")


def test_while_a_server_runs(own_server):
    server, path = own_server, "/v1/networks/air"
    server.http.put(path, json=SPEC).raise_for_status()
    with connect(f"{server.ws}{path}/estimates") as from_the_open_days:
        kept, leaked = (token(server.data, "create", "--right", "write").stdout.strip() for _ in range(2))
        assert status(server, "GET", path, bearer(leaked)) == 200
        assert status(server, "GET", path, {}) == 401
        assert close_code(from_the_open_days) == 4401

    with (
        connect(f"{server.ws}{path}/samples", additional_headers=bearer(kept)) as bystander,
        connect(f"{server.ws}{path}/samples", additional_headers=bearer(leaked)) as gateway,
        connect(f"{server.ws}{path}/outputs", additional_headers=bearer(leaked)) as subscriber,
    ):
        token(server.data, "revoke", leaked)
        assert close_code(gateway) == close_code(subscriber) == 4401
        assert status(server, "GET", path, bearer(leaked)) == 401
        bystander.send('{"node": "a", "d": 1, "x": [1, 2]}')
        assert '"accepted":1' in bystander.recv()
    assert not any(text in server.log for text in ("Traceback", kept, leaked))
