"""A JetStream stream, replicated as widely as the brokers allow."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

import msgspec
from nats.js.api import DEFAULT_PREFIX, Header, StreamInfo

from sensorfit_service.store.jetstream.broker import MAX_PART_BYTES, Broker, Missing, Refused

REPLICAS = 3
DELETES_AT_ONCE = 16

_TOO_FEW_PEERS = (10005, 10023)
_NOT_CLUSTERED = 10074
_EXISTS = 10058

logger = logging.getLogger("sensorfit")


class Stream:
    """Its messages have subjects of the form `sensorfit.<name>.<topic>`."""

    def __init__(self, broker: Broker, name: str) -> None:
        self.broker = broker
        self._name, self._prefix = f"sensorfit_{name}", f"sensorfit.{name}."

    async def create(self, **limits: Any) -> None:
        """Make the stream unless it exists. Among several brokers it never has just one copy."""
        try:
            await self._add(REPLICAS, limits)
        except Refused as error:
            if error.details["nats_code"] not in (_NOT_CLUSTERED, *_TOO_FEW_PEERS):
                raise
            await self._add(1 if error.details["nats_code"] == _NOT_CLUSTERED else REPLICAS - 1, limits)

    async def replicate(self) -> bool:
        """Give a third copy to a stream that was made while a broker was away. True if none is wanting."""
        config = (await self._info()).config
        if config.num_replicas != REPLICAS - 1:
            return True
        try:
            await self.broker.jetstream(lambda js: js.update_stream(config, num_replicas=REPLICAS))
        except Refused:
            return False
        logger.info("stream %s now has %d replicas", self._name, REPLICAS)
        return True

    async def append(self, topic: str, payload: bytes, after: int | None = None) -> int:
        """Store a message, if `after` is the stream's last sequence number or None, and return its own."""
        # The fence for one subject is not used, since nats-server 2.9 lets two writers through it.
        headers = None if after is None else {Header.EXPECTED_LAST_SEQUENCE.value: str(after)}
        subject = self._prefix + topic
        return (await self.broker.jetstream(lambda js: js.publish(subject, payload, headers=headers), len(payload))).seq

    async def at(self, seq: int) -> tuple[str, bytes]:
        """A message's topic and payload."""
        message = await self.broker.jetstream(lambda js: js.get_msg(self._name, seq), MAX_PART_BYTES)
        return str(message.subject).removeprefix(self._prefix), message.data or b""

    async def last(self, topic: str) -> tuple[int, bytes]:
        """The sequence number and payload of the latest message on a topic."""
        subject = self._prefix + topic
        message = await self.broker.jetstream(lambda js: js.get_last_msg(self._name, subject), MAX_PART_BYTES)
        return message.seq or 0, message.data or b""

    async def first_seq(self) -> int:
        return (await self._info()).state.first_seq

    async def last_seq(self) -> int:
        return (await self._info()).state.last_seq

    async def topics(self) -> set[str]:
        subjects = (await self._info(self._prefix + "*")).state.subjects
        return {subject.removeprefix(self._prefix) for subject in subjects or ()}

    async def clear(self, before: int) -> None:
        """Remove the messages before a sequence number. It is above 1, which to a purge would mean all of them."""
        if not self.broker.outdated:
            await self.broker.jetstream(lambda js: js.purge_stream(self._name, seq=before))
            return
        # When nats-server 2.9 restarts, it replays a partial purge as a full one, which would take the snapshot.
        await self._delete_messages(range(await self.first_seq(), before))

    async def remove(self, topic: str) -> None:
        """Remove the one message on a topic, and never another."""
        if self.broker.outdated:
            await self._delete_messages([(await self.last(topic))[0]])
        else:
            await self.forget(topic)

    async def _delete_messages(self, numbers: Sequence[int]) -> None:
        subject = f"{DEFAULT_PREFIX}.STREAM.MSG.DELETE.{self._name}"
        for at in range(0, len(numbers), DELETES_AT_ONCE):
            # nats-py's own call would have the broker overwrite each message with random bytes.
            bodies = [msgspec.json.encode({"seq": seq, "no_erase": True}) for seq in numbers[at : at + DELETES_AT_ONCE]]
            await asyncio.gather(*(self.broker.request(subject, body) for body in bodies))

    async def forget(self, topic: str) -> None:
        await self.broker.jetstream(lambda js: js.purge_stream(self._name, subject=self._prefix + topic))

    async def delete(self) -> None:
        await self.broker.jetstream(lambda js: js.delete_stream(self._name))

    async def _info(self, subjects: str | None = None) -> StreamInfo:
        return await self.broker.jetstream(lambda js: js.stream_info(self._name, subjects))

    async def _add(self, replicas: int, limits: dict[str, Any]) -> None:
        async def attempt() -> None:
            try:
                await self._info()
            except Missing:
                await self.broker.jetstream(
                    lambda js: js.add_stream(
                        name=self._name, subjects=[self._prefix + "*"], num_replicas=replicas, **limits
                    )
                )

        try:
            await self.broker.insist(attempt)
        except Refused as error:
            if error.details["nats_code"] != _EXISTS:  # another server made it just now, with more or fewer copies
                raise
