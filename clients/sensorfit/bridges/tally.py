"""What the bridge tells its operator: each kind of trouble when it first occurs, and counts after that."""

import logging
from collections import Counter

logger = logging.getLogger("sensorfit")


class Tally:
    def __init__(self) -> None:
        self.messages = self.stored = self.labelled = 0
        self._troubles: Counter[str] = Counter()
        self._latest: dict[str, str] = {}
        self._told: set[str] = set()

    def trouble(self, what: str, example: object) -> None:
        """`what` comes from a fixed set. `example` may come from anyone, so it is cut short and quoted."""
        self._troubles[what] += 1
        self._latest[what] = repr(example)[:400]
        self.once(what, self._latest[what])

    def once(self, what: str, detail: str) -> None:
        if what not in self._told:
            self._told.add(what)
            logger.warning("%s: %s", what, detail)

    def report(self) -> None:
        """Log the counts since the last report."""
        logger.info("messages: %d, samples stored: %d, sent with d: %d", self.messages, self.stored, self.labelled)
        for what, count in self._troubles.items():
            logger.warning("%s (%d in all), last: %s", what, count, self._latest[what])
        self.messages = self.stored = self.labelled = 0
        self._troubles.clear()
