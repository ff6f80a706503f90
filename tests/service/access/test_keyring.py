import asyncio
from contextlib import suppress
from dataclasses import replace

import pytest

from sensorfit.protocol.errors import SensorfitError, Unauthorized
from sensorfit_service.access.keyring import ANYONE, Keyring
from sensorfit_service.access.sqlite import SqliteTokens
from sensorfit_service.access.tokens import Right, new_token
from tests.service.access.guarded import grant


def identify(folder, secret, host="127.0.0.1", admin_token=None, meanwhile=lambda: None):
    async def run():
        keyring = Keyring(SqliteTokens(folder), host, admin_token)
        async with keyring.following():
            meanwhile()
            with suppress(Unauthorized):
                await keyring.identify("unknown, so that the table is read again")
            return await keyring.identify(secret)

    return asyncio.run(run())


def test_loopback_without_tokens_is_open_and_makes_no_file(tmp_path):
    assert identify(tmp_path, None) is ANYONE
    assert not list(tmp_path.iterdir())


def test_revoking_the_last_token_opens_nothing(tmp_path):
    token, secret = new_token(Right.ADMIN)
    asyncio.run(SqliteTokens(tmp_path).put(replace(token, revoked=True)))
    for presented in (None, secret):
        with pytest.raises(Unauthorized):
            identify(tmp_path, presented)
    with pytest.raises(SensorfitError, match="needs a token: set"):
        identify(tmp_path, None, host="0.0.0.0")


def test_another_address_starts_with_a_stored_or_given_token(tmp_path):
    assert identify(tmp_path, "x" * 24, "0.0.0.0", admin_token="x" * 24).right == "admin"
    assert not list(tmp_path.iterdir())
    assert identify(tmp_path, grant(tmp_path, "read"), "0.0.0.0").right == "read"


@pytest.mark.parametrize("weak", ["changeme", "with spaces and long enough all the same"])
def test_a_weak_admin_token_is_refused_without_being_shown(tmp_path, weak):
    with pytest.raises(SensorfitError, match="SENSORFIT_ADMIN_TOKEN") as refusal:
        identify(tmp_path, weak, admin_token=weak)
    assert weak not in str(refusal.value)


def test_a_table_that_vanishes_opens_nothing(tmp_path):
    grant(tmp_path, "admin")
    with pytest.raises(Unauthorized):
        identify(tmp_path, None, meanwhile=SqliteTokens(tmp_path).path.unlink)


def test_a_damaged_table_keeps_a_running_server_as_it_was_and_stops_a_start(tmp_path):
    secret = grant(tmp_path, "write")
    damaged = identify(tmp_path, secret, meanwhile=lambda: SqliteTokens(tmp_path).path.write_bytes(b"noise" * 999))
    assert damaged.right == "write"
    with pytest.raises(SensorfitError, match="cannot use the tokens"):
        identify(tmp_path, None)
