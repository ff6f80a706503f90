import asyncio
import random

import pytest

from sensorfit_service.cluster.pipes import BUFFER_BYTES, Broken, Switchboard
from sensorfit_service.settings import Nats
from sensorfit_service.store.jetstream.broker import MAX_PART_BYTES, Broker, Unanswered
from tests.brokers import Brokers, needs_nats

pytestmark = needs_nats

MESSAGES = [b"", *map(random.Random(0).randbytes, [1, 5 * 2**20, *range(1000, 400_000, 30_000)]), "text", {"a": [1]}]


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    """Runs `caller(pipe, switchboard)` against `called(pipe)`, and says whether the call was taken."""

    async def run(caller, called, until):
        async def receptionist(about):
            return called if about == "test" else None

        near, far = (Switchboard(Broker(Nats(brokers.urls), "test"), server) for server in ("near", "far"))
        await asyncio.gather(near.open(receptionist), far.open(receptionist))
        try:
            assert not await near.call("far", "something else", None)
            assert not await near.call("nobody", "test", None)
            while not await near.call("far", "test", lambda pipe: caller(pipe, near)):
                await asyncio.sleep(0.1)
            if until:
                await until.wait()
        finally:
            await asyncio.gather(near.close(), far.close())

    with Brokers(tmp_path_factory.mktemp("broker"), 1) as brokers:
        yield lambda caller, called, until=None: asyncio.run(run(caller, called, until))


async def echo(pipe):
    while True:
        await pipe.send(await pipe.receive())


@pytest.mark.parametrize("loss", [0, 0.3])
def test_messages_of_any_size_arrive_once_and_in_order(talk, monkeypatch, loss):
    request, rng = Broker.request, random.Random(1)

    async def lossy(broker, subject, payload):
        fate = rng.random() if ".pipe." in subject else 1
        answer = await request(broker, subject, payload) if fate >= loss / 2 else None
        if fate < loss:
            raise Unanswered("lost")
        return answer

    async def caller(pipe, _):
        async def send():
            for message in MESSAGES:
                await pipe.send(message)

        sending = asyncio.create_task(send())
        assert [await pipe.receive() for _ in MESSAGES] == MESSAGES
        await sending

    monkeypatch.setattr(Broker, "request", lossy)
    monkeypatch.setattr("sensorfit_service.store.jetstream.broker.RETRY_SECONDS", 0.005)
    talk(caller, echo)


def test_a_reader_that_stalls_holds_the_writer_back(talk):
    size, count, sent = 2**16, 200, 0

    async def flood(pipe):
        nonlocal sent
        for _ in range(count):
            await pipe.send(bytes(size))
            sent += size

    async def caller(pipe, _):
        for taken in range(count):
            await asyncio.sleep(0.7 if taken == 1 else 0)
            assert sent - taken * size <= 2 * (BUFFER_BYTES + MAX_PART_BYTES + size)
            await pipe.receive()

    talk(caller, flood)
    assert sent == size * count


def test_a_pipe_to_a_server_that_is_gone_breaks_at_both_ends(talk):
    ended = asyncio.Event()

    async def called(pipe):
        await pipe.send("hello")
        with pytest.raises(Broken):
            await pipe.receive()
        ended.set()

    async def caller(pipe, switchboard):
        assert await pipe.receive() == "hello"
        switchboard.cut_all_but(["near"])
        for use in (pipe.receive(), pipe.send("more")):
            with pytest.raises(Broken):
                await use

    talk(caller, called, until=ended)
