"""The bridge's messages to the server, on disk with their numbers before they are sent.

After a kill they go out again under the same numbers, so the server learns each once.
"""

import uuid
from collections.abc import Iterable, Sequence
from typing import Any

from sensorfit.batches import Message, encode, json_messages
from sensorfit.bridges.state import State


def messages_of(samples: Iterable[Any], references: Iterable[Any]) -> list[Message]:
    texts = {"samples": list(map(encode, samples)), "references": list(map(encode, references))}
    return [message for field in texts for message in json_messages(field, texts[field])]


class Journal:
    def __init__(self, state: State) -> None:
        self._state = state
        producer, seq, pending = state.get("journal") or (_new_name(), 1, [])
        self.producer: str = producer
        self.seq: int = seq
        """Of the first pending message."""
        self.pending = [Message(*each) for each in pending]

    def add(self, messages: Sequence[Message]) -> None:
        """Commits, with whatever else the state holds by now."""
        self.pending += messages
        self._write()
        self._state.commit()

    def stored(self) -> None:
        self.seq, self.pending = self.seq + len(self.pending), []
        self._write()

    def start_over(self) -> None:
        """For a network that does not know these numbers, since it was made again or restored."""
        self.producer, self.seq = _new_name(), 1
        self.add([])

    def _write(self) -> None:
        self._state.put("journal", (self.producer, self.seq, self.pending))


def _new_name() -> str:
    return f"mqtt-{uuid.uuid4().hex}"
